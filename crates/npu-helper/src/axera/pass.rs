//! Runs a batch through a model's graphs, with as few copies as they allow.
//!
//! The hidden state never leaves the device and is not copied between layers. Positions and masks go up once for all
//! layers, and only the part that changed. A decoded token's keys and values are written straight into the cache.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use super::super::shared::Shared;
use super::masks::AuxInput;
use super::model::{Buffer, Layer, Model};
use super::protocol::{CompiledShapes, Failure, Role, SharedLayout, Signals, VALUE};
use super::runtime::{ALIGNMENT, Runtime, Span};
use super::shapes::{Rung, Shape, Use};
use super::states::States;

/// A model with its buffers, and the count of tokens in its KV cache.
pub struct Runner {
    model: Model,
    compiled_shapes: CompiledShapes,
    layout: SharedLayout,
    shared: Shared,
    buffers: BTreeMap<Buffer, Span>,
    aux_inputs: AuxInputs,
    /// `None` if no layer is linear.
    states: Option<States>,
    n_past: usize,
    /// For each layer that shares its KV cache, the row at which the batch's new rows were last put.
    placed: Vec<Option<usize>>,
    spans: Vec<Span>,
}

#[derive(Clone, Copy)]
struct Batch {
    rung: Rung,
    n_past: usize,
    tokens: usize,
}

/// What the device holds of each position and mask buffer, and for which batch.
#[derive(Default)]
struct AuxInputs {
    uploaded: BTreeMap<Buffer, ((usize, usize), Vec<u8>)>,
    staged: Vec<u8>,
}

impl Runner {
    pub fn new(runtime: &mut dyn Runtime, model: Model, shared: Shared) -> Result<Self, Failure> {
        let compiled_shapes = model.compiled_shapes()?;
        let layout = SharedLayout { sizes: model.sizes, chunk: compiled_shapes.chunk };
        if shared.bytes().len() != layout.bytes() || model.layers.len() != model.sizes.layers {
            return Err(Failure::Refused("a model that does not match its shared memory".into()));
        }
        let mut buffers = BTreeMap::new();
        for (buffer, bytes) in model.buffers() {
            let span = runtime.allocate(bytes)?;
            // A NaN poisons attention even in a row that is masked.
            runtime.zero(span)?;
            buffers.insert(buffer, span);
        }
        let states = model.layers.iter().any(|layer| layer.role == Role::Linear).then(States::default);
        let placed = vec![None; model.layers.len()];
        let aux_inputs = AuxInputs::default();
        let spans = Vec::new();
        Ok(Self { model, compiled_shapes, layout, shared, buffers, aux_inputs, states, n_past: 0, placed, spans })
    }

    /// Rows past the new end stay in the caches, where the masks hide them.
    pub fn rollback(&mut self, keep: usize) -> usize {
        if keep < self.n_past {
            self.n_past = self.states.as_mut().map_or(keep, |states| states.rewind(keep));
        }
        self.n_past
    }

    /// Appends the `tokens` in shared memory, and leaves there the logits of the last `logits` of them. Returns
    /// false, with nothing appended, if it was cancelled.
    pub fn forward(&mut self, runtime: &mut dyn Runtime, tokens: usize, logits: usize) -> Result<bool, Failure> {
        let rung = self.rung(tokens).filter(|_| logits <= tokens);
        let rung = rung.ok_or_else(|| Failure::Refused(format!("{tokens} tokens after {}", self.n_past)))?;
        let batch = Batch { rung, n_past: self.n_past, tokens };
        let width = self.model.layers[0].shapes.at(rung).width;
        runtime.write(
            self.buffers[&Buffer::Hidden { width, parity: 0 }],
            padded(&mut self.shared.bytes_mut()[self.layout.input()], self.layout.sizes.hidden, tokens, width),
        )?;

        // Layers that keep no cache matter only to the logits.
        let last_needed = self.model.layers.iter().rposition(|layer| logits > 0 || layer.source().is_none());
        self.placed.fill(None);
        for layer in 0..=last_needed.unwrap_or(0) {
            if !self.goes_on() {
                return Ok(false);
            }
            self.run_layer(runtime, layer, batch)?;
        }
        for layer in 0..self.model.layers.len() {
            if self.model.layers[layer].shares_kv {
                self.place(runtime, layer, batch, batch.n_past)?;
            }
        }
        for (row, token) in (tokens - logits..tokens).enumerate() {
            if !self.goes_on() {
                return Ok(false);
            }
            self.run_head(runtime, width, token, row)?;
        }

        self.n_past += tokens;
        if let Some(states) = &mut self.states {
            states.advance(self.n_past, tokens > 1);
        }
        Ok(true)
    }

    /// The smallest groups that have room.
    fn rung(&self, tokens: usize) -> Option<Rung> {
        let CompiledShapes { chunk, histories, capacities } = &self.compiled_shapes;
        match tokens {
            1 => capacities.iter().position(|&capacity| capacity > self.n_past).map(Rung::Decode),
            _ if (2..=*chunk).contains(&tokens) && self.n_past + tokens <= self.compiled_shapes.context() => {
                histories.iter().position(|&history| history >= self.n_past).map(Rung::Prefill)
            }
            _ => None,
        }
    }

    fn goes_on(&self) -> bool {
        let signals = Signals::of(&self.shared);
        signals.progress.fetch_add(1, Relaxed);
        signals.cancel.load(Relaxed) == 0
    }

