//! Pictures for tests.

use std::io::Cursor;

use base64::Engine;
use image::{DynamicImage, ImageFormat, Rgb, RgbImage};

/// Slopes and sharp edges, which differ between the colours and with `shade`.
pub fn pattern(width: u32, height: u32, shade: u8) -> RgbImage {
    let pixel = |x: u32, y: u32| [x * 7 + y * 3, (x / 5 + y / 3) % 2 * 200, x * y / 4].map(|value| value as u8 ^ shade);
    RgbImage::from_fn(width, height, |x, y| Rgb(pixel(x, y)))
}

pub fn png(pixels: impl Into<DynamicImage>) -> Vec<u8> {
    encode(&pixels.into(), ImageFormat::Png)
}

pub fn jpeg(pixels: impl Into<DynamicImage>) -> Vec<u8> {
    encode(&pixels.into(), ImageFormat::Jpeg)
}

pub fn base64(file: &[u8]) -> String {
    base64::engine::general_purpose::STANDARD.encode(file)
}

/// The JPEG with one more segment at its start.
pub fn with_segment(jpeg: &[u8], mark: u8, body: &[u8]) -> Vec<u8> {
    [&jpeg[..2], &[0xff, mark], &(body.len() as u16 + 2).to_be_bytes(), body, &jpeg[2..]].concat()
}

/// The PNG with a header that claims another size.
pub fn claiming(png: &[u8], width: u32, height: u32) -> Vec<u8> {
    [&png[..16], &width.to_be_bytes(), &height.to_be_bytes(), &png[24..]].concat()
}

fn encode(pixels: &DynamicImage, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    pixels.write_to(&mut file, format).expect("encode the picture");
    file.into_inner()
}
