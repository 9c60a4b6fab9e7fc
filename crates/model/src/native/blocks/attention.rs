//! The attention block: GQA with RoPE, and optionally QK-norm, a sliding window, sinks, gates or a shared KV
//! cache.

use promptd_kernels::attention::KvType;
use promptd_kernels::npu_attention::HeadShape;
use promptd_kernels::rope::{HeadSteps, RopeTable};
use promptd_kernels::vector::{Activation, RmsNorm, add, for_each_row, sigmoid};
use promptd_kernels::{Input, Lease, attention};

use super::{AttentionSpec, Block, Gating, Temperature};
use crate::linear::{AttentionKind, KvStore, Weight};
use crate::native::LoadError;
use crate::native::file::ModelFile;
use crate::native::member::Member;
use crate::native::pass::{Pass, Workspace};

pub struct Attention {
    norm: RmsNorm,
    query: Weight,
    query_heads: Heads,
    /// Whether the rows of `query` include a gate for each value.
    is_gated: bool,
    head_gates: Option<Weight>,
    /// One for each head, or none.
    sinks: Vec<f32>,
    temperature: Option<Temperature>,
    sees_whole_images: bool,
    /// `None` if another layer fills the cache.
    kv: Option<KvProjection>,
    output: Weight,
    output_bias: Option<Vec<f32>>,
    scale: f32,
    cache: usize,
}

struct KvProjection {
    key: Weight,
    /// `None` if the keys' result serves for both.
    value: Option<Weight>,
    key_heads: Heads,
    value_heads: Heads,
}

/// The heads that come out of a projection, and what is done to them.
struct Heads {
    count: usize,
    width: usize,
    bias: Option<Vec<f32>>,
    norm: Option<RmsNorm>,
    rotation: Option<usize>,
}

impl Attention {
    pub fn load(file: &mut ModelFile<'_>, layer: usize, spec: &AttentionSpec) -> Result<Self, LoadError> {
        let name = |part: &str| format!("blk.{layer}.attn_{part}");
        let width = file.needs.width;
        let is_gated = spec.gating == Gating::EachValue;
        if is_gated && spec.key_width != spec.value_width {
            return Err(file.bad_value("attention.value_length", spec.value_width, "the key length"));
        }
        let query_rows = spec.heads * spec.key_width * if is_gated { 2 } else { 1 };
        let sizes = [query_rows, spec.kv_heads * spec.key_width, spec.kv_heads * spec.value_width];
        let parts = |suffix: &str| [0, 1, 2].map(|at| (name(&format!("{}.{suffix}", ["q", "k", "v"][at])), sizes[at]));
        let [query, key, value] = file.parts(&name("qkv.weight"), parts("weight"));
        let [query_bias, key_bias, value_bias] = file.parts(&name("qkv.bias"), parts("bias"));

        let rotation = spec.rope.as_ref().map(|rope| file.needs.rope(rope));
        let scoring = |file: &mut ModelFile<'_>, count: usize, norm: &str, bias: Option<Vec<f32>>| {
            let norm = spec.qk_norm.then(|| file.norm(&name(norm), spec.key_width)).transpose()?;
            Ok::<_, LoadError>(Heads { count, width: spec.key_width, bias, norm, rotation })
        };
        if spec.shares_cache {
            file.needs.weights.rest_is_late();
        }
        let query = file.part(&query, width)?;
        // A bias would have to be parted from the gates', and no such model exists: it stays unread, and is refused.
        let query_bias = if is_gated { None } else { file.optional_part(&query_bias)? };
        let query_heads = scoring(file, spec.heads, "q_norm.weight", query_bias)?;

