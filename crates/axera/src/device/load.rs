//! Loads a folder's graphs into its NPUs.

use std::ops::Range;
use std::os::fd::AsFd;

use promptd_npu_helper::axera::protocol::{EncoderShape, LONGEST_CHUNK, Reply, Request, Role, Sizes, Stage};
use promptd_npu_helper::shared::Shared;
use promptd_util::CancelToken;
use tracing::warn;

use super::budget::Budget;
use super::split::split;
use super::{CompiledShapes, Error, Failure, Resident, Session, Settings, SharedLayout, Way};
use crate::folder::{Encoder, Folder, Geometry, Graph, Layer, LayerKind, TableShape};

/// Cards are known to fail a load now and then with plenty of memory free.
const ATTEMPTS: usize = 3;

impl Resident {
    /// After a vendor call fails, nothing more is loaded. Everything is released, and the load starts again in new
    /// helpers, unless the free memory explains the failure.
    pub fn load(settings: &Settings, folder: &Folder, way: Way, cancel: &CancelToken) -> Result<Self, Error> {
        let mut attempts = 0;
        let mut encoder = folder.encoder.as_ref().filter(|_| settings.wants_vision).map(Ok);
        loop {
            attempts += 1;
            let mut load = Load::start(settings, folder, cancel)?;
            let cause = match load.all(way, encoder.clone()) {
                Ok(Loaded { compiled_shapes, layout, caches, vision, shared }) => {
                    let stages = load.cards.into_iter().map(|card| card.session).collect();
                    return Ok(Self { stages, compiled_shapes, layout, caches, vision, shared, stall: settings.stall });
                }
                Err(cause @ (Error::Failed(_) | Error::Graph { .. })) if !cause.is_in_the_build() => cause,
                Err(other) => return Err(other),
            };
            let free = load.cards.iter_mut().map(Card::check_graphs).collect::<Result<Vec<_>, _>>()?;
            if attempts == ATTEMPTS {
                return Err(Error::Persistent {
                    cause: cause.into(),
                    attempts,
                    free: free.into_iter().flatten().min(),
                });
            }
            // Text is worth more than pictures.
            if let (Error::Graph { file, .. }, Some(Ok(own))) = (&cause, &encoder)
                && *file == own.graph.name
                && attempts + 1 == ATTEMPTS
            {
                encoder = Some(Err(cause.to_string()));
            }
            warn!("{}: {cause}; releasing the model and loading it again", settings.device);
        }
    }
}

/// One attempt.
struct Load<'a> {
    folder: &'a Folder,
    cards: Vec<Card<'a>>,
}

/// One NPU's part of it.
struct Card<'a> {
    session: Session,
    layers: Range<usize>,
    budget: Budget,
    /// How many graphs are in.
    loaded: usize,
    cancel: &'a CancelToken,
}

struct Plan {
    compiled_shapes: CompiledShapes,
    buffer_bytes: u64,
    cache_bytes: u64,
}

struct Loaded {
    compiled_shapes: CompiledShapes,
    layout: SharedLayout,
    caches: usize,
    vision: Option<Result<Geometry, String>>,
    shared: Shared,
}

impl<'a> Load<'a> {
    fn start(settings: &Settings, folder: &'a Folder, cancel: &'a CancelToken) -> Result<Self, Error> {
        let start = |&npu| Session::start(settings, npu, cancel);
        let mut sessions = settings.device.iter().map(start).collect::<Result<Vec<_>, _>>()?;
        let rooms = match &mut sessions[..] {
            [_] => None,
            several => several.iter_mut().map(|session| session.free(cancel)).collect::<Result<_, _>>()?,
        };
        let runs = split(folder, &rooms.unwrap_or_else(|| vec![1; sessions.len()]))?;
        let card = |((session, layers), &npu): ((Session, Range<usize>), _)| Card {
            session,
            budget: Budget::new(folder, layers.clone(), npu),
            layers,
            loaded: 0,
            cancel,
        };
        Ok(Self { folder, cards: sessions.into_iter().zip(runs).zip(settings.device.iter()).map(card).collect() })
    }

