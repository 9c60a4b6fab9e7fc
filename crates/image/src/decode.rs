//! JPEG and PNG files to upright RGB.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageReader, Limits, Rgb};

use super::{Pixels, Size};
use crate::Image;

/// The largest image with four bytes a pixel.
const MAX_DECODED_BYTES: u64 = 128 << 20;
/// Decoding a frame of five megapixels takes no more, even if it is progressive.
pub const LEAST_DECODING_BYTES: u64 = 48 << 20;
/// Nor does any image within the limits take more than this.
pub const MOST_DECODING_BYTES: u64 = 416 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecodable {
    #[error("would take more than {MAX_DECODED_BYTES} bytes to decode")]
    TooLarge,
    #[error("would take {} MiB to decode, and this board's memory budget has {} MiB for that", needed.div_ceil(1 << 20), budget >> 20)]
    OverBudget { needed: u64, budget: u64 },
    #[error("cannot be decoded with the memory that is free just now")]
    OutOfMemory,
    #[error("is of a rare kind, such as an arithmetic-coded or a 12-bit JPEG")]
    Unsupported,
    #[error("is damaged")]
    Damaged,
}

impl From<ImageError> for Undecodable {
    fn from(error: ImageError) -> Self {
        match error {
            ImageError::Limits(_) => Self::TooLarge,
            ImageError::Unsupported(_) => Self::Unsupported,
            _ => Self::Damaged,
        }
    }
}

/// The size that [`decode`] would give. It reads only the headers.
pub fn upright_size(image: &Image) -> Result<Size, Undecodable> {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    let mut decoder = open(image)?;
    let (width, height) = (decoder.dimensions().0 as usize, decoder.dimensions().1 as usize);
    Ok(match decoder.orientation()? {
        Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => Size { width: height, height: width },
        _ => Size { width, height },
    })
}

/// Turns the image as its EXIF data says, and lays what is transparent on white. It takes no more than `budget` bytes.
pub fn decode(image: &Image, budget: u64) -> Result<Pixels, Undecodable> {
    let mut decoder = open(image)?;
    let needed = peak_bytes(image, &decoder);
    if needed > budget {
        return Err(Undecodable::OverBudget { needed, budget });
    }
    // When an allocation fails, the decoders abort or blame the file. This one touches no page.
    let mut probe = Vec::<u8>::new();
    probe.try_reserve_exact(needed as usize).map_err(|_| Undecodable::OutOfMemory)?;
    drop(std::hint::black_box(probe));

    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    if image.color().has_alpha() {
        let rgba = image.into_rgba8();
        image = Pixels::from_fn(rgba.width(), rgba.height(), |x, y| on_white(rgba.get_pixel(x, y).0)).into();
    }
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}

/// Beside the decoded image there are first its coefficients, and later one copy of it in other colours or turned.
fn peak_bytes(image: &Image, decoder: &impl ImageDecoder) -> u64 {
    let (width, height) = decoder.dimensions();
    let copy = u64::from(width) * u64::from(height) * if decoder.color_type().has_alpha() { 4 } else { 3 };
    let coefficients = image.coefficients() * size_of::<i16>() as u64;
    (decoder.total_bytes() + coefficients).max(decoder.total_bytes().max(copy) + copy) + image.bytes().len() as u64
}

fn open(image: &Image) -> Result<impl ImageDecoder, Undecodable> {
    let mut reader = ImageReader::new(Cursor::new(image.bytes())).with_guessed_format().map_err(ImageError::from)?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    reader.limits(limits);
    let decoder = reader.into_decoder()?;
    if decoder.total_bytes() > MAX_DECODED_BYTES { Err(Undecodable::TooLarge) } else { Ok(decoder) }
}

fn on_white([red, green, blue, alpha]: [u8; 4]) -> Rgb<u8> {
    Rgb([red, green, blue].map(|value| 255 - ((u32::from(255 - value) * u32::from(alpha) + 127) / 255) as u8))
}
