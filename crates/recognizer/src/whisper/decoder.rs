//! Whisper's decoder: causal attention, cross-attention to the encoder's output and an MLP, with a tied head.

use std::ops::Range;
use std::sync::Arc;

use promptd_kernels::attention::{Attention, KvType, PAGE, Page, PageShape, Partials};
use promptd_kernels::vector::{LayerNorm, add, all_finite};
use promptd_kernels::{Cancelled, Lease, MAX_BATCH, Matrix};
use promptd_model::native::{LoadError, ModelFile};

use super::encoder::{MAX_HEAD_WIDTH, SelfAttention, mlp};
use crate::TranscribeError;
use crate::pass::{Dense, FeedForward, MAX_WIDTH, Pass, Place, heads, layer_norm};

const MAX_LAYERS: usize = 256;
/// Half of it holds a prompt, and the rest some markers and the transcript. Up to there is one batch.
const CONTEXTS: Range<usize> = 16..2 * MAX_BATCH - 16;

pub struct Decoder {
    /// Its rows are the tokens' embeddings too.
    head: Dense,
    positions: Matrix,
    shape: PageShape,
    layers: Vec<Layer>,
    norm: LayerNorm,
}

struct Layer {
    attention: SelfAttention,
    cross_norm: LayerNorm,
    cross_query: Dense,
    /// For the keys and values of the encoder's output.
    cross_projections: [Dense; 2],
    cross_output: Dense,
    mlp: FeedForward,
}

impl Decoder {
    pub fn load(file: &mut ModelFile<'_>, vocabulary: usize) -> Result<Self, LoadError> {
        let width = file.needs.width;
        let hidden = file.size("decoder.feed_forward_length", MAX_WIDTH)?;
        let heads = heads(file, "decoder.attention.head_count", 1, MAX_HEAD_WIDTH)?;
        let context = file.size("decoder.context_length", CONTEXTS.end)?;
        if context < CONTEXTS.start {
            return Err(file.bad_value("decoder.context_length", context, format!("at least {}", CONTEXTS.start)));
        }
        let count = file.size("decoder.block_count", MAX_LAYERS)?;
        let layer = |layer| {
            let name = format!("decoder.layers.{layer}");
            let cross = format!("{name}.encoder_attn");
            Ok(Layer {
                attention: SelfAttention::load(file, &name, Place::Cpu)?,
                cross_norm: layer_norm(file, &format!("{cross}_layer_norm"))?,
                cross_query: Dense::load(file, &format!("{cross}.q_proj"), [width; 2], Place::Cpu)?,
                cross_projections: Dense::projections(file, &cross, ['k', 'v'], Place::Any)?,
                cross_output: Dense::load(file, &format!("{cross}.out_proj"), [width; 2], Place::Cpu)?,
                mlp: mlp(file, &name, hidden, Place::Cpu)?,
            })
        };
        Ok(Self {
            layers: (0..count).map(layer).collect::<Result<_, LoadError>>()?,
            head: Dense::load(file, "decoder.embed_tokens", [width, vocabulary], Place::Cpu)?,
            positions: file.matrix("decoder.embed_positions.weight", &[width, context], 0..context)?,
            shape: PageShape { kv_type: KvType::F16, heads, key_width: width / heads, value_width: width / heads },
            norm: layer_norm(file, "decoder.layer_norm")?,
        })
    }

    /// The most tokens of a sequence.
    pub fn context(&self) -> usize {
        self.positions.rows()
    }

    /// What a sequence takes that hears so many `frames` of the encoder.
    pub fn bytes(&self, frames: usize) -> usize {
        let pages = self.layers.len() * (frames.div_ceil(PAGE) + self.context().div_ceil(PAGE));
        let floats = MAX_BATCH * (5 * self.positions.columns() + self.layers[0].mlp.up.rows()) + 2 * self.head.rows();
        pages * self.shape.page_bytes() + Partials::BYTES + floats * size_of::<f32>()
    }
}

/// One window's text in the making.
pub struct Sequence<'a> {
    decoder: &'a Decoder,
    /// For each layer, the keys and values of the tokens and those of the audio.
    caches: Vec<[Cache; 2]>,
    frames: usize,
    /// The tokens that the caches hold.
    fed: Vec<u32>,
    partials: Partials,
}

