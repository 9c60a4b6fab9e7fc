//! Faults on demand.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::script;

/// Whether the script wants `kind` at this `count`. If so, the journal says that it happened.
pub fn due(kind: &str, count: u64) -> bool {
    let number = |text: &str| text.parse::<u64>().expect("a count");
    let due = script::values(kind)
        .any(|when| when.strip_suffix("..").map_or_else(|| count == number(when), |from| count >= number(from)));
    if due {
        script::note("injected", kind);
    }
    due
}

static HOLLOW: AtomicBool = AtomicBool::new(false);

pub fn count_run(run: u64) {
    if script::get("hollow").is_some_and(|first: u64| run >= first) {
        HOLLOW.store(true, Ordering::Relaxed);
    }
}

/// Whether the double has stopped computing, copying and checking, so as to cost a benchmark nothing.
pub fn is_hollow() -> bool {
    HOLLOW.load(Ordering::Relaxed)
}

pub fn pause(key: &str) {
    std::thread::sleep(Duration::from_millis(script::get(key).unwrap_or(0)));
}

/// The faults that never return.
pub fn before_run(run: u64, core: usize, k: usize) {
    let is_too_long = script::get("max_k").is_some_and(|most: usize| k > most);
    if due("abort", run) || script::get("abort_core") == Some(core) || is_too_long {
        println!("E RKNN: Failed to config layer");
        std::process::abort();
    }
    if due("hang", run) {
        loop {
            std::thread::sleep(Duration::from_secs(3600));
        }
    }
}

/// Writes `result` over `target`, wrongly if the script says so.
pub fn deliver(run: u64, core: usize, result: &[u8], target: &mut [u8]) {
    if due("stale", run) {
        return;
    }
    let target = &mut target[..result.len()];
    target.copy_from_slice(result);
    if due("wrong", run) || script::get("wrong_core") == Some(core) {
        // The lowest bit of one element, which moves about from run to run.
        target[(run as usize * 7919) % (result.len() / 4) * 4] ^= 1;
    }
    if due("zeros", run) {
        target.fill(0);
    }
    if due("swapped", run) {
        target.rotate_left(result.len() / 2);
    }
}