    fn run_layer(&mut self, runtime: &mut dyn Runtime, number: usize, batch: Batch) -> Result<(), Failure> {
        if let Some(source) = self.model.layers[number].source() {
            self.place(runtime, source, batch, self.model.layers[number].shapes.at(batch.rung).borrowed_at())?;
        }
        let layer = &self.model.layers[number];
        let shape = layer.shapes.at(batch.rung);
        let is_direct = writes_directly(layer, shape);

        self.spans.clear();
        for &(usage, bytes) in &shape.tensors {
            let buffer = match (usage, self.states.as_ref().filter(|_| layer.role == Role::Linear)) {
                (Use::Cache(side), Some(states)) => {
                    states.current().map_or(Buffer::Zeros { side }, |slot| Buffer::State { layer: number, side, slot })
                }
                (Use::CacheOut(side), Some(states)) => Buffer::State { layer: number, side, slot: states.spare() },
                (Use::CacheOut(side), None) if is_direct => {
                    let cache = self.buffers[&Buffer::Cache { layer: number, side }];
                    self.spans.push(cache.part(batch.n_past * bytes, bytes));
                    continue;
                }
                _ => layer.buffer(number, shape, usage),
            };
            let span = self.buffers[&buffer].part(0, bytes);
            match buffer {
                Buffer::AuxInput { aux, .. } => self.aux_inputs.update(runtime, buffer, aux, span, batch)?,
                Buffer::PerLayer { width } => {
                    let rows = &mut self.shared.bytes_mut()[self.layout.per_layer(number)];
                    runtime.write(span, padded(rows, self.layout.sizes.per_layer, batch.tokens, width))?;
                }
                _ => {}
            }
            self.spans.push(span);
        }
        runtime.run(layer.graph, shape.group, &self.spans)?;

        match layer.role {
            Role::Attention { source: None, .. } if !is_direct && !layer.shares_kv => {
                self.place(runtime, number, batch, batch.n_past)
            }
            _ => Ok(()),
        }
    }

    /// Copies a layer's new rows into its cache at `row`, unless they are there.
    ///
    /// Layers that share the cache expect them at a fixed row, past all that are in use. So they can read the owner's
    /// cache itself, and the rows go to their real place when the last such layer has run.
    fn place(&mut self, runtime: &mut dyn Runtime, number: usize, batch: Batch, row: usize) -> Result<(), Failure> {
        if self.placed[number].replace(row) == Some(row) {
            return Ok(());
        }
        let layer = &self.model.layers[number];
        for (side, bytes) in layer.rows.into_iter().enumerate() {
            let fresh = self.buffers[&layer.buffer(number, layer.shapes.at(batch.rung), Use::CacheOut(side))];
            let cache = self.buffers[&Buffer::Cache { layer: number, side }];
            runtime.copy(cache.part(row * bytes, batch.tokens * bytes), fresh.part(0, batch.tokens * bytes))?;
        }
        Ok(())
    }

    fn run_head(&mut self, runtime: &mut dyn Runtime, width: usize, token: usize, row: usize) -> Result<(), Failure> {
        let parity = self.model.layers.len() % 2;
        let [last, input, logits] =
            [Buffer::Hidden { width, parity }, Buffer::Hidden { width: 1, parity }, Buffer::Logits]
                .map(|buffer| self.buffers[&buffer]);
        if width > 1 {
            runtime.copy(input, last.part(token * input.bytes(), input.bytes()))?;
        }
        runtime.run(self.model.head_graph, 0, &[input, logits])?;
        runtime.read(logits, &mut self.shared.bytes_mut()[self.layout.logits(row)])
    }
}

/// The row is masked while it is written. A prefill group needs outputs of its own, and no tensor may be misaligned.
fn writes_directly(layer: &Layer, shape: &Shape) -> bool {
    let is_aligned = layer.rows.iter().all(|bytes| bytes.is_multiple_of(ALIGNMENT));
    shape.width == 1 && is_aligned && !layer.shares_kv && layer.source().is_none()
}

/// The first `width` rows, with zeros after the tokens.
fn padded(rows: &mut [u8], values: usize, tokens: usize, width: usize) -> &[u8] {
    let rows = &mut rows[..width * values * VALUE];
    rows[tokens * values * VALUE..].fill(0);
    rows
}

impl AuxInputs {
    fn update(
        &mut self,
        runtime: &mut dyn Runtime,
        buffer: Buffer,
        aux: AuxInput,
        span: Span,
        Batch { n_past, tokens, .. }: Batch,
    ) -> Result<(), Failure> {
        let (batch, old) = self.uploaded.entry(buffer).or_insert_with(|| ((0, 0), vec![0; span.bytes()]));
        if *batch == (n_past, tokens) {
            return Ok(());
        }
        self.staged.resize(span.bytes(), 0);
        aux.fill(n_past, tokens, &mut self.staged);
        let lines = || old.chunks(ALIGNMENT).zip(self.staged.chunks(ALIGNMENT));
        let differs = |(old, new): (&[u8], &[u8])| old != new;
        if let (Some(first), Some(last)) = (lines().position(differs), lines().rposition(differs)) {
            let changed = first * ALIGNMENT..span.bytes().min((last + 1) * ALIGNMENT);
            runtime.write(span.part(changed.start, changed.len()), &self.staged[changed.clone()])?;
            old[changed.clone()].copy_from_slice(&self.staged[changed]);
        }
        *batch = (n_past, tokens);
        Ok(())
    }
}
