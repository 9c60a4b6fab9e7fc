//! An NPU in service: its helper, and all that is placed there.

use std::time::{Duration, Instant};

use promptd_kernels::npu_attention::{AttentionOp, HeadShape};
use promptd_kernels::{Input, Lease};
use promptd_model::linear::{Mlp, Offloaded, Weight};
use promptd_npu::{Backoff, Breaker};

use crate::Session;
use crate::ops::{Fault, NpuAttention, Pipeline};
use crate::trials::Crossover;

/// Three faults with no ten calm minutes between them open it, for a second at first and at most for ten minutes.
pub const BREAKER: Breaker =
    Breaker::new(3, Duration::from_secs(600), Backoff::new(Duration::from_secs(1), Duration::from_secs(600)));

/// The session is dropped last, so that the helper, and not the daemon, frees the device's memory.
pub struct Resident {
    pub pipeline: Pipeline,
    attention: Vec<(HeadShape, Crossover, NpuAttention)>,
    fuses: bool,
    /// Faults in attention take only attention off the NPU.
    attention_breaker: Breaker,
    attention_resumes: Option<Instant>,
    pub session: Session,
}

impl Resident {
    pub fn new(
        session: Session,
        pipeline: Pipeline,
        attention: Vec<(HeadShape, Crossover, NpuAttention)>,
        fuses: bool,
    ) -> Self {
        Self { pipeline, attention, fuses, attention_breaker: BREAKER, attention_resumes: None, session }
    }

    pub fn matmul(
        &mut self,
        lease: &Lease<'_>,
        input: &Input<'_>,
        matmuls: &mut [(&Weight, &mut [f32])],
        done: &mut u64,
    ) -> Result<(), Fault> {
        self.pipeline.matmul(&mut self.session, lease, input, matmuls, done)
    }

    pub fn feed_forward(
        &mut self,
        lease: &Lease<'_>,
        input: &Input<'_>,
        mlp: &Mlp<'_>,
        out: &mut [f32],
    ) -> Result<Offloaded, Fault> {
        let is_done = self.fuses && self.pipeline.feed_forward(&mut self.session, lease, input, mlp, out)?;
        Ok(if is_done { Offloaded::Done } else { Offloaded::Declined })
    }

    pub fn attend(&mut self, lease: &Lease<'_>, op: &dyn AttentionOp, out: &mut [f32]) -> Result<Offloaded, Fault> {
        let wanted =
            self.attention.iter_mut().find(|(shape, crossover, _)| *shape == op.shape() && crossover.favours_npu(op));
        let Some((.., attention)) = wanted else { return Ok(Offloaded::Declined) };
        if let Some(resumes) = self.attention_resumes {
            if Instant::now() < resumes {
                return Ok(Offloaded::Failed);
            }
            self.attention_resumes = None;
            self.attention_breaker.close(Instant::now());
        }
        match attention.attend(&mut self.session, lease, op, out) {
            Ok(is_done) => Ok(if is_done { Offloaded::Done } else { Offloaded::Declined }),
            Err(fault) => {
                let now = Instant::now();
                self.attention_resumes = self.attention_breaker.fault(now).map(|cooldown| now + cooldown);
                Err(fault)
            }
        }
    }
}