impl<'a> Sequence<'a> {
    pub fn new(decoder: &'a Decoder, pass: &mut Pass<'_>, encoded: &[f32]) -> Result<Self, Cancelled> {
        let width = decoder.positions.columns();
        let (mut keys, mut values) = (vec![0.0; MAX_BATCH * width], vec![0.0; MAX_BATCH * width]);
        let mut caches = Vec::new();
        for Layer { cross_projections: [key, value], .. } in &decoder.layers {
            let mut audio = Cache::new(decoder.shape);
            for (batch, rows) in encoded.chunks(MAX_BATCH * width).enumerate() {
                let (keys, values) = (&mut keys[..rows.len()], &mut values[..rows.len()]);
                pass.project(rows, None, [(key, keys), (value, values)])?;
                audio.write(&pass.lease, batch * MAX_BATCH, keys, values);
            }
            caches.push([Cache::new(decoder.shape), audio]);
        }
        Ok(Self { decoder, caches, frames: encoded.len() / width, fed: Vec::new(), partials: Partials::default() })
    }

    /// For the token after `tokens`. What they share with those of the last call is not computed again.
    pub fn logits(&mut self, pass: &mut Pass<'_>, tokens: &[u32]) -> Result<Vec<f32>, TranscribeError> {
        let Self { decoder, caches, frames, fed, partials } = self;
        let first = fed.iter().zip(&tokens[..tokens.len() - 1]).take_while(|(old, new)| old == new).count();
        tokens.clone_into(fed);

        let width = decoder.positions.columns();
        let [mut residual, mut queries, mut keys, mut values, mut mixed] =
            [(); 5].map(|()| vec![0.0; (tokens.len() - first) * width]);
        for (position, row) in (first..).zip(residual.chunks_exact_mut(width)) {
            decoder.head.weight.matrix().read_row(tokens[position] as usize, row);
            decoder.positions.read_row(position, &mut mixed[..width]);
            add(row, &mixed);
        }
        for (layer, [text, audio]) in decoder.layers.iter().zip(caches) {
            let SelfAttention { norm, projections: [query, key, value], output } = &layer.attention;
            pass.project(&residual, Some(norm), [(query, &mut queries), (key, &mut keys), (value, &mut values)])?;
            text.write(&pass.lease, first, &keys, &values);
            text.attention(&queries, &|token| 0..first + token + 1).run(&pass.lease, partials, &mut mixed);
            pass.add_projected(&mut residual, &mixed, output)?;

            pass.project(&residual, Some(&layer.cross_norm), [(&layer.cross_query, &mut queries)])?;
            audio.attention(&queries, &|_| 0..*frames).run(&pass.lease, partials, &mut mixed);
            pass.add_projected(&mut residual, &mixed, &layer.cross_output)?;
            pass.feed_forward(&mut residual, &layer.mlp)?;
        }
        let mut logits = vec![0.0; decoder.head.rows()];
        pass.project(&residual[residual.len() - width..], Some(&decoder.norm), [(&decoder.head, &mut logits)])?;
        if all_finite(&logits) { Ok(logits) } else { Err(TranscribeError::NotFinite) }
    }
}

/// One layer's keys and values.
struct Cache {
    shape: PageShape,
    pages: Vec<Arc<Page>>,
}

impl Cache {
    fn new(shape: PageShape) -> Self {
        Self { shape, pages: Vec::new() }
    }

    /// Stores a row of `keys` and of `values` in each slot from `first` on.
    fn write(&mut self, lease: &Lease<'_>, first: usize, keys: &[f32], values: &[f32]) {
        let shape = self.shape;
        let width = shape.heads * shape.key_width;
        let end = first + keys.len() / width;
        self.pages.resize_with(end.div_ceil(PAGE), || Arc::new(shape.new_page()));
        for (number, page) in self.pages.iter_mut().enumerate().skip(first / PAGE) {
            let slots = first.max(number * PAGE)..end.min((number + 1) * PAGE);
            let rows = (slots.start - first) * width..(slots.end - first) * width;
            shape.write(lease, Arc::make_mut(page), slots.start % PAGE, &keys[rows.clone()], &values[rows]);
        }
    }

    fn attention<'a>(
        &'a self,
        queries: &'a [f32],
        visible: &'a (dyn Fn(usize) -> Range<usize> + Sync),
    ) -> Attention<'a> {
        let Self { shape, pages } = self;
        let scale = (shape.key_width as f32).sqrt().recip();
        Attention { shape: *shape, pages, first_page: 0, heads: shape.heads, scale, visible, queries }
    }
}
