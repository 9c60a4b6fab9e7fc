//! Runs a chunk through a model's graphs, in either [`Way`].
//!
//! With shortcuts, the hidden state is not copied between layers. Positions and masks go up once for all layers, and
//! only the part that changed. A decoded token's keys and values are written straight into the cache.

use std::sync::atomic::Ordering::Relaxed;

use half::bf16;

use super::masks::AuxInput;
use super::model::Layer;
use super::protocol::{Chunk, Failure, Role, Signals, VALUE, Way};
use super::runner::Runner;
use super::runtime::{ALIGNMENT, Runtime, Span, nonsense};
use super::shapes::{Shape, Use};
use super::states::WORKING;

/// One chunk on its way through the layers.
struct Pass<'a> {
    runner: &'a mut Runner,
    runtime: &'a mut dyn Runtime,
    way: Way,
    chunk: Chunk,
    n_past: usize,
    /// Where the hidden state is on the device, unless it is in shared memory.
    hidden: Option<Span>,
    /// For each layer, the row of its cache at which the chunk's new rows were last put.
    placed: Vec<Option<usize>>,
}

impl Runner {
    /// Appends the chunk in shared memory. It leaves there the logits that were asked for or, if a later stage has the
    /// head, the hidden state. Returns false, with nothing appended, if it was cancelled.
    pub fn forward(&mut self, runtime: &mut dyn Runtime, chunk: Chunk) -> Result<bool, Failure> {
        let n_past = self.cache(chunk.cache)?.n_past;
        if !self.compiled_shapes.has_group(chunk, n_past) || chunk.tokens > self.layout.chunk {
            return Err(Failure::Refused(format!("{} tokens after {n_past}", chunk.tokens)));
        }
        self.aux_inputs.begin_pass();
        let placed = vec![None; self.model.layers.len()];
        Pass { way: self.model.stage.way, runner: self, runtime, chunk, n_past, hidden: None, placed }.run()
    }
}