        let (kv, cache) = if spec.shares_cache {
            // The first releases have these tensors all the same.
            file.ignore(&name("k"));
            file.ignore(&name("v"));
            (None, shared_cache(file, spec)?)
        } else {
            let key = file.part(&key, width)?;
            let value =
                (!spec.keys_as_values || file.has(&value.tensor)).then(|| file.part(&value, width)).transpose()?;
            let (key_bias, bias) = (file.optional_part(&key_bias)?, file.optional_part(&value_bias)?);
            if value.is_none() && spec.key_width != spec.value_width {
                return Err(LoadError::MissingTensor(name("v.weight")));
            }
            file.needs.weights.share_input(&Vec::from_iter([&query, &key].into_iter().chain(&value)));
            let key_heads = scoring(file, spec.kv_heads, "k_norm.weight", key_bias)?;
            let norm = spec.value_norm.then(|| file.norm_with(vec![1.0; spec.value_width])).transpose()?;
            let value_heads = Heads { count: spec.kv_heads, width: spec.value_width, bias, norm, rotation: None };
            let cache = file.needs.cache(spec.kv_heads, spec.key_width, spec.value_width, spec.window);
            (Some(KvProjection { key, value, key_heads, value_heads }), cache)
        };
        let AttentionSpec { heads, kv_heads, key_width, value_width, .. } = *spec;
        let shape = HeadShape { heads, kv_heads, key_width, value_width };
        let sinks = if spec.has_sinks { file.vector(&name("sinks.weight"), heads)? } else { Vec::new() };
        if sinks.is_empty() {
            file.needs.weights.add_attention(AttentionKind { shape, store: KvStore::Pages(KvType::default()) });
        }
        let head_gates = (spec.gating == Gating::EachHead).then(|| file.weight(&name("gate.weight"), heads, width));
        let head_gates = head_gates.transpose()?;
        file.needs.weights.keep_on_cpu(head_gates.as_ref().as_slice());
        let output = file.weight(&name("output.weight"), width, spec.heads * spec.value_width)?;
        let (mixed, gates) = if is_gated { (query_rows, output.columns()) } else { (output.columns(), heads) };
        file.needs.temporaries(&[query_heads.len(1), mixed, sizes[1], sizes[2], gates]);
        Ok(Self {
            norm: file.norm(&name("norm.weight"), width)?,
            query,
            query_heads,
            is_gated,
            head_gates,
            sinks,
            temperature: spec.temperature,
            sees_whole_images: spec.sees_whole_images,
            kv,
            output,
            output_bias: file.optional_vector(&name("output.bias"), width)?,
            scale: spec.scale,
            cache,
        })
    }

    /// The norm on its input.
    pub fn norm(&self) -> &RmsNorm {
        &self.norm
    }

    /// Queries share their input with the keys and values, so they come along if all of them will be needed.
    fn write_kv(&self, kv: &KvProjection, pass: &mut Pass<'_>, with_queries: bool) {
        let tokens = pass.tokens();
        let len = pass.stream_len();
        let Workspace { residual, temporaries: [queries, mixed, keys, values, ..], rotations, linear, .. } = pass.space;
        let (keys, values) = (&mut keys[..kv.key_heads.len(tokens)], &mut values[..kv.value_heads.len(tokens)]);
        let mut matmuls = [
            self.query_matmul(queries, mixed, tokens),
            (&kv.key, &mut *keys),
            (kv.value.as_ref().unwrap_or(&kv.key), &mut *values),
        ];
        let needed = usize::from(!with_queries)..2 + usize::from(kv.value.is_some());
        linear.apply(&pass.lease, Input::rms_norm(&residual[..len], &self.norm), &mut matmuls[needed]);
        if kv.value.is_none() {
            values.copy_from_slice(keys);
        }
        kv.key_heads.finish(&pass.lease, rotations, keys);
        kv.value_heads.finish(&pass.lease, rotations, values);
        for member in &mut pass.members {
            let (keys, values) = (&keys[member.span(kv.key_heads.len(1))], &values[member.span(kv.value_heads.len(1))]);
            member.state.caches[self.cache].write(&pass.lease, member.slots.start, keys, values);
        }
    }

    fn attend(&self, pass: &mut Pass<'_>, has_queries: bool) {
        let tokens = pass.tokens();
        let len = pass.stream_len();
        let lease = &pass.lease;
        let Workspace { residual, update, temporaries, rotations, partials, linear, .. } = pass.space;
        let [queries, mixed, _, _, gates, ..] = temporaries;
        if !has_queries {
            let input = Input::rms_norm(&residual[..len], &self.norm);
            linear.apply(lease, input, &mut [self.query_matmul(queries, mixed, tokens)]);
        }
        let queries = &mut queries[..self.query_heads.len(tokens)];
        let width = self.query_heads.width;
        if self.is_gated {
            for (half, out) in [&mut gates[..queries.len()], queries].into_iter().rev().enumerate() {
                for_each_row(lease, out, width, |head, out| {
                    out.copy_from_slice(&mixed[(2 * head + half) * width..][..width]);
                });
            }
        }
        self.query_heads.finish(lease, rotations, queries);
        if let Some(temperature) = self.temperature {
            let members = &pass.members[..];
            for_each_row(lease, queries, self.query_heads.len(1), |row, queries| {
                let factor = temperature.factor(Member::at(members, row).1);
                queries.iter_mut().for_each(|value| *value *= factor);
            });
        }

        let mixed = &mut mixed[..tokens * self.output.columns()];
        for member in pass.members.iter().filter(|member| !member.slots.is_empty()) {
            let cache = &member.state.caches[self.cache];
            let (pages, first_page) = cache.pages();
            let shape = cache.shape();
            let first_slot = member.slots.start;
            let attention = attention::Attention {
                shape: shape.page,
                pages,
                first_page,
                heads: self.query_heads.count,
                scale: self.scale,
                visible: &|token| {
                    let visible = shape.visible(first_slot + token);
                    if self.sees_whole_images { member.state.spans.widen(first_slot + token, visible) } else { visible }
                },
                queries: &queries[member.span(self.query_heads.len(1))],
            };
            let out = &mut mixed[member.span(self.output.columns())];
            if !(self.sinks.is_empty() && linear.offload_attention(lease, &attention, out)) {
                attention.run_with_sinks(lease, partials, &self.sinks, out);
            }
        }
        if let Some(weight) = &self.head_gates {
            let gates = &mut gates[..tokens * weight.rows()];
            linear.apply(lease, Input::rms_norm(&residual[..len], &self.norm), &mut [(weight, gates)]);
            for_each_row(lease, mixed, self.output.columns() / weight.rows(), |head, values| {
                let gate = sigmoid(gates[head]);
                values.iter_mut().for_each(|value| *value *= gate);
            });
        }
        let input = if self.is_gated {
            Input::gated(Activation::Sigmoid, &gates[..mixed.len()], mixed, self.output.columns())
        } else {
            Input::plain(mixed, self.output.columns())
        };
        linear.apply(lease, input, &mut [(&self.output, &mut update[..len])]);
        if let Some(bias) = &self.output_bias {
            for_each_row(lease, &mut update[..len], bias.len(), |_, row| add(row, bias));
        }
    }

    /// Queries that have yet to be parted from their gates wait in `spare`.
    fn query_matmul<'a>(
        &'a self,
        queries: &'a mut [f32],
        spare: &'a mut [f32],
        tokens: usize,
    ) -> (&'a Weight, &'a mut [f32]) {
        let buffer = if self.is_gated { spare } else { queries };
        (&self.query, &mut buffer[..tokens * self.query.rows()])
    }
}

