//! An image as a request carries it: a file of a known format and of a size that may be decoded.

mod format;
mod outline;
#[cfg(test)]
mod tests;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use image::ImageFormat;
use twox_hash::XxHash3_128;

use self::outline::{Flaw, Outline};

pub const MAX_IMAGE_BYTES: usize = 16 << 20;
/// Room for an 8K frame, and for a photograph of 32 megapixels.
pub const MAX_PIXELS: u64 = 1 << 25;
pub const MAX_SIDE: u32 = 16_384;

/// Why a file is refused, as a whole sentence.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Invalid(String),
}

/// Clones share the bytes.
#[derive(Clone)]
pub struct Image {
    bytes: Arc<[u8]>,
    hash: u128,
    pub(crate) format: ImageFormat,
    pub(crate) outline: Outline,
}

pub fn fits(width: u32, height: u32) -> bool {
    width.max(height) <= MAX_SIDE && u64::from(width) * u64::from(height) <= MAX_PIXELS
}

impl Image {
    /// Enough of a file for [`Self::has_signature`].
    pub const SIGNATURE_BYTES: usize = format::SIGNATURE_BYTES;

    /// Checks the file's outline, and decodes none of it. `subject` names it in an error.
    pub fn new(subject: &str, bytes: &[u8]) -> Result<Self, ImageError> {
        let refuse = |kind: fn(String) -> ImageError, fault: &str| Err(kind(format!("{subject} {fault}.")));
        if bytes.len() > MAX_IMAGE_BYTES {
            return refuse(ImageError::TooLarge, &format!("is larger than the limit of {MAX_IMAGE_BYTES} bytes"));
        }
        let Some(format) = format::identify(bytes) else {
            return refuse(ImageError::Invalid, &format!("is not {} file", format::NAMES));
        };
        match outline::check(format, bytes, fits) {
            Ok(outline) => Ok(Self { bytes: bytes.into(), hash: XxHash3_128::oneshot(bytes), format, outline }),
            Err(Flaw::Truncated) => refuse(ImageError::Invalid, "is truncated"),
            Err(Flaw::Damaged) => refuse(ImageError::Invalid, "is damaged"),
            Err(Flaw::Oversized(width, height)) => refuse(
                ImageError::TooLarge,
                &format!("has {width} by {height} pixels, and may have {MAX_PIXELS} in all and {MAX_SIDE} on a side"),
            ),
        }
    }

    /// Whether a file that starts so has a known format.
    pub fn has_signature(head: &[u8]) -> bool {
        format::identify(head).is_some()
    }

    /// Whether `bytes` are an image's file, and not text that happens to start as one does.
    pub fn is_announced_by(bytes: &[u8]) -> bool {
        format::is_image(bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn hash(&self) -> u128 {
        self.hash
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Hash for Image {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(self.hash);
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Image({:032x})", self.hash)
    }
}
