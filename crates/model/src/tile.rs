//! Image tiles and their embeddings, as a text model takes them.

use std::ops::Range;
use std::sync::Arc;

use promptd_image::{Family, Size};

/// What an encoder makes of one tile.
#[derive(Debug)]
pub struct TileEmbeddings {
    pub(super) family: Family,
    /// Whether its tokens see each other in the text model.
    pub(super) is_bidirectional: bool,
    /// Its tokens, which are read row by row.
    pub(super) grid: Size,
    pub(super) width: usize,
    /// A row of `width` for each token, and as much again for each DeepStack layer.
    pub values: Vec<f32>,
}

impl TileEmbeddings {
    /// For a text model that reads it causally.
    pub fn new(family: Family, grid: Size, width: usize, values: Vec<f32>) -> Self {
        Self { family, is_bidirectional: false, grid, width, values }
    }

    pub fn tokens(&self) -> usize {
        self.grid.area()
    }

    /// A row for each token.
    pub fn embeddings(&self) -> &[f32] {
        &self.values[..self.tokens() * self.width]
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.values[..])
    }

    /// The rows that each token has.
    pub(super) fn depth(&self) -> usize {
        self.values.len() / self.embeddings().len()
    }
}

/// A tile in its place in a conversation.
#[derive(Clone, Debug)]
pub struct Tile {
    /// Its first.
    pub slot: usize,
    pub embedded: Arc<TileEmbeddings>,
}

impl Tile {
    pub fn slots(&self) -> Range<usize> {
        self.slot..self.slot + self.embedded.tokens()
    }

    /// The row at `depth` of the token in `slot`, if that belongs to one of `tiles`, which are in order.
    pub fn row(tiles: &[Self], slot: usize, depth: usize) -> Option<&[f32]> {
        let tile = tiles.get(tiles.partition_point(|tile| tile.slots().end <= slot))?;
        let TileEmbeddings { grid, width, values, .. } = &*tile.embedded;
        Some(&values[(depth * grid.area() + slot.checked_sub(tile.slot)?) * width..][..*width])
    }
}
