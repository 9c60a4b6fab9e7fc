//! An encoder's layer: attention and then a feed-forward block, with pre-norm, sandwich norm or post-norm.

use std::ops::Range;

use promptd_kernels::bidirectional::{EncoderAttention, Reach};
use promptd_kernels::npu_attention::HeadShape;
use promptd_kernels::rope::HeadSteps;
use promptd_kernels::vector::{Activation, LayerNorm, RmsNorm, add_batch, add_biased, add_layer_norm, add_rms_norm};
use promptd_kernels::{Cancelled, Input, Lease, MAX_BATCH};

use super::{Buffers, Dense, EncoderPass, span};
use crate::linear::{AttentionKind, HiddenLayer, KvStore, Mlp, Shape, Weight};
use crate::native::LoadError;
use crate::native::file::{ModelFile, Part};

pub struct Layer {
    pub attention: Attention,
    pub feed_forward: FeedForward,
}

/// Where a block is normalised.
pub enum Norms {
    /// Its input, as in a ViT.
    Before(LayerNorm),
    /// Its input, and perhaps its result, which then has no bias.
    Around(RmsNorm, Option<RmsNorm>),
    /// The residual, once it has taken in the result, as in BERT.
    After(LayerNorm),
}

pub struct Attention {
    norms: Norms,
    pub heads: HeadShape,
    /// Of the queries, the keys and the values.
    projections: [Dense; 3],
    pub head_norms: [Option<RmsNorm>; 3],
    /// The index of its RoPE.
    pub rope: Option<usize>,
    pub scale: f32,
    pub reach: Reach,
    output: Dense,
}

pub struct FeedForward {
    norms: Norms,
    gate: Option<Dense>,
    up: Dense,
    down: Dense,
    activation: Activation,
}

impl Norms {
    fn input<'a>(&'a self, rows: &'a [f32]) -> Input<'a> {
        match self {
            Self::Before(norm) => Input::layer_norm(rows, norm, norm.weight.len()),
            Self::Around(norm, _) => Input::rms_norm(rows, norm),
            Self::After(norm) => Input::plain(rows, norm.weight.len()),
        }
    }

    /// Adds a block's result to the residual's `rows`.
    fn add(&self, lease: &Lease<'_>, rows: &mut [f32], result: &[f32], bias: &[f32]) {
        match self {
            Self::After(norm) => add_layer_norm(lease, rows, result, bias, norm),
            Self::Around(_, Some(norm)) => add_rms_norm(lease, rows, result, norm),
            _ if bias.is_empty() => add_batch(lease, rows, result),
            _ => add_biased(lease, rows, result, bias),
        }
    }

    fn check(&self, last: &Dense) -> Result<(), LoadError> {
        match self {
            Self::Around(_, Some(_)) if !last.bias.is_empty() => Err(unsupported_bias(last)),
            _ => Ok(()),
        }
    }
}

impl Attention {
    /// The usual one. Its tensors' names start with `prefix`, and `output` is the rest of that projection's. `weight` reads
    /// each weight.
    pub fn load(
        file: &mut ModelFile<'_>,
        [prefix, output]: [&str; 2],
        heads: HeadShape,
        norms: Norms,
        weight: impl Fn(&mut ModelFile<'_>, &Part, usize) -> Result<Weight, LoadError>,
    ) -> Result<Self, LoadError> {
        let name = |part: &str| format!("{prefix}{part}.weight");
        let dense = |file: &mut ModelFile<'_>, part: &Part, columns: usize| {
            let weight = weight(file, part, columns)?;
            Dense::around(file, part, weight)
        };
        let width = file.needs.width;
        let (queries, keys) = (heads.heads * heads.key_width, heads.kv_heads * heads.key_width);
        let [query, key, value] =
            file.parts(&name("qkv"), [(name("q"), queries), (name("k"), keys), (name("v"), keys)]);
        let projections = [dense(file, &query, width)?, dense(file, &key, width)?, dense(file, &value, width)?];
        if !projections.iter().any(Dense::is_clamped) {
            file.needs.weights.share_input(&projections.each_ref().map(|dense| &dense.weight));
        }
        file.needs.weights.add_attention(AttentionKind { shape: heads, store: KvStore::Bidirectional });
        let output = dense(file, &Part::whole(name(output), width), queries)?;
        norms.check(&output)?;
        let scale = (heads.key_width as f32).sqrt().recip();
        Ok(Self {
            norms,
            heads,
            projections,
            head_norms: [None, None, None],
            rope: None,
            scale,
            reach: Reach::ALL,
            output,
        })
    }

    fn project(&self, EncoderPass { lease, linear, buffers, inputs, .. }: &mut EncoderPass<'_>, batch: &Range<usize>) {
        let Buffers { residual, queries, kv, keys, values, wide: [.., spare], rotations, .. } = buffers;
        let [query, key, value] = &self.projections;
        let queries = &mut queries[span(batch, query.weight.rows())];
        let [keys, values] = [keys, values].map(|buffer| &mut buffer[..batch.len() * key.weight.rows()]);
        let input = self.norms.input(&residual[span(batch, query.weight.columns())]);
        Dense::apply(lease, linear, input, spare, [(query, &mut *queries), (key, &mut *keys), (value, &mut *values)]);

        let rope = self.rope.map(|index| &rotations[batch.start / MAX_BATCH][index]);
        let head_width = self.heads.key_width;
        let results = [(queries, rope), (&mut *keys, rope), (&mut *values, None)];
        for ((dense, norm), (rows, rotation)) in self.projections.iter().zip(&self.head_norms).zip(results) {
            let bias = Some(&dense.bias[..]).filter(|bias| !bias.is_empty());
            let heads = dense.weight.rows() / head_width;
            HeadSteps { heads, head_width, bias, norm: norm.as_ref(), rotation }.apply(lease, rows);
        }
        if inputs.len() == 1 {
            kv.write(lease, batch.start, keys, values);
        }
    }

