//! What the helper adds to a prefill of 512 tokens on SmolLM2-1.7B, with the double standing in for the NPU.
//!
//! `cargo bench -p promptd-rknn`

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use promptd_fixtures::double::Double;
use promptd_model::linear::Shape;
use promptd_npu_helper::rknn::protocol::MAX_K;

use promptd_npu::Program;
use promptd_rknn::self_test::{self, Workload};
use promptd_rknn::{Geometry, LANES, MAX_ROWS, Run, Session, Settings};

const LAYERS: usize = 24;
const TOKENS: usize = 512;
const ROUNDS: usize = 7;

/// Each op of a layer: its K, and the N of each weight.
const OPS: [(usize, &[usize]); 4] = [(2048, &[2048; 3]), (2048, &[2048]), (2048, &[8192; 2]), (8192, &[2048])];

/// One core is reported to take 0.355 ms for a chunk of M=128, K=2048 and N=768. That leaves out all of the CPU's share of a
/// prefill, so it is the shortest time that could be predicted.
fn predicted() -> Duration {
    let layer: usize = OPS.iter().map(|(k, ns)| k * ns.iter().sum::<usize>()).sum();
    Duration::from_micros(355).mul_f64((TOKENS / MAX_ROWS * LAYERS * layer) as f64 / (2048.0 * 768.0) / 3.0)
}

/// One layer on the device, and each op's message for each lane.
struct Layer {
    session: Session,
    ops: Vec<[Vec<Run>; LANES]>,
    rows: usize,
}

impl Layer {
    fn place(double: &Double, rows: usize, shape: impl Fn(usize, usize) -> Shape) -> Self {
        let library = double.library();
        let lock = double.library().with_file_name("lock");
        let settings =
            Settings { program: Program::new(None), library, cores: vec![0, 1, 2], domains: 1, lock, cpus: Vec::new() };
        let geometry = Geometry::new(vec![0, 1, 2], MAX_K, LANES * MAX_ROWS, true);
        let groups = OPS.map(|(k, ns)| Vec::from_iter(ns.iter().map(|&n| shape(k, n))));
        let workload = Workload::of(&geometry, &groups);
        let mut session = self_test::start(&settings, workload, Duration::ZERO, &()).unwrap().session;
        let bytes = geometry.shared_bytes(&groups);
        session.share(bytes).unwrap();
        session.shared_mut().fill(1);
        let stations = groups.iter().flatten().flat_map(|&shape| geometry.stations(shape));
        session.prepare(0, &Vec::from_iter(stations.collect::<std::collections::BTreeSet<_>>())).unwrap();

        let mut op = |group: &Vec<Shape>| {
            let mut runs = Vec::new();
            let mut output = rows * group[0].k;
            for (part, &shape) in group.iter().enumerate() {
                for piece in geometry.pieces(shape) {
                    let input = rows * piece.segment * geometry.segment_k(shape.k);
                    runs.push(Run { part, piece: session.upload(0, piece.cut).unwrap(), input, output });
                    output += 4 * rows * piece.cut.n;
                }
            }
            let moved =
                |by| runs.iter().map(|&run| Run { input: run.input + by, output: run.output + by, ..run }).collect();
            std::array::from_fn(|lane| moved(lane * bytes / LANES))
        };
        let ops = groups.iter().map(&mut op).collect();
        Self { session, ops, rows }
    }

    /// The wall time and this thread's CPU time.
    fn prefill(&mut self) -> [Duration; 2] {
        let cpu = || {
            let usage = getrusage(UsageWho::RUSAGE_THREAD).unwrap();
            Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
        };
        let start = Instant::now();
        let cpu_before = cpu();
        for op in self.ops.iter().cycle().take(OPS.len() * LAYERS * TOKENS / (LANES * MAX_ROWS)) {
            for (lane, runs) in op.iter().enumerate() {
                self.session.submit(0, lane, self.rows, runs).unwrap();
            }
            while !(0..LANES).all(|lane| self.session.is_idle(lane)) {
                self.session.next_part(0).unwrap();
            }
        }
        [start.elapsed(), cpu() - cpu_before]
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn main() -> ExitCode {
    if std::env::args().any(|argument| argument == promptd_npu_helper::ARGUMENT) {
        return promptd_npu_helper::main();
    }
    measure();
    ExitCode::SUCCESS
}

fn measure() {
    let report = |what: &str, time: Duration, of: Duration| {
        println!("{what:<58}{:>8.1} ms {:>6.1}%", time.as_secs_f64() * 1e3, 100.0 * time.div_duration_f64(of));
    };
    report("predicted NPU time", predicted(), predicted());

    // The same messages, threads and vendor calls, with matrices too small to cost anything. The first 30 runs are the
    // self-test.
    let double = Double::new("rknn", "hollow=31");
    let mut layer = Layer::place(&double, 16, |_, _| Shape { k: 32, n: 96 });
    report("round trips", median((0..ROUNDS).map(|_| layer.prefill()[0]).collect()), predicted());
    assert_eq!(double.journal("violation").first(), None);

    // Real sizes, and runs that take as long as on a board. What is left is the time for which the NPU stood idle.
    let (mut idle, mut walls, mut waits) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let double = Double::new("rknn", "hollow=31 paced");
        let [wall, cpu] = Layer::place(&double, MAX_ROWS, |k, n| Shape { k, n }).prefill();
        let busy = double.journal("busy_us").iter().map(|time| time.parse().unwrap()).max().unwrap();
        assert_eq!(double.journal("violation").first(), None);
        idle.push(wall - Duration::from_micros(busy));
        walls.push(wall);
        waits.push(cpu);
    }
    report("round trips and the copies that no run hides", median(idle), predicted());
    report("CPU time of the waiting thread, and its share of the wait", median(waits), median(walls));
}
