//! Joins a primary, which is an NPU or a server, to its fallback, and tells how the two stand together.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use promptd_engine::failover::{Failover, Primary};
use promptd_engine::{ChatModel, Engine, Error};
use promptd_npu::{Condition, Monitor};
use promptd_remote::RemoteModel;
use promptd_util::{CancelToken, lock};
use tracing::info;

use super::gguf::DEFAULT_CONTEXT;
use super::{Files, LoadedModel, ModelInfo, Suspects};
use crate::config::{self, Device, Server};

/// Of a primary, or of a fallback.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// With the reason to give meanwhile.
    Loading(String),
    Serving {
        device: String,
        context: usize,
        /// What it does without, and why.
        remark: String,
    },
    Down(String),
}

/// The other models of a daemon, any of which can be a fallback.
pub trait Siblings: Send + Sync {
    /// An engine through which `model` hands its requests to `sibling`. While it lives, `listener` hears how that stands.
    fn engage(&self, model: &str, sibling: &str, listener: Box<dyn Fn(Health) + Send>) -> Box<dyn Engine>;
}

/// What a model has to fall back on.
pub enum Spare {
    None,
    Gguf(Result<(Box<ChatModel>, Files), String>),
    Sibling(String, Arc<dyn Siblings>),
}

/// A failover that lacks only its primary.
pub struct Assembly {
    fallback: Option<Box<dyn Engine>>,
    pub files: Files,
    /// The configured paths that could not be used.
    pub refused: Vec<PathBuf>,
    pub pair: Arc<Pair>,
}

/// Publishes what follows from the health of both.
pub struct Pair {
    monitor: Monitor,
    /// The primary's, if it has one.
    device: Option<String>,
    health: Mutex<(Health, Option<Health>)>,
}

impl Pair {
    pub fn set_primary(&self, new: Health) {
        self.change(|health| health.0 = new);
    }

    fn set_fallback(&self, new: Health) {
        self.change(|health| health.1 = Some(new));
    }

    fn change(&self, change: impl FnOnce(&mut (Health, Option<Health>))) {
        let mut health = lock(&self.health);
        change(&mut health);
        self.monitor.publish(condition(self.device.as_deref(), &health.0, health.1.as_ref()));
    }
}

impl Assembly {
    /// `loading` is the reason to give until the first attempt at the primary's `device` has ended.
    pub fn new(model: &config::Model, device: Option<String>, loading: String, spare: Spare) -> Self {
        let monitor = Monitor::new(&model.name, &loading);
        let pair = Arc::new(Pair { monitor, device, health: Mutex::new((Health::Loading(loading), None)) });
        let mut assembly = Self { fallback: None, files: Files::default(), refused: Vec::new(), pair: pair.clone() };
        match spare {
            Spare::None => {}
            Spare::Gguf(Ok((chat, files))) => {
                let context = chat.limits().context;
                pair.set_fallback(Health::Serving { device: Device::Cpu.to_string(), context, remark: String::new() });
                assembly.fallback = Some(chat);
                assembly.files = files;
            }
            Spare::Gguf(Err(reason)) => {
                pair.set_fallback(Health::Down(reason));
                assembly.refused.extend(model.fallback.clone());
            }
            Spare::Sibling(name, siblings) => {
                let listener = Box::new(move |health| pair.set_fallback(health));
                assembly.fallback = Some(siblings.engage(&model.name, &name, listener));
            }
        }
        assembly
    }

    /// Only without a fallback does a load wait for its primary.
    pub fn wait<'a>(&self, cancel: &'a CancelToken) -> Option<&'a CancelToken> {
        self.fallback.is_none().then_some(cancel)
    }

    /// A model that cannot answer yet is loaded too, since its primary is tried again. The monitor tells how it stands.
    pub fn finish(
        self,
        primary: Result<Box<dyn Primary>, Error>,
        info: Option<ModelInfo>,
        suspects: &Suspects,
        cancel: &CancelToken,
    ) -> Result<LoadedModel, String> {
        if cancel.is_cancelled() {
            return Err("the load was cancelled".into());
        }
        let Self { fallback, files, refused, pair } = self;
        Ok(LoadedModel {
            engine: Box::new(Failover::new(primary, fallback, refused)),
            context: pair.monitor.current().context.unwrap_or(0),
            info: info.map(Arc::new),
            degraded: None,
            is_displaced: false,
            monitor: Some(pair.monitor.clone()),
            files,
            suspects: suspects.clone(),
        })
    }
}

pub fn load_remote(
    model: &config::Model,
    server: &Server,
    spare: Spare,
    suspects: &Suspects,
    cancel: &CancelToken,
) -> Result<LoadedModel, String> {
    let settings = server.settings(&model.name);
    let assembly = Assembly::new(model, Some(Device::Remote.to_string()), settings.probing(), spare);
    let pair = assembly.pair.clone();
    let assumed = model.context.unwrap_or(DEFAULT_CONTEXT);
    let name = model.name.clone();
    let report = move |health: Result<Option<usize>, &str>| {
        if health.is_ok() {
            info!("model {name}: its server has passed the probe");
        }
        pair.set_primary(health.map_or_else(
            |reason| Health::Down(reason.into()),
            |told| Health::Serving {
                device: Device::Remote.to_string(),
                context: told.unwrap_or(assumed),
                remark: String::new(),
            },
        ));
    };
    let started = RemoteModel::start(&model.name, settings, Box::new(report), assembly.wait(cancel));
    let primary = started.map_err(|error| format!("cannot start a thread: {error}"))?;
    assembly.finish(Ok(Box::new(primary)), Some(ModelInfo::of_server()), suspects, cancel)
}

fn condition(device: Option<&str>, primary: &Health, fallback: Option<&Health>) -> Condition {
    let both = || [primary].into_iter().chain(fallback);
    let serving = both().find_map(|health| match health {
        Health::Serving { device, context, .. } => Some((device.as_str(), *context)),
        Health::Loading(_) | Health::Down(_) => None,
    });
    let (Health::Loading(own) | Health::Serving { remark: own, .. } | Health::Down(own)) = primary;
    let unusable =
        if let Some(Health::Down(why)) = fallback { format!("its fallback failed: {why}") } else { String::new() };
    let is_loading = |health: &Health| matches!(health, Health::Loading(_));
    Condition {
        device: serving.map(|(device, _)| device).or(device).map(str::to_owned),
        degraded: both().any(|health| matches!(health, Health::Down(_))),
        reason: Vec::from_iter([own.as_str(), &unusable].into_iter().filter(|reason| !reason.is_empty())).join("; "),
        context: serving.map(|(_, context)| context),
        is_down: serving.is_none(),
        is_loading: is_loading(primary) || serving.is_none() && fallback.is_some_and(is_loading),
        fallback_answers: serving.is_some() && !matches!(primary, Health::Serving { .. }),
    }
}
