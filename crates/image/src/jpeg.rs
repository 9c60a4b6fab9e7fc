//! Decodes a JPEG's scans strictly. A lenient decoder fills what they lack with grey, which a model would describe.

use std::borrow::Cow;

use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::{Image, Pixels, Undecodable};

const END_MARKER: &[u8] = b"\xff\xd9";

pub fn decode(image: &Image, width: u32, height: u32) -> Result<Pixels, Undecodable> {
    let file = if image.outline.lacks_end { Cow::Owned(with_end(image.bytes())) } else { Cow::Borrowed(image.bytes()) };
    let options = DecoderOptions::default().jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(&*file), options.set_strict_mode(false));
    // Cameras take liberties in their headers, which harm no pixel.
    decoder.decode_headers()?;
    decoder.set_options(options.set_strict_mode(true));
    let mut pixels = Pixels::new(width, height);
    decoder.decode_into(&mut pixels)?;
    Ok(pixels)
}

/// The zeros that pad a frame would decode as pixels, so only as many stay as a scan commonly ends with.
fn with_end(file: &[u8]) -> Vec<u8> {
    const KEPT_ZEROS: usize = 2;
    let padding = file.iter().rev().take_while(|byte| **byte == 0).count().saturating_sub(KEPT_ZEROS);
    [&file[..file.len() - padding], END_MARKER].concat()
}

impl From<DecodeErrors> for Undecodable {
    fn from(error: DecodeErrors) -> Self {
        match error {
            DecodeErrors::Unsupported(_) => Self::Unsupported,
            _ => Self::Damaged,
        }
    }
}
