//! The trial of attention on the NPU: a known answer, and then both devices' times at two depths.

use std::sync::Arc;
use std::time::{Duration, Instant};

use promptd_kernels::attention::{Attention, KvType, PAGE, Page, PageShape, Partials};
use promptd_kernels::bidirectional::KvBuffer;
use promptd_kernels::npu_attention::{AttentionOp, BLOCK_KEYS, HeadShape, blocks};
use promptd_kernels::{Lease, MAX_BATCH, Pool};
use promptd_model::linear::{AttentionKind, KvStore};
use promptd_util::CancelToken;

use super::{ROUNDS, Rig, Times, Trial, Verdict, check_close, unless_stopped};
use crate::harness::StartError;
use crate::ops::{LoadError, NpuAttention};
use crate::plan::DeviceBudget;
use crate::session::Meter;
use crate::ways::Ways;
use crate::{Session, Way};

/// Fewer tokens than this never fill enough of a block.
const MIN_TOKENS: usize = 16;

/// The keys that a full batch is timed on.
const DEPTHS: [usize; 2] = [BLOCK_KEYS, 4 * BLOCK_KEYS];

/// Ten times what rounding queries and weights to f16 explains.
const TOLERANCE: f32 = 0.01;

/// Predicts which device is faster. The NPU's time grows with an op's blocks, and the CPU's with its pairs of a query and
/// a key. `None` always picks the NPU.
#[derive(Clone, Copy, Debug)]
pub struct Crossover(Option<[Line; 2]>);

#[derive(Clone, Copy, Debug)]
struct Line {
    fixed: f64,
    slope: f64,
}

impl Line {
    fn through([(x0, t0), (x1, t1)]: [(usize, Duration); 2]) -> Self {
        let slope = t1.saturating_sub(t0).as_secs_f64() / (x1 - x0) as f64;
        Self { fixed: (t0.as_secs_f64() - slope * x0 as f64).max(0.0), slope }
    }

    fn at(self, x: usize) -> f64 {
        self.fixed + self.slope * x as f64
    }
}

impl Crossover {
    fn of(laps: &[Lap; 2]) -> Self {
        let npu = Line::through(laps.each_ref().map(|lap| (lap.blocks, lap.npu)));
        Self(Some([npu, Line::through(laps.each_ref().map(|lap| (lap.pairs, lap.cpu)))]))
    }

    pub fn favours_npu(&self, op: &dyn AttentionOp) -> bool {
        op.tokens() >= MIN_TOKENS && self.0.is_none_or(|[npu, cpu]| npu.at(blocks(op).count()) < cpu.at(pairs(op)))
    }
}

fn pairs(op: &dyn AttentionOp) -> usize {
    (0..op.tokens()).map(|token| op.visible(token).len()).sum()
}

pub fn try_kind(
    rig: &mut Rig<'_, '_>,
    ways: Ways,
    kind: AttentionKind,
) -> Result<(Trial, Option<Crossover>), StartError> {
    let Rig { harness, tested, target, pool, cancel } = rig;
    let trial = |verdict, times| Trial { way: Way::Attention, shape: Some(kind.shape), verdict, times };
    let choice = target.choices.of(Way::Attention);
    if choice == Some(false) {
        return Ok((trial(Verdict::TURNED_OFF, None), None));
    }
    let geometry = target.geometry(tested, ways);
    let run = |session: &mut Session| {
        let limits = target.limits(session.helper().descriptors());
        if DeviceBudget::new(&geometry, limits, session.shares_buffers(), 0).admit_attention(kind.shape).is_err() {
            return Ok((trial(Verdict::Skipped("there is no room for it"), None), None));
        }
        let npu = NpuAttention::new(session, tested.domain, kind.shape, &tested.cores)?;
        let mut track = Track { session, npu, pool, cancel, partials: Partials::default() };
        if let Err(error) = track.known_answers(kind)? {
            return Ok((trial(Verdict::Failed(error), None), None));
        }
        if choice == Some(true) {
            return Ok((trial(Verdict::TURNED_ON, None), Some(Crossover(None))));
        }
        let [shallow, deep] = DEPTHS.map(|slots| Case { kind, tokens: MAX_BATCH, slots, seed: None });
        let laps = [track.race(&shallow, ROUNDS)?, track.race(&deep, ROUNDS)?];
        let crossover = laps.iter().any(|lap| lap.npu < lap.cpu).then(|| Crossover::of(&laps));
        let times = Times { plain: Some(laps[1].cpu), faster: laps[1].npu, predicted: laps[1].predicted };
        Ok((trial(if crossover.is_some() { Verdict::Won } else { Verdict::Slower }, Some(times)), crossover))
    };
    let outcome = unless_stopped(harness.isolate(tested.manner(ways), run)?)?;
    Ok(outcome.unwrap_or_else(|fault| (trial(Verdict::Failed(fault.to_string()), None), None)))
}

/// The last `tokens` of a sequence of `slots`, in random numbers or else in zeros.
struct Case {
    kind: AttentionKind,
    tokens: usize,
    slots: usize,
    seed: Option<u64>,
}

