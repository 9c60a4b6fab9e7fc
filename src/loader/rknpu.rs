//! Decides which models have Rockchip's NPU: one chat model, and encoders as its guests, all within one budget.

use std::sync::Arc;

use promptd_kernels::Pool;
use promptd_model::linear::{Catalogue, MatmulBackend};
use promptd_npu::Monitor;
use promptd_rknn::{Target, Tenant};

use crate::config::{self, Device};

pub struct Applicant<'a> {
    pub config: &'a config::Model,
    /// If it is of a kind that can use the NPU.
    pub catalogue: Option<&'a Catalogue>,
    pub is_guest: bool,
    /// The most tokens that it takes at once.
    pub longest: usize,
}

/// A model's right to the NPU. It starts nothing until it is taken.
#[derive(Clone)]
pub struct Seat {
    device: Arc<promptd_rknn::Device>,
    name: String,
    /// Its memory is for all who have a seat.
    pub target: Target,
    pub is_guest: bool,
    /// The size of the NPU's copy of its weights, and how much of that the memory allows.
    copies: u64,
    pub pinned: u64,
}

impl Seat {
    /// Has `attach` register the model's weights with a backend, and begins to place them.
    pub fn take(&self, pool: &Arc<Pool>, attach: impl FnOnce(Box<dyn MatmulBackend>)) -> Monitor {
        let tenant = Tenant::new(&self.name, self.target.clone());
        let tenant = if self.is_guest { tenant.as_guest() } else { tenant };
        attach(self.device.backend(&tenant));
        self.device.start(pool.clone());
        tenant.monitor()
    }
}

/// For each model a seat or none, or else why it cannot have the NPU that it names. `spare` is the memory that is left
/// beside the `running` seats.
///
/// The chat model is the first that names the NPU, detected or not. Failing that, a detected one goes to the first on
/// `auto` that it can run. One that is running keeps it. A guest on `auto` comes only if all of it fits, so that it never
/// makes the chat model degraded.
pub fn assign(
    models: &[Applicant<'_>],
    rknpu: &Target,
    spare: u64,
    running: &[&Seat],
) -> Vec<Result<Option<Seat>, String>> {
    let can_run = |model: &Applicant<'_>| model.catalogue.is_some_and(|catalogue| rknpu.can_run(catalogue));
    let wants = |model: &Applicant<'_>, device| {
        model.config.device == device && can_run(model) && (device == Device::Rknpu || rknpu.is_detected())
    };
    let first = |device| models.iter().position(|model| !model.is_guest && wants(model, device));
    let owner = first(Device::Rknpu).or_else(|| first(Device::Auto)).filter(|_| running.iter().all(|it| it.is_guest));
    let guests = |device| (0..models.len()).filter(move |&at| models[at].is_guest && wants(&models[at], device));

    let device = running.first().map_or_else(promptd_rknn::Device::new, |seat| seat.device.clone());
    let ram = running.iter().map(|seat| seat.pinned).fold(spare, u64::saturating_add);
    let (mut left, mut taken) = (spare, running.iter().map(|seat| seat.copies).sum::<u64>());
    let mut seats = vec![None; models.len()];
    for at in owner.into_iter().chain(guests(Device::Rknpu)).chain(guests(Device::Auto)) {
        let Applicant { config, catalogue, is_guest, longest } = models[at];
        let target = rknpu.clone().within(ram, longest);
        let copies = catalogue.iter().flat_map(|it| it.groups(true)).flatten().map(|it| it.shape().bytes()).sum();
        if is_guest && config.device == Device::Auto && !target.has_room_for(taken + copies) {
            continue;
        }
        let pinned = left.min(copies);
        (left, taken) = (left - pinned, taken + copies);
        seats[at] = Some(Seat { device: device.clone(), name: config.name.clone(), target, is_guest, copies, pinned });
    }

    let mut seated = running.iter().copied().chain(seats.iter().flatten());
    let owner = seated.find(|seat| !seat.is_guest).map(|seat| seat.name.clone());
    let outcome = |(model, seat): (&Applicant<'_>, Option<Seat>)| {
        let cause = match (model.config.device, &owner) {
            _ if seat.is_some() => return Ok(seat),
            (Device::Auto | Device::Cpu, _) => return Ok(None),
            (Device::Rknpu, Some(name)) if can_run(model) => format!("rknpu serves the model {name}"),
            (Device::Rknpu, _) => "none of its weights has a shape that rknpu takes".into(),
            (device, _) => format!("{device} runs only Axera model folders"),
        };
        Err(format!("{cause}, so it runs on the CPU"))
    };
    models.iter().zip(seats).map(outcome).collect()
}
