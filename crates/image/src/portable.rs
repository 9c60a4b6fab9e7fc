//! An image for another program to decode, which may know only JPEG and PNG, and nothing of EXIF or transparency.

use std::borrow::Cow;
use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::metadata::Orientation;
use image::{ImageDecoder, ImageFormat};

use super::decode::open;
use super::{Image, Undecodable, decode};

const JPEG_QUALITY: u8 = 92;

pub struct Portable<'a> {
    pub media_type: &'static str,
    pub bytes: Cow<'a, [u8]>,
}

/// The file itself if that will do. Any other is decoded within `budget` bytes, and encoded anew.
pub fn portable(image: &Image, budget: u64) -> Result<Portable<'_>, Undecodable> {
    let mut decoder = open(image)?;
    let is_plain = decoder.orientation()? == Orientation::NoTransforms && !decoder.color_type().has_alpha();
    drop(decoder);
    if is_plain && matches!(image.format, ImageFormat::Jpeg | ImageFormat::Png) {
        return Ok(Portable { media_type: image.format.to_mime_type(), bytes: image.bytes().into() });
    }
    let pixels = decode(image, budget)?;
    let mut bytes = Vec::new();
    // A photograph would be many times larger as a PNG.
    let format = match image.format {
        ImageFormat::Jpeg | ImageFormat::WebP => {
            pixels.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY))?;
            ImageFormat::Jpeg
        }
        _ => {
            pixels.write_to(&mut Cursor::new(&mut bytes), ImageFormat::Png)?;
            ImageFormat::Png
        }
    };
    Ok(Portable { media_type: format.to_mime_type(), bytes: bytes.into() })
}
