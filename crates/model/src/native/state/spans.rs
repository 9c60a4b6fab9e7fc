//! Where a conversation has image tiles, and what that does to M-RoPE positions and to the attention mask.

use std::ops::Range;

use promptd_kernels::rope::Axis;

/// The slots of one tile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub slots: Range<usize>,
    /// The tokens of a row, if positions are those of M-RoPE.
    pub columns: Option<usize>,
    /// Whether attention among its tokens is bidirectional. They must then be in one batch.
    pub is_bidirectional: bool,
}

impl Span {
    /// The positions that it takes.
    fn extent(&self) -> usize {
        self.columns.map_or(self.slots.len(), |columns| columns.max(self.slots.len() / columns))
    }
}

/// In order of their slots, and each with its first position.
#[derive(Clone, Default)]
pub struct Spans(Vec<(Span, usize)>);

impl Spans {
    /// `span` comes after all the others.
    pub fn push(&mut self, span: Span) {
        let position = self.position(span.slots.start, Axis::Time);
        self.0.push((span, position));
    }

    pub fn position(&self, slot: usize, axis: Axis) -> usize {
        let Some((span, first)) = self.latest(slot) else { return slot };
        let token = slot - span.slots.start;
        match (span.columns, axis) {
            _ if slot >= span.slots.end => first + span.extent() + (slot - span.slots.end),
            (None, _) => first + token,
            (Some(_), Axis::Time) => *first,
            (Some(columns), Axis::Row) => first + token / columns,
            (Some(columns), Axis::Column) => first + token % columns,
        }
    }

    /// The slots that the token in `slot` sees, given those that it would see in a text.
    pub fn widen(&self, slot: usize, visible: Range<usize>) -> Range<usize> {
        match self.latest(slot) {
            Some((span, _)) if span.is_bidirectional => visible.start..visible.end.max(span.slots.end),
            _ => visible,
        }
    }

    /// The span that a cut before `slot` would divide.
    pub fn divided_at(&self, slot: usize) -> Option<&Span> {
        self.latest(slot).map(|(span, _)| span).filter(|span| span.slots.start < slot && slot < span.slots.end)
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &Span> {
        self.0.iter().map(|(span, _)| span)
    }

    /// Keeps those that begin within the first `slots`.
    pub(super) fn truncate(&mut self, slots: usize) {
        self.0.retain(|(span, _)| span.slots.start < slots);
    }

    /// The last that begins by `slot`.
    fn latest(&self, slot: usize) -> Option<&(Span, usize)> {
        self.0[..self.0.partition_point(|(span, _)| span.slots.start <= slot)].last()
    }
}
