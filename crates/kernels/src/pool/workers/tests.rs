use std::collections::BTreeSet;
use std::sync::Barrier;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use super::*;

fn allowed_cpus() -> Vec<usize> {
    let set = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count()).filter(|cpu| set.is_set(*cpu).unwrap()).collect()
}

#[test]
fn a_thread_that_stalls_in_a_task_gets_the_core_of_one_that_has_finished() {
    let cpus = allowed_cpus();
    let Some(cpus) = cpus.get(..2) else { return };
    for stalled in 0..2 {
        let workers = Workers::start(cpus).unwrap();
        let _pinned = workers.pin_caller();
        let both_inside = Barrier::new(2);
        workers.run(2, &|index, _| {
            both_inside.wait();
            let start = Instant::now();
            while index == stalled && allowed_cpus() != [cpus[1 - stalled]] {
                assert!(start.elapsed() < Duration::from_secs(20), "thread {stalled} was left where it was");
                thread::sleep(Duration::from_millis(2));
            }
        });
        let masks = Mutex::new(BTreeSet::new());
        workers.run(2, &|_, _| {
            masks.lock().unwrap().insert(allowed_cpus());
            both_inside.wait();
        });
        assert_eq!(masks.into_inner().unwrap().len(), 2, "each has a core of its own again");
    }
}

#[test]
fn a_caller_that_was_not_pinned_is_not_left_pinned() {
    let cpus = allowed_cpus();
    let Some(pair) = cpus.get(..2) else { return };
    let workers = Workers::start(pair).unwrap();
    let both_inside = Barrier::new(2);
    workers.run(2, &|index, _| {
        both_inside.wait();
        let start = Instant::now();
        while index == 0 && workers.shared.seats[0].cpu() == pair[0] {
            assert!(start.elapsed() < Duration::from_secs(20), "no cores were traded");
            thread::sleep(Duration::from_millis(2));
        }
    });
    assert_eq!(allowed_cpus(), cpus);
}
