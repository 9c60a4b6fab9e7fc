//! The NPU as it was found, and the terms on which it is used.

use promptd_board::Board;
use promptd_kernels::MAX_BATCH;
use promptd_model::linear::Catalogue;
use promptd_npu::Host;

use crate::plan::{self, CONTIGUOUS_BYTES, DOMAIN_BYTES, Limits, WeightPlan};
use crate::self_test::{Tested, Workload};
use crate::ways::Ways;
use crate::{Choices, Geometry, Hardware, NAME, OffloadMode, Options, Settings, Way};

#[derive(Clone, Debug)]
pub struct Target {
    pub(crate) settings: Settings,
    pub(crate) mode: OffloadMode,
    pub(crate) choices: Choices,
    pub(crate) hardware: Hardware,
    /// What the memory budget has left for the NPU.
    pub ram: u64,
    pub(crate) max_batch: usize,
}

impl Target {
    /// With no limit on memory or context, until [`Target::within`] sets them.
    pub fn new(options: &Options, host: &Host, board: &Board) -> Self {
        let hardware = Hardware::find(board);
        let settings = Settings {
            program: host.program.clone(),
            library: options.library.clone(),
            cores: options.cores.clone().unwrap_or_else(|| (0..hardware.cores).collect()),
            domains: options.iommu_domains,
            lock: hardware.present_node().unwrap_or_else(|| host.runtime_dir.join(NAME).with_extension("lock")),
            cpus: board.cpus().to_vec(),
        };
        Self { settings, mode: options.offload, choices: options.ways, hardware, ram: u64::MAX, max_batch: MAX_BATCH }
    }

    /// Whether the vendor's driver is there.
    pub fn is_detected(&self) -> bool {
        self.hardware.node().is_some()
    }

    pub fn within(self, ram: u64, context: usize) -> Self {
        Self { ram, max_batch: context.min(MAX_BATCH), ..self }
    }

    /// Whether any of a model's layers has a shape that the NPU takes.
    pub fn can_run(&self, catalogue: &Catalogue) -> bool {
        let geometry = self.planned_geometry();
        catalogue.layers().iter().flatten().any(|weight| geometry.is_listed(weight.shape()))
    }

    /// Whether its RAM and its address space hold so many `bytes` of weights, with an allowance for their scales and for
    /// the buffers of inputs and results.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        const BUFFER_BYTES: u64 = 128 << 20;
        let address_space = u64::from(self.settings.domains) * DOMAIN_BYTES;
        bytes + bytes / 32 + BUFFER_BYTES <= self.ram.min(address_space)
    }

    /// Whether single tokens, and so the output head, may go to the NPU.
    pub(crate) fn may_decode(&self) -> bool {
        self.mode != OffloadMode::Prefill
    }

    /// Where each model's `groups(self.may_decode())` would go, one model after another, if every core works and the
    /// driver has all that it should.
    pub(crate) fn plan(&self, models: &[&Catalogue], limits: Limits) -> WeightPlan {
        let kinds = models.iter().flat_map(|catalogue| catalogue.attention());
        let attention =
            Vec::from_iter(kinds.filter(|_| self.choices.allowed().has(Way::Attention)).map(|kind| kind.shape));
        let shapes = Vec::from_iter(models.iter().flat_map(|catalogue| catalogue.shapes(self.may_decode())));
        plan::plan(&self.planned_geometry(), limits, &shapes, &attention)
    }

    /// What the self-test has to try for these weights.
    pub(crate) fn workload(&self, catalogue: &Catalogue) -> Workload {
        Workload::of(&self.planned_geometry(), &catalogue.shapes(self.may_decode()))
    }

    /// If every core and every way that is allowed works.
    fn planned_geometry(&self) -> Geometry {
        let geometry =
            Geometry::new(self.settings.cores.clone(), self.hardware.max_k, self.max_batch, self.may_decode());
        Geometry { has_short_rows: self.choices.allowed().has(Way::ShortRows), ..geometry }
    }

    pub(crate) fn geometry(&self, tested: &Tested, ways: Ways) -> Geometry {
        let planned = self.planned_geometry();
        let max_k = if tested.step.limits_k { tested.step.max_k } else { planned.max_k };
        Geometry { cores: tested.cores.clone(), max_k, has_short_rows: ways.has(Way::ShortRows), ..planned }
    }

    /// This asks the driver, so it can block.
    pub(crate) fn limits(&self, descriptors: u64) -> Limits {
        // With no CMA the driver may have a reserved region, whose size only an allocation can tell.
        let cma =
            (!self.hardware.has_iommu()).then(|| self.hardware.cma().map_or(CONTIGUOUS_BYTES, |cma| cma.usable()));
        let domain = if cma.is_some() { CONTIGUOUS_BYTES } else { DOMAIN_BYTES };
        Limits { ram: self.ram, cma, domain, domains: self.settings.domains, descriptors }
    }
}