impl Pass<'_> {
    fn run(mut self) -> Result<bool, Failure> {
        let Chunk { tokens, logits, .. } = self.chunk;
        let model = &self.runner.model;
        let (layers, has_head) = (model.layers.len(), model.head.is_some());
        // Layers that keep no cache matter only to the logits.
        let last_needed = model.layers.iter().rposition(|layer| logits > 0 || !has_head || layer.source.is_none());
        for layer in 0..=last_needed.unwrap_or(0) {
            if !self.goes_on() {
                return Ok(false);
            }
            self.run_layer(layer)?;
            self.add_deepstack(layer)?;
            if self.way == Way::Plain && self.chunk.is_prefill {
                self.fetch_hidden()?;
            }
        }
        for layer in 0..layers {
            if self.runner.model.layers[layer].shares_kv {
                self.place(layer, self.n_past)?;
            }
        }
        if has_head {
            for (row, token) in (tokens - logits..tokens).enumerate() {
                if !self.goes_on() {
                    return Ok(false);
                }
                self.run_head(token, row)?;
            }
        } else {
            self.fetch_hidden()?;
        }
        self.commit()?;
        Ok(true)
    }

    /// Only the first stage can be cancelled, since an earlier one could not take its part back.
    fn goes_on(&self) -> bool {
        let signals = Signals::of(&self.runner.shared);
        signals.progress.fetch_add(1, Relaxed);
        self.runner.model.stage.first_layer > 0 || signals.cancel.load(Relaxed) == 0
    }

    fn shape<'l>(&self, layer: &'l Layer) -> &'l Shape {
        layer.shapes.fitting(self.chunk.is_prefill, self.n_past)
    }

    /// The memory behind one of a layer's tensors.
    fn span(&self, layer: &Layer, usage: Use) -> Span {
        let (cache, shape) = (self.chunk.cache, self.shape(layer));
        let bytes = shape.bytes(usage);
        let own = layer.buffer(self.way, cache, shape, usage);
        let states = self.runner.caches[cache].states.as_ref();
        let (buffer, offset) = match (usage, states.filter(|_| self.way != Way::Plain && layer.role == Role::Linear)) {
            (Use::Cache(side), Some(states)) => {
                (states.current().map_or(own, |slot| layer.state(cache, side, slot)), 0)
            }
            (Use::CacheOut(side), Some(states)) => (layer.state(cache, side, states.spare()), 0),
            (Use::CacheOut(side), None) if self.writes_directly(layer) => {
                (layer.cache(cache, side), self.n_past * bytes)
            }
            _ => (own, 0),
        };
        self.runner.buffers[&buffer].part(offset, bytes)
    }

    /// The row is masked while it is written. A prefill group needs outputs of its own, and no tensor may be misaligned.
    fn writes_directly(&self, layer: &Layer) -> bool {
        let is_aligned = layer.rows.iter().all(|bytes| bytes.is_multiple_of(ALIGNMENT));
        self.way == Way::Shortcuts && !self.chunk.is_prefill && is_aligned && layer.has_rows() && !layer.shares_kv
    }

    fn run_layer(&mut self, number: usize) -> Result<(), Failure> {
        self.borrow_cache(number)?;
        let layer = &self.runner.model.layers[number];
        let shape = self.shape(layer);
        let (graph, group) = (layer.graph, shape.group);
        let (uses, spans): (Vec<_>, Vec<_>) =
            shape.tensors.iter().map(|&(usage, _)| (usage, self.span(layer, usage))).unzip();
        let output = self.span(layer, Use::Output);
        let is_direct = self.writes_directly(layer);
        let is_placed_now = layer.has_rows() && !is_direct && (self.way == Way::Plain || !layer.shares_kv);
        let is_on_trial = is_direct && self.n_past > 0 && !self.runner.trusts_offsets;
        let tried = is_on_trial.then(|| self.span(layer, Use::CacheOut(0)));

        for (&usage, &span) in uses.iter().zip(&spans) {
            self.fill(number, usage, span)?;
        }
        if let Some(keys) = tried {
            self.runtime.zero(keys)?;
        }
        self.runtime.run(graph, group, &spans)?;
        if let Some(keys) = tried {
            self.expect_written(keys)?;
        }
        self.hidden = Some(output);
        if is_placed_now { self.place(number, self.n_past) } else { Ok(()) }
    }

    /// Gives one of a layer's inputs its contents.
    fn fill(&mut self, number: usize, usage: Use, span: Span) -> Result<(), Failure> {
        let Runner { model, layout, shared, aux_inputs, .. } = &mut *self.runner;
        let layer = &model.layers[number];
        let shape = layer.shapes.fitting(self.chunk.is_prefill, self.n_past);
        let (tokens, width) = (self.chunk.tokens, shape.width);
        let aux = match (usage, self.hidden) {
            (Use::Input, Some(hidden)) if hidden == span => return Ok(()),
            (Use::Input, Some(hidden)) => return self.runtime.copy(span, hidden),
            (Use::Input, None) => {
                let rows = &mut shared.bytes_mut()[layout.input()];
                return self.runtime.write(span, padded(rows, layout.sizes.hidden, tokens, width));
            }
            (Use::PerLayer, _) => {
                let rows = &mut shared.bytes_mut()[layout.per_layer(model.stage.first_layer + number)];
                return self.runtime.write(span, padded(rows, layout.sizes.per_layer, tokens, width));
            }
            (Use::Indices, _) => AuxInput::Positions { width },
            (Use::Mask, _) => AuxInput::mask(shape, layer.role),
            _ => return Ok(()),
        };
        let fill = |out: &mut [u8]| aux.fill(self.n_past, tokens, &shared.bytes()[layout.positions()], out);
        match self.way {
            Way::Shortcuts => aux_inputs.update(self.runtime, span, fill),
            Way::Plain => aux_inputs.upload(self.runtime, span, fill),
        }
    }

    /// A library might report success for an output that it did not write where it was bound.
    fn expect_written(&mut self, row: Span) -> Result<(), Failure> {
        let mut keys = vec![u8::MAX; row.bytes()];
        self.runtime.read(row, &mut keys)?;
        if keys.iter().all(|&byte| byte == 0) {
            return Err(nonsense("the NPU", "nothing for an output that was bound at an offset"));
        }
        self.runner.trusts_offsets = true;
        Ok(())
    }

    /// A layer without a cache expects its source's rows, and the chunk's own at a fixed row past all that are in use.
    ///
    /// With shortcuts it reads the source's cache itself, and the new rows go to their real place when the last such
    /// layer has run. In the plain way it gets a copy.
    fn borrow_cache(&mut self, number: usize) -> Result<(), Failure> {
        let layer = &self.runner.model.layers[number];
        let Some(source) = layer.source else { return Ok(()) };
        let row = self.shape(layer).borrowed_at();
        if self.way == Way::Shortcuts {
            return self.place(source, row);
        }
        for (side, bytes) in layer.rows.into_iter().enumerate() {
            let own = self.span(layer, Use::Cache(side));
            let lent = self.runner.buffers[&layer.cache(self.chunk.cache, side)];
            let (past, new) = (self.n_past * bytes, self.chunk.tokens * bytes);
            self.runtime.zero(own)?;
            if past > 0 {
                self.runtime.copy(own.part(0, past), lent.part(0, past))?;
            }
            self.runtime.copy(own.part(row * bytes, new), lent.part(past, new))?;
        }
        Ok(())
    }

    /// Copies a layer's new rows into its cache at `row`, unless they are there.
    fn place(&mut self, number: usize, row: usize) -> Result<(), Failure> {
        if self.placed[number].replace(row) == Some(row) {
            return Ok(());
        }
        let layer = &self.runner.model.layers[number];
        for (side, bytes) in layer.rows.into_iter().enumerate() {
            let fresh = self.span(layer, Use::CacheOut(side)).part(0, self.chunk.tokens * bytes);
            let cache = self.runner.buffers[&layer.cache(self.chunk.cache, side)];
            self.runtime.copy(cache.part(row * bytes, fresh.bytes()), fresh)?;
        }
        Ok(())
    }

    /// Brings the hidden state to shared memory, unless it is there.
    fn fetch_hidden(&mut self) -> Result<(), Failure> {
        let Some(hidden) = self.hidden.take() else { return Ok(()) };
        let Runner { layout, shared, .. } = &mut *self.runner;
        let bytes = self.chunk.tokens * layout.sizes.hidden * VALUE;
        self.runtime.read(hidden, &mut shared.bytes_mut()[layout.input()][..bytes])
    }

    /// DeepStack: what Qwen3-VL's encoder adds to an image's tokens after each of the first layers.
    fn add_deepstack(&mut self, number: usize) -> Result<(), Failure> {
        let layout = self.runner.layout;
        let level = self.runner.model.stage.first_layer + number;
        if !self.chunk.has_image || level >= layout.deepstack_levels() {
            return Ok(());
        }
        self.fetch_hidden()?;
        let [hidden, terms] = self
            .runner
            .shared
            .bytes_mut()
            .get_disjoint_mut([layout.input(), layout.deepstack(level)])
            .expect("the areas of shared memory lie apart");
        let values = hidden.as_chunks_mut().0.iter_mut().zip(terms.as_chunks().0);
        for (value, term) in values.take(self.chunk.tokens * layout.sizes.hidden) {
            *value = bf16::from_f32(bf16::from_le_bytes(*value).to_f32() + f32::from_le_bytes(*term)).to_le_bytes();
        }
        Ok(())
    }

    fn run_head(&mut self, token: usize, row: usize) -> Result<(), Failure> {
        let Runner { model, layout, shared, buffers, .. } = &mut *self.runner;
        let Some(head) = &model.head else { return Ok(()) };
        let span = |usage| buffers[&model.head_buffer(usage)];
        let input = span(Use::Input);
        let start = token * input.bytes();
        match self.hidden {
            Some(hidden) if hidden == input => {}
            Some(hidden) => self.runtime.copy(input, hidden.part(start, input.bytes()))?,
            None => self.runtime.write(input, &shared.bytes()[layout.input()][start..][..input.bytes()])?,
        }
        self.runtime.run(head.graph, 0, &Vec::from_iter(head.shape.tensors.iter().map(|&(usage, _)| span(usage))))?;
        self.runtime.read(span(head.shape.result(layout.sizes)), &mut shared.bytes_mut()[layout.logits(row)])
    }

    /// Until here nothing has changed that a later pass would read.
    fn commit(self) -> Result<(), Failure> {
        let Chunk { cache, tokens, is_prefill, .. } = self.chunk;
        if let (Way::Plain, Some(states)) = (self.way, &self.runner.caches[cache].states) {
            let slots = [Some(WORKING), is_prefill.then(|| states.spare())];
            for layer in self.runner.model.layers.iter().filter(|layer| layer.role == Role::Linear) {
                for (side, &slot) in slots.iter().flatten().flat_map(|slot| [(0, slot), (1, slot)]) {
                    let new = self.span(layer, Use::CacheOut(side));
                    self.runtime
                        .copy(self.runner.buffers[&layer.state(cache, side, slot)].part(0, new.bytes()), new)?;
                }
            }
        }
        let cache = &mut self.runner.caches[cache];
        cache.n_past += tokens;
        if let Some(states) = &mut cache.states {
            states.advance(cache.n_past, is_prefill);
        }
        Ok(())
    }
}

/// The first `width` rows, with zeros after the tokens.
fn padded(rows: &mut [u8], values: usize, tokens: usize, width: usize) -> &[u8] {
    let rows = &mut rows[..width * values * VALUE];
    rows[tokens * values * VALUE..].fill(0);
    rows
}