    fn all(&mut self, way: Way, encoder: Option<Result<&Encoder, String>>) -> Result<Loaded, Error> {
        let sizes = self.head()?;
        // From the last, whose helper first checks the head against the sizes.
        let plans = self.cards.iter_mut().rev().map(|card| card.layers(self.folder, sizes, way));
        let mut plans = plans.collect::<Result<Vec<_>, _>>()?;
        plans.reverse();
        let compiled_shapes = CompiledShapes::common(plans.iter().map(|plan| plan.compiled_shapes.clone()))?;
        if !(1..=LONGEST_CHUNK).contains(&compiled_shapes.chunk) {
            return Err(Failure::Build(format!("its chunks have {} tokens", compiled_shapes.chunk)).into());
        } else if !(1..usize::MAX).contains(&compiled_shapes.context()) {
            return Err(Failure::Build("no layer has a cache, so the model has no context".into()).into());
        }

        let vision = match encoder {
            Some(Ok(_)) if compiled_shapes.histories.is_empty() => Some(Err("it has no prefill group".into())),
            Some(Ok(encoder)) => Some(self.cards[0].encoder(encoder, sizes, &mut plans[0])?),
            Some(Err(reason)) => Some(Err(reason)),
            None => None,
        };
        let mut caches = usize::MAX;
        for (card, plan) in self.cards.iter_mut().zip(&plans) {
            let free = card.session.free(card.cancel)?;
            caches = caches.min(free.map_or(Ok(1), |free| Budget::caches(plan.buffer_bytes, plan.cache_bytes, free))?);
        }

        let encoder = vision.as_ref().and_then(|vision| Some(vision.as_ref().ok()?.1));
        let layout = SharedLayout { sizes, chunk: compiled_shapes.chunk, encoder };
        let shared = Shared::create(layout.bytes()).map_err(Error::Shared)?;
        for card in &mut self.cards {
            card.session.call(&Request::Allocate { layout, caches }, Some(shared.as_fd()), card.cancel)?;
        }
        let vision = vision.map(|vision| vision.map(|(geometry, _)| geometry));
        Ok(Loaded { compiled_shapes, layout, caches, vision, shared })
    }

    /// The head comes first, since a folder with no configuration has its sizes nowhere else.
    fn head(&mut self) -> Result<Sizes, Error> {
        let Folder { head, layers, per_layer, .. } = self.folder;
        let last = self.cards.last_mut().expect("a model has an NPU");
        let Reply::Head { hidden, logits } = last.graph(head, &Request::LoadHead { path: head.path.clone() })? else {
            return Err(Error::OutOfTurn);
        };
        let table = self.folder.table_shape(hidden, logits).map_err(|error| Failure::Build(error.to_string()))?;
        let per_layer = per_layer.as_ref().map_or(0, |per_layer| per_layer.width);
        let TableShape { hidden, vocabulary } = table;
        Ok(Sizes { layers: layers.len(), hidden, vocabulary, per_layer, embeds: self.folder.embeds() })
    }
}

impl Card<'_> {
    fn layers(&mut self, folder: &Folder, sizes: Sizes, way: Way) -> Result<Plan, Error> {
        self.call_for(&folder.head, &Request::Begin(Stage { sizes, first_layer: self.layers.start, way }))?;
        for layer in &folder.layers[self.layers.clone()] {
            self.graph(&layer.graph, &Request::LoadLayer { path: layer.graph.path.clone(), role: role(layer) })?;
        }
        match self.session.call(&Request::Plan, None, self.cancel)? {
            Reply::Planned { compiled_shapes, buffer_bytes, cache_bytes } => {
                Ok(Plan { compiled_shapes, buffer_bytes, cache_bytes })
            }
            _ => Err(Error::OutOfTurn),
        }
    }

    /// The inner error says why the model goes on without it.
    fn encoder(
        &mut self,
        encoder: &Encoder,
        sizes: Sizes,
        plan: &mut Plan,
    ) -> Result<Result<(Geometry, EncoderShape), String>, Error> {
        let Graph { name, path, bytes } = &encoder.graph;
        if let Some(free) = self.session.free(self.cancel)?
            && let Err(shortfall) = Budget::check_encoder(*bytes, plan.buffer_bytes, free)
        {
            return Ok(Err(shortfall.to_string()));
        }
        let shape = match self.call_for(&encoder.graph, &Request::LoadEncoder { path: path.clone() }) {
            Ok(Reply::Encoder(shape)) => shape,
            Ok(_) => return Err(Error::OutOfTurn),
            Err(error) if error.is_in_the_build() => return Ok(Err(error.to_string())),
            Err(error) => return Err(error),
        };
        plan.buffer_bytes += (shape.input_bytes + shape.outputs * shape.output_bytes) as u64;
        let geometry = encoder.geometry(shape.input_bytes, shape.output_bytes, sizes.hidden);
        Ok(geometry.map(|geometry| (geometry, shape)).map_err(|cause| format!("{name}: {cause}")))
    }

    fn graph(&mut self, graph: &Graph, request: &Request) -> Result<Reply, Error> {
        if Budget::is_due(self.loaded) {
            self.check_graphs()?;
        }
        let reply = self.call_for(graph, request)?;
        self.loaded += 1;
        Ok(reply)
    }

    /// Blames `graph` if the request fails.
    fn call_for(&mut self, graph: &Graph, request: &Request) -> Result<Reply, Error> {
        self.session.call(request, None, self.cancel).map_err(|error| match error {
            Error::Failed(failure) => Error::Graph { file: graph.name.clone(), failure },
            other => other,
        })
    }

    /// Checks that the graphs still to come fit, and returns the free memory.
    fn check_graphs(&mut self) -> Result<Option<u64>, Error> {
        let free = self.session.free(self.cancel)?;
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
