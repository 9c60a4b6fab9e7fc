//! A decoder's state at one moment, to go back to later or to keep on disk.
//!
//! The stored form is little-endian: a header that describes the layout, the count of slots, the checkpoints, each
//! layer's pages, and the spans of images. Nothing in it tells one model's weights from another's, or finds a flipped
//! bit in a value. Whoever stores it does that.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use promptd_kernels::attention::PAGE;

use super::checkpoints::Checkpoint;
use super::{KvLayout, MAX_PINNED, REACH, Span, State};
use crate::KvState;

/// Goes up with any change to the stored form, or to the order of the values in a page or in a recurrent state.
const VERSION: usize = 4;

/// It shares its memory with the decoder and with other snapshots, for as long as they have a prefix in common.
pub struct Snapshot(pub(super) State);

impl Snapshot {
    /// What `rollback(keep)` would return once this is restored.
    pub fn reach(&self, keep: usize) -> usize {
        self.0.reach(keep)
    }

    /// The state after `rollback(keep)`, with no trace of later tokens.
    pub fn prefix(&self, keep: usize) -> Self {
        let mut state = self.0.share();
        let n_past = state.rollback(keep);
        state.caches.iter_mut().for_each(|cache| cache.erase_from(n_past));
        Self(state)
    }

    /// The most new memory that a decoder needs to go from here to `end` slots, while all of this is still held.
    pub fn growth(&self, end: usize) -> u64 {
        let State { layout, n_past, .. } = &self.0;
        let new = end.div_ceil(PAGE).saturating_sub(n_past / PAGE);
        let caches = layout.caches.iter().map(|shape| shape.page.page_bytes() * new.min(shape.most_pages(end)));
        (caches.sum::<usize>() + layout.recurrent_total().most_floats() * size_of::<f32>()) as u64
    }

    /// The memory that `snapshots` hold between them. What several share is counted once.
    pub fn bytes_of<'a>(snapshots: impl IntoIterator<Item = &'a Self>) -> u64 {
        let mut sizes = HashMap::new();
        for Self(state) in snapshots {
            let pages = state.caches.iter().flat_map(|cache| &cache.pages).map(|page| page.bytes());
            let buffers = state.checkpoints.kept.iter().flat_map(|checkpoint| [&checkpoint.state, &checkpoint.journal]);
            let all = pages.chain(buffers.map(|buffer| cast_slice(buffer)));
            sizes.extend(all.map(|bytes| (bytes.as_ptr(), bytes.len() as u64)));
        }
        sizes.into_values().sum()
    }

    /// Makes many small writes, so `out` should be buffered.
    pub fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let State { layout, n_past, caches, checkpoints, spans, .. } = &self.0;
        write_numbers(out, &header(layout))?;
        write_numbers(out, &[*n_past, checkpoints.kept.len()])?;
        for Checkpoint { slots, is_pinned, state, journal } in &checkpoints.kept {
            write_numbers(out, &[slots.start, slots.end, usize::from(*is_pinned)])?;
            out.write_all(cast_slice(state))?;
            out.write_all(cast_slice(&journal[..slots.len() * layout.recurrent_total().row]))?;
        }
        for cache in caches {
            write_numbers(out, &[cache.pages.len()])?;
            write_numbers(out, &cache.numbers)?;
            cache.pages.iter().try_for_each(|page| out.write_all(page.bytes()))?;
        }
        write_numbers(out, &[spans.iter().len()])?;
        spans.iter().try_for_each(|Span { slots, columns, is_bidirectional }| {
            write_numbers(out, &[slots.start, slots.end, columns.unwrap_or(0), usize::from(*is_bidirectional)])
        })
    }

    /// Reads no further than the snapshot's end, and allocates no more than a full context of this layout takes.
    pub(crate) fn read_from(input: &mut dyn Read, layout: &KvLayout, context: usize) -> io::Result<Snapshot> {
        for expected in header(layout) {
            if read_number(input)? != expected as u64 {
                return Err(invalid("is of another release, model or cache type"));
            }
        }
        let mut state = State::new(layout.clone(), context);
        let total = layout.recurrent_total();
        state.n_past = read_within(input, 0, context).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => invalid("is longer than the context"),
            _ => error,
        })?;
        let mut end = 0;
        for _ in 0..read_within(input, 0, MAX_PINNED + 1)? {
            let start = read_within(input, end, state.n_past)?;
            end = read_within(input, start, state.n_past.min(start + REACH))?;
            let is_pinned = read_within(input, 0, usize::from(state.checkpoints.pinned().count() < MAX_PINNED))? == 1;
            let mut values = vec![0.0; total.state];
            let mut journal = vec![0.0; total.journal_len(end - start)];
            input.read_exact(cast_slice_mut(&mut values))?;
            input.read_exact(cast_slice_mut(&mut journal[..(end - start) * total.row]))?;
            state.checkpoints.kept.push(Checkpoint {
                slots: start..end,
                is_pinned,
                state: values.into(),
                journal: journal.into(),
            });
        }
        for cache in &mut state.caches {
            for _ in 0..read_within(input, 0, cache.shape().most_pages(state.n_past))? {
                let least = cache.numbers.last().map_or(0, |last| last + 1);
                cache.numbers.push(read_within(input, least, (state.n_past - 1) / PAGE)?);
            }
            for _ in 0..cache.numbers.len() {
                let mut page = cache.shape().page.new_page();
                input.read_exact(page.bytes_mut())?;
                cache.pages.push(Arc::new(page));
            }
        }
        let mut end = 0;
        for _ in 0..read_within(input, 0, state.n_past)? {
            let start = read_within(input, end, state.n_past)?;
            end = read_within(input, start + 1, state.n_past)?;
            let columns = Some(read_within(input, 0, end - start)?).filter(|columns| *columns > 0);
            state.spans.push(Span { slots: start..end, columns, is_bidirectional: read_within(input, 0, 1)? == 1 });
        }
        if state.reach(state.n_past) == state.n_past { Ok(Snapshot(state)) } else { Err(invalid("is damaged")) }
    }
}

fn header(layout: &KvLayout) -> Vec<usize> {
    let caches = layout.caches.iter().flat_map(|shape| {
        let page = shape.page;
        [
            page.kv_type as usize,
            page.heads,
            page.key_width,
            page.value_width,
            page.page_bytes(),
            shape.window.unwrap_or(0),
        ]
    });
    let recurrent = layout.recurrent.iter().flat_map(|shape| [shape.state, shape.row]);
    let counts = [VERSION, PAGE, layout.caches.len(), layout.recurrent.len(), layout.has_long_rope.into()];
    counts.into_iter().chain(caches).chain(recurrent).collect()
}

fn write_numbers(out: &mut dyn Write, numbers: &[usize]) -> io::Result<()> {
    numbers.iter().try_for_each(|number| out.write_all(&(*number as u64).to_le_bytes()))
}

fn read_number(input: &mut dyn Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}

fn read_within(input: &mut dyn Read, least: usize, most: usize) -> io::Result<usize> {
    let number = usize::try_from(read_number(input)?).ok();
    number.filter(|number| (least..=most).contains(number)).ok_or_else(|| invalid("is damaged"))
}

fn invalid(fault: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the saved state {fault}"))
}
