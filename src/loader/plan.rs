//! A model with its memory and its devices, and the one way in which it is loaded.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use promptd_axera::folder::Folder;
use promptd_axera::{Assignment, InService, LoadSpec, NpuModel};
use promptd_board::Board;
use promptd_engine::failover::Primary;
use promptd_engine::{DiskCache, Error};
use promptd_kernels::Pool;
use promptd_model::Decoder;
use promptd_npu::Monitor;
use promptd_util::CancelToken;
use tracing::warn;

use super::failover::{Assembly, Spare, load_remote};
use super::gguf::LoadError;
use super::{Abilities, Allotment, Footprint, Health, LoadedModel, ModelInfo, Siblings, Suspects, allot};
use crate::api::ModelKind;
use crate::config::{self, Config, Device, Server};

/// None of its weights has been read yet.
pub struct ModelPlan {
    model: config::Model,
    pool: Arc<Pool>,
    kind: Kind,
    siblings: Option<Arc<dyn Siblings>>,
}

enum Kind {
    Gguf(Result<Allotment, LoadError>),
    Compiled {
        /// How it gets onto its NPU, or why it has none.
        spec: Result<Box<LoadSpec>, String>,
        fallback: Option<Result<Allotment, LoadError>>,
    },
    Remote {
        server: Box<Server>,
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

/// What the CPU runs for `model`: itself, or for a compiled or a remote one its fallback.
pub fn on_cpu(model: &config::Model) -> Option<config::Model> {
    if model.server.is_none() && !model.for_axera().is_compiled() {
        return Some(model.clone());
    }
    let name = format!("{} (fallback)", model.name);
    let path = model.fallback.clone()?;
    // It takes images only if the model that it stands in for does.
    let projector = match model.server {
        Some(_) => model.projector.clone(),
        None if model.for_axera().has_encoder() => config::Projector::Beside,
        None => config::Projector::None,
    };
    Some(config::Model { name, path, server: None, device: Device::Cpu, fallback: None, projector, ..model.clone() })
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
    let gguf_of = |(model, npu): &(&config::Model, Option<_>)| {
        if npu.is_some() || model.server.is_some() { on_cpu(model) } else { Some((*model).clone()) }
    };
    let ggufs: Vec<_> = models.iter().map(gguf_of).collect();
    let mut allotments = allot(config, &Vec::from_iter(ggufs.iter().flatten().cloned()), running, board).into_iter();
    // Finding the NPUs scans the PCI bus.
    let site = LazyCell::new(|| config.axera_site(board));
    let plan = |((model, npu), gguf): ((&config::Model, Option<Assignment>), Option<_>)| {
        let spec = |npu| LoadSpec::new(&model.for_axera(), npu, &site, pool).with_patience(patience);
        let mut allotment = || allotments.next().expect("each GGUF has been allotted");
        let kind = match (npu, model.server.clone().map(Box::new)) {
            (_, Some(server)) => Kind::Remote { server, fallback: gguf.map(|_| allotment()) },
            (Some(npu), None) => {
                Kind::Compiled { spec: npu.map(spec).map(Box::new), fallback: gguf.map(|_| allotment()) }
            }
            (None, None) => Kind::Gguf(allotment()),
        };
        ModelPlan { model: model.clone(), pool: pool.clone(), kind, siblings: None }
    };
    models.into_iter().zip(ggufs).map(plan).collect()
}

impl ModelPlan {
    /// Without siblings, a fallback that is another model is not used.
    pub fn among(self, siblings: &Arc<dyn Siblings>) -> Self {
        Self { siblings: Some(siblings.clone()), ..self }
    }

    pub fn footprint(&self) -> Option<Footprint> {
        self.allotment().map(Allotment::footprint)
    }

    /// What callers would notice of its GGUF's allotment: the context, and whether it has the matmul NPU.
    pub fn placement(&self) -> Option<(usize, bool)> {
        self.allotment().map(|allotment| (allotment.context, allotment.rknpu.is_some()))
    }

    /// `None` if its file cannot be used.
    pub fn kind(&self) -> Option<ModelKind> {
        match &self.kind {
            Kind::Gguf(allotment) => Some(allotment.as_ref().ok()?.info().abilities.kind),
            Kind::Compiled { .. } => Some(Abilities::of_folder(&Folder::open(&self.model.path).ok()?).kind),
            Kind::Remote { .. } => Some(ModelKind::Chat),
        }
    }

    fn allotment(&self) -> Option<&Allotment> {
        match &self.kind {
            Kind::Gguf(gguf) => gguf.as_ref().ok(),
            Kind::Compiled { fallback, .. } | Kind::Remote { fallback, .. } => fallback.as_ref()?.as_ref().ok(),
        }
    }

    /// An error names the file and the cause.
    pub fn load(
        self,
        disk_cache: Option<&Arc<DiskCache>>,
        suspects: &Suspects,
        cancel: &CancelToken,
    ) -> Result<LoadedModel, String> {
        let memory = self.allotment().map(Allotment::memory);
        let Self { model, pool, kind, siblings } = self;
        let vet = |allotment: Result<Allotment, LoadError>| {
            let allotment = allotment.map_err(|error| error.to_string())?;
            let files = allotment.files();
            files.paths.iter().try_for_each(|path| suspects.vet(path, cancel))?;
            Ok::<_, String>((allotment, files))
        };
        let spare = |fallback: Option<_>| match (fallback, model.fallback_model.clone().zip(siblings)) {
            (Some(allotment), _) => Spare::Gguf(vet(allotment).and_then(|(allotment, files)| {
                Ok((Box::new(allotment.load_chat(&pool, disk_cache, cancel)?.0), files))
            })),
            (None, Some((name, siblings))) => Spare::Sibling(name, siblings),
            (None, None) => Spare::None,
        };
        let mut loaded = match kind {
            Kind::Gguf(allotment) => {
                let (allotment, files) = vet(allotment)?;
                let degraded = allotment.shortfalls().reduce(|first, second| format!("{first}; {second}"));
                let is_displaced = allotment.displaced.is_some();
                let info = Some(Arc::new(allotment.info()));
                let context = allotment.context;
                let (engine, monitor) = allotment.load(&pool, disk_cache, cancel)?;
                let suspects = suspects.clone();
                Ok(LoadedModel { engine, context, info, degraded, is_displaced, monitor, files, suspects })
            }
            Kind::Compiled { spec, fallback } => {
                load_compiled(&model, spec.map(|spec| *spec), spare(fallback), suspects, cancel)
            }
            Kind::Remote { server, fallback } => load_remote(&model, &server, spare(fallback), suspects, cancel),
        }?;
        if let Some(info) = &mut loaded.info {
            Arc::make_mut(info).memory = memory;
        }
        Ok(loaded)
    }

    /// A compiled model skips its self-test, so that one which fails it can be examined.
    pub fn decoder(self) -> Result<BareDecoder, String> {
        if let (Kind::Compiled { .. }, Some(kind @ ModelKind::Embedding)) = (&self.kind, self.kind()) {
            return Err(format!("{}: it is {}, and not a chat model", self.model.path.display(), kind.noun()));
        }
        let on_npu = |spec: Box<LoadSpec>| spec.unverified_decoder(&CancelToken::default());
        let allotment = match self.kind {
            Kind::Gguf(allotment) => allotment,
            Kind::Remote { .. } => return Err(format!("{} runs on a server, which gives no logits", self.model.name)),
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
        let (_, (decoder, monitor)) = allotment.start(&self.pool)?;
        Ok(BareDecoder { decoder, path, monitor })
    }
}

/// Vectors can be compared only with those of the same model, so nothing may stand in for one that makes them.
pub(super) fn check_fallback(model: &config::Model, folder: &Folder) -> Result<(), String> {
    if folder.embeds() && model.for_axera().has_fallback {
        let cause = "an embedding model can have no fallback, since another model's vectors would not match its own";
        return Err(format!("{}: {cause}", model.path.display()));
    }
    Ok(())
}

fn load_compiled(
    model: &config::Model,
    spec: Result<LoadSpec, String>,
    spare: Spare,
    suspects: &Suspects,
    cancel: &CancelToken,
) -> Result<LoadedModel, String> {
    let vetted = suspects.vet(&model.path, cancel);
    let folder = Folder::open(&model.path).ok().filter(|_| vetted.is_ok());
    folder.iter().try_for_each(|folder| check_fallback(model, folder))?;
    let spec = vetted.and(spec);
    let device = spec.as_ref().ok().map(|spec| spec.npus().to_string());
    let loading = spec.as_ref().map(|spec| spec.loading().to_string()).unwrap_or_default();
    let mut assembly = Assembly::new(model, device.clone(), loading, spare);
    match &folder {
        Some(folder) if spec.is_ok() => {
            assembly.files.paths.push(model.path.clone());
            assembly.files.maps.extend(folder.maps());
        }
        // It has no NPU, which no change to its files would mend.
        Some(_) => {}
        None => assembly.refused.push(model.path.clone()),
    }

    let pair = assembly.pair.clone();
    let report = move |health: Result<InService<'_>, &str>| {
        pair.set_primary(match health {
            Ok(InService { context, remark }) => {
                Health::Serving { device: device.clone().unwrap_or_default(), context, remark: remark.into() }
            }
            Err(reason) => Health::Down(reason.into()),
        });
    };
    let primary: Result<Box<dyn Primary>, Error> = match spec {
        Ok(spec) => {
            let started = NpuModel::start(&model.name, spec, Box::new(report), assembly.wait(cancel));
            Ok(Box::new(started.map_err(|error| format!("cannot start a thread: {error}"))?))
        }
        Err(reason) => {
            report(Err(&reason));
            Err(Error::out_of_service(&model.name, &reason))
        }
    };
    assembly.finish(primary, folder.as_ref().map(ModelInfo::of_folder), suspects, cancel)
}
