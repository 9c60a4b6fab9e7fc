//! From an image's file to the pixels that an encoder takes, and the text that stands around them in a prompt.

mod decode;
mod family;
mod file;
mod jpeg;
mod portable;
mod preprocessor;
mod resize;
#[cfg(test)]
mod tests;

pub use image::RgbImage as Pixels;

pub use self::decode::{LEAST_DECODING_BYTES, MOST_DECODING_BYTES, Undecodable, decode, upright_size};
pub use self::family::{Family, projector_beside};
pub use self::file::{Image, ImageError, MAX_IMAGE_BYTES};
pub use self::portable::{Portable, portable};
pub use self::preprocessor::{ImagePreprocessor, Piece, Tiling};

/// Of pixels, patches, tokens or tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    pub fn square(side: usize) -> Self {
        Self { width: side, height: side }
    }

    pub fn of(pixels: &Pixels) -> Self {
        Self { width: pixels.width() as usize, height: pixels.height() as usize }
    }

    pub fn area(self) -> usize {
        self.width * self.height
    }

    pub fn map(self, op: impl Fn(usize) -> usize) -> Self {
        Self { width: op(self.width), height: op(self.height) }
    }
}
