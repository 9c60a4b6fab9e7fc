//! Which weights the NPU takes, and how each is cut up for it.

use std::collections::BTreeSet;
use std::ops::Range;

use promptd_model::linear::Shape;
use promptd_npu_helper::rknn::protocol::{ALIGNMENT, MAX_N};

use super::{Cut, LANES, MAX_ROWS, Station};

/// The row counts that contexts are made for. A batch is padded to the next one, or cut into chunks of the last.
const BUCKETS: [usize; 4] = [1, 16, 64, MAX_ROWS];

/// The longest row of a weight.
const MAX_TOTAL_K: usize = 1 << 16;

/// The NPU reads a weight again for each block of rows that fits its on-chip buffer, reportedly 128 rows at a K of 2,048
/// and 64 at 4,096. Each segment costs another pass over the results, so only a K above [`WHOLE_K`] is cut for that.
pub const SHORT_K: usize = 2048;
pub const WHOLE_K: usize = 4096;

/// The most bytes of results for one weight and one chunk. An output head takes fewer rows at a time to stay within it.
const MAX_RESULT: usize = 16 << 20;

/// The part of a weight that goes in one device buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub segment: usize,
    /// The first of its outputs.
    pub column: usize,
    pub cut: Cut,
}

#[derive(Clone, Debug)]
pub struct Geometry {
    /// At least one.
    pub cores: Vec<u8>,
    /// The chip's limit on K, a multiple of 32.
    pub max_k: usize,
    /// The row counts in use, which are some of [`BUCKETS`], in order.
    pub buckets: Vec<usize>,
    /// The most tokens in a batch.
    pub max_batch: usize,
}

impl Geometry {
    /// For batches of up to `max_batch` tokens, and of just one if `decode`.
    pub fn new(cores: Vec<u8>, max_k: usize, max_batch: usize, decode: bool) -> Self {
        let needed = BUCKETS.partition_point(|&rows| rows < max_batch).clamp(1, BUCKETS.len() - 1);
        Self { cores, max_k, buckets: BUCKETS[usize::from(!decode)..=needed].to_vec(), max_batch }
    }

    pub fn is_listed(&self, shape: Shape) -> bool {
        let aligned = |size: usize| size > 0 && size.is_multiple_of(ALIGNMENT);
        aligned(shape.k) && aligned(shape.n) && shape.k <= MAX_TOTAL_K && self.chunk(shape) > 0
    }

    /// The length of all but the last segment of a row. It depends only on K, as weights share their input's packing.
    pub fn segment_k(&self, k: usize) -> usize {
        k.min(self.max_k).min(if k > WHOLE_K { SHORT_K } else { WHOLE_K })
    }

    /// Ranges of K that are multiplied apart and added on the CPU.
    pub fn segments(&self, k: usize) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        let most = self.segment_k(k).max(1);
        (0..k).step_by(most).map(move |start| start..k.min(start + most))
    }

    /// A listed weight's pieces, by segment and then by column. Every core gets the same share, to within a tile.
    pub fn pieces(&self, shape: Shape) -> Vec<Piece> {
        let tiles = shape.n / ALIGNMENT;
        let slices = shape.n.div_ceil(MAX_N).next_multiple_of(self.cores.len()).min(tiles);
        let mut pieces = Vec::new();
        for (segment, range) in self.segments(shape.k).enumerate() {
            let mut column = 0;
            for (slice, &core) in (0..slices).zip(self.cores.iter().cycle()) {
                let n = (tiles / slices + usize::from(slice < tiles % slices)) * ALIGNMENT;
                pieces.push(Piece { segment, column, cut: Cut { core, k: range.len(), n } });
                column += n;
            }
        }
        pieces
    }

    /// The bytes of a weight's results for each row.
    pub fn result_bytes(&self, shape: Shape) -> usize {
        shape.n.saturating_mul(self.segments(shape.k).len() * size_of::<i32>())
    }

    /// The most rows that a weight takes at once, or 0 if it is too wide for any bucket.
    pub fn chunk(&self, shape: Shape) -> usize {
        let fits = |&rows: &usize| self.result_bytes(shape).saturating_mul(rows) <= MAX_RESULT;
        self.buckets.iter().copied().rfind(fits).unwrap_or(0)
    }

    /// The bucket for a chunk of `tokens`.
    pub fn bucket(&self, tokens: usize) -> usize {
        self.buckets.iter().copied().find(|&rows| rows >= tokens).unwrap_or(MAX_ROWS)
    }

    /// How many chunks can be under way at once. One is enough if no batch needs a second.
    pub fn lanes(&self) -> usize {
        self.max_batch.div_ceil(MAX_ROWS).clamp(1, LANES)
    }

    /// All that a listed weight needs to run any batch.
    pub fn stations(&self, shape: Shape) -> BTreeSet<Station> {
        let chunk = self.chunk(shape);
        let mut stations = BTreeSet::new();
        for Piece { cut, .. } in self.pieces(shape) {
            for &rows in self.buckets.iter().filter(|&&rows| rows <= chunk) {
                stations.extend((0..self.lanes() as u8).map(|lane| Station { cut, lane, rows }));
            }
        }
        stations
    }

    /// The shared memory that one lane needs for an op of these weights: the input, then each one's results.
    pub fn lane_bytes(&self, group: impl Iterator<Item = Shape> + Clone) -> usize {
        let rows = group.clone().map(|shape| self.chunk(shape)).min().unwrap_or(0);
        let k = group.clone().map(|shape| shape.k).max().unwrap_or(0);
        rows * (k + group.map(|shape| self.result_bytes(shape)).sum::<usize>())
    }

    /// Shared memory for any op of the listed weights of these groups, and for uploading any piece.
    pub fn shared_bytes(&self, groups: &[Vec<Shape>]) -> usize {
        let need = |group: &Vec<Shape>| {
            let listed = group.iter().copied().filter(|&shape| self.is_listed(shape));
            let alone = listed.clone().map(|shape| self.lane_bytes([shape].into_iter()));
            let lane = alone.fold(self.lane_bytes(listed.clone()), usize::max);
            let pieces = listed.flat_map(|shape| self.pieces(shape)).map(|piece| piece.cut.k * piece.cut.n);
            pieces.fold(lane * self.lanes(), usize::max)
        };
        groups.iter().map(need).max().unwrap_or(0).next_multiple_of(LANES * 4096)
    }
}
