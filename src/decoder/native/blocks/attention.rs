//! The attention block.

use crate::cpu::attention::{self, MAX_HEAD_WIDTH, MAX_HEADS};
use crate::cpu::matmul::MAX_COLUMNS;
use crate::cpu::rope::{HeadSteps, Pairing, Rope, Rotation};
use crate::cpu::vector::Norm;
use crate::cpu::{Input, Lease};
use crate::decoder::native::LoadError;
use crate::decoder::native::file::ModelFile;
use crate::decoder::native::pass::{Pass, Workspace};
use crate::linear::Weight;

/// What one layer's attention is like. An architecture reads the usual one and changes what is special about it.
#[derive(Clone)]
pub struct AttentionSpec {
    pub heads: usize,
    pub kv_heads: usize,
    pub key_width: usize,
    pub value_width: usize,
    /// The factor on each score.
    pub scale: f32,
    pub rope: Option<Rope>,
    /// Whether each query and key head is normalised before it turns.
    pub head_norms: bool,
}

impl AttentionSpec {
    pub fn read(file: &mut ModelFile<'_>, pairing: Pairing) -> Result<Self, LoadError> {
        let heads = file.size("attention.head_count", MAX_HEADS)?;
        let kv_heads = file.size_or("attention.head_count_kv", heads, heads)?;
        if !heads.is_multiple_of(kv_heads) {
            return Err(file.bad_value("attention.head_count_kv", kv_heads, format!("a divisor of {heads}")));
        }
        let usual_width = file.size("embedding_length", MAX_COLUMNS)? / heads;
        let key_width = file.size_or("attention.key_length", usual_width, MAX_HEAD_WIDTH)?;
        let value_width = file.size_or("attention.value_length", usual_width, MAX_HEAD_WIDTH)?;
        let (rope, score_factor) = super::rope::read(file, key_width, pairing)?;
        let scale = score_factor / (key_width as f32).sqrt();
        Ok(Self { heads, kv_heads, key_width, value_width, scale, rope: Some(rope), head_norms: false })
    }
}

pub struct Attention {
    norm: Norm,
    query: Projection,
    key: Projection,
    value: Projection,
    output: Weight,
    scale: f32,
    cache: usize,
}

struct Projection {
    weight: Weight,
    heads: usize,
    bias: Option<Vec<f32>>,
    norm: Option<Norm>,
    rotation: Option<usize>,
}

impl Attention {
    pub fn load(file: &mut ModelFile<'_>, layer: usize, spec: &AttentionSpec) -> Result<Self, LoadError> {
        let (name, width) = (|part: &str| format!("blk.{layer}.attn_{part}"), file.needs.width);
        let rotation = spec.rope.as_ref().map(|rope| file.needs.rope(rope));
        let mut projection = |part: &str, heads: usize, head_width: usize, scores: bool| {
            let name = name(part);
            Ok::<_, LoadError>(Projection {
                weight: file.weight(&format!("{name}.weight"), heads * head_width, width)?,
                heads,
                bias: file.optional_vector(&format!("{name}.bias"), heads * head_width)?,
                norm: (scores && spec.head_norms)
                    .then(|| file.norm(&format!("{name}_norm.weight"), head_width))
                    .transpose()?,
                rotation: rotation.filter(|_| scores),
            })
        };
        let query = projection("q", spec.heads, spec.key_width, true)?;
        let key = projection("k", spec.kv_heads, spec.key_width, true)?;
        let value = projection("v", spec.kv_heads, spec.value_width, false)?;
        let output = file.weight(&name("output.weight"), width, spec.heads * spec.value_width)?;
        file.needs.temporaries(&[query.weight.rows(), output.columns(), key.weight.rows(), value.weight.rows()]);
        let cache = file.needs.cache(spec.kv_heads, spec.key_width, spec.value_width, None);
        Ok(Self { norm: file.norm(&name("norm.weight"), width)?, query, key, value, output, scale: spec.scale, cache })
    }

    /// Caches the keys and values of all the pass's tokens, then narrows it to the last `keep` and lets those attend.
    pub fn forward(&self, pass: &mut Pass<'_>, keep: usize) {
        let narrows = keep < pass.tokens();
        self.remember(pass, !narrows);
        if narrows {
            pass.narrow(keep);
        }
        if keep > 0 {
            self.attend(pass, !narrows);
        }
    }

    /// Queries share their input with the keys and values, so they come along if all of them will be needed.
    fn remember(&self, pass: &mut Pass<'_>, with_queries: bool) {
        let (tokens, len) = (pass.tokens(), pass.stream_len());
        let Workspace { residual, temporaries: [queries, _, keys, values], state, rotations, linear, .. } = pass.space;
        let (keys, values) = (self.key.rows(keys, tokens), self.value.rows(values, tokens));
        let mut products = [
            (&self.query.weight, self.query.rows(queries, tokens)),
            (&self.key.weight, &mut *keys),
            (&self.value.weight, &mut *values),
        ];
        let input = Input::normalised(&residual[..len], &self.norm);
        linear.apply(&pass.lease, input, &mut products[usize::from(!with_queries)..]);
        self.key.finish(&pass.lease, rotations, keys);
        self.value.finish(&pass.lease, rotations, values);
        state.caches[self.cache].write(&pass.lease, pass.slots.start, keys, values);
    }

    fn attend(&self, pass: &mut Pass<'_>, has_queries: bool) {
        let (tokens, len, first_slot) = (pass.tokens(), pass.stream_len(), pass.slots.start);
        let Workspace {
            residual, update, temporaries: [queries, mixed, ..], state, rotations, partials, linear, ..
        } = pass.space;
        let (queries, mixed) = (self.query.rows(queries, tokens), &mut mixed[..tokens * self.output.columns()]);
        if !has_queries {
            let input = Input::normalised(&residual[..len], &self.norm);
            linear.apply(&pass.lease, input, &mut [(&self.query.weight, queries)]);
        }
        self.query.finish(&pass.lease, rotations, queries);

        let cache = &state.caches[self.cache];
        let ((pages, first_page), heads, scale) = (cache.pages(), self.query.heads, self.scale);
        let shape = cache.shape();
        let visible = &|token| shape.visible(first_slot + token);
        attention::Attention { shape: shape.page, pages, first_page, heads, scale, visible, queries }.run(
            &pass.lease,
            partials,
            mixed,
        );
        let input = Input::plain(mixed, self.output.columns());
        linear.apply(&pass.lease, input, &mut [(&self.output, &mut update[..len])]);
    }
}

impl Projection {
    fn rows<'a>(&self, buffer: &'a mut [f32], tokens: usize) -> &'a mut [f32] {
        &mut buffer[..tokens * self.weight.rows()]
    }

    fn finish(&self, lease: &Lease<'_>, rotations: &[Rotation], rows: &mut [f32]) {
        let steps = HeadSteps {
            heads: self.heads,
            head_width: self.weight.rows() / self.heads,
            bias: self.bias.as_deref(),
            norm: self.norm.as_ref(),
            rotation: self.rotation.map(|index| &rotations[index]),
        };
        steps.apply(lease, rows);
    }
}
