//! The middle of a feed-forward block in one pass: results are checked, scaled, activated, rotated and quantised for the
//! next matmul while they are in a core's cache. It gives the same bits as the separate passes.
#![allow(unsafe_code, reason = "tasks write different rows of the same matrix")]

use bytemuck::cast_slice_mut;

use super::checksum::MAX_RESULTS;
use super::{Chunk, Results, Segment};
use crate::granules::TILE_ROWS;
use crate::pool::Columns;
use crate::simd::dispatch;
use crate::vector::Activation;
use crate::{Input, Lease};

/// The hidden layer of a feed-forward block, before its activation.
pub struct Hidden<'a, P> {
    pub activation: Activation,
    /// What the activation is applied to.
    pub results: Results<'a, P>,
    pub operand: Operand<'a, P>,
}

pub enum Operand<'a, P> {
    /// What multiplies the activation, as in SwiGLU.
    Up(Results<'a, P>),
    /// What is added before it.
    Bias(&'a [f32]),
}

impl Chunk {
    /// Packs one segment of `hidden` for the weight `down`. Segments go in order, so that the NPU can start on each
    /// before the next is ready. After the last, `hidden`'s results have to be verified.
    pub fn pack_hidden<P: AsRef<[u8]> + Sync>(
        &mut self,
        lease: &Lease<'_>,
        hidden: &Hidden<'_, P>,
        down: &[Segment],
        segment: usize,
        out: &mut [u8],
    ) {
        let isa = lease.isa();
        let source = hidden.results.chunk;
        self.begin(source.tokens.clone(), source.rows, 1, down.len());
        let first: usize = down[..segment].iter().map(|segment| segment.rotation.len()).sum();
        let k = down[segment].rotation.len();
        let (this, out) = (&*self, &Columns::new(cast_slice_mut(out)));

        this.for_each_tile(lease, |tile, scratch| {
            let (activated, scratch) = scratch.split_at_mut(TILE_ROWS * k);
            let (gate, scratch) = scratch.split_at_mut(TILE_ROWS * MAX_RESULTS);
            let (up, scratch) = scratch.split_at_mut(TILE_ROWS * MAX_RESULTS);
            let tokens = tile.end.min(this.tokens.len()).saturating_sub(tile.start);
            dispatch!(isa, |s| {
                for start in (0..k).step_by(MAX_RESULTS) {
                    let columns = first + start..first + k.min(start + MAX_RESULTS);
                    let width = columns.len();
                    hidden.results.read(s, &tile, columns.clone(), (gate, width), scratch);
                    let input = match &hidden.operand {
                        Operand::Up(results) => {
                            results.read(s, &tile, columns, (up, width), scratch);
                            Input::gated(hidden.activation, gate, up, width)
                        }
                        Operand::Bias(bias) => Input::activated(hidden.activation, gate, &bias[columns]),
                    };
                    for (token, row) in activated.chunks_exact_mut(k).take(tokens).enumerate() {
                        input.row(s, token, &mut row[start..]);
                    }
                }
                for (row, values) in tile.zip(activated.chunks_exact_mut(k)) {
                    // SAFETY: each row belongs to one tile.
                    unsafe { this.pack_row(s, (segment, row), values, &[down], scratch, out) };
                }
            });
        });
    }
}
