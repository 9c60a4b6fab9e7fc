//! What requests do: several weights on each context, every lane of every core at once, and the longest rows.
//!
//! Each row of results is held to an ABFT checksum, which costs a small part of what multiplying again would.

use promptd_model::linear::Shape;
use promptd_npu_helper::rknn::protocol::ALIGNMENT;

use super::CoreError;
use super::layout::{Lines, read_c};
use crate::geometry::WHOLE_K;
use crate::{Cut, Geometry, LANES, MAX_ROWS, Run, Session, Station};

/// Two tiles.
const N: usize = 2 * ALIGNMENT;

/// The order in which each context takes its two weights, with a new input for each round. So a context sees a new
/// weight with its old input, a new input with its old weight, and a weight that comes back.
const ROUNDS: [[usize; 2]; 2] = [[0, 1], [1, 0]];

/// The most rows and the largest K that a run will have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    pub rows: usize,
    pub k: usize,
}

impl Workload {
    /// That of a model with these weights.
    pub fn of(geometry: &Geometry, groups: &[Vec<Shape>]) -> Self {
        let listed = || groups.iter().flatten().filter(|&&shape| geometry.is_listed(shape));
        Self {
            rows: listed().map(|&shape| geometry.chunk(shape)).fold(1, usize::max),
            k: listed().map(|shape| geometry.segment_k(shape.k)).fold(ALIGNMENT, usize::max),
        }
    }

    /// That of any model, on a chip with this limit.
    pub fn heaviest(max_k: usize) -> Self {
        Self { rows: MAX_ROWS, k: max_k.min(WHOLE_K) }
    }
}

struct Weight {
    core: u8,
    piece: usize,
    /// For each input, the sum of its weights times their columns' coefficients.
    sums: Vec<i64>,
}

/// All differ, so columns that change places show.
fn coefficient(column: usize) -> i64 {
    column as i64 + 1
}

impl Weight {
    fn upload(session: &mut Session, domain: u8, cut: Cut, rng: &mut fastrand::Rng) -> Result<Self, CoreError> {
        let b = Lines::random(rng, N, cut.k, -127);
        b.write_as_b(session.shared_mut());
        let mut sums = vec![0; cut.k];
        for column in 0..N {
            for (sum, &value) in sums.iter_mut().zip(b.line(column)) {
                *sum += coefficient(column) * i64::from(value);
            }
        }
        Ok(Self { core: cut.core, piece: session.upload(domain, cut)?, sums })
    }

    fn verify(&self, a: &Lines, c: &[u8], rows: usize) -> Result<(), CoreError> {
        let is_wrong = |&row: &usize| {
            let expected = a.line(row).iter().zip(&self.sums).map(|(&value, sum)| i64::from(value) * sum);
            let found = (0..N).map(|column| coefficient(column) * i64::from(read_c(c, rows, row, column)));
            found.sum::<i64>() != expected.sum::<i64>()
        };
        match (0..rows).filter(is_wrong).count() {
            0 => Ok(()),
            wrong => Err(CoreError::WrongRows { core: self.core, wrong, all: rows }),
        }
    }
}

pub fn check(session: &mut Session, domain: u8, cores: &[u8], Workload { rows, k }: Workload) -> Result<(), CoreError> {
    // A lane's share of shared memory holds its input, and then each run's results.
    let result_bytes = rows * N * size_of::<i32>();
    let lane_bytes = rows * k + 2 * cores.len() * result_bytes;
    session.share((LANES * lane_bytes).max(k * N))?;

    let rng = &mut fastrand::Rng::with_seed(k as u64);
    let mut pairs = Vec::new();
    for &core in cores {
        let cut = Cut { core, k, n: N };
        session.prepare(domain, &Vec::from_iter((0..LANES as u8).map(|lane| Station { cut, lane, rows })))?;
        pairs.push([Weight::upload(session, domain, cut, rng)?, Weight::upload(session, domain, cut, rng)?]);
    }

    for order in ROUNDS {
        let weights: Vec<&Weight> = pairs.iter().flat_map(|pair| order.map(|index| &pair[index])).collect();
        let messages: [(Lines, Vec<Run>); LANES] = std::array::from_fn(|lane| {
            let input = lane * lane_bytes;
            let a = Lines::random(rng, rows, k, 127);
            a.write_as_a(&mut session.shared_mut()[input..]);
            let outputs = (input + rows * k..).step_by(result_bytes);
            let runs =
                weights.iter().zip(outputs).map(|(weight, output)| Run { part: 0, piece: weight.piece, input, output });
            (a, runs.collect())
        });
        for (lane, (_, runs)) in messages.iter().enumerate() {
            session.submit(domain, lane, rows, runs)?;
        }
        for _ in 0..LANES {
            session.next_part((weights.len() * rows * k * N) as u64)?;
        }
        for (a, runs) in &messages {
            for (weight, run) in weights.iter().zip(runs) {
                weight.verify(a, &session.shared()[run.output..], rows)?;
            }
        }
    }
    Ok(())
}
