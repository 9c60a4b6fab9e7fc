//! A ViT layer: bidirectional attention among all patches, then a GELU MLP, each after a LayerNorm.

use std::ops::Range;

use promptd_gguf::quant::DType;
use promptd_kernels::npu_attention::HeadShape;
use promptd_kernels::rope::HeadSteps;
use promptd_kernels::vector::{Activation, LayerNorm, add_biased};
use promptd_kernels::{Cancelled, Input, MAX_BATCH};

use super::dense::{BLOCK, Dense, layer_norm};
use super::pass::{Buffers, EncoderPass, span};
use super::sizes::Sizes;
use crate::linear::{AttentionKind, HiddenLayer, KvStore, Mlp, Shape};
use crate::native::LoadError;
use crate::native::file::ModelFile;

pub struct Block {
    attention_norm: LayerNorm,
    query: Dense,
    key: Dense,
    value: Dense,
    output: Dense,
    feed_forward_norm: LayerNorm,
    up: Dense,
    down: Dense,
}

impl Block {
    pub fn load(file: &mut ModelFile<'_>, sizes: &Sizes, layer: usize) -> Result<Self, LoadError> {
        let name = |part: &str| format!("v.blk.{layer}.{part}");
        let width = sizes.width;
        let hidden = sizes.hidden;
        let [weights, biases] = ["weight", "bias"].map(|kind| {
            let separate = ["q", "k", "v"].map(|part| (name(&format!("attn_{part}.{kind}")), width));
            file.parts(&name(&format!("attn_qkv.{kind}")), separate)
        });
        let square = Shape { k: width, n: width };
        let [query, key, value] = [0, 1, 2].map(|at| Dense::of_parts(file, [&weights[at], &biases[at]], width, square));
        let (query, key, value) = (query?, key?, value?);
        file.needs.weights.share_input(&[&query.weight, &key.weight, &value.weight]);
        let (heads, head_width) = (sizes.heads, width / sizes.heads);
        let shape = HeadShape { heads, kv_heads: heads, key_width: head_width, value_width: head_width };
        file.needs.weights.add_attention(AttentionKind { shape, store: KvStore::Bidirectional });
        let output = Dense::load(file, &name("attn_out"), width, width)?;

        // The first converters had these two names the wrong way round.
        let is_swapped = hidden != width && file.rows_of(&name("ffn_down.weight")) == hidden;
        let [up, down] = if is_swapped { ["ffn_down", "ffn_up"] } else { ["ffn_up", "ffn_down"] }.map(name);
        // Gemma's 4,304 is no whole number of blocks, which neither Q8_0 nor an NPU could take.
        let is_exact = file.dtype_of(&format!("{down}.weight")) == Some(DType::F32);
        let padded = if is_exact { hidden } else { hidden.next_multiple_of(BLOCK) };
        let (widening, narrowing) = (|rows| Shape { k: width, n: rows }, |k| Shape { k, n: width });
        Ok(Self {
            attention_norm: layer_norm(file, sizes, &name("ln1"), width)?,
            query,
            key,
            value,
            output,
            feed_forward_norm: layer_norm(file, sizes, &name("ln2"), width)?,
            up: Dense::padded(file, &up, widening(hidden), widening(padded))?,
            down: Dense::padded(file, &down, narrowing(hidden), narrowing(padded))?,
        })
    }

    pub fn forward(&self, pass: &mut EncoderPass<'_>) -> Result<(), Cancelled> {
        let patches = pass.patches.size.area();
        pass.in_batches(patches, |pass, batch| self.write_kv(pass, &batch))?;
        pass.in_batches(patches, |pass, batch| {
            self.attend(pass, &batch);
            self.feed_forward(pass, &batch);
        })
    }

    fn write_kv(&self, EncoderPass { lease, linear, buffers, sizes, .. }: &mut EncoderPass<'_>, batch: &Range<usize>) {
        let Buffers { residual, queries, kv, narrow: [keys, values], rotations, .. } = buffers;
        let rows = span(batch, sizes.width);
        let keys = &mut keys[..rows.len()];
        let values = &mut values[..rows.len()];
        let queries = &mut queries[rows.clone()];
        linear.apply(
            lease,
            Input::layer_norm(&residual[rows], &self.attention_norm, sizes.width),
            &mut [(&self.query.weight, queries), (&self.key.weight, keys), (&self.value.weight, values)],
        );
        let heads = sizes.heads;
        let head_width = sizes.width / sizes.heads;
        let rope = rotations.get(batch.start / MAX_BATCH);
        let steps = [(&self.query, rope, queries), (&self.key, rope, &mut *keys), (&self.value, None, &mut *values)];
        for (dense, rotation, rows) in steps {
            HeadSteps { heads, head_width, bias: Some(&dense.bias), norm: None, rotation }.apply(lease, rows);
        }
        kv.write(lease, batch.start, keys, values);
    }

    fn attend(&self, EncoderPass { lease, linear, buffers, sizes, .. }: &mut EncoderPass<'_>, batch: &Range<usize>) {
        let Buffers { residual, queries, kv, narrow: [mixed, update], .. } = buffers;
        let rows = span(batch, sizes.width);
        let (mixed, update) = (&mut mixed[..rows.len()], &mut update[..rows.len()]);
        let queries = &queries[rows.clone()];
        if !linear.offload_attention(lease, &kv.op(queries), mixed) {
            kv.attend(lease, queries, mixed);
        }
        linear.apply(lease, Input::plain(mixed, sizes.width), &mut [(&self.output.weight, update)]);
        add_biased(lease, &mut residual[rows], update, &self.output.bias);
    }

    fn feed_forward(
        &self,
        EncoderPass { lease, linear, buffers, sizes, .. }: &mut EncoderPass<'_>,
        batch: &Range<usize>,
    ) {
        let Buffers { residual, narrow: [update, _], wide, .. } = buffers;
        let rows = &mut residual[span(batch, sizes.width)];
        let update = &mut update[..rows.len()];
        let input = Input::layer_norm(rows, &self.feed_forward_norm, sizes.width);
        let hidden = HiddenLayer::Biased { up: &self.up.weight, bias: &self.up.bias };
        let mlp = Mlp { activation: Activation::Gelu, hidden, down: &self.down.weight };
        linear.feed_forward(lease, input, &mlp, [wide, &mut []], update);
        add_biased(lease, rows, update, &self.down.bias);
    }
}
