//! Gives the models of one configuration their memory and devices: all together at first, and later one at a time, in
//! what the others leave.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use promptd_axera::{Assignment, DeviceRequest, ModelSettings, Npus, assign};
use promptd_board::Board;
use promptd_kernels::Pool;
use promptd_util::lock;

use super::{Footprint, ModelPlan, plan};
use crate::config::{self, Config};

/// How long to wait for the helper of a daemon that has just ended to let go of an NPU.
const HANDOVER: Duration = Duration::from_secs(20);

pub struct Planner {
    pub config: Config,
    /// As it was with no model loaded.
    board: Board,
    pool: Arc<Pool>,
    /// In the order of the models, once the first has been asked for.
    slots: Mutex<Vec<Slot>>,
}

struct Slot {
    /// Until its worker takes it.
    plan: Option<ModelPlan>,
    footprint: Option<Footprint>,
    /// For a compiled model.
    npu: Option<Npus>,
}

impl Planner {
    pub fn new(config: &Config, board: &Board, pool: Arc<Pool>) -> Self {
        Self { config: config.clone(), board: board.clone(), pool, slots: Mutex::default() }
    }

    /// Reads only headers. The model's earlier load, if it had one, must have been freed.
    pub fn plan(&self, index: usize) -> ModelPlan {
        let mut slots = lock(&self.slots);
        if slots.is_empty() {
            let npus = assign(&self.config.axera_models(), &self.config.axera_site(&self.board));
            *slots = self.place(self.config.models.iter().zip(npus).collect(), &[]);
        }
        if slots[index].plan.is_none() {
            slots[index] = self.place_again(index, &slots);
        }
        slots[index].plan.take().expect("it has just been placed")
    }

    fn place_again(&self, index: usize, slots: &[Slot]) -> Slot {
        let model = &self.config.models[index];
        let others = || slots.iter().zip(&self.config.models).filter(|(_, other)| other.name != model.name);
        // Models that name their NPU and come first keep it.
        let holders = others().filter_map(|(slot, other)| {
            Some(ModelSettings { device: DeviceRequest::Npus(slot.npu?), ..other.for_axera() })
        });
        let rivals: Vec<_> = holders.chain([model.for_axera()]).collect();
        let npu = assign(&rivals, &self.config.axera_site(&self.board)).pop().flatten();
        let running: Vec<_> = others().filter_map(|(slot, _)| slot.footprint.clone()).collect();
        self.place(vec![(model, npu)], &running).remove(0)
    }

    fn place(&self, models: Vec<(&config::Model, Option<Assignment>)>, running: &[Footprint]) -> Vec<Slot> {
        let npus: Vec<_> = models.iter().map(|(_, npu)| npu.clone().and_then(Result::ok)).collect();
        let plans = plan(&self.config, models, running, &self.board, &self.pool, HANDOVER);
        let slot = |(plan, npu): (ModelPlan, _)| Slot { footprint: plan.footprint(), plan: Some(plan), npu };
        plans.into_iter().zip(npus).map(slot).collect()
    }
}
