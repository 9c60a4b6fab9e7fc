//! Walks the segments of a JPEG, a PNG or a WebP, to find on arrival what is cut off or too large.

use image::ImageFormat;

#[derive(Debug, PartialEq, Eq)]
pub enum Flaw {
    Truncated,
    Damaged,
    Oversized(u32, u32),
}

#[derive(Clone, Copy, Default)]
pub struct Outline {
    /// How many DCT coefficients a decoder must hold at once: all of them for a JPEG in several scans, else none.
    pub coefficients: u64,
    /// A JPEG with all its scans and no end marker. Only decoding shows whether the last scan is whole.
    pub lacks_end: bool,
    pub is_animated: bool,
}

/// `fits` judges the width and the height. Whatever follows the end is ignored, as cameras pad their frames.
pub fn check(format: ImageFormat, bytes: &[u8], fits: impl Fn(u32, u32) -> bool) -> Result<Outline, Flaw> {
    let size = |width, height| match (width, height) {
        (0, _) | (_, 0) => Err(Flaw::Damaged),
        _ if fits(width, height) => Ok(()),
        _ => Err(Flaw::Oversized(width, height)),
    };
    match format {
        ImageFormat::Jpeg => jpeg(&bytes[2..], size),
        ImageFormat::Png => png(&bytes[8..], size).map(|()| Outline::default()),
        ImageFormat::WebP => webp(bytes),
        // Their decoders check every size before they allocate.
        _ => Ok(Outline::default()),
    }
}

fn png(mut rest: &[u8], size: impl Fn(u32, u32) -> Result<(), Flaw>) -> Result<(), Flaw> {
    const CHECKSUM_BYTES: usize = 4;
    let (mut has_size, mut has_pixels) = (false, false);
    loop {
        let len = number(&mut rest, 4)? as usize;
        let kind = take(&mut rest, 4)?;
        let mut body = take(&mut rest, len)?;
        take(&mut rest, CHECKSUM_BYTES)?;
        match kind {
            b"IHDR" if !has_size && len >= 8 => size(number(&mut body, 4)?, number(&mut body, 4)?)?,
            _ if !has_size => return Err(Flaw::Damaged),
            b"IDAT" => has_pixels = true,
            b"IEND" => return if has_pixels { Ok(()) } else { Err(Flaw::Damaged) },
            _ => {}
        }
        has_size = true;
    }
}

fn jpeg(mut rest: &[u8], size: impl Fn(u32, u32) -> Result<(), Flaw>) -> Result<Outline, Flaw> {
    const START_OF_SCAN: u8 = 0xda;
    const PROGRESSIVE: u8 = 0xc2;
    const END: u8 = 0xd9;
    const BLOCK: usize = 64;
    let (mut samples, mut scans, mut is_progressive) = (None, 0, false);
    // The coefficients of one block of each component whose last bit no scan has brought yet.
    let mut missing = 0;
    let lacks_end = loop {
        // Within a scan, 0xff is followed only by a stuffed zero or by a restart marker.
        let is_marker = |pair: &[u8]| pair[0] == 0xff && !matches!(pair[1], 0 | 1 | 0xd0..=0xd8 | 0xff);
        let Some(at) = rest.windows(2).position(is_marker) else { break true };
        let marker = take(&mut rest, at + 2)?[at + 1];
        if marker == END {
            break false;
        }
        // Skipping a segment whole also skips the end marker of any thumbnail in it.
        let len = number(&mut rest, 2)?.checked_sub(2).ok_or(Flaw::Damaged)?;
        match (marker, take(&mut rest, len as usize)?) {
            (0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf, &[_, h0, h1, w0, w1, _, ref components @ ..]) => {
                let (width, height) = (u16::from_be_bytes([w0, w1]), u16::from_be_bytes([h0, h1]));
                size(width.into(), height.into())?;
                samples = samples.max(Some(count_samples(u64::from(width) * u64::from(height), components)));
                is_progressive |= marker == PROGRESSIVE;
                missing = components.len() / 3 * BLOCK;
            }
            (START_OF_SCAN, &[components, .., first, last, bits]) if samples.is_some() => {
                scans += 1;
                let finished = match (is_progressive, bits & 15) {
                    (false, _) => BLOCK,
                    (true, 0) => (first..=last).len(),
                    (true, _) => 0,
                };
                missing = missing.saturating_sub(usize::from(components) * finished);
            }
            _ => {}
        }
    };
    if missing > 0 || lacks_end && scans == 0 {
        return Err(Flaw::Truncated);
    }
    let samples = samples.filter(|_| scans > 0).ok_or(Flaw::Damaged)?;
    let coefficients = if is_progressive || scans > 1 { samples } else { 0 };
    Ok(Outline { coefficients, lacks_end, is_animated: false })
}

/// The decoder allocates what a chunk or a lossy frame claims before it compares that with the file or the canvas.
fn webp(mut rest: &[u8]) -> Result<Outline, Flaw> {
    const FRAME_HEADER_BYTES: usize = 16;
    let mut next = Some(riff_chunk(&mut rest)?.1.get(4..).unwrap_or_default());
    let mut canvas = None;
    let mut is_animated = false;
    while let Some(mut rest) = next.take() {
        while !rest.is_empty() {
            match riff_chunk(&mut rest)? {
                (b"VP8X", body) if body.len() >= 10 && canvas.is_none() => {
                    canvas = Some([4, 7].map(|at| little_endian(&body[at..at + 3]) + 1));
                }
                // Only the first frame is decoded.
                (b"ANMF", body) if !is_animated => {
                    is_animated = true;
                    next = Some(body.get(FRAME_HEADER_BYTES..).ok_or(Flaw::Damaged)?);
                }
                // A VP8 key frame, which the decoder takes for one under any name.
                (_, &[_, _, _, 0x9d, 0x01, 0x2a, w0, w1, h0, h1, ..]) => {
                    let [width, height] = [[w0, w1], [h0, h1]].map(|side| little_endian(&side) & 0x3fff);
                    if canvas.is_some_and(|[most_width, most_height]| width > most_width || height > most_height) {
                        return Err(Flaw::Damaged);
                    }
                }
                _ => {}
            }
        }
    }
    Ok(Outline { is_animated, ..Outline::default() })
}

/// Its kind and its body.
fn riff_chunk<'a>(rest: &mut &'a [u8]) -> Result<(&'a [u8], &'a [u8]), Flaw> {
    let kind = take(rest, 4)?;
    let len = little_endian(take(rest, 4)?) as usize;
    let body = take(rest, len)?;
    *rest = rest.get(len % 2..).unwrap_or_default();
    Ok((kind, body))
}

/// The second of each component's three bytes has its two sampling factors. The densest has a sample for each pixel.
fn count_samples(pixels: u64, components: &[u8]) -> u64 {
    let densities = components.chunks_exact(3).map(|component| u64::from((component[1] >> 4) * (component[1] & 15)));
    pixels * densities.clone().sum::<u64>() / densities.max().unwrap_or(1).max(1)
}

fn take<'a>(rest: &mut &'a [u8], len: usize) -> Result<&'a [u8], Flaw> {
    rest.split_off(..len).ok_or(Flaw::Truncated)
}

/// Big-endian.
fn number(rest: &mut &[u8], len: usize) -> Result<u32, Flaw> {
    Ok(take(rest, len)?.iter().fold(0, |number, byte| number << 8 | u32::from(*byte)))
}

fn little_endian(bytes: &[u8]) -> u32 {
    bytes.iter().rfold(0, |number, byte| number << 8 | u32::from(*byte))
}
