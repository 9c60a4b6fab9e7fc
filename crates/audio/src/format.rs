//! Tells a file's format from its first bytes.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Wav,
    Flac,
    Mp3,
    /// One that browsers or phones record, by its name in a message.
    Other(&'static str),
}

pub fn identify(bytes: &[u8]) -> Option<Format> {
    let has = |at: usize, tag: &[u8]| bytes.get(at..).is_some_and(|rest| rest.starts_with(tag));
    Some(match bytes {
        // A length of text bytes alone would be over 500 MB.
        [b'R', b'I', b'F', b'F', size @ ..] if has(8, b"WAVE") && !size[..4].iter().all(is_text) => Format::Wav,
        _ if has(0, b"RF64\xff\xff\xff\xffWAVE") => Format::Wav,
        [b'f', b'L', b'a', b'C', 0 | 0x80, ..] => Format::Flac,
        [b'I', b'D', b'3', 2..=4, ..] => Format::Mp3,
        [0xff, 0xf1 | 0xf9, ..] => Format::Other("AAC"),
        // The sync word of layer III.
        [0xff, second, ..] if second & 0xe6 == 0xe2 => Format::Mp3,
        _ if has(0, b"OggS\0") => Format::Other("Ogg (Opus or Vorbis)"),
        [0x1a, 0x45, 0xdf, 0xa3, ..] => Format::Other("WebM"),
        // Photos in HEIF and AVIF have the same container.
        [0, ..] if has(4, b"ftyp") && [b"M4A", b"mp4", b"iso", b"3gp", b"qt "].iter().any(|brand| has(8, *brand)) => {
            Format::Other("MP4 or M4A")
        }
        [b'F', b'O', b'R', b'M', 0..=8, ..] if has(8, b"AIF") => Format::Other("AIFF"),
        _ if has(0, b"caff\0") => Format::Other("CAF"),
        _ if (has(0, b"#!AMR\n") || has(0, b"#!AMR-WB\n")) && str::from_utf8(bytes).is_err() => Format::Other("AMR"),
        _ => return None,
    })
}

fn is_text(byte: &u8) -> bool {
    byte.is_ascii_graphic() || *byte == b' '
}

/// Whether `bytes` are an audio file rather than text or an image, even a truncated one or one of a format that cannot
/// be read.
pub fn is_audio(bytes: &[u8]) -> bool {
    identify(bytes).is_some()
}
