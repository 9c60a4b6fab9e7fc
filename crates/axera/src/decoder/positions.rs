//! M-RoPE positions. An image's tokens share one time, and take only as many positions as its longer side has tokens.

use promptd_image::Size;
use promptd_npu_helper::axera::protocol::AXES;

/// The first slot and the grid of each image in a sequence, in order.
#[derive(Clone, Default)]
pub struct Positions(Vec<(usize, Size)>);

impl Positions {
    /// Forgets the images that begin after the first `n_past` slots, and takes those of `new` that do.
    pub fn extend(&mut self, n_past: usize, new: impl Iterator<Item = (usize, Size)>) {
        self.0.retain(|&(start, _)| start < n_past);
        self.0.extend(new.filter(|&(start, _)| start >= n_past));
    }

    /// In time, and by row and column.
    pub fn of(&self, slot: usize) -> [u32; AXES] {
        let mut saved = 0;
        for &(start, grid) in self.0.iter().take_while(|&&(start, _)| start <= slot) {
            let token = slot - start;
            if token < grid.area() {
                return [0, token / grid.width, token % grid.width].map(|offset| (start - saved + offset) as u32);
            }
            saved += grid.area() - grid.width.max(grid.height);
        }
        [(slot - saved) as u32; AXES]
    }
}
