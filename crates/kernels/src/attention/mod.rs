//! Grouped-query attention (GQA) over a paged KV cache: causal, sliding-window or with bidirectional spans.
#![allow(unsafe_code, reason = "tasks write different heads of the same output rows")]

mod byte_gemm;
mod bytes;
mod export;
mod halves;
mod page;
mod segment;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use page::copy_padded;
pub use page::{KvType, MAX_HEAD_WIDTH, PAGE, Page, PageShape};
use segment::{SEGMENT, Segment, Tile, merge, partial_width};

use super::Lease;
use super::pool::Columns;
use super::simd::{MAX_LANES, Simd, enter, with_simd};

/// The queries that a tile aims for: enough to use each key many times, few enough to keep the scores in the cache.
const TILE_ROWS: usize = 48;

/// The most query heads. It bounds the scratch memory that a tile needs.
pub const MAX_HEADS: usize = 256;

/// A type that the cache stores, with the arithmetic that goes with it. Rows are padded to whole vectors.
trait Stored: Pod + Send + Sync {
    /// How many neighbours along a matmul's inner dimension lie side by side, for one instruction to take.
    const RUN: usize;

    /// What is done to a key before it is encoded.
    #[inline(always)]
    fn rotate<S: Simd>(_s: S, _key: &mut [f32]) {}

    /// Returns the scale, which is not finite if a value is not. `values` may be overwritten.
    fn encode<S: Simd>(s: S, values: &mut [f32], out: &mut [Self]) -> f32;

    /// Puts `query`, times `scale`, in the form that [`Stored::attend`] takes. It may be overwritten.
    fn query<S: Simd>(s: S, query: &mut [f32], scale: f32, out: &mut [f32]);

    /// The length of that form.
    fn query_len(key_stride: usize) -> usize;

    /// Puts the result of `queries` in `partial`, which starts as zeros.
    fn attend<S: Simd>(s: S, segment: &Segment<'_>, queries: &[f32], partial: &mut [f32], scratch: &mut [f32]);
}

/// Evaluates `$body` with `$stored` as the [`Stored`] type of a [`KvType`].
macro_rules! with_stored {
    ($kv_type:expr, |$stored:ident| $body:expr) => {
        match $kv_type {
            KvType::F16 => {
                type $stored = half::f16;
                $body
            }
            KvType::Q8_0 => {
                type $stored = i8;
                $body
            }
        }
    };
}
use with_stored;

/// Where threads that share the segments of one tile leave their results.
pub struct Partials(Vec<f32>);

impl Partials {
    pub const BYTES: usize = 4 << 20;
}

impl Default for Partials {
    fn default() -> Self {
        Self(vec![0.0; Self::BYTES / size_of::<f32>()])
    }
}

pub struct Attention<'a> {
    pub shape: PageShape,
    pub pages: &'a [Arc<Page>],
    /// The number of `pages[0]`, counted from the first slot.
    pub first_page: usize,
    /// Query heads: a multiple of the KV heads.
    pub heads: usize,
    /// The factor on each score, which is positive.
    pub scale: f32,
    /// For each token of the batch, the slots that it attends to. Neither end may fall from one token to the next.
    pub visible: &'a (dyn Fn(usize) -> Range<usize> + Sync),
    /// A row of all heads for each token.
    pub queries: &'a [f32],
}