impl Block for Attention {
    fn forward(&self, pass: &mut Pass<'_>) {
        let has_queries = self.kv.is_some() && !pass.narrows_after_next_write();
        if let Some(kv) = &self.kv {
            self.write_kv(kv, pass, has_queries);
            pass.state_written(&[]);
        }
        if pass.tokens() > 0 {
            self.attend(pass, has_queries);
        }
    }
}

impl Heads {
    fn len(&self, tokens: usize) -> usize {
        tokens * self.count * self.width
    }

    fn finish(&self, lease: &Lease<'_>, rotations: &[RopeTable], rows: &mut [f32]) {
        let steps = HeadSteps {
            heads: self.count,
            head_width: self.width,
            bias: self.bias.as_deref(),
            norm: self.norm.as_ref(),
            rotation: self.rotation.map(|index| &rotations[index]),
        };
        steps.apply(lease, rows);
    }
}

fn shared_cache(file: &ModelFile<'_>, spec: &AttentionSpec) -> Result<usize, LoadError> {
    let caches = &file.needs.layout.caches;
    let source = caches.iter().rposition(|shape| shape.window == spec.window).filter(|index| {
        let page = caches[*index].page;
        (page.heads, page.key_width, page.value_width) == (spec.kv_heads, spec.key_width, spec.value_width)
    });
    source
        .ok_or_else(|| LoadError::Unsupported("a shared KV cache that no earlier layer of the same kind fills".into()))
}
