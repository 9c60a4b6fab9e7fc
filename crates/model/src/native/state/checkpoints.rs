//! Checkpoints: the slots from which a conversation can go on, with the recurrent layers' state there.
//!
//! A batch reads the last checkpoint's state and writes a new one, so a cancelled batch has changed nothing. A
//! checkpoint also keeps a journal of what the layers took in for the next few slots. Replaying it reaches any of those
//! slots, without the weights and without a copy of the state for each.

use std::ops::Range;
use std::sync::Arc;

use super::{MAX_DRAFT, MAX_PINNED, REACH, Trail};

/// The floats of one recurrent layer, or of all together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecurrentShape {
    pub state: usize,
    /// What it takes in for each token.
    pub row: usize,
}

impl RecurrentShape {
    pub(super) fn sum(shapes: &[Self]) -> Self {
        shapes.iter().fold(Self::default(), |a, b| Self { state: a.state + b.state, row: a.row + b.row })
    }

    /// A batch may need the checkpoint that it starts from and two new ones, beside the pinned ones.
    pub(super) fn most_floats(&self) -> usize {
        (MAX_PINNED + 3) * self.state + ((MAX_PINNED + 1) * REACH + 2 * MAX_DRAFT) * self.row
    }

    /// Journals come in few sizes, so that an old one always fits.
    pub(super) fn journal_len(&self, rows: usize) -> usize {
        self.row * [0, MAX_DRAFT].into_iter().find(|size| rows <= *size).unwrap_or(REACH)
    }
}

/// The buffers are empty for a model without recurrent layers.
#[derive(Clone)]
pub(super) struct Checkpoint {
    /// The state is from before these, and the journal has a row for each.
    pub slots: Range<usize>,
    pub is_pinned: bool,
    pub state: Arc<Vec<f32>>,
    /// Each row holds all the layers' rows.
    pub journal: Arc<Vec<f32>>,
}

/// A stretch of tokens for a recurrent layer to take in.
pub struct Run<'a> {
    /// The state to start from, if it is not the one in `state`.
    pub before: Option<&'a [f32]>,
    pub state: &'a mut [f32],
    /// From the start of the first token's row to the end of the last one's.
    pub rows: &'a [f32],
    /// The distance between rows.
    pub stride: usize,
    /// The first token's number in the batch. A replay comes first, and has 0.
    pub token: usize,
}

pub struct Checkpoints {
    total: RecurrentShape,
    /// In order of their slots, which do not overlap.
    pub(super) kept: Vec<Checkpoint>,
    /// What the batch under way is filling: perhaps a checkpoint for its trail, and then one for its end.
    open: Vec<Checkpoint>,
    spare: Vec<Arc<Vec<f32>>>,
}

impl Checkpoints {
    pub(super) fn new(total: RecurrentShape) -> Self {
        Self { total, kept: Vec::new(), open: Vec::new(), spare: Vec::new() }
    }

    /// Takes the layer that has `shape`, and comes after layers of `offset`, through the batch. `rows` has a row for
    /// each token.
    pub fn advance(&mut self, offset: RecurrentShape, shape: RecurrentShape, rows: &[f32], mut run: impl FnMut(Run)) {
        let (Some(last), Some((end, trail))) = (self.kept.last(), self.open.split_last_mut()) else { return };
        let part = offset.state..offset.state + shape.state;
        let stride = self.total.row;
        let untrailed = rows.len() / shape.row - trail.first().map_or(0, |trail| trail.slots.len());
        let (early, late) = rows.split_at(untrailed * shape.row);
        if let [trail] = trail {
            for (to, row) in Arc::make_mut(&mut trail.journal).chunks_mut(stride).zip(late.chunks(shape.row)) {
                to[offset.row..][..shape.row].copy_from_slice(row);
            }
        }

        let mut before = &last.state[part.clone()];
        if !last.slots.is_empty() || untrailed > 0 {
            let state = &mut Arc::make_mut(&mut trail.first_mut().unwrap_or(end).state)[part.clone()];
            let mut unread = Some(before);
            if !last.slots.is_empty() {
                let rows = &last.journal[offset.row..][..(last.slots.len() - 1) * stride + shape.row];
                run(Run { before: unread.take(), state, rows, stride, token: 0 });
            }
            if untrailed > 0 {
                run(Run { before: unread, state, rows: early, stride: shape.row, token: 0 });
            }
        }
        if let [trail] = trail {
            before = &trail.state[part.clone()];
            let state = &mut Arc::make_mut(&mut end.state)[part];
            run(Run { before: Some(before), state, rows: late, stride: shape.row, token: untrailed });
        }
    }

