//! GEMM, the compute-bound matmul for many tokens: weights are unpacked to bytes, a panel at a time, and each panel
//! meets every token.
//!
//! A panel stays in the L1 cache. The slice of the inputs that it covers stays in L2 for the task's other rows.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use super::formats::{BlockFormat, Sink};
use super::matrix::{BAND, Matrix};
use crate::simd::{Group, PanelGroup, Simd, Sums, TILE_TOKENS, enter};

/// The columns of a panel: a whole number of blocks of any type.
const PANEL_K: usize = 512;

/// Some bands that follow each other, for one thread.
pub struct Task<'a> {
    pub matrix: &'a Matrix,
    pub bands: Range<usize>,
    pub tokens: usize,
}

impl Task<'_> {
    /// `emit` gets a token, a row of the matrix and results from that row on.
    pub fn run<S: Simd, B: BlockFormat<Q>, const Q: usize>(
        &self,
        s: S,
        _: B,
        inputs: &[Group<Q>],
        scratch: &mut [f32],
        emit: impl Fn(usize, usize, &[f32]),
    ) {
        if const { S::TILE_VECTORS == 3 } {
            self.tiles::<S, B, 3, Q>(s, inputs.as_chunks().0, scratch, emit);
        } else {
            self.tiles::<S, B, 2, Q>(s, inputs.as_chunks().0, scratch, emit);
        }
    }

    fn tiles<S: Simd, B: BlockFormat<Q>, const V: usize, const Q: usize>(
        &self,
        s: S,
        inputs: &[[Group<Q>; TILE_TOKENS]],
        scratch: &mut [f32],
        emit: impl Fn(usize, usize, &[f32]),
    ) {
        let token_tiles = self.tokens.div_ceil(TILE_TOKENS);
        let groups = inputs.len() / token_tiles;
        let panel_groups = PANEL_K / (4 * Q);
        let share = (V * S::LANES).div_ceil(token_tiles);
        let vectors = self.bands.start * BAND / S::LANES..self.bands.end * BAND / S::LANES;
        let (panel, sums) = scratch.split_at_mut(panel_groups * size_of::<PanelGroup<S, V, Q>>() / size_of::<f32>());
        let sums = &mut sums[..vectors.len().next_multiple_of(V) * S::LANES * token_tiles * TILE_TOKENS];
        let (panel, sums): (&mut [PanelGroup<S, V, Q>], &mut [Sums<S, V>]) =
            (cast_slice_mut(panel), cast_slice_mut(sums));

        for first in (0..groups).step_by(panel_groups) {
            let panel = &mut panel[..panel_groups.min(groups - first)];
            let bytes = |group: usize| group.min(groups) / B::GROUPS * B::DTYPE.block_bytes();
            let next = &(bytes(first + panel_groups)..bytes(first + 2 * panel_groups));
            for (start, sums) in vectors.clone().step_by(V).zip(sums.chunks_exact_mut(token_tiles)) {
                let tile = start..vectors.end.min(start + V);
                self.unpack::<S, B, V, Q>(s, tile.clone(), first / B::GROUPS, panel);
                let panel = &*panel;
                let emit = &emit;
                enter!(s, {
                    for (index, (sums, inputs)) in sums.iter_mut().zip(inputs.chunks_exact(groups)).enumerate() {
                        if first == 0 {
                            *sums = Zeroable::zeroed();
                        }
                        // The rows of a panel lie far apart, so each tile of tokens asks for a few of the next slice's.
                        let rows = tile.start * S::LANES..tile.end * S::LANES;
                        self.matrix.prefetch(s, rows.skip(index * share).take(share), next.clone());
                        s.tile(panel, &inputs[first..], B::code::<S>(), sums);
                        if first + panel.len() == groups {
                            emit_tile::<S, V>(index * TILE_TOKENS..self.tokens, tile.clone(), sums, emit);
                        }
                    }
                });
            }
        }
    }

    /// A tile that the matrix cannot fill repeats its last vector.
    fn unpack<S: Simd, B: BlockFormat<Q>, const V: usize, const Q: usize>(
        &self,
        s: S,
        tile: Range<usize>,
        first_block: usize,
        panel: &mut [PanelGroup<S, V, Q>],
    ) {
        enter!(s, {
            for vector in 0..V {
                let row = (tile.start + vector).min(tile.end - 1) * S::LANES;
                let rows = self.matrix.lanes(s, row, 1);
                for (index, groups) in panel.chunks_exact_mut(B::GROUPS).enumerate() {
                    let block = rows.block(first_block + index, B::DTYPE.block_bytes());
                    B::decode(s, block, &mut Unpack { groups: groups.iter_mut(), vector });
                }
            }
            for group in panel {
                for (offset, scale) in group.offset.iter_mut().zip(group.scale) {
                    *offset = s.offset(scale);
                }
                s.finish_panel_group(group, B::code::<S>());
            }
        });
    }
}

/// Leaves out the tokens and vectors that only pad the tile.
#[inline(always)]
fn emit_tile<S: Simd, const V: usize>(
    tokens: Range<usize>,
    vectors: Range<usize>,
    sums: &Sums<S, V>,
    emit: &impl Fn(usize, usize, &[f32]),
) {
    for (token, sums) in tokens.zip(sums) {
        for (vector, sum) in vectors.clone().zip(sums) {
            emit(token, vector * S::LANES, cast_slice(std::slice::from_ref(sum)));
        }
    }
}

struct Unpack<'a, S: Simd, const V: usize, const Q: usize> {
    groups: std::slice::IterMut<'a, PanelGroup<S, V, Q>>,
    vector: usize,
}

impl<S: Simd, const V: usize, const Q: usize> Sink<S, Q> for Unpack<'_, S, V, Q> {
    #[inline(always)]
    fn group(&mut self, quads: [S::I; Q], scale: S::F, min: S::F) {
        if let Some(group) = self.groups.next() {
            for (slot, quad) in group.quads.iter_mut().zip(quads) {
                slot[self.vector] = quad;
            }
            (group.scale[self.vector], group.min[self.vector]) = (scale, min);
        }
    }
}
