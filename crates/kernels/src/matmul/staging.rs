//! Activation quantisation: puts the input of a matmul in the form that its weights multiply with, once for all that
//! share it.

use promptd_gguf::quant::DType;

use super::formats::{BlockFormat, with_format};
use super::gemv::MAX_TOKENS;
use super::matrix::FLOAT_STEP;
use crate::simd::{Group, Simd, TILE_TOKENS, Zero, enter};
use crate::{Input, Lease, MAX_BATCH};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Floats,
    Bytes {
        quads: usize,
        zero: Zero,
        /// Each two neighbours must add up to at most 128, so that their products with full-range weights fit 16 bits.
        bound_pairs: bool,
    },
}

impl Form {
    pub fn of<S: Simd>(dtype: DType) -> Self {
        fn bytes<S: Simd, B: BlockFormat<Q>, const Q: usize>(_: B) -> Form {
            let code = B::code::<S>();
            Form::Bytes { quads: Q, zero: code.zero, bound_pairs: S::PAIRS_SATURATE && code.bits == 8 }
        }
        with_format!(dtype, |format| bytes::<S, _, _>(format), Self::Floats)
    }
}

/// Room for the input of any one matmul.
///
/// Floats lie row by row. Quantised tokens lie in tiles: all of a small batch, or else [`TILE_TOKENS`] each. Within a
/// tile the tokens are interleaved group by group, so a kernel reads straight through.
pub struct Staging {
    words: Vec<f32>,
    tokens: usize,
    width: usize,
}

impl Staging {
    /// The pages of the buffer cost nothing until an input that large arrives.
    pub fn new(max_width: usize) -> Self {
        Self { words: vec![0.0; Self::bytes(max_width) / size_of::<f32>()], tokens: 0, width: 0 }
    }

    pub fn bytes(max_width: usize) -> usize {
        MAX_BATCH * max_width.next_multiple_of(FLOAT_STEP) * size_of::<f32>()
    }

    pub(super) fn tokens(&self) -> usize {
        self.tokens
    }

    /// The rows, and the length of one.
    pub(super) fn floats(&self) -> (&[f32], usize) {
        (&self.words[..self.tokens * self.width], self.width)
    }

    pub(super) fn groups<const Q: usize>(&self) -> &[Group<Q>] {
        bytemuck::cast_slice(&self.words[..self.words_of_groups(Q)])
    }

    pub(super) fn fill<S: Simd>(&mut self, s: S, lease: &Lease<'_>, input: &Input<'_>, form: Form) {
        (self.tokens, self.width) = (input.tokens(), input.width().next_multiple_of(FLOAT_STEP));
        match form {
            Form::Floats => self.fill_floats(s, lease, input),
            Form::Bytes { quads: 4, zero, bound_pairs } => self.fill_groups::<S, 4>(s, lease, input, zero, bound_pairs),
            Form::Bytes { zero, bound_pairs, .. } => self.fill_groups::<S, 8>(s, lease, input, zero, bound_pairs),
        }
    }

    fn tile_tokens(&self) -> usize {
        if self.tokens <= MAX_TOKENS { self.tokens } else { TILE_TOKENS }
    }

    fn words_of_groups(&self, quads: usize) -> usize {
        self.tokens.next_multiple_of(self.tile_tokens()) * (self.width / (4 * quads)) * (quads + 2)
    }

    fn fill_floats<S: Simd>(&mut self, s: S, lease: &Lease<'_>, input: &Input<'_>) {
        lease.for_each_chunk(&mut self.words[..self.tokens * self.width], self.width, |token, row, _| {
            row[input.width()..].fill(0.0);
            enter!(s, input.row(s, token, row));
        });
    }

    fn fill_groups<S: Simd, const Q: usize>(
        &mut self,
        s: S,
        lease: &Lease<'_>,
        input: &Input<'_>,
        zero: Zero,
        bound_pairs: bool,
    ) {
        let tile_tokens = self.tile_tokens();
        let width = self.width;
        let words = self.words_of_groups(Q);
        let groups: &mut [Group<Q>] = bytemuck::cast_slice_mut(&mut self.words[..words]);
        lease.for_each_chunk(groups, tile_tokens * width / (4 * Q), |tile, groups, scratch| {
            enter!(s, {
                let row = &mut scratch[..width];
                for token in 0..tile_tokens {
                    // The last tile is filled up with copies of the last token, whose results nobody reads.
                    if tile * tile_tokens + token < input.tokens() {
                        input.row(s, tile * tile_tokens + token, row);
                    }
                    for (group, values) in groups[token..].iter_mut().step_by(tile_tokens).zip(row.chunks_exact(4 * Q))
                    {
                        quantise(s, values, zero, bound_pairs, group);
                    }
                }
            })
        });
    }
}

#[inline(always)]
fn quantise<S: Simd, const Q: usize>(s: S, values: &[f32], zero: Zero, bound_pairs: bool, group: &mut Group<Q>) {
    let mut largest = s.splat(f32::MIN_POSITIVE * 128.0);
    let mut poison = s.splat(0.0);
    for values in values.chunks_exact(S::LANES) {
        let v = s.load(values);
        largest = s.max(largest, s.abs(v));
        if S::PAIRS_SATURATE && bound_pairs {
            largest = s.max(largest, s.abs(s.add(v, s.swap_pairs(v))));
        }
        poison = s.mul_add(v, s.splat(0.0), poison);
    }
    let largest = s.reduce_max(largest);
    let factor = s.splat(127.0 / largest);
    // A NaN would round to an ordinary byte. It goes into the sum, and from there into the scale.
    let mut sum = poison;
    let bytes: &mut [i8] = bytemuck::cast_slice_mut(&mut group.quads);
    for (values, bytes) in values.chunks_exact(S::LANES).zip(bytes.chunks_exact_mut(S::LANES)) {
        let rounded = s.round(s.mul(s.load(values), factor));
        s.store_bytes(rounded, bytes);
        sum = s.add(sum, s.to_float(rounded));
    }
    let sum = s.reduce_sum(sum);
    group.scale = if sum.is_nan() { sum } else { largest * (1.0 / 127.0) };
    group.set_sum(sum, zero);
}
