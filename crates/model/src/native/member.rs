//! The members of a forward pass, and how a sequence's input is cut into a batch for each pass.

use std::ops::Range;

use promptd_image::Family;
use promptd_kernels::vector::all_finite;
use promptd_util::CancelToken;

use super::state::{Span, State};
use crate::{
    DecodeError, DeviceUsage, KvState, Limits, LogitsRequest, SequenceInput, SequenceState, Tile, TileEmbeddings,
};

/// One sequence's batch.
pub struct Member<'a> {
    pub state: &'a mut State,
    /// The cache slots of the tokens that are being worked on. They end where the batch does.
    pub slots: Range<usize>,
    /// The row of each buffer that holds the first of them.
    pub first_row: usize,
    /// Of the whole batch.
    pub ids: &'a [u32],
    /// What stands in some slots in place of tokens.
    pub tiles: &'a [Tile],
    /// How many of the last tokens get logits.
    pub n_outputs: usize,
    pub logits: &'a mut [f32],
    pub among: Option<&'a [u32]>,
    pub cancel: &'a CancelToken,
    /// Whether its input has been through a layer in this call of the decoder.
    pub has_advanced: bool,
    pub stage: Stage,
    usage: &'a mut DeviceUsage,
    outcome: &'a mut Option<Result<(), DecodeError>>,
}

pub enum Stage {
    /// It was paused, and waits for the pass to reach its layer.
    Waiting,
    Running,
    Left(DecodeError),
}

impl Member<'_> {
    /// The member that has `row`, and the slot of that row.
    pub fn at(members: &[Self], row: usize) -> (&Self, usize) {
        let member = &members[members.partition_point(|member| member.rows().end <= row)];
        (member, member.slots.start + row - member.first_row)
    }

    /// The token in `row`.
    pub fn id_at(members: &[Self], row: usize) -> u32 {
        let (member, slot) = Self::at(members, row);
        member.ids[slot + member.ids.len() - member.slots.end]
    }

    /// The embedding at `depth` of the token in `row`, if that belongs to an image.
    pub fn tile_row_at(members: &[Self], row: usize, depth: usize) -> Option<&[f32]> {
        let (member, slot) = Self::at(members, row);
        Tile::row(member.tiles, slot, depth)
    }

    pub fn rows(&self) -> Range<usize> {
        self.span(1)
    }

    /// Its values in a buffer whose rows are `width` wide.
    pub fn span(&self, width: usize) -> Range<usize> {
        self.first_row * width..(self.first_row + self.slots.len()) * width
    }

    /// Commits the batch if it has been through every layer. `fault` is one of the whole pass.
    pub fn end(self, usage: &DeviceUsage, fault: Option<DecodeError>) {
        self.usage.merge(usage.clone());
        match (fault, self.stage) {
            (Some(error), _) | (None, Stage::Left(error)) => *self.outcome = Some(Err(error)),
            (None, Stage::Running) => self.state.commit(self.slots.end),
            (None, Stage::Waiting) => unreachable!("a pass reaches every layer"),
        }
    }
}

/// One sequence's input, on its way through as many passes as it takes.
pub struct Progress<'a> {
    state: &'a mut State,
    /// Of the whole input.
    slots: Range<usize>,
    ids: &'a [u32],
    tiles: &'a [Tile],
    /// A row for each of the last slots.
    logits: &'a mut [f32],
    vocabulary: usize,
    among: Option<&'a [u32]>,
    pub cancel: &'a CancelToken,
    usage: &'a mut DeviceUsage,
    outcome: Option<Result<(), DecodeError>>,
}

