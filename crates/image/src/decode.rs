//! Image files to upright RGB. Of an animation or of several pages, only the first counts.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits, Rgb};
use tiff::tags::{CompressionMethod, Tag};

use super::file::{MAX_PIXELS, MAX_SIDE, fits};
use super::{Image, Pixels, Size, jpeg};

/// The largest image with four bytes a pixel.
const MAX_DECODED_BYTES: u64 = 128 << 20;
/// Decoding a frame of five megapixels takes no more, even if it is progressive.
pub const LEAST_DECODING_BYTES: u64 = 48 << 20;
/// Nor does any JPEG or PNG within the limits take more than this.
pub const MOST_DECODING_BYTES: u64 = 416 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecodable {
    #[error("is past a limit of {MAX_PIXELS} pixels, {MAX_SIDE} on a side and {MAX_DECODED_BYTES} bytes when decoded")]
    TooLarge,
    #[error("would take {} MiB to decode, and this board's memory budget has {} MiB for that", needed.div_ceil(1 << 20), budget >> 20)]
    OverBudget { needed: u64, budget: u64 },
    #[error("cannot be decoded with the memory that is free just now")]
    OutOfMemory,
    #[error("is of a rare kind, such as an arithmetic-coded or a 12-bit JPEG, or a JPEG inside a TIFF")]
    Unsupported,
    #[error("is truncated or damaged")]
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
    let mut image = if image.format == ImageFormat::Jpeg {
        let (width, height) = decoder.dimensions();
        drop(decoder);
        jpeg::decode(image, width, height)?.into()
    } else {
        if image.format == ImageFormat::Gif {
            // A frame can claim to be larger than its canvas.
            decoder.set_limits(at_most(scratch_bytes(image, &decoder)))?;
        }
        DynamicImage::from_decoder(decoder)?
    };
    if image.color().has_alpha() {
        let rgba = image.into_rgba8();
        image = Pixels::from_fn(rgba.width(), rgba.height(), |x, y| on_white(rgba.get_pixel(x, y).0)).into();
    }
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}

/// Beside the decoded image there is first what its decoder needs, and later one copy of it in other colours or turned.
fn peak_bytes(image: &Image, decoder: &impl ImageDecoder) -> u64 {
    let (width, height) = decoder.dimensions();
    let copy = u64::from(width) * u64::from(height) * if decoder.color_type().has_alpha() { 4 } else { 3 };
    let decoding = decoder.total_bytes() + scratch_bytes(image, decoder);
    decoding.max(decoder.total_bytes().max(copy) + copy) + image.bytes().len() as u64
}

fn scratch_bytes(image: &Image, decoder: &impl ImageDecoder) -> u64 {
    let (width, height) = decoder.dimensions();
    let pixels = u64::from(width) * u64::from(height);
    match image.format {
        // An RGBA frame and its transforms, and perhaps an alpha plane or a canvas. The data is read whole.
        ImageFormat::WebP => {
            let is_plain = !image.outline.is_animated && !decoder.color_type().has_alpha();
            pixels * if is_plain { 5 } else { 9 } + 2 * image.bytes().len() as u64
        }
        // A frame in RGBA, and its indices.
        ImageFormat::Gif => 5 * pixels,
        // The samples as they are stored, which in CMYK are a third more, and one strip.
        ImageFormat::Tiff => 3 * decoder.total_bytes(),
        _ => image.outline.coefficients * size_of::<i16>() as u64,
    }
}

pub(crate) fn open(image: &Image) -> Result<impl ImageDecoder, Undecodable> {
    if image.format == ImageFormat::Tiff && holds_jpeg(image.bytes()) {
        return Err(Undecodable::Unsupported);
    }
    let mut reader = ImageReader::with_format(Cursor::new(image.bytes()), image.format);
    reader.limits(at_most(MAX_DECODED_BYTES));
    let decoder = reader.into_decoder()?;
    match decoder.dimensions() {
        (0, _) | (_, 0) => Err(Undecodable::Damaged),
        (width, height) if fits(width, height) && decoder.total_bytes() <= MAX_DECODED_BYTES => Ok(decoder),
        _ => Err(Undecodable::TooLarge),
    }
}

fn at_most(bytes: u64) -> Limits {
    let mut limits = Limits::default();
    limits.max_alloc = Some(bytes);
    limits
}

/// No limit reaches the decoder of such a TIFF's strips.
fn holds_jpeg(tiff: &[u8]) -> bool {
    let compression =
        tiff::decoder::Decoder::new(Cursor::new(tiff)).and_then(|mut file| file.get_tag_unsigned(Tag::Compression));
    compression.is_ok_and(|method| CompressionMethod::from_u16(method) == Some(CompressionMethod::ModernJPEG))
}

fn on_white([red, green, blue, alpha]: [u8; 4]) -> Rgb<u8> {
    Rgb([red, green, blue].map(|value| 255 - ((u32::from(255 - value) * u32::from(alpha) + 127) / 255) as u8))
}
