//! The software pipeline for attention. Blocks go in waves of one for each core, and three waves are under way: the NPU
//! scores one and mixes the values of another while the CPU does the softmax of the third.

use promptd_kernels::Lease;
use promptd_kernels::npu_attention::{AttentionOp, Block, HeadShape, KvBlock, QueryBlock, Totals, blocks};

use super::Fault;
use crate::buffers::{InputBuffer, ResultBuffer};
use crate::geometry::AttentionGeometry;
use crate::session::Ticket;
use crate::{ContextKey, Error, Run, Session};

const STAGES: usize = AttentionGeometry::STAGES;

/// Serves any attention whose heads have the widths that it was made for.
pub struct NpuAttention {
    domain: u8,
    /// For each wave, a lane for each core.
    waves: [Wave; STAGES],
    /// A ring, long enough for every block under way to have keys of its own. Blocks that share keys share an entry.
    kv: Vec<KvLane>,
    totals: Totals,
    written: Vec<usize>,
    runs: Vec<Run>,
}

#[derive(Default)]
struct Wave {
    lanes: Vec<Lane>,
    /// The lanes in use.
    len: usize,
    ticket: Ticket,
}

struct Lane {
    contexts: [ContextKey; 2],
    block: QueryBlock,
    /// Its entry in the ring.
    kv: usize,
    queries: InputBuffer,
    scores: ResultBuffer,
    weights: InputBuffer,
    mixed: ResultBuffer,
}

struct KvLane {
    block: KvBlock,
    keys: InputBuffer,
    values: InputBuffer,
}

/// Where the op in hand stands.
struct Progress<I> {
    blocks: I,
    /// The ring's latest entry, and the KV head and first slot that it holds.
    kv: usize,
    holds: Option<(usize, usize)>,
}

impl NpuAttention {
    pub fn new(session: &mut Session, domain: u8, shape: HeadShape, cores: &[u8]) -> Result<Self, Error> {
        let geometry = AttentionGeometry { shape, cores };
        session.prepare(domain, &geometry.contexts())?;
        let mut waves: [Wave; STAGES] = Default::default();
        let mut kv = Vec::new();
        for wave in &mut waves {
            for &core in cores {
                let contexts = geometry.contexts_on(core);
                let [[queries, keys, scores], [weights, values, mixed]] = contexts.map(|context| context.bytes());
                wave.lanes.push(Lane {
                    contexts,
                    block: QueryBlock::default(),
                    kv: 0,
                    queries: session.input(domain, queries)?,
                    scores: session.result(domain, core, scores)?,
                    weights: session.input(domain, weights)?,
                    mixed: session.result(domain, core, mixed)?,
                });
                let (keys, values) = (session.input(domain, keys)?, session.input(domain, values)?);
                kv.push(KvLane { block: KvBlock::new(&shape), keys, values });
            }
        }
        Ok(Self { domain, waves, kv, totals: Totals::default(), written: Vec::new(), runs: Vec::new() })
    }

    /// Returns false if an operand is not finite, which is left to the CPU.
    pub fn attend(
        &mut self,
        session: &mut Session,
        lease: &Lease<'_>,
        op: &dyn AttentionOp,
        out: &mut [f32],
    ) -> Result<bool, Fault> {
        session.drain()?;
        self.totals.begin(op);
        self.waves.iter_mut().for_each(|wave| wave.len = 0);
        let mut progress = Progress { blocks: blocks(op), kv: 0, holds: None };
        for step in STAGES.. {
            if !self.score(session, lease, op, step % STAGES, &mut progress)? {
                return Ok(false);
            }
            self.weigh(session, lease, (step - 1) % STAGES)?;
            self.merge(session, lease, (step - 2) % STAGES, out)?;
            if self.waves.iter().all(|wave| wave.len == 0) {
                break;
            }
        }
        Ok(true)
    }