/// One case on both devices.
struct Lap {
    blocks: usize,
    pairs: usize,
    npu: Duration,
    cpu: Duration,
    predicted: Duration,
    agreement: Result<(), String>,
}

struct Track<'a> {
    session: &'a mut Session,
    npu: NpuAttention,
    pool: &'a Pool,
    cancel: &'a CancelToken,
    partials: Partials,
}

impl Track<'_> {
    /// Two ops of six blocks each, so that buffers are rewritten while they are bound.
    fn known_answers(&mut self, kind: AttentionKind) -> Result<Result<(), String>, LoadError> {
        let shape = HeadShape { heads: 4, kv_heads: 2, ..kind.shape };
        let kind = AttentionKind { shape, store: KvStore::Pages(KvType::F16) };
        let [first, second] =
            [1, 2].map(|seed| Case { kind, tokens: 40, slots: 2 * BLOCK_KEYS + PAGE, seed: Some(seed) });
        Ok(self.race(&first, 1)?.agreement.and(self.race(&second, 1)?.agreement))
    }

    fn race(&mut self, case: &Case, rounds: usize) -> Result<Lap, LoadError> {
        let HeadShape { heads, kv_heads, key_width, value_width } = case.kind.shape;
        let mut rng = case.seed.map(fastrand::Rng::with_seed);
        let mut numbers =
            |len: usize| Vec::from_iter((0..len).map(|_| rng.as_mut().map_or(0.0, |rng| 4.0 * rng.f32() - 2.0)));
        let queries = &numbers(case.tokens * heads * key_width);
        let firsts = (0..case.slots).step_by(PAGE);
        let mut next_page = || (numbers(PAGE * kv_heads * key_width), numbers(PAGE * kv_heads * value_width));

        match case.kind.store {
            KvStore::Pages(kv_type) => {
                let shape = PageShape { kv_type, heads: kv_heads, key_width, value_width };
                let mut pages: Vec<Arc<Page>> = Vec::new();
                for _ in firsts {
                    let (mut page, (keys, values)) = (shape.new_page(), next_page());
                    shape.write(&self.pool.lease(self.cancel)?, &mut page, 0, &keys, &values);
                    pages.push(page.into());
                }
                let visible = &|token| 0..case.slots - case.tokens + token + 1;
                let scale = (key_width as f32).sqrt().recip();
                let op = Attention { shape, pages: &pages, first_page: 0, heads, scale, visible, queries };
                self.lap(&op, rounds, |lease, partials, out| op.run(lease, partials, out))
            }
            KvStore::Bidirectional => {
                let mut kv = KvBuffer::new(heads, key_width, case.slots);
                for first in firsts {
                    let (keys, values) = next_page();
                    kv.write(&self.pool.lease(self.cancel)?, first, &keys, &values);
                }
                self.lap(&kv.op(queries), rounds, |lease, _, out| kv.op(queries).run(lease, out))
            }
        }
    }

    fn lap(
        &mut self,
        op: &dyn AttentionOp,
        rounds: usize,
        on_cpu: impl Fn(&Lease<'_>, &mut Partials, &mut [f32]),
    ) -> Result<Lap, LoadError> {
        let [mut found, mut expected] =
            [(); 2].map(|()| vec![1.0; op.tokens() * op.shape().heads * op.shape().value_width]);
        let (mut npu, mut cpu) = (Duration::MAX, Duration::MAX);
        for _ in 0..rounds {
            let lease = self.pool.lease(self.cancel)?;
            self.session.meter = Meter::default();
            let start = Instant::now();
            self.npu.attend(self.session, &lease, op, &mut found)?;
            let middle = Instant::now();
            on_cpu(&lease, &mut self.partials, &mut expected);
            (npu, cpu) = (npu.min(middle - start), cpu.min(middle.elapsed()));
        }
        let agreement = check_close(&found, &expected, TOLERANCE);
        let predicted = self.session.meter.predicted();
        Ok(Lap { blocks: blocks(op).count(), pairs: pairs(op), npu, cpu, predicted, agreement })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_npu_takes_the_ops_that_it_should_win_by_its_times_at_two_depths() {
        // Two heads of 256 tokens are two blocks for each 512 keys.
        let lap = |keys: usize, npu, cpu| Lap {
            blocks: 2 * keys / BLOCK_KEYS,
            pairs: 256 * keys,
            npu: Duration::from_millis(npu),
            cpu: Duration::from_millis(cpu),
            predicted: Duration::ZERO,
            agreement: Ok(()),
        };
        let crossover = Crossover::of(&[lap(512, 12, 8), lap(2048, 18, 32)]);
        for (tokens, keys, is_favoured) in [(256, 512, false), (256, 1024, true), (32, 2048, false), (128, 8192, true)]
        {
            let mut kv = KvBuffer::new(2, 8, keys);
            let (pool, cancel) = (Pool::for_tests(1, promptd_kernels::simd::Isa::best()), CancelToken::default());
            kv.write(&pool.lease(&cancel).unwrap(), 0, &vec![0.0; keys * 16], &vec![0.0; keys * 16]);
            assert_eq!(crossover.favours_npu(&kv.op(&vec![0.0; tokens * 16])), is_favoured, "{tokens} {keys}");
        }
    }
}
