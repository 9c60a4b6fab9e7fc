//! Gives models their memory and devices: all together at first, and later the new ones, in what the others leave.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use promptd_axera::{DeviceRequest, ModelSettings, Npus, assign};
use promptd_board::Board;
use promptd_engine::DiskCache;
use promptd_kernels::Pool;
use promptd_util::lock;

use super::{Abilities, Footprint, ModelPlan, plan};
use crate::api::ModelKind;
use crate::config::Config;

/// How long to wait for the helper of a daemon that has just ended to let go of an NPU.
const HANDOVER: Duration = Duration::from_secs(20);

pub struct Planner {
    /// As it was with no model loaded.
    board: Board,
    pool: Arc<Pool>,
    disk_cache: OnceLock<Arc<DiskCache>>,
    state: Mutex<State>,
}

struct State {
    config: Config,
    /// Of the models that have been placed.
    slots: Vec<Slot>,
}

struct Slot {
    name: String,
    /// Until its worker takes it.
    plan: Option<ModelPlan>,
    footprint: Option<Footprint>,
    placement: Option<(usize, bool)>,
    /// For a compiled model.
    npu: Option<Npus>,
}

impl Slot {
    /// Whether one of `others` is the same model, with the same context and device.
    fn is_placed_as_in(&self, others: &[Slot]) -> bool {
        others.iter().any(|other| (&other.name, other.placement, other.npu) == (&self.name, self.placement, self.npu))
    }
}

impl Planner {
    pub fn new(config: &Config, board: &Board, pool: Arc<Pool>) -> Self {
        let state = Mutex::new(State { config: config.clone(), slots: Vec::new() });
        Self { board: board.clone(), pool, disk_cache: OnceLock::new(), state }
    }

    /// `config` must differ only in its models. All but the `kept` ones must have been freed.
    pub fn reconfigure(&self, config: &Config, kept: &[String]) {
        let mut state = lock(&self.state);
        state.config = config.clone();
        state.slots.retain(|slot| kept.contains(&slot.name));
    }

    pub fn disk_cache(&self) -> &Arc<DiskCache> {
        self.disk_cache.get_or_init(|| {
            let Config { state_dir, prompt_cache_mb, .. } = lock(&self.state).config.clone();
            DiskCache::open(state_dir.join("prompts"), prompt_cache_mb << 20)
        })
    }

    /// Reads only headers.
    pub fn has_transcription_model(&self) -> bool {
        let paths = Vec::from_iter(lock(&self.state).config.models.iter().map(|model| model.path.clone()));
        paths.iter().any(|path| Abilities::at(path).kind == ModelKind::Transcription)
    }

    /// Reads only headers. The model's earlier load, if it had one, must have been freed.
    pub fn plan(&self, name: &str) -> ModelPlan {
        let State { config, slots } = &mut *lock(&self.state);
        slots.retain(|slot| slot.name != name || slot.plan.is_some());
        if !slots.iter().any(|slot| slot.name == name) {
            let new = self.place_rest(config, &Vec::from_iter(slots.iter()));
            slots.extend(new);
        }
        slots.iter_mut().find(|slot| slot.name == name).and_then(|slot| slot.plan.take()).expect("it has been placed")
    }

    /// Those of the `unchanged` models that can stay, with every model of `config` placed as after a restart.
    pub fn undisturbed(&self, config: &Config, unchanged: Vec<String>) -> Vec<String> {
        let fresh = self.place_rest(config, &[]);
        let slots = &lock(&self.state).slots;
        let kept = Vec::from_iter(slots.iter().filter(|it| unchanged.contains(&it.name) && it.is_placed_as_in(&fresh)));
        let leave_room = self.place_rest(config, &kept).iter().all(|slot| slot.is_placed_as_in(&fresh));
        kept.iter().filter(|_| leave_room).map(|slot| slot.name.clone()).collect()
    }

    /// Places the models of `config` that are not among the `placed`, in what those leave.
    fn place_rest(&self, config: &Config, placed: &[&Slot]) -> Vec<Slot> {
        let slot_of = |name: &str| placed.iter().find(|slot| slot.name == name);
        let rest = Vec::from_iter(config.models.iter().filter(|model| slot_of(&model.name).is_none()));
        // Models that name their NPU and come first keep it.
        let mut rivals = Vec::from_iter(config.models.iter().filter_map(|model| {
            Some(ModelSettings { device: DeviceRequest::Npus(slot_of(&model.name)?.npu?), ..model.for_axera() })
        }));
        let holders = rivals.len();
        rivals.extend(rest.iter().map(|model| model.for_axera()));
        let npus = assign(&rivals, &config.axera_site(&self.board)).split_off(holders);

        let running = Vec::from_iter(placed.iter().filter_map(|slot| slot.footprint.clone()));
        let models = Vec::from_iter(rest.into_iter().zip(npus));
        let plans = plan(config, models.clone(), &running, &self.board, &self.pool, HANDOVER);
        let slots = plans.into_iter().zip(models).map(|(plan, (model, npu))| Slot {
            name: model.name.clone(),
            footprint: plan.footprint(),
            placement: plan.placement(),
            plan: Some(plan),
            npu: npu.and_then(Result::ok),
        });
        slots.collect()
    }
}
