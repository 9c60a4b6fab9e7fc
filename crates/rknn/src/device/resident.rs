//! The weights that are on the NPU, and one op's trip there and back.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use promptd_kernels::rotated::{Chunk, MAX_CHUNK, Mismatch, Segment};
use promptd_kernels::{Input, Lease};
use promptd_model::linear::{Shape, Weight};

use crate::{Call, Failure, Geometry, LANES, MAX_ROWS, Piece, Run, Session};

const _: () = assert!(MAX_ROWS <= MAX_CHUNK);

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Session(#[from] crate::Error),
    #[error("the NPU returned wrong numbers for {weight} (row {row} of {rows})")]
    Wrong { weight: Arc<str>, row: usize, rows: usize },
}

impl Fault {
    /// Whether the helper can be given more work. After a failed bind it cannot: that context never runs again.
    pub fn is_survivable(&self) -> bool {
        match self {
            Self::Session(crate::Error::Failed(Failure::Call { call, .. })) => *call != Call::Bind,
            Self::Session(_) => false,
            Self::Wrong { .. } => true,
        }
    }
}

/// A weight on the device.
pub struct Placed {
    pub domain: u8,
    pub shape: Shape,
    pub segments: Vec<Segment>,
    /// Each with its number in the helper.
    pub pieces: Vec<(Piece, usize)>,
}

/// A weight in the message that is being put together.
struct Part {
    /// Its place among the op's matmuls.
    matmul: usize,
    weight: Arc<Placed>,
}

impl AsRef<[Segment]> for Part {
    fn as_ref(&self) -> &[Segment] {
        &self.weight.segments
    }
}

/// A lane's share of shared memory holds a chunk's inputs, and then each part's results.
#[derive(Default)]
struct Lane {
    chunk: Chunk,
    rows: usize,
    /// Where each part's results start, and where the last one's end.
    bounds: Vec<usize>,
}

pub struct Resident {
    pub session: Session,
    geometry: Geometry,
    placed: HashMap<u64, Arc<Placed>>,
    /// Weights that the NPU would have taken if it had had room.
    left_out: HashSet<u64>,
    lanes: [Lane; LANES],
    parts: Vec<Part>,
    runs: Vec<Run>,
    /// The multiply-adds of the largest part that may still be running.
    in_flight: u64,
}

impl Resident {
    /// The session's shared memory must be of the size that `geometry` asks for these weights.
    pub fn new(session: Session, geometry: Geometry) -> Self {
        Self {
            session,
            geometry,
            placed: HashMap::default(),
            left_out: HashSet::default(),
            lanes: Default::default(),
            parts: Vec::new(),
            runs: Vec::new(),
            in_flight: 0,
        }
    }

    pub fn insert(&mut self, weight: &Weight, placed: Placed) {
        self.placed.insert(weight.id(), Arc::new(placed));
    }

    pub fn leave_out(&mut self, weight: &Weight) {
        self.left_out.insert(weight.id());
    }

    pub fn holds(&self, weight: &Weight) -> bool {
        self.placed.contains_key(&weight.id())
    }

    pub fn left_out(&self, weight: &Weight) -> bool {
        self.left_out.contains(&weight.id())
    }

    /// Computes the matmuls whose weights are here, and sets a bit in `done` for each once it is checked.
    pub fn matmul(
        &mut self,
        lease: &Lease<'_>,
        input: &Input<'_>,
        matmuls: &mut [(&Weight, &mut [f32])],
        done: &mut u64,
    ) -> Result<(), Fault> {
        // After a fault the CPU starts at once, and leaves the NPU's other runs to end in their own time.
        self.session.drain(self.in_flight)?;
        while self.gather(matmuls, *done) {
            self.exchange(lease, input, matmuls)?;
            *done = self.parts.iter().fold(*done, |bits, part| bits | 1 << part.matmul);
        }
        Ok(())
    }