    pub(super) fn pinned(&self) -> impl Iterator<Item = Range<usize>> + Clone {
        self.kept.iter().filter(|checkpoint| checkpoint.is_pinned).map(|checkpoint| checkpoint.slots.clone())
    }

    /// Gets the buffers for a batch.
    pub(super) fn begin(&mut self, slots: &Range<usize>, trail: Trail) {
        if trail == Trail::Pinned && self.pinned().count() == MAX_PINNED {
            self.unpin_least_useful();
        }
        let last = self.kept.len().saturating_sub(1);
        self.retain(|index, checkpoint| checkpoint.is_pinned || index == last);
        if self.kept.is_empty() {
            let mut first = self.checkpoint(slots.start..slots.start, None);
            Arc::make_mut(&mut first.state).fill(0.0);
            self.kept.push(first);
        }
        if trail != Trail::None {
            let slots = slots.start.max(slots.end.saturating_sub(REACH))..slots.end;
            let last = self.kept.last().filter(|last| last.slots.start == slots.start);
            let checkpoint = self.checkpoint(slots, last.map(|last| last.state.clone()));
            self.open.push(Checkpoint { is_pinned: trail == Trail::Pinned, ..checkpoint });
        }
        let end = self.checkpoint(slots.end..slots.end, None);
        self.open.push(end);
        self.spare.reserve(2 * (self.kept.len() + self.open.len()));
    }

    pub(super) fn commit(&mut self) {
        self.kept.append(&mut self.open);
    }

    /// The last slot up to `keep` that a checkpoint covers.
    pub(super) fn reach(&self, keep: usize) -> usize {
        if self.total.state == 0 {
            return keep;
        }
        self.kept
            .iter()
            .rfind(|checkpoint| checkpoint.slots.start <= keep)
            .map_or(0, |checkpoint| checkpoint.slots.end.min(keep))
    }

    pub(super) fn truncate(&mut self, slots: usize) {
        self.retain(|_, checkpoint| slots > 0 && checkpoint.slots.start <= slots);
        self.kept.iter_mut().for_each(|checkpoint| checkpoint.slots.end = checkpoint.slots.end.min(slots));
    }

    /// The pinned checkpoints and the last one, with the same buffers.
    pub(super) fn share(&self) -> Self {
        let earlier = self.kept.split_last().map_or(&[][..], |(_, earlier)| earlier);
        let kept = earlier.iter().filter(|checkpoint| checkpoint.is_pinned).chain(self.kept.last()).cloned().collect();
        Self { kept, ..Self::new(self.total) }
    }

    /// A pinned checkpoint is worth the slots since the one before it. So a long system prompt's outlasts many turns.
    fn unpin_least_useful(&mut self) {
        let mut previous = 0;
        let pinned = self.kept.iter_mut().filter(|checkpoint| checkpoint.is_pinned);
        if let Some(checkpoint) = pinned
            .min_by_key(|checkpoint| checkpoint.slots.end - std::mem::replace(&mut previous, checkpoint.slots.end))
        {
            checkpoint.is_pinned = false;
        }
    }

    /// Also drops what a cancelled batch left open.
    fn retain(&mut self, is_kept: impl Fn(usize, &Checkpoint) -> bool) {
        let mut indices = 0..;
        let forgotten =
            self.kept.extract_if(.., |checkpoint| indices.next().is_some_and(|index| !is_kept(index, checkpoint)));
        let buffers =
            forgotten.chain(self.open.drain(..)).flat_map(|checkpoint| [checkpoint.state, checkpoint.journal]);
        self.spare.extend(buffers.filter(|buffer| Arc::strong_count(buffer) == 1));
    }

    fn checkpoint(&mut self, slots: Range<usize>, state: Option<Arc<Vec<f32>>>) -> Checkpoint {
        let mut buffer = |len: usize| match self.spare.iter().position(|buffer| buffer.len() == len) {
            Some(index) => self.spare.swap_remove(index),
            None => Arc::new(vec![0.0; len]),
        };
        let state = state.unwrap_or_else(|| buffer(self.total.state));
        Checkpoint { state, journal: buffer(self.total.journal_len(slots.len())), slots, is_pinned: false }
    }
}
