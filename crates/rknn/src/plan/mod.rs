//! The budget: where each weight goes, within pinned RAM, address space, CMA and descriptors. It does no I/O.
//!
//! [`plan`] is what `doctor` shows. Real placement walks the same [`DeviceBudget`], and tells it when the driver has
//! less than was thought.

mod exhaustion;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Add;

use promptd_kernels::npu_attention::HeadShape;
use promptd_model::linear::Shape;
use promptd_npu_helper::rknn::protocol::CORES;

pub use self::exhaustion::Exhaustion;
use super::geometry::{AttentionGeometry, Slot};
use super::{ContextKey, Geometry};

/// The driver's IOMMU domains. They have 4 GiB each, but every process shares them.
pub const MAX_DOMAINS: u8 = 16;

/// What one domain is asked to hold. A fresh one is reported to take 3.9 GB, and other programs need some of domain 0.
pub const DOMAIN_BYTES: u64 = 3584 << 20;

/// The same with no IOMMU, where all buffers have to share the lowest 4 GiB of RAM with the kernel.
pub const CONTIGUOUS_BYTES: u64 = 2 << 30;

const PAGE: u64 = 4096;

/// A context has buffers of its own. The vendor publishes neither their size nor their number, so these are allowances.
const CONTEXT_BYTES: u64 = 64 << 10;
const CONTEXT_DESCRIPTORS: u64 = 3;

/// Allowances for the helper process and the library in it.
const HELPER_BYTES: u64 = 16 << 20;
const HELPER_DESCRIPTORS: u64 = 32;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// RAM for device buffers, which can never be paged out, and for all that comes with them.
    pub ram: u64,
    /// With no IOMMU, the contiguous memory to be had. There is then only domain 0.
    pub cma: Option<u64>,
    /// Address space in each domain.
    pub domain: u64,
    /// How many domains may be used.
    pub domains: u8,
    /// The helper's limit on open descriptors.
    pub descriptors: u64,
}

/// Why a weight stays on the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Shape,
    Ram,
    AddressSpace,
    Cma,
    Descriptors,
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Shape => "not a listed shape",
            Self::Ram => "out of memory",
            Self::AddressSpace => "out of IOMMU address space",
            Self::Cma => "out of CMA memory",
            Self::Descriptors => "out of file descriptors",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Device memory: pieces, contexts and their inputs and outputs.
    pub device: u64,
    /// Ordinary memory: scales, checksums, staging and bounce buffers, and the helper.
    pub host: u64,
    pub descriptors: u64,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            device: self.device + other.device,
            host: self.host + other.host,
            descriptors: self.descriptors + other.descriptors,
        }
    }
}

/// Room for one weight, not yet taken.
#[derive(Clone, Debug)]
pub struct Offer {
    pub domain: u8,
    /// Those that the domain still lacks.
    pub contexts: Vec<ContextKey>,
    pub slots: Vec<Slot>,
    /// With the weight that first needs them, the contexts cost this much.
    context_cost: Cost,
    /// The weight's pieces, and the slots.
    buffer_cost: Cost,
}

#[derive(Clone, Debug, Default)]
struct Domain {
    bytes: u64,
    contexts: BTreeSet<ContextKey>,
    slots: BTreeSet<Slot>,
}

/// What has been placed so far. Domains fill in order and are never gone back to: only one is active at a time, so
/// neighbouring layers belong together. Domain 0 comes first, as other programs use it and a switch stalls them too.
#[derive(Clone, Debug)]
pub struct DeviceBudget<'a> {
    geometry: &'a Geometry,
    limits: Limits,
    /// If not, each input and result has a bounce buffer too.
    shares_buffers: bool,
    /// The last is the one being filled.
    domains: Vec<Domain>,
    total: Cost,
}

impl<'a> DeviceBudget<'a> {
    pub fn new(geometry: &'a Geometry, limits: Limits, shares_buffers: bool, staging_bytes: usize) -> Self {
        let total = Cost { device: 0, host: HELPER_BYTES + staging_bytes as u64, descriptors: HELPER_DESCRIPTORS };
        Self { geometry, limits, shares_buffers, domains: vec![Domain::default()], total }
    }

    /// Gives up the current domain. Returns false if it was the last.
    pub fn next_domain(&mut self) -> bool {
        let more = self.limits.cma.is_none() && self.domains.len() < self.limits.domains.into();
        if more {
            self.domains.push(Domain::default());
        }
        more
    }

    /// Moves on if that keeps weights that share an input in one domain, and so lets them run together.
    pub fn begin_group(&mut self, group: &[Shape]) {
        let mut dry_run = self.clone();
        for (member, &shape) in group.iter().enumerate() {
            if let Ok(offer) = dry_run.offer(shape, member) {
                dry_run.take(&offer);
            }
        }
        if dry_run.domains.len() > self.domains.len() && self.domains.last().is_some_and(|domain| domain.bytes > 0) {
            self.next_domain();
        }
    }

    /// Finds room for a `member` of a group, in the current domain or else the next.
    pub fn offer(&mut self, shape: Shape, member: usize) -> Result<Offer, Limit> {
        if !self.geometry.is_listed(shape) {
            return Err(Limit::Shape);
        }
        match self.offer_here(shape, member) {
            Err(Limit::AddressSpace) if self.next_domain() => self.offer_here(shape, member).inspect_err(|_| {
                self.domains.pop();
            }),
            offer => offer,
        }
    }

