//! Loads a folder's graphs into an NPU, and runs them.

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use promptd_npu_helper::axera::protocol::{LONGEST_CHUNK, Reply, Request, Role, Signals, Sizes};
use promptd_npu_helper::shared::Shared;
use promptd_util::CancelToken;
use tracing::warn;

use super::budget::Budget;
use super::{CompiledShapes, Error, Failure, Session, Settings, SharedLayout};
use crate::Npu;
use crate::folder::{Folder, Graph, Layer, LayerKind};

/// Cards are known to fail a load now and then with plenty of memory free.
const ATTEMPTS: usize = 3;

/// A model that is loaded and has its buffers.
pub struct Resident {
    pub session: Session,
    pub compiled_shapes: CompiledShapes,
    pub layout: SharedLayout,
    shared: Shared,
    stall: Duration,
}

impl Resident {
    /// After a vendor call fails, nothing more is loaded. Everything is released, and the load starts again in a new
    /// helper, unless the free memory explains the failure.
    pub fn load(settings: &Settings, folder: &Folder, cancel: &CancelToken) -> Result<Self, Error> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let budget = Budget::new(folder, settings.device != Npu::Soc);
            let mut load = Load { session: Session::start(settings, cancel)?, budget, loaded: 0, cancel };
            let cause = match load.all(folder) {
                Ok((compiled_shapes, layout, shared)) => {
                    return Ok(Self { session: load.session, compiled_shapes, layout, shared, stall: settings.stall });
                }
                Err(cause @ (Error::Failed(_) | Error::Graph { .. })) if !cause.is_in_the_build() => cause,
                Err(other) => return Err(other),
            };
            let free = load.check_graphs()?;
            if attempts == ATTEMPTS {
                return Err(Error::Persistent { cause: cause.into(), attempts, free });
            }
            warn!("{}: {cause}; releasing the model and loading it again", settings.device);
        }
    }

    /// A part of shared memory, by the [`SharedLayout`].
    pub fn area(&mut self, range: Range<usize>) -> &mut [u8] {
        &mut self.shared.bytes_mut()[range]
    }

    /// Runs the `tokens` that are in shared memory, in one round trip. The logits of the last `logits` come back there.
    pub fn forward(&mut self, tokens: usize, logits: usize, cancel: &CancelToken) -> Result<(), Error> {
        let signals = Signals::of(&self.shared);
        let mut seen = signals.progress.load(Relaxed);
        let reply = self.session.exchange(&Request::Forward { tokens, logits }, None, self.stall, || {
            cancel.step();
            signals.cancel.store(cancel.is_cancelled().into(), Relaxed);
            Ok(std::mem::replace(&mut seen, signals.progress.load(Relaxed)) != seen)
        });
        match reply? {
            Reply::Done => Ok(()),
            Reply::Cancelled => Err(Error::Cancelled),
            _ => Err(Error::OutOfTurn),
        }
    }

    /// Returns how many tokens are really left.
    pub fn rollback(&mut self, keep: usize) -> Result<usize, Error> {
        match self.session.exchange(&Request::Rollback { keep }, None, self.stall, || Ok(false))? {
            Reply::NPast(n_past) if n_past <= keep => Ok(n_past),
            _ => Err(Error::OutOfTurn),
        }
    }
}

/// One attempt.
struct Load<'a> {
    session: Session,
    budget: Budget,
    /// How many graphs are in.
    loaded: usize,
    cancel: &'a CancelToken,
}

impl Load<'_> {
    fn all(&mut self, folder: &Folder) -> Result<(CompiledShapes, SharedLayout, Shared), Error> {
        let sizes = Sizes {
            layers: folder.layers.len(),
            hidden: folder.hidden,
            vocabulary: folder.vocabulary,
            per_layer: folder.per_layer.as_ref().map_or(0, |per_layer| per_layer.width),
        };
        self.graph(&folder.head, &Request::LoadHead { path: folder.head.path.clone(), sizes })?;
        for layer in &folder.layers {
            self.graph(&layer.graph, &Request::LoadLayer { path: layer.graph.path.clone(), role: role(layer) })?;
        }

        let Reply::Planned { compiled_shapes, buffer_bytes } = self.session.call(&Request::Plan, None, self.cancel)?
        else {
            return Err(Error::OutOfTurn);
        };
        if !(1..=LONGEST_CHUNK).contains(&compiled_shapes.chunk) {
            return Err(Failure::Build(format!("its chunks have {} tokens", compiled_shapes.chunk)).into());
        }
        if let Some(memory) = self.session.memory(self.cancel)? {
            Budget::check_buffers(buffer_bytes, memory.free)?;
        }
        let layout = SharedLayout { sizes, chunk: compiled_shapes.chunk };
        let shared = Shared::create(layout.bytes()).map_err(Error::Shared)?;
        self.session.call(&Request::Allocate, Some(shared.as_fd()), self.cancel)?;
        Ok((compiled_shapes, layout, shared))
    }

    fn graph(&mut self, graph: &Graph, request: &Request) -> Result<(), Error> {
        if Budget::is_due(self.loaded) {
            self.check_graphs()?;
        }
        self.session.call(request, None, self.cancel).map_err(|error| match error {
            Error::Failed(failure) => Error::Graph { file: graph.name.clone(), failure },
            other => other,
        })?;
        self.loaded += 1;
        Ok(())
    }

    /// Checks that the graphs still to come fit, and returns the free memory.
    fn check_graphs(&mut self) -> Result<Option<u64>, Error> {
        let free = self.session.memory(self.cancel)?.map(|memory| memory.free);
        free.map_or(Ok(()), |free| self.budget.check(self.loaded, free))?;
        Ok(free)
    }
}

fn role(layer: &Layer) -> Role {
    match layer.kind {
        LayerKind::Full => Role::Attention { window: None, source: layer.source },
        LayerKind::Sliding { window } => Role::Attention { window: Some(window), source: layer.source },
        LayerKind::Linear => Role::Linear,
    }
}