    /// Inputs that share a batch take turns in the KV buffer, so no result depends on its neighbours.
    fn attend(&self, EncoderPass { lease, linear, buffers, inputs, .. }: &mut EncoderPass<'_>, batch: &Range<usize>) {
        let Buffers { residual, queries, kv, keys, values, mixed, update, wide: [.., spare], .. } = buffers;
        let Shape { k: query_width, n: width } = self.output.weight.shape();
        let kv_width = self.projections[1].weight.rows();
        for input in inputs.iter() {
            if inputs.len() > 1 {
                kv.write(lease, 0, &keys[span(input, kv_width)], &values[span(input, kv_width)]);
            }
            let rows = input.start.max(batch.start)..input.end.min(batch.end);
            let attention = EncoderAttention {
                kv,
                queries: &queries[span(&rows, query_width)],
                heads: self.heads.heads,
                scale: self.scale,
                first: rows.start - input.start,
                reach: self.reach,
            };
            let out = &mut mixed[span(&(rows.start - batch.start..rows.end - batch.start), query_width)];
            if !linear.offload_attention(lease, &attention, out) {
                attention.run(lease, out);
            }
        }
        let (mixed, update) = (&mixed[..batch.len() * query_width], &mut update[..batch.len() * width]);
        Dense::apply(lease, linear, Input::plain(mixed, query_width), spare, [(&self.output, &mut *update)]);
        self.norms.add(lease, &mut residual[span(batch, width)], update, &self.output.bias);
    }
}

impl FeedForward {
    /// Its hidden layer has either a gate or a bias.
    pub fn new(
        file: &mut ModelFile<'_>,
        norms: Norms,
        gate: Option<Dense>,
        [up, down]: [Dense; 2],
        activation: Activation,
    ) -> Result<Self, LoadError> {
        norms.check(&down)?;
        match &gate {
            None => up.require_bias()?,
            Some(gate) if !gate.bias.is_empty() || !up.bias.is_empty() => return Err(unsupported_bias(&up)),
            Some(gate) if gate.is_clamped() || up.is_clamped() => {}
            Some(gate) => file.needs.weights.share_input(&[&gate.weight, &up.weight]),
        }
        Ok(Self { norms, gate, up, down, activation })
    }

    fn is_clamped(&self) -> bool {
        self.gate.iter().chain([&self.up, &self.down]).any(Dense::is_clamped)
    }

    fn forward(&self, EncoderPass { lease, linear, buffers, .. }: &mut EncoderPass<'_>, batch: &Range<usize>) {
        let Buffers { residual, update, wide: [first, second, spare], .. } = buffers;
        let Self { gate, up, down, activation, .. } = self;
        let Shape { k: hidden, n: width } = down.weight.shape();
        let rows = &mut residual[span(batch, width)];
        let update = &mut update[..rows.len()];
        let input = self.norms.input(rows);
        if self.is_clamped() {
            let first = &mut first[..batch.len() * hidden];
            let input = if let Some(gate) = gate {
                let second = &mut second[..first.len()];
                Dense::apply(lease, linear, input, spare, [(gate, &mut *first), (up, &mut *second)]);
                Input::gated(*activation, first, second, hidden)
            } else {
                Dense::apply(lease, linear, input, spare, [(up, &mut *first)]);
                Input::activated(*activation, first, &up.bias)
            };
            Dense::apply(lease, linear, input, spare, [(down, &mut *update)]);
        } else {
            let hidden = match gate {
                Some(gate) => HiddenLayer::Gated { gate: &gate.weight, up: &up.weight },
                None => HiddenLayer::Biased { up: &up.weight, bias: &up.bias },
            };
            let mlp = Mlp { activation: *activation, hidden, down: &down.weight };
            linear.feed_forward(lease, input, &mlp, [first, second], update);
        }
        self.norms.add(lease, rows, update, &down.bias);
    }
}

impl Layer {
    /// For an architecture in which every matmul has a bias.
    pub fn require_biases(&self) -> Result<(), LoadError> {
        let Self { attention, feed_forward } = self;
        let others = [&attention.output, &feed_forward.down];
        attention.projections.iter().chain(others).try_for_each(Dense::require_bias)
    }

    pub fn forward(&self, pass: &mut EncoderPass<'_>) -> Result<(), Cancelled> {
        pass.in_batches(pass.rows(), |pass, batch| self.attention.project(pass, &batch))?;
        pass.in_batches(pass.rows(), |pass, batch| {
            self.attention.attend(pass, &batch);
            self.feed_forward.forward(pass, &batch);
        })
    }

    /// The rows that it needs in each of [`Buffers::wide`].
    pub(super) fn wide_rows(&self) -> [usize; 3] {
        let Self { attention, feed_forward } = self;
        let Shape { k: hidden, n: width } = feed_forward.down.weight.shape();
        let is_clamped =
            feed_forward.is_clamped() || attention.projections.iter().chain([&attention.output]).any(Dense::is_clamped);
        let widest_input = hidden.max(width).max(attention.output.weight.columns());
        [hidden, if feed_forward.gate.is_some() { hidden } else { 0 }, if is_clamped { widest_input } else { 0 }]
    }
}

fn unsupported_bias(dense: &Dense) -> LoadError {
    LoadError::Unsupported(format!("a bias beside {}", dense.weight.name()))
}