    fn offer_here(&self, shape: Shape, member: usize) -> Result<Offer, Limit> {
        let id = self.domains.len() - 1;
        let domain = &self.domains[id];
        let contexts: Vec<ContextKey> = self.geometry.contexts(shape).difference(&domain.contexts).copied().collect();
        let slots: Vec<Slot> = self.geometry.slots(shape, member).difference(&domain.slots).copied().collect();

        // Each size of piece has a context that owns the pieces, and each thread that syncs has one for its buffers.
        let sizes: BTreeSet<_> = contexts.iter().map(|context| (context.cut.k, context.cut.n)).collect();
        let owners = sizes.len() + if domain.contexts.is_empty() { 1 + CORES } else { 0 };
        let context_cost = context_cost(contexts.len() + owners);
        let operands = slots.iter().flat_map(|&slot| self.geometry.buffers(slot));
        let buffer_cost = self.weight_cost(shape) + self.operand_cost(operands.map(|(_, bytes)| bytes));
        self.admit(context_cost + buffer_cost)?;
        Ok(Offer { domain: id as u8, contexts, slots, context_cost, buffer_cost })
    }

    /// Takes room for attention in the current domain, and returns which that is. All weights have to be there too, since
    /// a switch in every layer would cost more than it gains.
    pub fn take_attention(&mut self, shape: HeadShape) -> Result<u8, Limit> {
        let (current, earlier) = self.domains.split_last().ok_or(Limit::AddressSpace)?;
        if current.bytes == 0 || earlier.iter().any(|domain| domain.bytes > 0) {
            return Err(Limit::AddressSpace);
        }
        let id = earlier.len() as u8;
        self.charge(id, self.admit_attention(shape)?);
        Ok(id)
    }

    pub fn admit_attention(&self, shape: HeadShape) -> Result<Cost, Limit> {
        let geometry = AttentionGeometry { shape, cores: &self.geometry.cores };
        let cost = context_cost(geometry.contexts().len()) + self.operand_cost(geometry.buffers().into_iter());
        self.admit(cost).map(|()| cost)
    }

    /// Whether the current domain can take this much more.
    fn admit(&self, cost: Cost) -> Result<(), Limit> {
        let total = self.total + cost;
        if total.device + total.host > self.limits.ram {
            Err(Limit::Ram)
        } else if total.descriptors > self.limits.descriptors {
            Err(Limit::Descriptors)
        } else if self.limits.cma.is_some_and(|cma| total.device > cma) {
            Err(Limit::Cma)
        } else if self.domains.last().map_or(0, |domain| domain.bytes) + cost.device > self.limits.domain {
            Err(Limit::AddressSpace)
        } else {
            Ok(())
        }
    }

    fn weight_cost(&self, shape: Shape) -> Cost {
        let pieces = self.geometry.pieces(shape);
        Cost {
            device: pieces.iter().map(|piece| pages(piece.cut.k * piece.cut.n)).sum(),
            host: (self.geometry.result_bytes(shape) + shape.k * size_of::<i32>()) as u64,
            descriptors: pieces.len() as u64,
        }
    }

    fn operand_cost(&self, sizes: impl Iterator<Item = usize>) -> Cost {
        let cost = |bytes| Cost {
            device: pages(bytes),
            host: if self.shares_buffers { 0 } else { pages(bytes) },
            descriptors: 1,
        };
        sizes.map(cost).fold(Cost::default(), Add::add)
    }

    pub fn take(&mut self, offer: &Offer) {
        self.take_contexts(offer);
        self.domains[usize::from(offer.domain)].slots.extend(&offer.slots);
        self.charge(offer.domain, offer.buffer_cost);
    }

    /// For a weight that failed after its contexts were made.
    pub fn take_contexts(&mut self, offer: &Offer) {
        self.domains[usize::from(offer.domain)].contexts.extend(&offer.contexts);
        self.charge(offer.domain, offer.context_cost);
    }

    fn charge(&mut self, domain: u8, cost: Cost) {
        self.domains[usize::from(domain)].bytes += cost.device;
        self.total = self.total + cost;
    }
}

fn pages(bytes: usize) -> u64 {
    (bytes as u64).next_multiple_of(PAGE)
}

fn context_cost(contexts: usize) -> Cost {
    Cost { device: contexts as u64 * CONTEXT_BYTES, host: 0, descriptors: contexts as u64 * CONTEXT_DESCRIPTORS }
}

#[derive(Debug)]
pub struct WeightPlan {
    /// For each weight of each group, its domain or why it has none.
    pub places: Vec<Vec<Result<u8, Limit>>>,
    /// Device memory in each domain, from 0 on.
    pub domains: Vec<u64>,
    /// Nothing if nothing is placed, since no helper is then kept.
    pub total: Cost,
}

/// Places groups of weights that share an input, earlier ones first, and then attention where there is room left.
pub fn plan(geometry: &Geometry, limits: Limits, groups: &[Vec<Shape>], attention: &[HeadShape]) -> WeightPlan {
    let mut budget = DeviceBudget::new(geometry, limits, true, geometry.staging_bytes(groups));
    let mut places = Vec::new();
    for group in groups {
        budget.begin_group(group);
        let place = |(member, &shape)| budget.offer(shape, member).inspect(|offer| budget.take(offer));
        places.push(group.iter().enumerate().map(place).map(|offer| Ok(offer?.domain)).collect());
    }
    for &shape in attention {
        // Without room it stays on the CPU, and that is no shortfall.
        let _ = budget.take_attention(shape);
    }
    let total = if budget.total.device > 0 { budget.total } else { Cost::default() };
    WeightPlan { places, domains: budget.domains.iter().map(|domain| domain.bytes).collect(), total }
}
