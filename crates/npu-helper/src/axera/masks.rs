//! A graph's auxiliary inputs: position ids, and causal or sliding-window attention masks.

use super::protocol::{Role, VALUE};
use super::shapes::{INDEX, Shape};

const VISIBLE: [u8; VALUE] = 0x0000_u16.to_le_bytes();
/// -65536 in bf16.
const HIDDEN: [u8; VALUE] = 0xC780_u16.to_le_bytes();
/// 1.0 in bf16.
const OPEN: [u8; VALUE] = 0x3F80_u16.to_le_bytes();

/// All that the contents of such an input depend on, besides the batch. Equal ones share one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AuxInput {
    /// A row of positions, repeated for each axis of the rotary embedding.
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

    /// Fills `out` for `tokens` that follow `n_past` earlier ones.
    pub fn fill(self, n_past: usize, tokens: usize, out: &mut [u8]) {
        match self {
            Self::Positions { width } => {
                for (slot, out) in (0..width).cycle().zip(out.as_chunks_mut::<INDEX>().0) {
                    *out = if slot < tokens { (n_past + slot) as u32 } else { 0 }.to_le_bytes();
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
