//! What requests do: several weights on each context, all cores at once on one input, two chunks under
//! way, and the longest rows.
//!
//! Each row of results is held to an ABFT checksum, which costs a small part of what multiplying again would.

use promptd_model::linear::Shape;
use promptd_npu_helper::rknn::protocol::ALIGNMENT;

use super::CoreError;
use super::layout::{Lines, read_c};
use crate::buffers::ResultBuffer;
use crate::geometry::WHOLE_K;
use crate::{ContextKey, Cut, Geometry, LANES, MAX_ROWS, Run, Session};

/// Two tiles.
const N: usize = 2 * ALIGNMENT;

/// The order of the lanes, and in each lane that of a context's two weights. So a context sees a new weight with its old
/// input, its old weight with an input that was rewritten in place, and a weight that comes back.
const ROUNDS: [[usize; LANES]; 2] = [[0, 1], [1, 0]];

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
    context: ContextKey,
    piece: usize,
    /// For each input, the sum of its weights times their columns' coefficients.
    sums: Vec<i64>,
}

/// All differ, so columns that change places show.
fn coefficient(column: usize) -> i64 {
    column as i64 + 1
}

impl Weight {
    fn upload(
        session: &mut Session,
        domain: u8,
        context: ContextKey,
        rng: &mut fastrand::Rng,
    ) -> Result<Self, CoreError> {
        let cut = context.cut;
        let b = Lines::random(rng, N, cut.k, -127);
        b.write_as_b(session.stage(cut)?);
        let mut sums = vec![0; cut.k];
        for column in 0..N {
            for (sum, &value) in sums.iter_mut().zip(b.line(column)) {
                *sum += coefficient(column) * i64::from(value);
            }
        }
        Ok(Self { context, piece: session.upload(domain, cut)?, sums })
    }

    fn verify(&self, a: &Lines, c: &[u8]) -> Result<(), CoreError> {
        let rows = self.context.rows;
        let is_wrong = |&row: &usize| {
            let expected = a.line(row).iter().zip(&self.sums).map(|(&value, sum)| i64::from(value) * sum);
            let found = (0..N).map(|column| coefficient(column) * i64::from(read_c(c, rows, row, column)));
            found.sum::<i64>() != expected.sum::<i64>()
        };
        match (0..rows).filter(is_wrong).count() {
            0 => Ok(()),
            wrong => Err(CoreError::WrongRows { core: self.context.cut.core, wrong, all: rows }),
        }
    }
}

pub fn check(session: &mut Session, domain: u8, cores: &[u8], Workload { rows, k }: Workload) -> Result<(), CoreError> {
    let rng = &mut fastrand::Rng::with_seed(k as u64);
    let mut pairs = Vec::new();
    for &core in cores {
        let context = ContextKey::int8(Cut { core, k, n: N }, rows);
        session.prepare(domain, &[context])?;
        pairs.push([Weight::upload(session, domain, context, rng)?, Weight::upload(session, domain, context, rng)?]);
    }
    let mut lanes = Vec::new();
    for _ in 0..LANES {
        let result = |&core: &u8| session.result(domain, core, rows * N * size_of::<i32>());
        let results = cores.iter().flat_map(|core| [core; 2]).map(result).collect::<Result<Vec<_>, _>>()?;
        lanes.push((session.input(domain, rows * k)?, results));
    }

    for order in ROUNDS {
        let weights: Vec<&Weight> = pairs.iter().flat_map(|pair| order.map(|index| &pair[index])).collect();
        let mut sent = Vec::new();
        for &lane in &order {
            let (input, results) = &mut lanes[lane];
            let a = Lines::random(rng, rows, k, 127);
            a.write_as_a(&mut input.map);
            let run = |(weight, result): (&&Weight, &ResultBuffer)| Run {
                context: weight.context,
                buffers: [input.number, weight.piece, result.number],
            };
            let runs: Vec<Run> = weights.iter().zip(&*results).map(run).collect();
            sent.push((lane, a, session.submit(domain, &[input.number], &runs)?));
        }
        for (lane, a, ticket) in sent {
            session.wait(ticket)?;
            weights.iter().zip(&lanes[lane].1).try_for_each(|(weight, result)| weight.verify(&a, &result.map))?;
        }
    }
    Ok(())
}
