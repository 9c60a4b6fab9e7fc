//! A graph's auxiliary inputs: position ids, and causal or sliding-window attention masks.

use std::collections::BTreeMap;

use super::protocol::{AXES, Failure, Role, VALUE};
use super::runtime::{ALIGNMENT, Runtime, Span};
use super::shapes::{INDEX, Shape};

const VISIBLE: [u8; VALUE] = 0x0000_u16.to_le_bytes();
/// -65536 in bf16.
const HIDDEN: [u8; VALUE] = 0xC780_u16.to_le_bytes();
/// 1.0 in bf16.
const OPEN: [u8; VALUE] = 0x3F80_u16.to_le_bytes();

/// All that the contents of such an input depend on, besides the batch. Equal ones share one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AuxInput {
    /// A row of positions for each axis of the rotary embedding.
    Positions { width: usize },
    /// For each token, a row over the cache and then over the batch.
    Attention { width: usize, window: Option<usize> },
    /// For a linear layer: which of the batch's slots hold a token.
    Gate { width: usize },
}

impl AuxInput {
    pub fn mask(shape: &Shape, role: Role) -> Self {
        match role {
            Role::Attention { window, .. } => Self::Attention { width: shape.width, window },
            Role::Linear => Self::Gate { width: shape.width },
        }
    }

    /// Fills `out` for `tokens` that follow `n_past` earlier ones. `positions` has each token's axes together.
    pub fn fill(self, n_past: usize, tokens: usize, positions: &[u8], out: &mut [u8]) {
        match self {
            Self::Positions { width } => {
                let positions = positions.as_chunks::<INDEX>().0;
                for (index, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
                    let (axis, slot) = (index / width % AXES, index % width);
                    *out = if slot < tokens { positions[slot * AXES + axis] } else { [0; INDEX] };
                }
            }
            Self::Gate { width } => {
                for (slot, out) in out.as_chunks_mut::<VALUE>().0.iter_mut().enumerate() {
                    *out = if width == 1 || slot < tokens { OPEN } else { [0; VALUE] };
                }
            }
            Self::Attention { width, window } => {
                let out = out.as_chunks_mut::<VALUE>().0;
                out.fill(HIDDEN);
                let columns = out.len() / width;
                for (slot, row) in out.chunks_exact_mut(columns).take(tokens).enumerate() {
                    let first = window.map_or(0, |window| (n_past + slot + 1).saturating_sub(window));
                    // The batch starts after all the cache's columns, however few of them are in use.
                    let (cache, batch) = row.split_at_mut(columns - width);
                    cache[first.min(n_past)..n_past].fill(VISIBLE);
                    batch[first.saturating_sub(n_past)..=slot].fill(VISIBLE);
                }
            }
        }
    }
}

/// Brings positions and masks to the device.
#[derive(Default)]
pub struct AuxInputs {
    /// For each block that layers share, the pass that last filled it and what it holds.
    uploaded: BTreeMap<usize, (u64, Vec<u8>)>,
    pass: u64,
    staged: Vec<u8>,
}

impl AuxInputs {
    pub fn begin_pass(&mut self) {
        self.pass += 1;
    }

    /// Writes all of `span`.
    pub fn upload(
        &mut self,
        runtime: &mut dyn Runtime,
        span: Span,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Failure> {
        self.staged.resize(span.bytes(), 0);
        fill(&mut self.staged);
        runtime.write(span, &self.staged)
    }

    /// Writes a whole block once in a pass, and only the part that has changed.
    pub fn update(
        &mut self,
        runtime: &mut dyn Runtime,
        span: Span,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Failure> {
        let (pass, old) = self.uploaded.entry(span.block()).or_insert_with(|| (0, vec![0; span.bytes()]));
        if *pass == self.pass {
            return Ok(());
        }
        self.staged.resize(span.bytes(), 0);
        fill(&mut self.staged);
        let lines = || old.chunks(ALIGNMENT).zip(self.staged.chunks(ALIGNMENT));
        let differs = |(old, new): (&[u8], &[u8])| old != new;
        if let (Some(first), Some(last)) = (lines().position(differs), lines().rposition(differs)) {
            let changed = first * ALIGNMENT..span.bytes().min((last + 1) * ALIGNMENT);
            runtime.write(span.part(changed.start, changed.len()), &self.staged[changed.clone()])?;
            old[changed.clone()].copy_from_slice(&self.staged[changed]);
        }
        *pass = self.pass;
        Ok(())
    }
}
