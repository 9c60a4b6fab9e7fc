//! A model with its memory and its devices, and the one way in which it is loaded.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use promptd_axera::folder::Folder;
use promptd_axera::{Assignment, InService, LoadSpec, NpuModel};
use promptd_board::Board;
use promptd_engine::failover::{Failover, Primary};
use promptd_engine::{ChatModel, DiskCache, Error};
use promptd_kernels::Pool;
use promptd_model::Decoder;
use promptd_npu::{Condition, Monitor};
use promptd_util::CancelToken;
use tracing::warn;

use super::gguf::LoadError;
use super::{Allotment, Files, Footprint, LoadedModel, ModelInfo, Suspects, allot};
use crate::config::{self, Config, Device};

/// None of its weights has been read yet.
pub struct ModelPlan {
    model: config::Model,
    pool: Arc<Pool>,
    kind: Kind,
}

enum Kind {
    Gguf(Result<Allotment, LoadError>),
    Compiled {
        /// How it gets onto its NPU, or why it has none.
        spec: Result<Box<LoadSpec>, String>,
        fallback: Option<Result<Allotment, LoadError>>,
    },
}

/// A decoder to measure, with no template or sampler.
pub struct BareDecoder {
    pub decoder: Box<dyn Decoder>,
    /// The file or folder that it runs.
    pub path: PathBuf,
    /// How it stands with an NPU that it shares the work with.
    pub monitor: Option<Monitor>,
}

/// What the CPU runs for `model`: itself, or for a compiled one its fallback.
pub fn on_cpu(model: &config::Model) -> Option<config::Model> {
    if !model.for_axera().is_compiled() {
        return Some(model.clone());
    }
    let name = format!("{} (fallback)", model.name);
    let path = model.fallback.clone()?;
    // It takes images only if the model that it stands in for does.
    let projector = if model.for_axera().has_encoder() { config::Projector::Beside } else { config::Projector::None };
    Some(config::Model { name, path, device: Device::Cpu, fallback: None, projector, ..model.clone() })
}

/// The results are in the order of `models`. `patience` is how long to wait for an NPU's last owner to let go.
pub fn plan(
    config: &Config,
    models: Vec<(&config::Model, Option<Assignment>)>,
    running: &[Footprint],
    board: &Board,
    pool: &Arc<Pool>,
    patience: Duration,
) -> Vec<ModelPlan> {
    let gguf_of =
        |(model, npu): &(&config::Model, Option<_>)| if npu.is_some() { on_cpu(model) } else { Some((*model).clone()) };
    let ggufs: Vec<_> = models.iter().map(gguf_of).collect();
    let mut allotments = allot(config, &Vec::from_iter(ggufs.iter().flatten().cloned()), running, board).into_iter();
    // Finding the NPUs scans the PCI bus.
    let site = LazyCell::new(|| config.axera_site(board));
    let plan = |((model, npu), gguf): ((&config::Model, Option<Assignment>), Option<_>)| {
        let spec = |npu| LoadSpec::new(&model.for_axera(), npu, &site, pool).with_patience(patience);
        let mut allotment = || allotments.next().expect("each GGUF has been allotted");
        let kind = match npu {
            Some(npu) => Kind::Compiled { spec: npu.map(spec).map(Box::new), fallback: gguf.map(|_| allotment()) },
            None => Kind::Gguf(allotment()),
        };
        ModelPlan { model: model.clone(), pool: pool.clone(), kind }
    };
    models.into_iter().zip(ggufs).map(plan).collect()
}

impl ModelPlan {
    pub fn footprint(&self) -> Option<Footprint> {
        self.allotment().map(Allotment::footprint)
    }

    /// What callers would notice of its GGUF's allotment: the context, and whether it has the matmul NPU.
    pub fn placement(&self) -> Option<(usize, bool)> {
        self.allotment().map(|allotment| (allotment.context, allotment.rknpu.is_some()))
    }

    fn allotment(&self) -> Option<&Allotment> {
        match &self.kind {
            Kind::Gguf(gguf) | Kind::Compiled { fallback: Some(gguf), .. } => gguf.as_ref().ok(),
            Kind::Compiled { fallback: None, .. } => None,
        }
    }

    /// An error names the file and the cause.
    pub fn load(
        self,
        disk_cache: Option<&Arc<DiskCache>>,
        suspects: &Suspects,
        cancel: &CancelToken,
    ) -> Result<LoadedModel, String> {
        let Self { model, pool, kind } = self;
        let load = |allotment: Result<Allotment, LoadError>| {
            let allotment = allotment.map_err(|error| error.to_string())?;
            let files = allotment.files();
            files.paths.iter().try_for_each(|path| suspects.vet(path, cancel))?;
            allotment.load(&pool, disk_cache, cancel).map(|(chat, monitor)| (chat, monitor, files))
        };
        match kind {
            Kind::Gguf(allotment) => {
                let allotment = allotment.map_err(|error| error.to_string())?;
                let degraded = allotment.shortfalls().reduce(|first, second| format!("{first}; {second}"));
                let is_displaced = allotment.displaced.is_some();
                let info = Some(Arc::new(allotment.info()));
                let (chat, monitor, files) = load(Ok(allotment))?;
                let context = chat.limits().context;
                let suspects = suspects.clone();
                Ok(LoadedModel {
                    engine: Box::new(chat),
                    context,
                    info,
                    degraded,
                    is_displaced,
                    monitor,
                    files,
                    suspects,
                })
            }
            Kind::Compiled { spec, fallback } => {
                let fallback = fallback.map(|allotment| load(allotment).map(|(chat, _, files)| (chat, files)));
                load_compiled(model, spec.map(|spec| *spec), fallback, suspects, cancel)
            }
        }
    }