impl Attention<'_> {
    /// Writes a row of all heads for each token.
    pub fn run(&self, lease: &Lease<'_>, partials: &mut Partials, out: &mut [f32]) {
        self.run_with_sinks(lease, partials, &[], out);
    }

    /// Attention sinks: each head's softmax has one more score, whose slot has no value.
    pub fn run_with_sinks(&self, lease: &Lease<'_>, partials: &mut Partials, sinks: &[f32], out: &mut [f32]) {
        assert_eq!(out.len(), self.tokens() * self.heads * self.shape.value_width);
        let out = &Columns::new(out);
        with_stored!(self.shape.kv_type, |E| {
            with_simd!(lease.isa(), |s| self.run_as::<_, E>(s, lease, &mut partials.0, sinks, out));
        });
    }

    fn run_as<S: Simd, E: Stored>(
        &self,
        s: S,
        lease: &Lease<'_>,
        partials: &mut [f32],
        sinks: &[f32],
        out: &Columns<'_, f32>,
    ) {
        let tokens = self.tokens();
        let kv_heads = self.shape.heads;
        let stride = self.shape.value_stride();
        let tile_tokens = (TILE_ROWS / self.group()).clamp(1, tokens);
        let tiles = tokens.div_ceil(tile_tokens);
        let partial_len = tile_tokens * self.group() * partial_width(stride);
        let segments = self.segments(&(0..tokens));

        // A few tokens with few KV heads make too few tiles to keep the threads even, so they share segments.
        let few_tiles = tiles == 1 && kv_heads < 4 * lease.threads() && segments.len() > 1;
        let mut shared = partials.get_mut(..kv_heads * segments.len() * partial_len).filter(|_| few_tiles);
        if let Some(shared) = &mut shared {
            lease.for_each_chunk(shared, partial_len, |task, partial, scratch| {
                let tile = Tile { kv_head: task / segments.len(), tokens: 0..tokens };
                let (queries, scratch) = self.gather_queries::<S, E>(s, &tile, scratch);
                let segment = Segment::new(self, &tile, segments.start + task % segments.len());
                partial.fill(0.0);
                E::attend(s, &segment, queries, partial, scratch);
            });
        }
        lease.run(kv_heads * tiles, |task, scratch| {
            // Later tokens see more, so they go first and leave the short tiles for balancing.
            let first = (tiles - 1 - task % tiles) * tile_tokens;
            let tile = Tile { kv_head: task / tiles, tokens: first..tokens.min(first + tile_tokens) };
            let (total, scratch) = scratch.split_at_mut(tile.tokens.len() * self.group() * partial_width(stride));
            let (partial, scratch) = scratch.split_at_mut(total.len());
            let (queries, scratch) = self.gather_queries::<S, E>(s, &tile, scratch);
            total.fill(0.0);
            for (index, segment) in self.segments(&tile.tokens).enumerate() {
                let partial = match &shared {
                    Some(shared) => &shared[(task * segments.len() + index) * partial_len..][..partial_len],
                    None => {
                        partial.fill(0.0);
                        E::attend(s, &Segment::new(self, &tile, segment), queries, partial, scratch);
                        &*partial
                    }
                };
                let total = &mut *total;
                enter!(s, merge(total, partial, stride));
            }
            self.finish(&tile, total, sinks, out);
        });
    }

    fn tokens(&self) -> usize {
        self.queries.len() / (self.heads * self.shape.key_width)
    }

    /// The GQA group size: the query heads that read each KV head.
    fn group(&self) -> usize {
        self.heads / self.shape.heads
    }

    /// The slots that any of `tokens` attends to.
    fn seen_by(&self, tokens: &Range<usize>) -> Range<usize> {
        (self.visible)(tokens.start).start..(self.visible)(tokens.end - 1).end
    }

    fn segments(&self, tokens: &Range<usize>) -> Range<usize> {
        let seen = self.seen_by(tokens);
        seen.start / SEGMENT..seen.end.div_ceil(SEGMENT)
    }

    /// Puts the tile's queries side by side. Returns them and the rest of `scratch`.
    fn gather_queries<'s, S: Simd, E: Stored>(
        &self,
        s: S,
        tile: &Tile,
        scratch: &'s mut [f32],
    ) -> (&'s [f32], &'s mut [f32]) {
        let width = self.shape.key_width;
        let len = E::query_len(self.shape.key_stride());
        let rows = tile.tokens.len() * self.group();
        let (queries, rest) = scratch.split_at_mut((rows * len).next_multiple_of(MAX_LANES));
        let padded = &mut rest[..self.shape.key_stride()];
        let out = &mut queries[..rows * len];
        enter!(s, {
            for (token, out) in tile.tokens.clone().zip(out.chunks_exact_mut(self.group() * len)) {
                let heads = &self.queries[(token * self.heads + tile.kv_head * self.group()) * width..];
                for (query, out) in heads.chunks_exact(width).zip(out.chunks_exact_mut(len)) {
                    copy_padded(query, padded);
                    E::query(s, padded, self.scale, out);
                }
            }
        });
        (queries, rest)
    }

    fn finish(&self, tile: &Tile, total: &[f32], sinks: &[f32], out: &Columns<'_, f32>) {
        let width = self.shape.value_width;
        let stride = self.shape.value_stride();
        for (row, total) in total.chunks_exact(partial_width(stride)).enumerate() {
            let (token, head) =
                (tile.tokens.start + row / self.group(), tile.kv_head * self.group() + row % self.group());
            // SAFETY: each head of each token belongs to one tile, and each tile to one task.
            let out = unsafe { out.part((token * self.heads + head) * width, width) };
            let sink = sinks.get(head).map_or(0.0, |sink| (sink - total[stride]).exp());
            let factor = (total[stride + 1] + sink).recip();
            for (out, sum) in out.iter_mut().zip(total) {
                *out = sum * factor;
            }
        }
    }
}

#[cfg(test)]
mod tests;
