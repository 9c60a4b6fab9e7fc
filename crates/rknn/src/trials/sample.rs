//! A model's first layer, which stands for the rest when devices and ways are timed.

use std::time::{Duration, Instant};

use promptd_kernels::vector::Activation;
use promptd_kernels::{Input, Lease, Pool};
use promptd_model::linear::{Catalogue, HiddenLayer, Linear, Mlp, Weight, shapes};
use promptd_util::CancelToken;

use super::ROUNDS;
use crate::ops::{Fault, LoadError, Pipeline};
use crate::{Geometry, Session};

/// The most groups, if none before repeats the shapes of the first.
const MAX_GROUPS: usize = 8;

pub struct Sample<'a> {
    /// From the first of the model's.
    pub groups: &'a [Vec<Weight>],
}

enum Op<'a> {
    Matmul(Vec<&'a Weight>),
    FeedForward(Mlp<'a>),
}

#[derive(Clone)]
pub struct Measured {
    pub time: Duration,
    /// Those of each op in turn.
    pub outputs: Vec<f32>,
}

impl<'a> Sample<'a> {
    pub fn of(catalogue: &'a Catalogue, geometry: &Geometry) -> Self {
        let layers = catalogue.layers();
        let is_listed = |group: &Vec<Weight>| group.iter().any(|weight| geometry.is_listed(weight.shape()));
        let first = layers.iter().position(is_listed).unwrap_or(0);
        let rest = layers.iter().skip(first + 1).take(MAX_GROUPS - 1);
        let len = first + 1 + rest.take_while(|group| shapes(group) != shapes(&layers[first])).count();
        Self { groups: &layers[..len.min(layers.len())] }
    }

    pub fn has_feed_forward(&self) -> bool {
        self.ops(|_| true).iter().any(|op| matches!(op, Op::FeedForward(_)))
    }

    /// A pair of groups with a gated block's shapes is taken for one.
    fn ops(&self, is_placed: impl Fn(&Weight) -> bool) -> Vec<Op<'a>> {
        let placed = |group: &'a Vec<Weight>| Vec::from_iter(group.iter().filter(|weight| is_placed(weight)));
        let mut ops = Vec::new();
        for group in self.groups.iter().map(placed).filter(|group| !group.is_empty()) {
            if let (Some(Op::Matmul(before)), &[down]) = (ops.last(), &group[..])
                && let &[gate, up] = &before[..]
                && gate.shape() == up.shape()
                && gate.rows() == down.columns()
            {
                ops.pop();
                let hidden = HiddenLayer::Gated { gate, up };
                ops.push(Op::FeedForward(Mlp { activation: Activation::Silu, hidden, down }));
            } else {
                ops.push(Op::Matmul(group));
            }
        }
        ops
    }

    pub fn on_npu(
        &self,
        (session, pipeline): (&mut Session, &mut Pipeline),
        fuses: bool,
        tokens: usize,
        pool: &Pool,
        cancel: &CancelToken,
    ) -> Result<Measured, LoadError> {
        let ops = self.ops(|weight| pipeline.holds(weight));
        measure(&ops, tokens, pool, cancel, |lease, op, input, buffers| {
            if let Op::FeedForward(mlp) = op
                && fuses
                && pipeline.feed_forward(session, lease, &input, mlp, &mut buffers[0])?
            {
                return Ok(());
            }
            let mut result = Ok(());
            op.in_steps(input, buffers, |input, matmuls| {
                if result.is_ok() {
                    result = pipeline.matmul(session, lease, &input, matmuls, &mut 0);
                }
            });
            result
        })
    }

    /// The same work as `pipeline` takes.
    pub fn on_cpu(
        &self,
        pipeline: &Pipeline,
        tokens: usize,
        pool: &Pool,
        cancel: &CancelToken,
    ) -> Result<Measured, LoadError> {
        let mut cpu = Linear::new(self.groups.iter().flatten().map(Weight::columns).max().unwrap_or(0));
        measure(&self.ops(|weight| pipeline.holds(weight)), tokens, pool, cancel, |lease, op, input, buffers| {
            op.in_steps(input, buffers, |input, matmuls| cpu.apply(lease, input, matmuls));
            Ok(())
        })
    }
}

impl Op<'_> {
    /// The width of its input, of each of its outputs, and of each temporary.
    fn widths(&self) -> (usize, Vec<usize>, Vec<usize>) {
        match self {
            Self::Matmul(group) => (group[0].columns(), group.iter().map(|weight| weight.rows()).collect(), Vec::new()),
            Self::FeedForward(Mlp { hidden, down, .. }) => {
                let (HiddenLayer::Gated { up, .. } | HiddenLayer::Biased { up, .. }) = hidden;
                (up.columns(), vec![down.rows()], vec![up.rows(); 2])
            }
        }
    }

    /// `buffers` are its outputs, and then its temporaries.
    fn in_steps(
        &self,
        input: Input<'_>,
        buffers: &mut [Vec<f32>],
        mut apply: impl FnMut(Input<'_>, &mut [(&Weight, &mut [f32])]),
    ) {
        match (self, buffers) {
            (Self::Matmul(group), outputs) => {
                apply(input, &mut Vec::from_iter(group.iter().copied().zip(outputs.iter_mut().map(Vec::as_mut_slice))));
            }
            (Self::FeedForward(mlp), [out, gate, up]) => mlp.in_steps(input, [gate, up], out, apply),
            (Self::FeedForward(_), _) => unreachable!("it has one output and two temporaries"),
        }
    }
}

/// Goes through all of `ops` in each round, as a forward pass does, so that no weight is found in a cache. The cores are
/// leased for one op at a time, so a request never waits for long.
fn measure(
    ops: &[Op<'_>],
    tokens: usize,
    pool: &Pool,
    cancel: &CancelToken,
    mut run: impl FnMut(&Lease<'_>, &Op<'_>, Input<'_>, &mut [Vec<f32>]) -> Result<(), Fault>,
) -> Result<Measured, LoadError> {
    let mut rng = fastrand::Rng::with_seed(0);
    let widest = ops.iter().map(|op| op.widths().0).max().unwrap_or(0);
    let values: Vec<f32> = (0..tokens * widest).map(|_| rng.f32() - 0.5).collect();
    let mut best = vec![Duration::MAX; ops.len()];
    let mut outputs = Vec::new();
    for _ in 0..ROUNDS {
        outputs.clear();
        for (op, best) in ops.iter().zip(&mut best) {
            let (width, results, temporaries) = op.widths();
            let mut buffers = Vec::from_iter(results.iter().chain(&temporaries).map(|width| vec![1.0; tokens * width]));
            let lease = pool.lease(cancel)?;
            let start = Instant::now();
            run(&lease, op, Input::plain(&values[..tokens * width], width), &mut buffers)?;
            *best = start.elapsed().min(*best);
            outputs.extend(buffers[..results.len()].iter().flatten());
        }
    }
    Ok(Measured { time: best.into_iter().sum(), outputs })
}
