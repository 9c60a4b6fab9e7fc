//! A model with its buffers, and the KV caches of a few sequences.

use std::collections::BTreeMap;

use super::super::shared::Shared;
use super::masks::AuxInputs;
use super::model::{Buffer, Model};
use super::protocol::{CompiledShapes, Failure, MAX_CACHES, Role, SharedLayout, Way};
use super::runtime::{Runtime, Span};
use super::states::{States, WORKING};

pub struct Runner {
    pub(super) model: Model,
    pub(super) compiled_shapes: CompiledShapes,
    pub(super) layout: SharedLayout,
    pub(super) shared: Shared,
    pub(super) buffers: BTreeMap<Buffer, Span>,
    pub(super) caches: Vec<Cache>,
    pub(super) aux_inputs: AuxInputs,
    /// Whether an output that was bound at an offset has been seen to arrive.
    pub(super) trusts_offsets: bool,
}

pub struct Cache {
    pub n_past: usize,
    /// `None` if no layer is linear.
    pub states: Option<States>,
}

impl Runner {
    pub fn new(
        runtime: &mut dyn Runtime,
        model: Model,
        layout: SharedLayout,
        shared: Shared,
        caches: usize,
    ) -> Result<Self, Failure> {
        let is_sound = shared.bytes().len() == layout.bytes()
            && layout.sizes == model.stage.sizes
            && model.stage.first_layer + model.layers.len() <= layout.sizes.layers
            && (1..=MAX_CACHES).contains(&caches);
        if !is_sound {
            return Err(Failure::Refused("a model that does not match its shared memory".into()));
        }
        let mut buffers = BTreeMap::new();
        for (buffer, bytes) in model.buffers(caches) {
            let span = runtime.allocate(bytes)?;
            // A NaN poisons attention even in a row that is masked.
            runtime.zero(span)?;
            buffers.insert(buffer, span);
        }
        let is_recurrent = model.layers.iter().any(|layer| layer.role == Role::Linear);
        Ok(Self {
            compiled_shapes: model.compiled_shapes()?,
            model,
            layout,
            shared,
            buffers,
            caches: (0..caches).map(|_| Cache { n_past: 0, states: is_recurrent.then(States::default) }).collect(),
            aux_inputs: AuxInputs::default(),
            trusts_offsets: false,
        })
    }

    pub(super) fn cache(&self, cache: usize) -> Result<&Cache, Failure> {
        self.caches.get(cache).ok_or_else(|| Failure::Refused(format!("the cache {cache}")))
    }

    /// Returns how many tokens are really left. Rows past the new end stay in the cache, where the masks hide them.
    pub fn rollback(&mut self, runtime: &mut dyn Runtime, cache: usize, keep: usize) -> Result<usize, Failure> {
        if keep < self.cache(cache)?.n_past {
            let Cache { n_past, states } = &mut self.caches[cache];
            *n_past = states.as_mut().map_or(keep, |states| states.rewind(keep));
            self.restore_working_states(runtime, cache)?;
        }
        Ok(self.caches[cache].n_past)
    }

    /// Makes the cache `to` a copy of at most `keep` tokens of `from`, and returns how many.
    pub fn fork(&mut self, runtime: &mut dyn Runtime, from: usize, to: usize, keep: usize) -> Result<usize, Failure> {
        if from == to || self.cache(to).is_err() {
            return Err(Failure::Refused(format!("a copy to the cache {to}")));
        }
        let source = self.cache(from)?;
        let mut earlier = source.states.clone();
        let n_past = earlier.as_mut().map_or(keep.min(source.n_past), |states| states.rewind(keep));
        let mut states = earlier.as_ref().map(|_| States::default());
        for layer in self.model.layers.iter().filter(|_| n_past > 0) {
            for (side, bytes) in layer.rows.into_iter().enumerate() {
                let (source, target, bytes) = match earlier.as_ref().and_then(States::current).zip(states.as_ref()) {
                    Some((slot, own)) if layer.role == Role::Linear => {
                        (layer.state(from, side, slot), layer.state(to, side, own.spare()), bytes)
                    }
                    _ if layer.has_rows() => (layer.cache(from, side), layer.cache(to, side), n_past * bytes),
                    _ => continue,
                };
                runtime.copy(self.buffers[&target].part(0, bytes), self.buffers[&source].part(0, bytes))?;
            }
        }
        if let Some(states) = states.as_mut().filter(|_| n_past > 0) {
            states.advance(n_past, true);
        }
        self.caches[to] = Cache { n_past, states };
        self.restore_working_states(runtime, to)?;
        Ok(n_past)
    }

    /// In the plain way a linear layer always reads one buffer, to which a snapshot has to be copied back.
    fn restore_working_states(&self, runtime: &mut dyn Runtime, cache: usize) -> Result<(), Failure> {
        let (Way::Plain, Some(states)) = (self.model.stage.way, &self.caches[cache].states) else { return Ok(()) };
        for layer in self.model.layers.iter().filter(|layer| layer.role == Role::Linear) {
            for (side, bytes) in layer.rows.into_iter().enumerate() {
                let state = |slot| self.buffers[&layer.state(cache, side, slot)].part(0, bytes);
                match states.current() {
                    Some(slot) => runtime.copy(state(WORKING), state(slot))?,
                    None => runtime.zero(state(WORKING))?,
                }
            }
        }
        Ok(())
    }
}
