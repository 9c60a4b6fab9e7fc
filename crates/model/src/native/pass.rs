//! One forward pass, shared by the batches of several sequences.
//!
//! Their rows lie one after another in each buffer, so a matmul reads its weights once for all. Only attention and
//! recurrence take a sequence at a time. Between two layers a batch can leave, as when it is cancelled or paused, and a
//! paused one can join again.

use std::mem;
use std::ops::Range;

use promptd_kernels::Lease;
use promptd_kernels::vector::{RmsNorm, add_batch, add_rms_norm};
use smallvec::SmallVec;

use super::member::{Member, Stage};
use super::state::Suspended;
pub use super::workspace::{Needs, Workspace};
use crate::DecodeError;

/// A lone sequence's takes no allocation.
pub type Members<'a> = SmallVec<[Member<'a>; 1]>;

pub struct Pass<'a> {
    pub lease: Lease<'a>,
    pub space: &'a mut Workspace,
    /// In the order of their rows. One that is not being worked on has none.
    pub members: Members<'a>,
    /// The layers that have yet to write to the states.
    writers: usize,
}

impl<'a> Pass<'a> {
    pub fn new(lease: Lease<'a>, space: &'a mut Workspace, members: Members<'a>) -> Self {
        space.linear.begin_batch();
        let mut pass = Self { writers: members[0].state.writers(), lease, space, members };
        pass.lay_out();
        pass
    }

    pub fn width(&self) -> usize {
        self.space.width
    }

    /// The rows in use.
    pub fn tokens(&self) -> usize {
        self.members.last().map_or(0, |member| member.rows().end)
    }

    /// The length of the residual stream.
    pub fn stream_len(&self) -> usize {
        self.tokens() * self.space.width
    }

    /// Adds the update to the residual stream, through `norm` if there is one.
    pub fn add_update(&mut self, norm: Option<&RmsNorm>) {
        let len = self.stream_len();
        let residual = &mut self.space.residual[..len];
        let update = &self.space.update;
        match norm {
            Some(norm) => add_rms_norm(&self.lease, residual, update, norm),
            None => add_batch(&self.lease, residual, update),
        }
    }

    /// Lets other work have the cores, and batches join or leave. Returns whether any is there for this layer.
    pub fn begin_layer(&mut self, layer: usize) -> bool {
        for index in 0..self.members.len() {
            if let Some(suspended) = self.members[index].state.suspended.take_if(|it| it.layer == layer) {
                self.join(index, suspended);
            }
        }
        if self.tokens() == 0 {
            return false;
        }
        let has_cores = self.lease.yield_point().is_ok();
        for index in 0..self.members.len() {
            let member = &mut self.members[index];
            if member.slots.is_empty() {
                continue;
            } else if member.cancel.is_cancelled() {
                self.leave(index, DecodeError::Cancelled);
            } else if !has_cores || member.cancel.should_pause(member.has_advanced) {
                self.suspend(index, layer);
            } else {
                member.has_advanced = true;
            }
        }
        self.tokens() > 0
    }

    pub fn narrows_after_next_write(&self) -> bool {
        self.writers == 1 && self.members.iter().any(|member| member.n_outputs < member.slots.len())
    }

    /// A layer has stored what it keeps of all the tokens. After the last such layer nobody will read what becomes of
    /// a token without logits, so work on those stops. `temporaries` are those that the layer still needs, each as its
    /// number and the width of its rows.
    pub fn state_written(&mut self, temporaries: &[(usize, usize)]) {
        if self.narrows_after_next_write() {
            for (buffer, width) in self.space.carried() {
                narrow(&self.members, buffer, width);
            }
            for &(number, width) in temporaries {
                narrow(&self.members, &mut self.space.temporaries[number], width);
            }
            for member in &mut self.members {
                member.slots.start = member.slots.end - member.n_outputs.min(member.slots.len());
            }
            self.lay_out();
        }
        self.writers -= 1;
    }

    /// Has `head` fill a row of logits for each token that is left, and gives each sequence its own. Of a single row,
    /// `head` may be told the only ids that matter.
    pub fn write_logits(
        &mut self,
        vocabulary: usize,
        head: impl FnOnce(&Lease<'_>, &mut Workspace, Option<&[u32]>, &mut [f32]),
    ) {
        let tokens = self.tokens();
        if tokens == 0 {
            return;
        }
        if let Some(only) = self.members.iter_mut().find(|member| member.slots.len() == tokens) {
            return head(&self.lease, self.space, only.among, only.logits);
        }
        let mut all = mem::take(&mut self.space.logits);
        all.resize(all.len().max(tokens * vocabulary), 0.0);
        head(&self.lease, self.space, None, &mut all[..tokens * vocabulary]);
        for member in self.members.iter_mut().filter(|member| !member.slots.is_empty()) {
            member.logits.copy_from_slice(&all[member.span(vocabulary)]);
        }
        self.space.logits = all;
    }

    fn join(&mut self, index: usize, suspended: Suspended) {
        self.resize(index, suspended.n_rows);
        let member = &mut self.members[index];
        for ((buffer, width), rows) in self.space.carried().into_iter().zip(&suspended.rows) {
            buffer[member.span(width)].copy_from_slice(rows);
        }
        member.stage = Stage::Running;
        self.writers = suspended.writers;
    }

    fn suspend(&mut self, index: usize, layer: usize) {
        let member = &mut self.members[index];
        // Before the first layer there is nothing to lose.
        if layer > 0 {
            member.state.suspended = Some(Suspended {
                ids: member.ids.to_vec(),
                n_outputs: member.n_outputs,
                layer,
                writers: self.writers,
                n_rows: member.slots.len(),
                rows: self.space.carried().map(|(buffer, width)| buffer[member.span(width)].to_vec()),
            });
        }
        self.leave(index, DecodeError::Paused);
    }

    fn leave(&mut self, index: usize, reason: DecodeError) {
        self.resize(index, 0);
        self.members[index].stage = Stage::Left(reason);
    }

    /// Gives a member `rows` rows of unspecified content, and moves those of the later members to match.
    fn resize(&mut self, index: usize, rows: usize) {
        let tokens = self.tokens();
        let member = &mut self.members[index];
        let old = member.rows();
        for (buffer, width) in self.space.carried() {
            buffer.copy_within(old.end * width..tokens * width, (old.start + rows) * width);
        }
        member.slots.start = member.slots.end - rows;
        self.lay_out();
    }

    /// Numbers the rows, and sets their RoPE positions.
    fn lay_out(&mut self) {
        let mut rows = 0;
        for member in &mut self.members {
            member.first_row = rows;
            rows += member.slots.len();
        }
        for rotation in &mut self.space.rotations {
            rotation.set(rows, |row, axis| {
                let (member, slot) = Member::at(&self.members, row);
                member.state.spans.position(slot, axis)
            });
        }
    }
}

/// Moves the rows of the tokens that get logits to the front of `buffer`.
fn narrow(members: &[Member<'_>], buffer: &mut [f32], width: usize) {
    let mut to = 0;
    for member in members {
        let Range { start, end } = member.span(width);
        let kept = start.max(end.saturating_sub(member.n_outputs * width))..end;
        buffer.copy_within(kept.clone(), to);
        to += kept.len();
    }
}
