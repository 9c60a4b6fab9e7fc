//! Dot products of bytes on x86-64 without VNNI, where products are added in pairs, in 16 bits.

use std::hint::black_box;

use bytemuck::cast;

use super::{Code, Group, PanelGroup, Simd, Sums, TILE_TOKENS, unrolled};

pub trait Pairs: Simd {
    /// The sums of each two neighbouring products, which saturate.
    fn multiply_pairs(self, unsigned: Self::I, signed: Self::I) -> Self::I;
    fn add_pairs(self, a: Self::I, b: Self::I) -> Self::I;
    /// The sum of the two halves of each lane.
    fn widen_pairs(self, pairs: Self::I) -> Self::I;
    /// Two factors with the same products, of which the first is not negative.
    fn move_signs(self, a: Self::I, b: Self::I) -> (Self::I, Self::I);
    /// Emits nothing. It keeps the compiler from regrouping a chain of additions into a tree, which needs more
    /// registers than there are.
    fn in_order(self, v: Self::I) -> Self::I;
}

/// [`Simd::dot`]. Narrow weights leave room in 16 bits for several steps, so the widening multiply, which competes for
/// the same two pipes, runs once for 4-bit weights where it runs eight times for full bytes.
#[inline(always)]
pub fn dot<S: Pairs, const V: usize, const T: usize, const Q: usize>(
    s: S,
    weights: &[[S::I; V]; Q],
    tokens: &[Group<Q>; T],
    code: Code,
) -> [[S::I; V]; T] {
    let run = (128 >> code.bits.min(7)).min(Q);
    let mut sums = [[s.splat_int(0); V]; T];
    let mut pairs = sums;
    unrolled!(q in [0, 1, 2, 3, 4, 5, 6, 7] {
        let Some(quads) = weights.get(q) else { return sums };
        for t in 0..T {
            let inputs = s.splat_int(tokens[t].quads[q]);
            for v in 0..V {
                let products = s.multiply_pairs(quads[v], inputs);
                let is_first = q.is_multiple_of(run);
                pairs[t][v] = if is_first { products } else { s.in_order(s.add_pairs(pairs[t][v], products)) };
                if run == 1 {
                    sums[t][v] = widen(s, pairs[t][v], (q >= run).then_some(sums[t][v]), tokens[t].start(code));
                }
            }
        }
        if run > 1 && (q + 1).is_multiple_of(run) {
            for t in 0..T {
                for v in 0..V {
                    sums[t][v] = widen(s, pairs[t][v], (q >= run).then_some(sums[t][v]), tokens[t].start(code));
                }
            }
        }
    });
    sums
}

/// Adds `pairs` to `sum`, or to `start` if there is none yet.
#[inline(always)]
fn widen<S: Pairs>(s: S, pairs: S::I, sum: Option<S::I>, start: i32) -> S::I {
    s.in_order(s.add_int(sum.unwrap_or(s.splat_int(start)), s.widen_pairs(pairs)))
}

/// [`Simd::tile`] for 16 registers, which cannot hold the running sums too. Left to itself, the compiler spills them with
/// more moves than it takes to leave them in memory. Each stage goes round the whole tile, so none waits for the last.
#[inline(always)]
pub fn tile<S: Pairs, const V: usize, const Q: usize>(
    s: S,
    panel: &[PanelGroup<S, V, Q>],
    tokens: &[[Group<Q>; TILE_TOKENS]],
    code: Code,
    sums: &mut Sums<S, V>,
) {
    for (weights, tokens) in panel.iter().zip(tokens) {
        let dots = dot(s, &weights.quads, tokens, code);
        let mut products = [[s.splat(0.0); V]; TILE_TOKENS];
        for v in 0..V {
            for t in 0..TILE_TOKENS {
                products[t][v] = cast(s.in_order(cast(s.scale_dot(dots[t][v], weights.scale[v], weights.offset[v]))));
            }
        }
        let sums = black_box(&mut *sums);
        for t in 0..TILE_TOKENS {
            for v in 0..V {
                sums[t][v] = tokens[t].accumulate(s, products[t][v], weights.min[v], code, sums[t][v]);
            }
        }
    }
}

/// [`Simd::add_dot`].
#[inline(always)]
pub fn add_dot<S: Pairs, const SIGNED: bool>(s: S, sum: S::I, bytes: S::I, quad: i32) -> S::I {
    let quad = s.splat_int(quad);
    let (unsigned, signed) = if SIGNED { s.move_signs(bytes, quad) } else { (quad, bytes) };
    s.in_order(s.add_int(sum, s.widen_pairs(s.multiply_pairs(unsigned, signed))))
}