    /// Fills a wave with the next blocks, and sends their queries and keys. Returns false if those are not finite.
    fn score(
        &mut self,
        session: &mut Session,
        lease: &Lease<'_>,
        op: &dyn AttentionOp,
        wave: usize,
        progress: &mut Progress<impl Iterator<Item = Block>>,
    ) -> Result<bool, Error> {
        let wave = &mut self.waves[wave];
        self.written.clear();
        self.runs.clear();
        for (lane, block) in wave.lanes.iter_mut().zip(&mut progress.blocks) {
            let wanted = Some((block.kv_head, block.slots.start));
            if std::mem::replace(&mut progress.holds, wanted) != wanted {
                progress.kv = (progress.kv + 1) % self.kv.len();
                let KvLane { block: packed, keys, values } = &mut self.kv[progress.kv];
                if packed.pack(lease, op, &block, keys.as_mut(), values.as_mut()).is_err() {
                    return Ok(false);
                }
                self.written.extend([keys.number, values.number]);
            }
            lane.kv = progress.kv;
            let kv = &self.kv[lane.kv];
            if lane.block.pack(lease, op, &block, &kv.block, lane.queries.as_mut()).is_err() {
                return Ok(false);
            }
            self.written.push(lane.queries.number);
            let buffers = [lane.queries.number, kv.keys.number, lane.scores.number];
            self.runs.push(Run { context: lane.contexts[0], buffers });
        }
        wave.len = self.runs.len();
        if wave.len > 0 {
            wave.ticket = session.submit(self.domain, &self.written, &self.runs)?;
        }
        Ok(true)
    }

    /// Turns a wave's scores into weights, and sends those with the values.
    fn weigh(&mut self, session: &mut Session, lease: &Lease<'_>, wave: usize) -> Result<(), Fault> {
        let wave = &mut self.waves[wave];
        if wave.len == 0 {
            return Ok(());
        }
        session.wait(wave.ticket)?;
        self.written.clear();
        self.runs.clear();
        for Lane { contexts, block, kv, scores, weights, mixed, .. } in &mut wave.lanes[..wave.len] {
            let kv = &self.kv[*kv];
            let weighed = block.softmax(lease, &kv.block, scores.as_ref(), weights.as_mut());
            weighed.map_err(|_| Fault::WrongAttention("scores"))?;
            self.written.push(weights.number);
            self.runs.push(Run { context: contexts[1], buffers: [weights.number, kv.values.number, mixed.number] });
        }
        wave.ticket = session.submit(self.domain, &self.written, &self.runs)?;
        Ok(())
    }

    /// Leaves the wave empty.
    fn merge(&mut self, session: &mut Session, lease: &Lease<'_>, wave: usize, out: &mut [f32]) -> Result<(), Fault> {
        let wave = &mut self.waves[wave];
        session.wait(wave.ticket)?;
        for lane in &wave.lanes[..std::mem::take(&mut wave.len)] {
            let merged = self.totals.merge(lease, &lane.block, &self.kv[lane.kv].block, lane.mixed.as_ref(), out);
            merged.map_err(|_| Fault::WrongAttention("values"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use promptd_fixtures::double::Double;
    use promptd_kernels::Pool;
    use promptd_kernels::bidirectional::KvBuffer;
    use promptd_kernels::simd::Isa;
    use promptd_util::CancelToken;

    use super::*;
    use crate::Settings;
    use crate::harness::Harness;
    use crate::session::Manner;

    #[test]
    fn whichever_vendor_call_fails_the_result_is_right_or_an_error_and_no_rule_is_broken() {
        let (pool, cancel) = (Pool::for_tests(1, Isa::best()), CancelToken::default());
        let lease = pool.lease(&cancel).unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        let [queries, keys, values] = [(); 3].map(|()| Vec::from_iter((0..20 * 4 * 8).map(|_| rng.f32())));
        let mut kv = KvBuffer::new(4, 8, 20);
        kv.write(&lease, 0, &keys, &values);
        let op = kv.op(&queries);

        let attend = |double: &Double| {
            let settings = Settings::for_double(double);
            let mut harness = Harness::start(&settings, Duration::ZERO, &()).unwrap();
            let result = harness.isolate(Manner { shares_buffers: true, ..Manner::default() }, |session| {
                let mut out = vec![0.0; queries.len()];
                NpuAttention::new(session, 0, op.shape(), &[0])?.attend(session, &lease, &op, &mut out)?;
                Ok::<_, Fault>(out)
            });
            result.unwrap()
        };
        let healthy = Double::new("rknn", "");
        let expected = attend(&healthy).unwrap();
        let calls: usize = healthy.journal("calls")[0].parse().unwrap();
        let mut errors = 0;
        for call in 1..=calls {
            let double = Double::new("rknn", &format!("fail={call}"));
            match attend(&double) {
                Ok(out) => assert!(out == expected, "call {call}"),
                Err(_) => errors += 1,
            }
            assert_eq!((double.journal("injected").len(), double.journal("violation")), (1, Vec::new()), "call {call}");
        }
        // Only a failed release leaves the op alone: there are 18 buffers and 4 contexts.
        assert_eq!(errors, calls - 22);
    }
}
