//! The hidden states that a prediction layer works from.

/// A row for each of some slots that follow each other.
#[derive(Default)]
pub struct Hidden {
    first_slot: usize,
    width: usize,
    rows: Vec<f32>,
}

impl Hidden {
    /// Replaces all rows, and returns the new ones.
    pub fn set(&mut self, first_slot: usize, width: usize, rows: &[f32]) -> &mut [f32] {
        (self.first_slot, self.width) = (first_slot, width);
        rows.clone_into(&mut self.rows);
        &mut self.rows
    }

    pub fn row(&self, slot: usize) -> Option<&[f32]> {
        self.rows.chunks(self.width.max(1)).nth(slot.checked_sub(self.first_slot)?)
    }
}
