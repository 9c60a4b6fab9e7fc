//! How an image is scaled and cut into tiles, each of which is encoded on its own.
//!
//! The sizes are those of each family's processor in transformers, given the same limit.

use image::imageops;

use super::resize::{Filter, resize};
use super::{Family, Pixels, Size};

/// What a projector takes, and how much of it an image may cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImagePreprocessor {
    pub family: Family,
    /// The pixels along a token's side.
    pub unit: usize,
    /// The tokens along the side of a tile, for the families whose tiles are square.
    pub side: usize,
    /// SmolVLM scales every image to this many tiles along its longer side, if it may.
    pub tiles: usize,
    /// Qwen enlarges an image that would have fewer.
    pub least_tokens: usize,
    pub most_tokens: usize,
    /// The one grid of tokens that a compiled encoder takes. Every image is stretched to it.
    pub fixed_grid: Option<Size>,
}

/// What becomes of an image of one size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tiling {
    family: Family,
    /// The sizes that it is scaled to, one after the other.
    steps: Vec<Size>,
    /// The tiles that it is then cut into, if any. One more, of the whole image, follows them.
    tiles: Option<Size>,
    /// The tokens of each tile.
    pub grid: Size,
    unit: usize,
}

/// A part of what stands for an image in a prompt.
#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    /// With tokens spelled out.
    Markup(String),
    /// The next tile.
    Tile,
}

impl ImagePreprocessor {
    /// For a compiled Qwen encoder.
    pub fn fixed(grid: Size, unit: usize) -> Self {
        let tokens = grid.area();
        let fixed_grid = Some(grid);
        Self { family: Family::Qwen, unit, side: 0, tiles: 1, least_tokens: tokens, most_tokens: tokens, fixed_grid }
    }

    /// The tokens of the largest tile.
    pub fn tile_tokens(&self) -> usize {
        if matches!(self.family, Family::Qwen | Family::Gemma4) { self.most_tokens } else { self.side * self.side }
    }

    pub fn lay_out(&self, size: Size) -> Tiling {
        let whole = |grid: Size| {
            let steps = vec![grid.map(|tokens| tokens * self.unit)];
            Tiling { family: self.family, steps, tiles: None, grid, unit: self.unit }
        };
        let square = whole(Size::square(self.side));
        match self.family {
            Family::Gemma => square,
            Family::Gemma4 => whole(self.largest_grid(size)),
            Family::Qwen => whole(self.fixed_grid.unwrap_or_else(|| self.smart_resize(size))),
            Family::SmolVlm => {
                let tile = self.side * self.unit;
                let tiled = |count: usize| {
                    let scaled = with_longer_side(size, count * tile);
                    let tiles = scaled.map(|pixels| pixels.div_ceil(tile));
                    let steps = vec![scaled, tiles.map(|count| count * tile)];
                    Tiling { steps, tiles: (count > 1).then_some(tiles), ..square.clone() }
                };
                let fitting = (2..=self.tiles).rev().map(tiled).find(|tiling| tiling.tokens() <= self.most_tokens);
                fitting.unwrap_or_else(|| tiled(1))
            }
        }
    }

    /// Keeps the image's shape, and enlarges or shrinks it to as many tokens as it may have.
    fn largest_grid(&self, size: Size) -> Size {
        let factor = ((self.most_tokens * self.unit * self.unit) as f64 / size.area() as f64).sqrt();
        size.map(|pixels| ((factor * pixels as f64 / self.unit as f64) as usize).clamp(1, self.most_tokens))
    }

    /// Keeps the image's shape, and its size too if that is within bounds.
    fn smart_resize(&self, size: Size) -> Size {
        let unit = self.unit as f64;
        let excess = |tokens: usize| (size.area() as f64 / (tokens * self.unit * self.unit) as f64).sqrt();
        let least = self.least_tokens.min(self.most_tokens);
        let mut grid = size.map(|pixels| (pixels as f64 / unit).round_ties_even() as usize);
        if grid.area() < least {
            grid = size.map(|pixels| (pixels as f64 / excess(least) / unit).ceil() as usize);
        }
        if grid.area() > self.most_tokens {
            grid = size.map(|pixels| (pixels as f64 / excess(self.most_tokens) / unit) as usize);
        }
        // A strip whose shorter side had to be raised to one token is squeezed.
        grid.map(|tokens| tokens.clamp(1, self.most_tokens))
    }
}

/// The other side keeps the shape, and is made even.
fn with_longer_side(size: Size, longer: usize) -> Size {
    let shape = size.width as f64 / size.height as f64;
    let even = |pixels: f64| (pixels as usize).next_multiple_of(2).clamp(1, longer);
    if size.width >= size.height {
        Size { width: longer, height: even(longer as f64 / shape) }
    } else {
        Size { width: even(longer as f64 * shape), height: longer }
    }
}

impl Tiling {
    pub fn tile_count(&self) -> usize {
        self.tiles.map_or(0, Size::area) + 1
    }

    /// Of all the tiles, without the markup around them.
    pub fn tokens(&self) -> usize {
        self.tile_count() * self.grid.area()
    }

    pub fn pieces(&self) -> Vec<Piece> {
        let [open, close] = self.family.delimiters();
        let around = |before: String, after: String| [Piece::Markup(before), Piece::Tile, Piece::Markup(after)];
        match self.family {
            Family::Qwen | Family::Gemma4 => around(open.into(), close.into()).into(),
            Family::Gemma => around(format!("\n\n{open}"), format!("{close}\n\n")).into(),
            Family::SmolVlm => {
                let Size { width, height } = self.tiles.unwrap_or(Size::square(0));
                let tile = |(row, column)| {
                    let after = if column == width { "\n" } else { "" };
                    around(format!("{open}<row_{row}_col_{column}>"), after.into())
                };
                let places = (1..=height).flat_map(|row| (1..=width).map(move |column| (row, column)));
                let gap = if self.tiles.is_some() { "\n" } else { "" };
                places.flat_map(tile).chain(around(format!("{gap}{open}<global-img>"), close.into())).collect()
            }
        }
    }

    /// The tiles, in the order of [`pieces`](Self::pieces).
    pub fn cut(&self, pixels: Pixels) -> Vec<Pixels> {
        let filter = match self.family {
            Family::SmolVlm => Filter::Lanczos,
            Family::Qwen | Family::Gemma4 => Filter::Bicubic,
            Family::Gemma => Filter::Bilinear,
        };
        let scaled = self.steps.iter().fold(pixels, |pixels, size| resize(pixels, *size, filter));
        let size = self.grid.map(|tokens| tokens * self.unit);
        let split = self.tiles.unwrap_or(Size::square(0));
        let tile = |index: usize| {
            let [x, y] = [index % split.width * size.width, index / split.width * size.height].map(|at| at as u32);
            imageops::crop_imm(&scaled, x, y, size.width as u32, size.height as u32).to_image()
        };
        let mut tiles: Vec<_> = (0..split.area()).map(tile).collect();
        tiles.push(resize(scaled, size, filter));
        tiles
    }
}
