//! Faults on demand.

use std::sync::atomic::{AtomicU64, Ordering};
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

/// Spoils the result of an f16 run if the script says so. A float's lowest bit is no error, so its largest element changes sign.
pub fn spoil_floats(result: &mut [u8]) {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    let run = RUNS.fetch_add(1, Ordering::Relaxed) + 1;
    if due("abort_f16", run) {
        std::process::abort();
    }
    if due("wrong_f16", run) {
        let largest = result.as_chunks_mut().0.iter_mut().max_by_key(|bytes| u32::from_le_bytes(**bytes) << 1);
        largest.expect("a result has elements")[3] ^= 0x80;
    }
}
