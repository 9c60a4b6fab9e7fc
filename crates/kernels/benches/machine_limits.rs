//! Measures what bounds any engine on this machine, for `scripts/tool compare`: the read bandwidth of memory, and the peak
//! rate of int8 multiply-adds in independent dot-product chains in registers.
//!
//! Usage: `limits CPU...`. It prints one JSON object.
#![allow(unsafe_code, reason = "vector instructions")]

use std::arch::asm;
use std::hint::black_box;
use std::time::Instant;

use memmap2::{Advice, MmapMut};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

/// For each thread: far more than any cache.
const READ_BYTES: usize = 512 << 20;
const ROUNDS: usize = 50_000_000;

fn main() -> anyhow::Result<()> {
    let cpus = std::env::args().skip(1).map(|cpu| cpu.parse()).collect::<Result<Vec<usize>, _>>()?;
    let mut memory = MmapMut::map_anon(READ_BYTES * cpus.len())?;
    // Without huge pages the figure is a little lower, but still a measurement.
    let _ = memory.advise(Advice::HugePage);
    memory.fill(1);
    let own = |thread: usize| &memory[thread * READ_BYTES..][..READ_BYTES];
    let readers = [read::<1>, read::<4>, read::<8>];
    let bandwidth = readers.map(|read| best_rate(&cpus, |thread| read(own(thread)))).into_iter().fold(0.0, f64::max);
    let peak = best_rate(&cpus, |_| multiply());
    println!("{}", serde_json::json!({ "bytes_per_second": bandwidth, "multiply_adds_per_second": peak }));
    Ok(())
}

/// Runs `work` on all the CPUs at once. It returns how much it did.
fn best_rate(cpus: &[usize], work: impl Fn(usize) -> usize + Sync) -> f64 {
    let pinned = |thread: usize| {
        let mut set = CpuSet::new();
        set.set(cpus[thread]).and_then(|()| sched_setaffinity(Pid::from_raw(0), &set)).expect("a CPU that may be used");
        work(thread)
    };
    let rate = || {
        let start = Instant::now();
        let done: usize = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..cpus.len()).map(|thread| scope.spawn(move || pinned(thread))).collect();
            threads.into_iter().map(|thread| thread.join().expect("a finished thread")).sum()
        });
        done as f64 / start.elapsed().as_secs_f64()
    };
    (0..5).map(|_| rate()).fold(0.0, f64::max)
}

/// Touches each cache line once, in some streams. CPUs differ in how many are fastest.
fn read<const STREAMS: usize>(bytes: &[u8]) -> usize {
    let part = bytes.len() / STREAMS;
    let lines = (0..part).step_by(64);
    black_box(lines.fold(0u8, |sum, at| (0..STREAMS).fold(sum, |sum, stream| sum ^ bytes[stream * part + at])));
    bytes.len()
}

/// Runs `$step` on twelve accumulators, named by `\chain`, [`ROUNDS`] times.
macro_rules! chains {
    ($($step:literal),+) => {
        for _ in 0..ROUNDS {
            // SAFETY: the caller detected the instructions, which touch only registers that a call may overwrite.
            unsafe {
                asm!(".irp chain,0,1,2,3,4,5,6,7,8,9,10,11", $($step),+, ".endr", clobber_abi("C"), options(nomem, nostack));
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
fn multiply() -> usize {
    if is_x86_feature_detected!("avx512vnni") {
        chains!("vpdpbusd zmm\\chain, zmm14, zmm15");
        return ROUNDS * 12 * 64;
    }
    if is_x86_feature_detected!("avx512bw") {
        chains!(
            "vpmaddubsw zmm12, zmm14, zmm15",
            "vpmaddwd zmm12, zmm12, zmm13",
            "vpaddd zmm\\chain, zmm\\chain, zmm12"
        );
        return ROUNDS * 12 * 64;
    }
    assert!(is_x86_feature_detected!("avx2"), "the peak is measured with AVX2 or AVX-512");
    chains!("vpmaddubsw ymm12, ymm14, ymm15", "vpmaddwd ymm12, ymm12, ymm13", "vpaddd ymm\\chain, ymm\\chain, ymm12");
    ROUNDS * 12 * 32
}

#[cfg(target_arch = "aarch64")]
fn multiply() -> usize {
    assert!(
        std::arch::is_aarch64_feature_detected!("dotprod"),
        "the peak is measured with the dot-product instructions"
    );
    chains!(".arch_extension dotprod", "sdot v\\chain\\().4s, v14.16b, v15.16b");
    ROUNDS * 12 * 16
}
