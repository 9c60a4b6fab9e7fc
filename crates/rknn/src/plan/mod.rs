//! The budget: where each weight goes, within pinned RAM, address space, CMA and descriptors. It does no I/O.
//!
//! [`plan`] is what `doctor` shows. Real placement walks the same [`DeviceBudget`], and tells it when the driver has
//! less than was thought.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;

use promptd_model::linear::Shape;

use super::{Geometry, Station};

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
    /// Ordinary memory: scales, checksums, shared memory and the helper.
    pub host: u64,
    pub descriptors: u64,
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.device += other.device;
        self.host += other.host;
        self.descriptors += other.descriptors;
    }
}

/// Room for one weight, not yet taken.
#[derive(Clone, Debug)]
pub struct Offer {
    pub domain: u8,
    /// Those that the domain still lacks.
    pub stations: Vec<Station>,
    /// With the weight that first needs them, they cost this much.
    station_cost: Cost,
    weight_cost: Cost,
}

#[derive(Clone, Debug, Default)]
struct Domain {
    bytes: u64,
    stations: BTreeSet<Station>,
}

/// What has been placed so far. Domains fill in order and are never gone back to: only one is active at a time, so
/// neighbouring layers belong together. Domain 0 comes first, as other programs use it and a switch stalls them too.
#[derive(Clone, Debug)]
pub struct DeviceBudget<'a> {
    geometry: &'a Geometry,
    limits: Limits,
    /// The last is the one being filled.
    domains: Vec<Domain>,
    total: Cost,
}

impl<'a> DeviceBudget<'a> {
    pub fn new(geometry: &'a Geometry, limits: Limits, shared_bytes: usize) -> Self {
        let total = Cost { device: 0, host: HELPER_BYTES + shared_bytes as u64, descriptors: HELPER_DESCRIPTORS };
        Self { geometry, limits, domains: vec![Domain::default()], total }
    }

    /// Gives up the current domain. Returns false if it was the last.
    pub fn next_domain(&mut self) -> bool {
        let more = self.limits.cma.is_none() && self.domains.len() < self.limits.domains.into();
        if more {
            self.domains.push(Domain::default());
        }
        more
    }

    /// Moves on if that keeps weights that share an input in one domain, and so in one message.
    pub fn begin_group(&mut self, group: &[Shape]) {
        let mut dry_run = self.clone();
        for &shape in group {
            if let Ok(offer) = dry_run.offer(shape) {
                dry_run.take(&offer);
            }
        }
        if dry_run.domains.len() > self.domains.len() && self.domains.last().is_some_and(|domain| domain.bytes > 0) {
            self.next_domain();
        }
    }

    /// Finds room for a weight, in the current domain or else the next.
    pub fn offer(&mut self, shape: Shape) -> Result<Offer, Limit> {
        if !self.geometry.is_listed(shape) {
            return Err(Limit::Shape);
        }
        match self.offer_here(shape) {
            Err(Limit::AddressSpace) if self.next_domain() => self.offer_here(shape).inspect_err(|_| {
                self.domains.pop();
            }),
            offer => offer,
        }
    }

    fn offer_here(&self, shape: Shape) -> Result<Offer, Limit> {
        let id = self.domains.len() - 1;
        let domain = &self.domains[id];
        let stations: Vec<Station> = self.geometry.stations(shape).difference(&domain.stations).copied().collect();
        let station_cost = station_cost(&stations);
        let weight_cost = self.weight_cost(shape);
        let mut total = self.total;
        total += station_cost;
        total += weight_cost;

        if total.device + total.host > self.limits.ram {
            Err(Limit::Ram)
        } else if total.descriptors > self.limits.descriptors {
            Err(Limit::Descriptors)
        } else if self.limits.cma.is_some_and(|cma| total.device > cma) {
            Err(Limit::Cma)
        } else if domain.bytes + station_cost.device + weight_cost.device > self.limits.domain {
            Err(Limit::AddressSpace)
        } else {
            Ok(Offer { domain: id as u8, stations, station_cost, weight_cost })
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

    pub fn take(&mut self, offer: &Offer) {
        self.take_stations(offer);
        self.charge(offer.domain, offer.weight_cost);
    }

    /// For a weight that failed after its stations were made.
    pub fn take_stations(&mut self, offer: &Offer) {
        self.domains[usize::from(offer.domain)].stations.extend(&offer.stations);
        self.charge(offer.domain, offer.station_cost);
    }

    fn charge(&mut self, domain: u8, cost: Cost) {
        self.domains[usize::from(domain)].bytes += cost.device;
        self.total += cost;
    }
}

fn pages(bytes: usize) -> u64 {
    (bytes as u64).next_multiple_of(PAGE)
}

/// Each station is a context with an A and a C, and each size of piece has one more context that owns the pieces.
fn station_cost(stations: &[Station]) -> Cost {
    let sizes: BTreeSet<_> = stations.iter().map(|station| (station.cut.k, station.cut.n)).collect();
    let contexts = (stations.len() + sizes.len()) as u64;
    let buffers = stations.iter().map(|&Station { cut, rows, .. }| pages(rows * cut.k) + pages(rows * cut.n * 4));
    Cost {
        device: contexts * CONTEXT_BYTES + buffers.sum::<u64>(),
        host: 0,
        descriptors: contexts * CONTEXT_DESCRIPTORS + 2 * stations.len() as u64,
    }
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

/// Places groups of weights that share an input, earlier ones first.
pub fn plan(geometry: &Geometry, limits: Limits, groups: &[Vec<Shape>]) -> WeightPlan {
    let mut budget = DeviceBudget::new(geometry, limits, geometry.shared_bytes(groups));
    let mut places = Vec::new();
    for group in groups {
        budget.begin_group(group);
        let place = |&shape| budget.offer(shape).inspect(|offer| budget.take(offer)).map(|offer| offer.domain);
        places.push(group.iter().map(place).collect());
    }
    let total = if budget.total.device > 0 { budget.total } else { Cost::default() };
    WeightPlan { places, domains: budget.domains.iter().map(|domain| domain.bytes).collect(), total }
}
