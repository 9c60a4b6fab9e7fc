//! Tells an image's format from its first bytes, and an image from text that begins alike.

use image::codecs::pnm::PnmDecoder;
use image::{ImageDecoder, ImageFormat};

pub const NAMES: &str = "a JPEG, PNG, WebP, GIF, BMP, TIFF or PNM";
/// Enough for [`identify`].
pub const SIGNATURE_BYTES: usize = 18;

pub fn identify(head: &[u8]) -> Option<ImageFormat> {
    Some(match head {
        [0xff, 0xd8, 0xff, ..] => ImageFormat::Jpeg,
        _ if head.starts_with(b"\x89PNG\r\n\x1a\n") => ImageFormat::Png,
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => ImageFormat::WebP,
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => ImageFormat::Gif,
        // Two letters prove little, so the size of the second header counts too.
        [b'B', b'M', ..] if matches!(head.get(14..18), Some([12..=124, 0, 0, 0])) => ImageFormat::Bmp,
        [b'I', b'I', b'*', 0, ..] | [b'M', b'M', 0, b'*', ..] => ImageFormat::Tiff,
        [b'P', b'5' | b'6', b' ' | b'\n' | b'\r', ..] => ImageFormat::Pnm,
        _ => return None,
    })
}

/// Whether `bytes` are an image, whole or not, rather than text.
pub fn is_image(bytes: &[u8]) -> bool {
    let is_control = |c: char| c.is_ascii_control() && !c.is_ascii_whitespace();
    let is_text = || str::from_utf8(bytes).is_ok_and(|text| !text.trim_end_matches('\0').contains(is_control));
    match identify(bytes) {
        // All the pixels of a dull frame can be letters.
        Some(ImageFormat::Pnm) if is_text() => PnmDecoder::new(bytes).is_ok_and(|decoder| {
            let len = bytes.len() as u64;
            (len / 2..len).contains(&decoder.total_bytes())
        }),
        Some(_) => !is_text(),
        None => false,
    }
}
