//! Puts weights on the NPU, as far as the budget and the driver have room for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use promptd_kernels::Pool;
use promptd_kernels::npu_attention::HeadShape;
use promptd_kernels::rotated::{Packer, Rotation};
use promptd_model::linear::{Shape, Weight, shapes};
use promptd_util::CancelToken;

use super::weights::{Operands, Placed};
use super::{Fault, LoadError, NpuAttention, Pipeline};
use crate::plan::{DeviceBudget, Exhaustion, Limit, Limits, Offer};
use crate::{Error, Failure, Geometry, Session};

/// After this many failed allocations the rest is not tried. Each can take seconds, and memory is short.
const MAX_FAILURES: usize = 3;

#[derive(Default)]
pub struct Record {
    pub offered: usize,
    pub placed: usize,
    pub bytes: u64,
    /// For want of room, and not for their shape.
    pub left_out: usize,
    pub first_cause: Option<String>,
}

/// Why a weight stays on the CPU.
enum Refusal {
    Shape,
    NoRoom(String),
}

pub struct Placer<'a> {
    pub pipeline: Pipeline,
    pub record: Record,
    budget: DeviceBudget<'a>,
    limits: Limits,
    pool: &'a Pool,
    cancel: &'a CancelToken,
    rotations: BTreeMap<usize, Arc<Rotation>>,
    failures: Vec<Failure>,
}

impl<'a> Placer<'a> {
    /// For some of `groups`, from `domain` on.
    pub fn new(
        session: &Session,
        geometry: &'a Geometry,
        (limits, domain): (Limits, u8),
        groups: &[Vec<Shape>],
        pool: &'a Pool,
        cancel: &'a CancelToken,
    ) -> Self {
        let mut budget = DeviceBudget::new(geometry, limits, session.shares_buffers(), geometry.staging_bytes(groups));
        for _ in 0..domain {
            budget.next_domain();
        }
        Self {
            pipeline: Pipeline::new(geometry.clone()),
            record: Record::default(),
            budget,
            limits,
            pool,
            cancel,
            rotations: BTreeMap::new(),
            failures: Vec::new(),
        }
    }

    pub fn place_group(&mut self, session: &mut Session, group: &[Weight]) -> Result<(), LoadError> {
        self.budget.begin_group(&shapes(group));
        for (member, weight) in group.iter().enumerate() {
            self.record.offered += 1;
            match self.place(session, weight, member)? {
                Ok(placed) => {
                    self.record.placed += 1;
                    self.record.bytes += placed.shape.bytes();
                    self.pipeline.weights.placed.insert(weight.id(), Arc::new(placed));
                }
                Err(Refusal::Shape) => {}
                Err(Refusal::NoRoom(cause)) => {
                    self.record.left_out += 1;
                    self.record.first_cause.get_or_insert(cause);
                    self.pipeline.weights.left_out.insert(weight.id());
                }
            }
        }
        Ok(())
    }

    /// `None` if the weights have left no room for it.
    pub fn place_attention(&mut self, session: &mut Session, shape: HeadShape) -> Result<Option<NpuAttention>, Error> {
        let Ok(domain) = self.budget.take_attention(shape) else { return Ok(None) };
        let cores = &self.pipeline.geometry.cores;
        match session.all_or_none(|session| NpuAttention::new(session, domain, shape, cores))? {
            Err(Error::Failed(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    fn place(
        &mut self,
        session: &mut Session,
        weight: &Weight,
        member: usize,
    ) -> Result<Result<Placed, Refusal>, LoadError> {
        loop {
            let offer = match self.budget.offer(weight.shape(), member) {
                Ok(offer) => offer,
                Err(Limit::Shape) => return Ok(Err(Refusal::Shape)),
                Err(limit) => return Ok(Err(Refusal::NoRoom(self.describe_limit(limit)))),
            };
            if let Some(last) = self.failures.get(MAX_FAILURES - 1) {
                return Ok(Err(Refusal::NoRoom(self.describe_failure(last))));
            }
            let failure = match self.take(session, weight, member, &offer) {
                Err(LoadError::Fault(Fault::Session(Error::Failed(failure)))) => failure,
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

    /// Leaves none of the weight's buffers behind if it fails.
    fn take(
        &mut self,
        session: &mut Session,
        weight: &Weight,
        member: usize,
        offer: &Offer,
    ) -> Result<Placed, LoadError> {
        if !offer.contexts.is_empty() {
            session.prepare(offer.domain, &offer.contexts)?;
        }
        let built = session.all_or_none(|session| {
            let operands = Operands::allocate(session, &self.pipeline.geometry, offer.domain, &offer.slots)?;
            Ok::<_, LoadError>((operands, self.upload(session, weight, member, offer.domain)?))
        })?;
        let (operands, placed) = built.inspect_err(|_| self.budget.take_contexts(offer))?;
        self.budget.take(offer);
        self.pipeline.operands.extend(operands);
        Ok(placed)
    }

    fn upload(
        &mut self,
        session: &mut Session,
        weight: &Weight,
        member: usize,
        domain: u8,
    ) -> Result<Placed, LoadError> {
        let (geometry, shape) = (&self.pipeline.geometry, weight.shape());
        let (mut segments, mut uploaded) = (Vec::new(), Vec::new());
        let pieces = geometry.pieces(shape);
        for (range, pieces) in geometry.segments(shape.k).zip(pieces.chunk_by(|a, b| a.segment == b.segment)) {
            let rotation = self.rotations.entry(range.len()).or_insert_with(|| Rotation::new(range.len()).into());
            let mut packer = Packer::new(weight.matrix(), range.start, rotation.clone());
            for &piece in pieces {
                let staged = bytemuck::cast_slice_mut(session.stage(piece.cut)?);
                packer.pack(&self.pool.lease(self.cancel)?, piece.column, staged);
                uploaded.push((piece, session.upload(domain, piece.cut)?));
            }
            segments.push(packer.finish());
        }
        Ok(Placed { name: weight.name().into(), domain, shape, member, segments, pieces: uploaded })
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
