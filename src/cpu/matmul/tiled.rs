//! The product for many tokens, which arithmetic bounds: weights are unpacked to bytes, a panel at a time, and each
//! panel meets every token.
//!
//! A panel stays in the L1 cache. The slice of the inputs that it covers stays in L2 for the task's other rows.

use bytemuck::cast_slice_mut;

use super::layouts::{Layout, Sink};
use super::matrix::BAND;
use super::rows::Rows;
use crate::cpu::simd::{Group, PanelGroup, Simd, Sums, TILE_TOKENS, TILE_VECTORS, enter};

/// The columns of a panel: a whole number of blocks of any type.
const DEPTH: usize = 512;

/// Multiplies some bands that follow each other. `emit` gets a token, a first row and results from that row on.
pub fn bands<'a, S: Simd, L: Layout<Q>, const Q: usize>(
    s: S,
    _: L,
    bands: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    (inputs, tokens): (&[Group<Q>], usize),
    scratch: &mut [f32],
    mut emit: impl FnMut(usize, usize, &[f32]),
) {
    let (tile_rows, token_tiles) = (TILE_VECTORS * S::LANES, tokens.div_ceil(TILE_TOKENS));
    let inputs = inputs.as_chunks::<TILE_TOKENS>().0;
    let (groups, panel_groups) = (inputs.len() / token_tiles, DEPTH / (4 * Q));
    let (panel, scratch) = scratch.split_at_mut(panel_groups * size_of::<PanelGroup<S, Q>>() / size_of::<f32>());
    let sums = &mut scratch[..bands.len() * BAND * token_tiles * TILE_TOKENS];
    sums.fill(0.0);
    let (panel, sums): (&mut [PanelGroup<S, Q>], &mut [Sums<S>]) = (cast_slice_mut(panel), cast_slice_mut(sums));

    for first in (0..groups).step_by(panel_groups) {
        let panel = &mut panel[..panel_groups.min(groups - first)];
        let row_tiles = bands.clone().flat_map(|band| (0..BAND / tile_rows).map(move |tile| (band, tile)));
        for ((band, tile), sums) in row_tiles.zip(sums.chunks_exact_mut(token_tiles)) {
            unpack::<S, L, Q>(s, band, tile * TILE_VECTORS, first / L::GROUPS, panel);
            let panel = &*panel;
            enter!(s, {
                for (sums, inputs) in sums.iter_mut().zip(inputs.chunks_exact(groups)) {
                    s.tile(panel, &inputs[first..], L::code::<S>(), sums);
                }
            });
        }
    }
    for token in 0..tokens {
        for (tile, sums) in sums.chunks_exact(token_tiles).enumerate() {
            emit(token, tile * tile_rows, bytemuck::cast_slice(&sums[token / TILE_TOKENS][token % TILE_TOKENS]));
        }
    }
}

fn unpack<S: Simd, L: Layout<Q>, const Q: usize>(
    s: S,
    band: &[u8],
    first_vector: usize,
    first_block: usize,
    panel: &mut [PanelGroup<S, Q>],
) {
    enter!(s, {
        for vector in 0..TILE_VECTORS {
            let rows = Rows::new(s, band, first_vector + vector);
            for (index, groups) in panel.chunks_exact_mut(L::GROUPS).enumerate() {
                let block = rows.block(first_block + index, L::DTYPE.block_bytes());
                L::decode(s, block, &mut Unpack { groups: groups.iter_mut(), vector });
            }
        }
        for group in panel {
            s.finish_panel_group(group, L::code::<S>());
        }
    });
}

struct Unpack<'a, S: Simd, const Q: usize> {
    groups: std::slice::IterMut<'a, PanelGroup<S, Q>>,
    vector: usize,
}

impl<S: Simd, const Q: usize> Sink<S, Q> for Unpack<'_, S, Q> {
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
