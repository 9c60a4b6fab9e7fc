//! Gives the models of one configuration their memory and devices: all together at first, and later one at a time, in
//! what the others leave.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::failover::{Assignment, Staged, assign, stage};
use super::load::Footprint;
use super::lock;
use crate::board::Board;
use crate::config::{self, Config, Device};
use crate::cpu::Pool;

/// How long to wait for the helper of a daemon that has just ended to let go of an Axera NPU.
const HANDOVER: Duration = Duration::from_secs(20);

pub struct Placement {
    pub config: Config,
    /// As it was with no model loaded.
    board: Board,
    pool: Arc<Pool>,
    /// In the order of the models, once the first has been asked for.
    slots: Mutex<Vec<Slot>>,
}

struct Slot {
    /// Until its worker takes it.
    staged: Option<Staged>,
    footprint: Option<Footprint>,
    axera: Option<Device>,
}

impl Placement {
    pub fn new(config: &Config, board: &Board, pool: Arc<Pool>) -> Self {
        Self { config: config.clone(), board: board.clone(), pool, slots: Mutex::default() }
    }

    /// Reads only headers. The model's earlier load, if it had one, must have been freed.
    pub fn stage(&self, index: usize) -> Staged {
        let mut slots = lock(&self.slots);
        if slots.is_empty() {
            let models = &self.config.models;
            *slots = self.place(models.iter().zip(assign(models, &self.board.axera())).collect(), &[]);
        }
        if slots[index].staged.is_none() {
            slots[index] = self.place_again(index, &slots);
        }
        slots[index].staged.take().expect("it has just been placed")
    }

    fn place_again(&self, index: usize, slots: &[Slot]) -> Slot {
        let model = &self.config.models[index];
        let others = || slots.iter().zip(&self.config.models).filter(|(_, other)| other.name != model.name);
        // Models that name their NPU and come first keep it.
        let holders = others().filter_map(|(slot, other)| Some(config::Model { device: slot.axera?, ..other.clone() }));
        let rivals: Vec<_> = holders.chain([model.clone()]).collect();
        let npu = assign(&rivals, &self.board.axera()).pop().flatten();
        let running: Vec<_> = others().filter_map(|(slot, _)| slot.footprint.clone()).collect();
        self.place(vec![(model, npu)], &running).remove(0)
    }

    fn place(&self, models: Vec<(&config::Model, Option<Assignment>)>, running: &[Footprint]) -> Vec<Slot> {
        let npus: Vec<_> = models.iter().map(|(_, npu)| npu.clone().and_then(Result::ok)).collect();
        let staged = stage(&self.config, models, running, &self.board, &self.pool, HANDOVER);
        let slot = |(staged, axera): (Staged, _)| Slot { footprint: staged.footprint(), staged: Some(staged), axera };
        staged.into_iter().zip(npus).map(slot).collect()
    }
}
