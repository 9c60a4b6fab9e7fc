//! Brings the NPU up: tests it, puts on it as much of a model as it has room for, and picks the batches that it takes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::OffloadMode;
use crate::session::Exhaustion;
use promptd_kernels::rotated::{Packer, Rotation};
use promptd_kernels::{Cancelled, Pool};
use promptd_model::linear::shapes;
use promptd_model::linear::{Catalogue, Weight};
use promptd_util::CancelToken;

use super::batches::Batches;
use super::resident::{Fault, Placed, Resident};
use super::{Target, timing};
use crate::plan::{DeviceBudget, Limit, Limits, Offer};
use crate::self_test::{StartError, StartObserver, Tested, Workload};
use crate::{Failure, Geometry, self_test};

/// After this many failed allocations the rest is not tried. Each can take seconds, and memory is short.
const MAX_FAILURES: usize = 3;

/// The most groups that are timed, if no group before repeats the shapes of another.
const MAX_SAMPLE: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum PlaceError {
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error("no weight could be placed on the NPU: {0}")]
    NoRoom(String),
    #[error("stopped")]
    Stopped,
}

impl From<crate::Error> for PlaceError {
    fn from(error: crate::Error) -> Self {
        Self::Fault(error.into())
    }
}

impl From<Cancelled> for PlaceError {
    fn from(_: Cancelled) -> Self {
        Self::Stopped
    }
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
) -> Result<Option<Placement>, PlaceError> {
    let groups = catalogue.shapes(target.may_decode());
    let workload = Workload::of(&target.geometry(target.settings.cores.clone()), &groups);
    let tested = self_test::start(&target.settings, workload, lock_timeout, observer)?;
    if let Some(slowdown) = tested.slowdown() {
        tracing::warn!("{slowdown}");
    }
    let bad_cores = tested.faults().map(|faults| format!("the NPU's self-test failed on {faults}"));
    let Tested { mut session, cores: good, domain, way, .. } = tested;
    let mut geometry = target.geometry(good);
    geometry.max_k = geometry.max_k.min(way.max_k);
    let limits = target.limits(session.helper().descriptors());
    let shared_bytes = geometry.shared_bytes(&groups);
    session.share(shared_bytes.max(1))?;
    let mut placer = Placer {
        resident: Resident::new(session, geometry.clone()),
        budget: DeviceBudget::new(&geometry, limits, shared_bytes),
        geometry: &geometry,
        limits,
        pool,
        cancel,
        rotations: BTreeMap::new(),
        failures: Vec::new(),
        record: Record::default(),
    };
    for _ in 0..domain {
        placer.budget.next_domain();
    }

    // One layer is enough to tell whether the rest is worth its memory.
    let mut batches = Batches::allowed(target.mode);
    let mut untimed = target.mode == OffloadMode::Auto;
    let layers = catalogue.layers();
    for (index, group) in layers.iter().enumerate() {
        placer.place_group(group)?;
        let repeats = |next: &Vec<Weight>| shapes(next) == shapes(&layers[0]);
        if untimed && placer.record.placed > 0 && (index + 1 >= MAX_SAMPLE || layers.get(index + 1).is_none_or(repeats))
        {
            batches = Batches::fastest(&timing::measure(
                &mut placer.resident,
                &layers[..=index],
                &geometry.buckets,
                pool,
                cancel,
            )?);
            untimed = false;
            if batches.is_empty() {
                return Ok(None);
            }
        }
    }
    if batches.takes(1) && !untimed {
        catalogue.late().try_for_each(|group| placer.place_group(group))?;
    }

    let Placer { resident, record, .. } = placer;
    if record.placed == 0 {
        let why = record.first_cause.unwrap_or_else(|| "none has a listed shape".into());
        return Err(PlaceError::NoRoom(why));
    }
    let Record { offered, placed, bytes, left_out, first_cause } = record;
    let summary = format!(
        "{placed} of {offered} weights ({} MiB) are on NPU cores {:?}, which take batches of {batches} tokens",
        bytes.div_ceil(1 << 20),
        geometry.cores,
    );
    let weights = first_cause.map(|cause| format!("{left_out} of {offered} weights stay on the CPU: {cause}"));
    Ok(Some(Placement { resident, batches, summary, shortfalls: bad_cores.into_iter().chain(weights).collect() }))
}

#[derive(Default)]
struct Record {
    offered: usize,
    placed: usize,
    bytes: u64,
    /// For want of room, and not for their shape.
    left_out: usize,
    first_cause: Option<String>,
}

/// Why a weight stays on the CPU.
enum Refusal {
    Shape,
    NoRoom(String),
}

struct Placer<'a> {
    resident: Resident,
    budget: DeviceBudget<'a>,
    geometry: &'a Geometry,
    limits: Limits,
    pool: &'a Pool,
    cancel: &'a CancelToken,
    rotations: BTreeMap<usize, Arc<Rotation>>,
    failures: Vec<Failure>,
    record: Record,
}

