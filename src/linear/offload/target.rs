//! The NPU that a model is to use, and on what terms.

use crate::board::{self, Board};
use crate::config::{Config, OffloadMode};
use crate::cpu::MAX_BATCH;
use crate::linear::Catalogue;
use crate::npu::Program;
use crate::npu::rknn::plan::{self, DOMAIN_BYTES, Limits, Plan};
use crate::npu::rknn::{Geometry, NAME, Settings};

#[derive(Clone, Debug)]
pub struct Target {
    pub settings: Settings,
    pub mode: OffloadMode,
    pub hardware: board::Rknpu,
    /// What the memory budget has left for the NPU.
    pub ram: u64,
    pub max_batch: usize,
}

impl Target {
    /// With no limit on memory or context, until [`Target::within`] sets them.
    pub fn new(config: &Config, board: &Board) -> Self {
        let hardware = board.rknpu();
        let settings = Settings {
            program: Program::new(config.helper.as_deref()),
            library: config.rknpu.library.clone(),
            cores: config.rknpu.cores.clone().unwrap_or_else(|| (0..hardware.cores).collect()),
            lock: hardware.present_node().unwrap_or_else(|| config.runtime_dir.join(NAME).with_extension("lock")),
            cpus: board.cpus().to_vec(),
        };
        Self { settings, mode: config.rknpu.offload, hardware, ram: u64::MAX, max_batch: MAX_BATCH }
    }

    pub fn within(self, ram: u64, context: usize) -> Self {
        Self { ram, max_batch: context.min(MAX_BATCH), ..self }
    }

    /// Whether any of a model's layers has a shape that the NPU takes.
    pub fn can_run(&self, catalogue: &Catalogue) -> bool {
        let geometry = self.geometry(self.settings.cores.clone());
        catalogue.layers().iter().flatten().any(|weight| geometry.is_listed(weight.shape()))
    }

    /// Whether single tokens, and so the output head, may go to the NPU.
    pub fn may_decode(&self) -> bool {
        self.mode != OffloadMode::Prefill
    }

    /// Where the groups of `catalogue.groups(self.may_decode())` would go, if every core works and the driver has all
    /// that it should.
    pub fn plan(&self, catalogue: &Catalogue, limits: Limits) -> Plan {
        let geometry = self.geometry(self.settings.cores.clone());
        plan::plan(&geometry, limits, &catalogue.shapes(self.may_decode()))
    }

    pub(super) fn geometry(&self, cores: Vec<u8>) -> Geometry {
        Geometry::new(cores, self.hardware.max_depth, self.max_batch, self.may_decode())
    }

    /// This asks the driver, so it can block.
    pub fn limits(&self, descriptors: u64) -> Limits {
        // With no CMA the driver may have a reserved region, whose size only an allocation can tell.
        let cma = (!self.hardware.has_iommu()).then(|| self.hardware.cma().map_or(DOMAIN_BYTES, |cma| cma.usable()));
        Limits { ram: self.ram, cma, domain: DOMAIN_BYTES, descriptors }
    }
}
