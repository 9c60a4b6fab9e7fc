//! Which copy of the linear layers' state is which.
//!
//! A state cannot be wound back, so some earlier ones are kept. Each run reads one slot and writes another, which
//! makes keeping one free: it is simply not written to. For the same reason a cancelled run leaves no trace.

/// The states at the ends of this many prefill chunks are kept, the latest ones.
const SNAPSHOTS: usize = 4;

/// Two more alternate while decoding.
pub const SLOTS: usize = SNAPSHOTS + 2;

/// One more for the plain way, in which every run reads this slot and only snapshots are copied to the others.
pub const WORKING: usize = SLOTS;

#[derive(Clone, Debug, Default)]
pub struct States {
    /// `None` before the first token, when the state is all zeros.
    current: Option<usize>,
    /// Each snapshot's count of tokens and slot, in ascending order.
    snapshots: Vec<(usize, usize)>,
}

impl States {
    pub fn current(&self) -> Option<usize> {
        self.current
    }

    /// A slot for the next run to write.
    pub fn spare(&self) -> usize {
        let is_free = |&slot: &usize| self.current != Some(slot) && self.snapshots.iter().all(|kept| kept.1 != slot);
        (0..SLOTS).find(is_free).expect("there are more slots than states")
    }

    /// A run has written the spare slot, which now stands for `n_past` tokens.
    pub fn advance(&mut self, n_past: usize, keep: bool) {
        let slot = self.spare();
        self.current = Some(slot);
        if keep {
            self.snapshots.push((n_past, slot));
            self.snapshots.drain(..self.snapshots.len().saturating_sub(SNAPSHOTS));
        }
    }

    /// Goes back to the latest snapshot of at most `keep` tokens, and returns how many that has.
    pub fn rewind(&mut self, keep: usize) -> usize {
        self.snapshots.retain(|&(n_past, _)| n_past <= keep);
        self.current = self.snapshots.last().map(|&(_, slot)| slot);
        self.snapshots.last().map_or(0, |&(n_past, _)| n_past)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_is_never_written_over() {
        let mut states = States::default();
        let mut written = [0; SLOTS];
        for n_past in 1..=40 {
            written[states.spare()] = n_past;
            states.advance(n_past, n_past % 5 == 0 && n_past <= 30);
        }
        let reached =
            [39, 29, 25, 16, 14].map(|keep| (states.rewind(keep), states.current().map(|slot| written[slot])));
        assert_eq!(reached, [(30, Some(30)), (25, Some(25)), (25, Some(25)), (15, Some(15)), (0, None)]);
    }
}
