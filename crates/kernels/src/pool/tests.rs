use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use super::*;

fn allowed_cpus() -> Vec<usize> {
    let set = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count()).filter(|cpu| set.is_set(*cpu).unwrap()).collect()
}

#[test]
fn every_task_runs_exactly_once() {
    let pool = Pool::for_tests(3, Isa::best());
    let cancel = CancelToken::default();
    let lease = pool.lease(&cancel).unwrap();
    for tasks in (0..40).chain([1000]) {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        lease.run(tasks, |index, _| {
            runs[index].fetch_add(1, Ordering::Relaxed);
        });
        assert!(runs.iter().all(|count| count.load(Ordering::Relaxed) == 1), "{tasks} tasks");
    }
}

#[test]
fn each_thread_is_pinned_to_one_of_the_cpus() {
    let cpus = allowed_cpus();
    let pool = Pool::new(&cpus).unwrap();
    let cancel = CancelToken::default();
    let all_inside = Barrier::new(cpus.len());
    let masks = Mutex::new(BTreeSet::new());
    affinity::pin(cpus[cpus.len() - 1]);
    pool.lease(&cancel).unwrap().run(cpus.len(), |_, _| {
        masks.lock().unwrap().insert(allowed_cpus());
        all_inside.wait();
    });
    assert_eq!(masks.into_inner().unwrap(), cpus.iter().map(|cpu| vec![*cpu]).collect());
}

#[test]
fn a_thread_that_is_elsewhere_is_pinned_only_while_it_holds_the_lease() {
    let cpus = allowed_cpus();
    let elsewhere = cpus[cpus.len() - 1];
    let pool = Pool::new(&cpus).unwrap();
    let cancel = CancelToken::default();
    affinity::pin(cpus[0]);
    let mut lease = pool.lease(&cancel).unwrap();
    assert!(lease.pinned.is_none());
    affinity::pin(elsewhere);
    lease.yield_point().unwrap();
    assert_eq!(allowed_cpus(), cpus[..1]);
    drop(lease);
    assert_eq!(thread::spawn(allowed_cpus).join().unwrap(), [elsewhere]);
}

#[test]
fn a_panic_on_any_thread_reaches_the_caller_and_leaves_the_pool_working() {
    let pool = Pool::for_tests(2, Isa::best());
    let cancel = CancelToken::default();
    for culprit in 0..2 {
        let both_inside = Barrier::new(2);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            pool.lease(&cancel).unwrap().run(2, |index, _| {
                both_inside.wait();
                assert_ne!(index, culprit);
            });
        }));
        assert!(outcome.is_err());
    }
    let mut data = [0; 10];
    pool.lease(&cancel).unwrap().for_each_chunk(&mut data, 4, |index, chunk, _| chunk.fill(index));
    assert_eq!(data, [0, 0, 0, 0, 1, 1, 1, 1, 2, 2]);
}

#[test]
fn work_that_waits_for_the_cores_can_be_cancelled() {
    let pool = Pool::for_tests(1, Isa::best());
    let holder = CancelToken::default();
    let waiter = CancelToken::default();
    let _held = pool.lease(&holder).unwrap();
    thread::scope(|scope| {
        let waiting = scope.spawn(|| pool.lease(&waiter).err());
        while waiter.steps() == 0 {
            thread::yield_now();
        }
        waiter.cancel();
        assert_eq!(waiting.join().unwrap(), Some(Cancelled));
    });
}

#[test]
fn a_shared_lease_lasts_until_nobody_wants_it() {
    let pool = Pool::for_tests(1, Isa::best());
    let [first, second] = [0, 1].map(CancelToken::new);
    let both = [&first, &second];
    let mut lease = pool.lease_shared(&both).unwrap();
    first.cancel();
    second.set_preempted(true);
    assert_eq!(lease.yield_point(), Ok(()), "only work in a time slice can be resumed");
    second.set_slice_end(Some(Instant::now()));
    assert_eq!((lease.yield_point(), first.steps(), second.steps()), (Err(Cancelled), 2, 2));
}

#[test]
fn urgent_work_runs_at_the_next_yield_point() {
    let pool = Pool::for_tests(1, Isa::best());
    let slow = CancelToken::new(0);
    let urgent = CancelToken::new(1);
    let ran = AtomicUsize::new(0);
    let mut lease = pool.lease(&slow).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| pool.lease(&urgent).unwrap().run(1, |_, _| ran.store(1, Ordering::Relaxed)));
        while urgent.steps() == 0 {
            thread::yield_now();
        }
        assert_eq!(ran.load(Ordering::Relaxed), 0);
        lease.yield_point().unwrap();
        assert_eq!(ran.load(Ordering::Relaxed), 1);
    });
}