impl Placer<'_> {
    fn place_group(&mut self, group: &[Weight]) -> Result<(), PlaceError> {
        self.budget.begin_group(&shapes(group));
        for weight in group {
            self.record.offered += 1;
            match self.place(weight)? {
                Ok(placed) => {
                    self.record.placed += 1;
                    self.record.bytes += placed.shape.bytes();
                    self.resident.insert(weight, placed);
                }
                Err(Refusal::Shape) => {}
                Err(Refusal::NoRoom(cause)) => {
                    self.record.left_out += 1;
                    self.record.first_cause.get_or_insert(cause);
                    self.resident.leave_out(weight);
                }
            }
        }
        Ok(())
    }

    fn place(&mut self, weight: &Weight) -> Result<Result<Placed, Refusal>, PlaceError> {
        loop {
            let offer = match self.budget.offer(weight.shape()) {
                Ok(offer) => offer,
                Err(Limit::Shape) => return Ok(Err(Refusal::Shape)),
                Err(limit) => return Ok(Err(Refusal::NoRoom(self.describe_limit(limit)))),
            };
            if let Some(last) = self.failures.get(MAX_FAILURES - 1) {
                return Ok(Err(Refusal::NoRoom(self.describe_failure(last))));
            }
            let failure = match self.upload(weight, &offer) {
                Err(PlaceError::Fault(Fault::Session(crate::Error::Failed(failure)))) => failure,
                other => return other.map(Ok),
            };
            let retry = failure.may_be_address_space() && self.budget.next_domain();
            // A full domain is no failure while there are others, of which there are only so many.
            if !retry || failure.limit().is_none() {
                self.failures.push(failure.clone());
            }
            if !retry {
                return Ok(Err(Refusal::NoRoom(self.describe_failure(&failure))));
            }
            tracing::info!(
                "IOMMU domain {} is out of address space, or may be ({failure}); trying the next",
                offer.domain
            );
        }
    }

    /// Leaves none of the weight's pieces behind if it fails.
    fn upload(&mut self, weight: &Weight, offer: &Offer) -> Result<Placed, PlaceError> {
        if !offer.stations.is_empty() {
            self.resident.session.prepare(offer.domain, &offer.stations)?;
        }
        let mut placed =
            Placed { domain: offer.domain, shape: weight.shape(), segments: Vec::new(), pieces: Vec::new() };
        let result = self.upload_pieces(weight, &mut placed);
        if result.is_ok() {
            self.budget.take(offer);
        } else {
            self.budget.take_stations(offer);
        }
        if let (Err(PlaceError::Fault(Fault::Session(crate::Error::Failed(_)))), Some(&(_, first))) =
            (&result, placed.pieces.first())
        {
            self.resident.session.discard(offer.domain, first)?;
        }
        result.map(|()| placed)
    }

    fn upload_pieces(&mut self, weight: &Weight, placed: &mut Placed) -> Result<(), PlaceError> {
        let session = &mut self.resident.session;
        let pieces = self.geometry.pieces(placed.shape);
        for (range, pieces) in
            self.geometry.segments(placed.shape.k).zip(pieces.chunk_by(|a, b| a.segment == b.segment))
        {
            let rotation = self.rotations.entry(range.len()).or_insert_with(|| Rotation::new(range.len()).into());
            let mut packer = Packer::new(weight.matrix(), range.start, rotation.clone());
            for &piece in pieces {
                let out = bytemuck::cast_slice_mut(&mut session.shared_mut()[..piece.cut.k * piece.cut.n]);
                packer.pack(&self.pool.lease(self.cancel)?, piece.column, out);
                placed.pieces.push((piece, session.upload(placed.domain, piece.cut)?));
            }
            placed.segments.push(packer.finish());
        }
        Ok(())
    }

    fn describe_limit(&self, limit: Limit) -> String {
        let Limits { ram, cma, descriptors, .. } = self.limits;
        match limit {
            Limit::Ram => format!("{limit} (the budget leaves {} MiB for the NPU)", ram >> 20),
            Limit::Cma => format!("{limit} (with no IOMMU the NPU can have {} MiB)", cma.unwrap_or(0) >> 20),
            Limit::Descriptors => format!("{limit} (the limit is {descriptors})"),
            Limit::Shape | Limit::AddressSpace => limit.to_string(),
        }
    }

    fn describe_failure(&self, failure: &Failure) -> String {
        match failure.limit() {
            Some(Limit::Ram) if self.limits.cma.is_some() => format!("{}, as {failure}", Limit::Cma),
            Some(limit) => format!("{limit}, as {failure}"),
            None => failure.to_string(),
        }
    }
}
