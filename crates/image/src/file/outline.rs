//! Walks an image's segments from its signature to its end marker.
//!
//! Decoders fill in what a truncated JPEG lacks with grey, and a model would describe that.

pub const JPEG: &[u8] = b"\xff\xd8\xff";
pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";

#[derive(Debug, PartialEq, Eq)]
pub enum Flaw {
    Unknown,
    Truncated,
    Damaged,
    Oversized(u32, u32),
}

/// `fits` judges the width and the height. Whatever follows the end marker is ignored, as cameras pad their frames.
///
/// Returns how many DCT coefficients a decoder must hold at once: all of them for a JPEG in several scans, else none.
pub fn check(bytes: &[u8], fits: impl Fn(u32, u32) -> bool) -> Result<u64, Flaw> {
    let size = |width, height| match (width, height) {
        (0, _) | (_, 0) => Err(Flaw::Damaged),
        _ if fits(width, height) => Ok(()),
        _ => Err(Flaw::Oversized(width, height)),
    };
    match bytes.strip_prefix(PNG) {
        Some(chunks) => png(chunks, size).map(|()| 0),
        None if bytes.starts_with(JPEG) => jpeg(&bytes[2..], size),
        None => Err(Flaw::Unknown),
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

fn jpeg(mut rest: &[u8], size: impl Fn(u32, u32) -> Result<(), Flaw>) -> Result<u64, Flaw> {
    const START_OF_SCAN: u8 = 0xda;
    const PROGRESSIVE: u8 = 0xc2;
    const END: u8 = 0xd9;
    let (mut samples, mut scans, mut is_progressive) = (None, 0, false);
    loop {
        // Within a scan, 0xff is followed only by a stuffed zero or by a restart marker.
        let is_marker = |pair: &[u8]| pair[0] == 0xff && !matches!(pair[1], 0 | 1 | 0xd0..=0xd8 | 0xff);
        let at = rest.windows(2).position(is_marker).ok_or(Flaw::Truncated)?;
        let marker = take(&mut rest, at + 2)?[at + 1];
        if marker == END {
            let samples = samples.filter(|_| scans > 0).ok_or(Flaw::Damaged)?;
            return Ok(if is_progressive || scans > 1 { samples } else { 0 });
        }
        // Skipping a segment whole also skips the end marker of any thumbnail in it.
        let len = number(&mut rest, 2)?.checked_sub(2).ok_or(Flaw::Damaged)?;
        match (marker, take(&mut rest, len as usize)?) {
            (0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf, &[_, h0, h1, w0, w1, _, ref components @ ..]) => {
                let (width, height) = (u16::from_be_bytes([w0, w1]), u16::from_be_bytes([h0, h1]));
                size(width.into(), height.into())?;
                samples = samples.max(Some(count_samples(u64::from(width) * u64::from(height), components)));
                is_progressive |= marker == PROGRESSIVE;
            }
            (START_OF_SCAN, _) if samples.is_some() => scans += 1,
            _ => {}
        }
    }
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