    fn lane_bytes(&self) -> usize {
        self.session.shared().len() / self.geometry.lanes()
    }

    /// Picks the weights of the next message, and returns whether there are any. An op takes more than one message only
    /// if a domain filled up in the middle of it.
    fn gather(&mut self, matmuls: &[(&Weight, &mut [f32])], done: u64) -> bool {
        self.parts.clear();
        for (matmul, (weight, _)) in matmuls.iter().enumerate().filter(|(matmul, _)| done >> matmul & 1 == 0) {
            let Some(weight) = self.placed.get(&weight.id()) else { continue };
            let shapes = self.parts.iter().map(|part| part.weight.shape).chain([weight.shape]);
            let joins = self.parts.first().is_none_or(|first| first.weight.domain == weight.domain);
            if joins && self.geometry.lane_bytes(shapes) <= self.lane_bytes() {
                self.parts.push(Part { matmul, weight: weight.clone() });
            }
        }
        !self.parts.is_empty()
    }

    /// While the NPU works on one chunk, the CPU packs the next, and unpacks each weight's results as they come.
    fn exchange(
        &mut self,
        lease: &Lease<'_>,
        input: &Input<'_>,
        matmuls: &mut [(&Weight, &mut [f32])],
    ) -> Result<(), Fault> {
        let shapes = self.parts.iter().map(|part| part.weight.shape);
        let step = shapes.clone().map(|shape| self.geometry.chunk(shape)).fold(MAX_ROWS, usize::min);
        let rows = self.geometry.bucket(input.tokens().min(step));
        self.in_flight = shapes.map(Shape::bytes).fold(0, u64::max) * rows as u64;

        let mut starts = (0..input.tokens()).step_by(step);
        let lanes = 0..self.geometry.lanes();
        loop {
            for lane in lanes.clone() {
                if self.session.is_idle(lane)
                    && let Some(start) = starts.next()
                {
                    self.send(lease, input, lane, start..input.tokens().min(start + step))?;
                }
            }
            if lanes.clone().all(|lane| self.session.is_idle(lane)) {
                return Ok(());
            }
            let (lane, index) = self.session.next_part(self.in_flight)?;
            let (Lane { chunk, rows, bounds }, part) = (&self.lanes[lane], &self.parts[index]);
            let results = bytemuck::cast_slice(&self.session.shared()[bounds[index]..bounds[index + 1]]);
            let (weight, out) = &mut matmuls[part.matmul];
            chunk.unpack(lease, index, part.as_ref(), results, out).map_err(|Mismatch { row }| Fault::Wrong {
                weight: weight.name().into(),
                row,
                rows: *rows,
            })?;
        }
    }

    fn send(
        &mut self,
        lease: &Lease<'_>,
        input: &Input<'_>,
        lane: usize,
        tokens: std::ops::Range<usize>,
    ) -> Result<(), crate::Error> {
        let base = lane * self.lane_bytes();
        let rows = self.geometry.bucket(tokens.len());
        let state = &mut self.lanes[lane];
        let mut end = base + rows * input.width();
        let packed = bytemuck::cast_slice_mut(&mut self.session.shared_mut()[base..end]);
        state.chunk.pack(lease, input, tokens, &self.parts, packed);

        state.rows = rows;
        state.bounds.clear();
        self.runs.clear();
        for (part, Part { weight, .. }) in self.parts.iter().enumerate() {
            state.bounds.push(end);
            // In both layouts, neighbouring slices simply follow each other.
            for &(Piece { segment, cut, .. }, piece) in &weight.pieces {
                let input = base + rows * segment * self.geometry.segment_k(weight.shape.k);
                self.runs.push(Run { part, piece, input, output: end });
                end += rows * cut.n * size_of::<i32>();
            }
        }
        state.bounds.push(end);
        self.session.submit(self.parts[0].weight.domain, lane, rows, &self.runs)
    }
}
