//! Brings the NPU up: tests it, picks its ways, puts on it as much of a model as it has room for, and picks the batches
//! that it takes.

use std::time::Duration;

use promptd_kernels::Pool;
use promptd_model::linear::Catalogue;
use promptd_util::CancelToken;

use super::batches::{Batches, Timing};
use super::resident::Resident;
use crate::harness::{Harness, StartError, StartObserver};
use crate::ops::{LoadError, Placer, Record};
use crate::session::Meter;
use crate::trials::{self, Outcome, Rig, Sample, Trial, Verdict};
use crate::{OffloadMode, Target, Way, self_test};

#[derive(Debug, thiserror::Error)]
pub enum BringUpError {
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error("no weight could be placed on the NPU: {0}")]
    NoRoom(String),
}

pub struct Placement {
    pub resident: Resident,
    pub batches: Batches,
    /// What is on the NPU.
    pub summary: String,
    /// Cores that failed and weights that found no room.
    pub shortfalls: Vec<String>,
}

/// `None` if the CPU turned out faster for every batch.
pub fn bring_up(
    target: &Target,
    catalogue: &Catalogue,
    pool: &Pool,
    cancel: &CancelToken,
    observer: &dyn StartObserver,
    lock_timeout: Duration,
) -> Result<Option<Placement>, BringUpError> {
    let harness = &mut Harness::start(&target.settings, lock_timeout, observer)?;
    let tested = &self_test::run(harness, target.workload(catalogue), target.choices.allowed())?;
    if let Some(slowdown) = tested.slowdown() {
        tracing::warn!("{slowdown}");
    }
    let Outcome { ways, attention, trials } =
        trials::run(&mut Rig { harness, tested, target, pool, cancel }, catalogue)?;
    for Trial { way, verdict, .. } in trials {
        // The slowdown has told of kept bindings.
        if let (Verdict::Failed(error), false) = (verdict, way == Way::KeptBindings) {
            tracing::warn!("the NPU runs without {way}, since its trial failed: {error}");
        }
    }

    let mut session = harness.take_session(tested.manner(ways))?;
    let geometry = target.geometry(tested, ways);
    let room = (target.limits(session.helper().descriptors()), tested.domain);
    let mut placer = Placer::new(&session, &geometry, room, &catalogue.shapes(target.may_decode()), pool, cancel);
    let fuses = ways.has(Way::Fusion);

    // One layer is enough to tell whether the rest is worth its memory.
    let sample = Sample::of(catalogue, &geometry);
    sample.groups.iter().try_for_each(|group| placer.place_group(&mut session, group))?;
    let mut batches = Batches::allowed(target.mode);
    if target.mode == OffloadMode::Auto && placer.record.placed > 0 {
        let time = |&rows: &usize| {
            let npu = sample.on_npu((&mut session, &mut placer.pipeline), fuses, rows, pool, cancel)?.time;
            Ok(Timing { rows, npu, cpu: sample.on_cpu(&placer.pipeline, rows, pool, cancel)?.time })
        };
        batches = Batches::fastest(&geometry.buckets.iter().map(time).collect::<Result<Vec<_>, LoadError>>()?);
        if batches.is_empty() {
            return Ok(None);
        }
    }
    if placer.record.placed > 0 || target.mode != OffloadMode::Auto {
        for group in catalogue.groups(batches.takes(1)).skip(sample.groups.len()) {
            placer.place_group(&mut session, group)?;
        }
    }
    let mut placed_attention = Vec::new();
    for (shape, crossover) in attention {
        let placed = placer.place_attention(&mut session, shape).map_err(LoadError::from)?;
        placed_attention.extend(placed.map(|placed| (shape, crossover, placed)));
    }

    let Placer { pipeline, record: Record { offered, placed, bytes, left_out, first_cause }, .. } = placer;
    if placed == 0 {
        return Err(BringUpError::NoRoom(first_cause.unwrap_or_else(|| "none has a listed shape".into())));
    }
    let ways = ways.with(Way::Attention, !placed_attention.is_empty());
    let ways = Vec::from_iter(Way::ALL.into_iter().filter(|&way| ways.has(way)).map(Way::key));
    let summary = format!(
        "{placed} of {offered} weights ({} MiB) are on NPU cores {:?}, which take batches of {batches} tokens; ways: [{}]",
        bytes.div_ceil(1 << 20),
        geometry.cores,
        ways.join(", "),
    );
    let bad_cores = tested.faults().map(|faults| format!("the NPU's self-test failed on {faults}"));
    let weights = first_cause.map(|cause| format!("{left_out} of {offered} weights stay on the CPU: {cause}"));
    session.meter = Meter::default();
    let resident = Resident::new(session, pipeline, placed_attention, fuses);
    Ok(Some(Placement { resident, batches, summary, shortfalls: bad_cores.into_iter().chain(weights).collect() }))
}