    /// A compiled model skips its self-test, so that one which fails it can be examined.
    pub fn decoder(self) -> Result<BareDecoder, String> {
        let on_npu = |spec: Box<LoadSpec>| spec.unverified_decoder(&CancelToken::default());
        let allotment = match self.kind {
            Kind::Gguf(allotment) => allotment,
            Kind::Compiled { spec, fallback } => match (spec.and_then(on_npu), fallback) {
                (Ok(decoder), _) => return Ok(BareDecoder { decoder, path: self.model.path, monitor: None }),
                (Err(reason), None) => return Err(reason),
                (Err(reason), Some(fallback)) => {
                    warn!("model {}: {reason}; going on with its fallback", self.model.name);
                    fallback
                }
            },
        };
        let allotment = allotment.map_err(|error| error.to_string())?;
        let path = allotment.config().path.clone();
        let (_, decoder, monitor) = allotment.start(&self.pool);
        Ok(BareDecoder { decoder, path, monitor })
    }
}

/// A model that cannot answer yet is loaded too, since its NPU is tried again. The monitor tells how it stands. Only
/// without a fallback does this wait for the NPU.
fn load_compiled(
    model: config::Model,
    spec: Result<LoadSpec, String>,
    fallback: Option<Result<(ChatModel, Files), String>>,
    suspects: &Suspects,
    cancel: &CancelToken,
) -> Result<LoadedModel, String> {
    let spare_context =
        fallback.as_ref().map(|it| it.as_ref().map(|(chat, _)| chat.limits().context).map_err(String::clone));
    let (fallback, files) = fallback.and_then(Result::ok).unzip();
    let mut files = files.unwrap_or_default();
    let mut refused = Vec::from_iter(model.fallback.filter(|_| fallback.is_none()));

    let vetted = suspects.vet(&model.path, cancel);
    let folder = Folder::open(&model.path).ok().filter(|_| vetted.is_ok());
    let info = folder.as_ref().map(|folder| Arc::new(ModelInfo::of_folder(folder)));
    match folder {
        Some(folder) if spec.is_ok() => {
            files.paths.push(model.path);
            files.maps.extend(folder.maps());
        }
        // It has no NPU, which no change to its files would mend.
        Some(_) => {}
        None => refused.push(model.path),
    }

    let spec = vetted.and(spec);
    let loading = spec.as_ref().map(|spec| spec.loading().to_string()).unwrap_or_default();
    let monitor = Monitor::new(&model.name, &loading);
    let told = monitor.clone();
    let device = spec.as_ref().ok().map(|spec| spec.npus().to_string());
    let interim_context = spare_context.clone().and_then(Result::ok);
    let report = move |health: Result<InService<'_>, &str>| {
        told.publish(condition(device.clone(), health, spare_context.as_ref()));
    };
    let primary: Result<Box<dyn Primary>, Error> = match spec {
        Ok(spec) => {
            let wait = fallback.is_none().then_some(cancel);
            let started = NpuModel::start(&model.name, spec, Box::new(report), wait);
            Ok(Box::new(started.map_err(|error| format!("cannot start a thread: {error}"))?))
        }
        Err(reason) => {
            report(Err(&reason));
            Err(Error::out_of_service(&model.name, &reason))
        }
    };
    if cancel.is_cancelled() {
        return Err("the load was cancelled".into());
    }
    Ok(LoadedModel {
        engine: Box::new(Failover::new(primary, fallback, refused)),
        context: interim_context.or_else(|| monitor.settled().context).unwrap_or(0),
        info,
        degraded: None,
        is_displaced: false,
        monitor: Some(monitor),
        files,
        suspects: suspects.clone(),
    })
}

/// `fallback` holds a context, or the reason why that model cannot answer.
fn condition(
    device: Option<String>,
    health: Result<InService<'_>, &str>,
    fallback: Option<&Result<usize, String>>,
) -> Condition {
    let unusable =
        fallback.and_then(|fallback| fallback.as_ref().err()).map(|why| format!("its fallback failed: {why}"));
    let degraded = health.is_err() || unusable.is_some();
    let own = Some(health.map_or_else(String::from, |serving| serving.remark.to_owned())).filter(|own| !own.is_empty());
    let reason = Vec::from_iter(own.into_iter().chain(unusable)).join("; ");
    let spare_context = fallback.and_then(|fallback| fallback.as_ref().ok().copied());
    let context = health.ok().map(|serving| serving.context).or(spare_context);
    let device = device.filter(|_| health.is_ok() || context.is_none());
    Condition { device, degraded, reason, context, is_down: context.is_none() }
}
