//! Which work the NPU takes, how it is cut up, and what contexts and buffers that needs.

use std::collections::BTreeSet;
use std::ops::Range;

use promptd_kernels::npu_attention::{BLOCK_KEYS, BLOCK_ROWS, HeadShape};
use promptd_kernels::rotated::MAX_SEGMENTS;
use promptd_model::linear::Shape;
use promptd_npu_helper::rknn::protocol::{ALIGNMENT, MAX_N, Precision};

use super::{ContextKey, Cut, Role};

/// The most rows of a chunk.
pub const MAX_ROWS: usize = 128;

/// The chunks that are under way at once, each with buffers of its own.
pub const LANES: usize = 2;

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

/// The buffers that one lane needs for one bucket. All weights that agree in this share them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Slot {
    /// One for each segment, which all cores read.
    Inputs { lane: usize, rows: usize, k: usize },
    /// One for each piece. `member` tells apart the weights that share an input, since those run together.
    Results { lane: usize, rows: usize, shape: Shape, member: usize },
}

#[derive(Clone, Debug)]
pub struct Geometry {
    /// At least one.
    pub cores: Vec<u8>,
    /// The chip's limit on K, a multiple of 32.
    pub max_k: usize,
    /// Whether long rows are cut at [`SHORT_K`].
    pub has_short_rows: bool,
    /// The row counts in use, which are some of [`BUCKETS`], in order.
    pub buckets: Vec<usize>,
    /// The most tokens in a batch.
    pub max_batch: usize,
}

impl Geometry {
    /// For batches of up to `max_batch` tokens, and of just one if `decode`.
    pub fn new(cores: Vec<u8>, max_k: usize, max_batch: usize, decode: bool) -> Self {
        let needed = BUCKETS.partition_point(|&rows| rows < max_batch).clamp(1, BUCKETS.len() - 1);
        Self { cores, max_k, has_short_rows: true, buckets: BUCKETS[usize::from(!decode)..=needed].to_vec(), max_batch }
    }

    pub fn is_listed(&self, shape: Shape) -> bool {
        let aligned = |size: usize| size > 0 && size.is_multiple_of(ALIGNMENT);
        let is_short = shape.k <= MAX_TOTAL_K && self.segments(shape.k).len() <= MAX_SEGMENTS;
        aligned(shape.k) && aligned(shape.n) && is_short && self.chunk(shape) > 0
    }

    /// The length of all but the last segment of a row. It depends only on K, as weights share their input's packing.
    pub fn segment_k(&self, k: usize) -> usize {
        if self.has_short_rows && k > WHOLE_K { self.max_k.min(SHORT_K) } else { self.max_k.min(k) }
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

    fn buckets_of(&self, shape: Shape) -> impl Iterator<Item = usize> + Clone {
        let chunk = self.chunk(shape);
        self.buckets.iter().copied().filter(move |&rows| rows <= chunk)
    }

    /// The contexts that a listed weight needs to run any batch.
    pub fn contexts(&self, shape: Shape) -> BTreeSet<ContextKey> {
        let of_piece = |piece: Piece| self.buckets_of(shape).map(move |rows| ContextKey::int8(piece.cut, rows));
        self.pieces(shape).into_iter().flat_map(of_piece).collect()
    }

    /// The buffers that it needs, as a `member` of its group.
    pub fn slots(&self, shape: Shape, member: usize) -> BTreeSet<Slot> {
        let pair = |lane, rows| [Slot::Inputs { lane, rows, k: shape.k }, Slot::Results { lane, rows, shape, member }];
        (0..self.lanes()).flat_map(|lane| self.buckets_of(shape).flat_map(move |rows| pair(lane, rows))).collect()
    }

    /// Each with its size.
    pub fn buffers(&self, slot: Slot) -> Vec<(Role, usize)> {
        match slot {
            Slot::Inputs { rows, k, .. } => self.segments(k).map(|range| (Role::Input, rows * range.len())).collect(),
            Slot::Results { rows, shape, .. } => {
                let buffer = |Piece { cut, .. }| (Role::Result { core: cut.core }, rows * cut.n * size_of::<i32>());
                self.pieces(shape).into_iter().map(buffer).collect()
            }
        }
    }

    /// The bytes of the largest piece of these weights.
    pub fn staging_bytes(&self, groups: &[Vec<Shape>]) -> usize {
        let listed = groups.iter().flatten().copied().filter(|&shape| self.is_listed(shape));
        listed.flat_map(|shape| self.pieces(shape)).map(|piece| piece.cut.k * piece.cut.n).max().unwrap_or(0)
    }
}

/// What attention of one shape needs on the device.
pub struct AttentionGeometry<'a> {
    pub shape: HeadShape,
    pub cores: &'a [u8],
}

impl AttentionGeometry<'_> {
    /// A block is being scored, weighed or mixed, and each core has one at each of those stages.
    pub const STAGES: usize = 3;

    pub fn lanes(&self) -> usize {
        Self::STAGES * self.cores.len()
    }

    /// For queries times keys, and for weights times values.
    pub fn contexts_on(&self, core: u8) -> [ContextKey; 2] {
        [(self.shape.key_stride(), BLOCK_KEYS), (BLOCK_KEYS, self.shape.value_stride())].map(|(k, n)| ContextKey {
            cut: Cut { core, k, n },
            rows: BLOCK_ROWS,
            precision: Precision::Half,
        })
    }

    pub fn contexts(&self) -> Vec<ContextKey> {
        self.cores.iter().flat_map(|&core| self.contexts_on(core)).collect()
    }

    /// The size of each buffer.
    pub fn buffers(&self) -> Vec<usize> {
        self.contexts_on(0).map(|context| context.bytes()).as_flattened().repeat(self.lanes())
    }
}