impl<'a> Progress<'a> {
    /// An input that is refused has its outcome already, and has changed nothing.
    pub fn new(input: &'a mut SequenceInput<'_>, limits: Limits) -> Self {
        let SequenceState { kv, logits, usage } = input.state;
        let state: &mut State = kv.downcast();
        let ids = input.batch.ids();
        let slots = state.n_past()..state.n_past() + ids.len();
        let begun = state.spans.divided_at(slots.start).map_or(slots.start, |span| span.slots.start);
        let tiles = input.batch.tiles_within(begun..slots.end);
        let refusal = check(ids, &slots, tiles, limits).err();
        if refusal.is_none() {
            state.expect(tiles.iter().filter(|tile| tile.slot >= slots.start).map(span));
            let rows = match input.logits {
                LogitsRequest::None => 0,
                LogitsRequest::Last | LogitsRequest::Among(_) => ids.len().min(1),
                LogitsRequest::All => ids.len(),
            };
            logits.resize(rows * limits.vocabulary, 0.0);
        }
        Self {
            state,
            slots,
            ids,
            tiles,
            logits,
            vocabulary: limits.vocabulary,
            among: if let LogitsRequest::Among(ids) = input.logits { Some(ids) } else { None },
            cancel: input.cancel,
            usage,
            outcome: refusal.map(Err),
        }
    }

    /// The slots of its next batch, unless it is over. A paused batch comes again if the input still starts with it.
    pub fn next_batch(&mut self) -> Option<Range<usize>> {
        let n_past = self.state.n_past();
        if self.outcome.is_none() {
            self.outcome = if n_past == self.slots.end {
                Some(if all_finite(self.logits) { Ok(()) } else { Err(DecodeError::NotFinite) })
            } else if self.cancel.is_cancelled() {
                Some(Err(DecodeError::Cancelled))
            } else {
                self.cancel.should_pause(self.has_advanced()).then_some(Err(DecodeError::Paused))
            };
        }
        self.outcome.is_none().then(|| self.paused_batch().unwrap_or_else(|| self.state.next_batch(self.slots.end)))
    }

    /// Makes room in the state for the `batch` that is next.
    pub fn begin(&mut self, batch: Range<usize>) -> Member<'_> {
        let (stage, slots) = if self.paused_batch().is_some() {
            (Stage::Waiting, batch.end..batch.end)
        } else {
            self.state.begin(&batch, &self.slots);
            (Stage::Running, batch.clone())
        };
        let outputs = self.outputs_of(&batch);
        Member {
            has_advanced: self.has_advanced(),
            state: self.state,
            slots,
            first_row: 0,
            ids: &self.ids[batch.start - self.slots.start..][..batch.len()],
            tiles: self.tiles,
            n_outputs: outputs.len(),
            logits: &mut self.logits[outputs.start * self.vocabulary..outputs.end * self.vocabulary],
            among: self.among,
            cancel: self.cancel,
            stage,
            usage: self.usage,
            outcome: &mut self.outcome,
        }
    }

    pub fn into_outcome(self) -> Result<(), DecodeError> {
        self.outcome.expect("passes go on until no input has another batch")
    }

    fn has_advanced(&self) -> bool {
        self.state.n_past() > self.slots.start
    }

    fn paused_batch(&self) -> Option<Range<usize>> {
        let suspended = self.state.suspended.as_ref()?;
        let batch = self.state.n_past()..self.state.n_past() + suspended.ids.len();
        let is_same = self.ids[batch.start - self.slots.start..].starts_with(&suspended.ids)
            && self.outputs_of(&batch).len() == suspended.n_outputs;
        is_same.then_some(batch)
    }

    /// The rows of the logits that belong to `batch`.
    fn outputs_of(&self, batch: &Range<usize>) -> Range<usize> {
        let row_of = |slot: usize| (slot + self.logits.len() / self.vocabulary).saturating_sub(self.slots.end);
        row_of(batch.start)..row_of(batch.end)
    }
}

fn check(ids: &[u32], slots: &Range<usize>, tiles: &[Tile], limits: Limits) -> Result<(), DecodeError> {
    let Limits { context, vocabulary, .. } = limits;
    if slots.end > context {
        return Err(DecodeError::ContextFull { needed: slots.end, context });
    }
    let is_unknown = |&(slot, &id): &(usize, &u32)| id as usize >= vocabulary && Tile::row(tiles, slot, 0).is_none();
    match slots.clone().zip(ids).find(is_unknown) {
        Some((_, &token)) => Err(DecodeError::UnknownToken { token, vocabulary }),
        None => Ok(()),
    }
}

fn span(tile: &Tile) -> Span {
    let TileEmbeddings { family, grid, is_bidirectional, .. } = *tile.embedded;
    let columns = (family == Family::Qwen).then_some(grid.width);
    Span { slots: tile.slots(), columns, is_bidirectional }
}
