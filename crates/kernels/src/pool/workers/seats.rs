//! Which thread of the pool works on which core, and how a thread that another program has preempted gets a free one.
//!
//! Nothing here takes a lock, since a thread that moves to a busy core would wait there with the lock held.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Pid, gettid};

/// One thread and its core.
#[derive(Default)]
#[repr(align(128))]
pub struct Seat {
    cpu: AtomicUsize,
    thread: AtomicI32,
    /// The thread's CPU time in nanoseconds, when it was last looked at.
    cpu_time: AtomicU64,
    /// Whether the thread is on the core of another.
    is_guest: AtomicBool,
}

impl Seat {
    pub fn on(cpu: usize) -> Self {
        Self { cpu: cpu.into(), ..Self::default() }
    }

    pub fn cpu(&self) -> usize {
        self.cpu.load(Relaxed)
    }

    /// Makes this the seat of the calling thread, unless it is already.
    pub fn take(&self) {
        thread_local!(static THREAD: Pid = gettid());
        let thread = THREAD.with(|thread| thread.as_raw());
        if self.thread.load(Relaxed) != thread {
            self.thread.store(thread, Relaxed);
            self.go_home();
        }
    }

    /// Whether the thread has not run since the last call.
    pub fn is_stalled(&self) -> bool {
        // The id of a thread's CPU clock, as `pthread_getcpuclockid` makes it.
        let clock = ClockId::from_raw(!self.thread.load(Relaxed) << 3 | 6);
        clock_gettime(clock).is_ok_and(|time| {
            let nanoseconds = Duration::from(time).as_nanos() as u64;
            self.cpu_time.swap(nanoseconds, Relaxed) == nanoseconds
        })
    }

    /// Brings the thread to the core of `host`, until [`Seat::end_visit`].
    pub fn visit(&self, host: &Self) {
        self.is_guest.store(true, Relaxed);
        self.move_to(host.cpu());
    }

    pub fn is_guest(&self) -> bool {
        self.is_guest.load(Relaxed)
    }

    pub fn end_visit(&self) {
        if self.is_guest() {
            self.is_guest.store(false, Relaxed);
            self.go_home();
        }
    }

    /// Exchanges the two cores, and moves the thread of `other`. This one has yet to [`Seat::go_home`].
    pub fn trade(&self, other: &Self) {
        self.cpu.store(other.cpu.swap(self.cpu(), Relaxed), Relaxed);
        other.go_home();
    }

    pub fn go_home(&self) {
        self.move_to(self.cpu());
    }

    /// A thread that was not pinned is not afterwards either. A refusal only leaves it where it is.
    fn move_to(&self, cpu: usize) {
        let thread = Pid::from_raw(self.thread.load(Relaxed));
        let Ok(earlier) = sched_getaffinity(thread) else { return };
        let mut only = CpuSet::new();
        let _ = only.set(cpu).and_then(|()| sched_setaffinity(thread, &only));
        if (0..CpuSet::count()).filter(|&cpu| earlier.is_set(cpu) == Ok(true)).count() > 1 {
            let _ = sched_setaffinity(thread, &earlier);
        }
    }
}
