//! How vocabularies write a token's bytes as printable text.

use std::borrow::Cow;

use super::Alphabet;

/// SentencePiece's sign for a space.
pub const SPACE_MARK: char = '▁';

/// The bytes that a token of a vocabulary or a side of a merge stands for.
pub fn decode(alphabet: Alphabet, text: &str) -> Cow<'_, [u8]> {
    match alphabet {
        _ if text.is_ascii() => text.as_bytes().into(),
        Alphabet::Characters if text.contains(SPACE_MARK) => text.replace(SPACE_MARK, " ").into_bytes().into(),
        Alphabet::Characters => text.as_bytes().into(),
        // A token with a character outside the alphabet was added as plain text.
        Alphabet::Bytes => text.chars().map(byte_of).collect::<Option<_>>().map_or(text.as_bytes().into(), Cow::Owned),
    }
}

/// The byte of a fallback token such as `<0x0A>`.
pub fn decode_fallback(text: &str) -> Option<u8> {
    u8::from_str_radix(text.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
}

/// GPT-2 writes a printable Latin-1 byte as itself, and the other 68 in their order from U+0100.
fn byte_of(character: char) -> Option<u8> {
    let byte = match u32::from(character) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => code,
        code @ 0x100..=0x120 => code - 0x100,
        code @ 0x121..=0x142 => code - 0x121 + 0x7f,
        0x143 => 0xad,
        _ => return None,
    };
    Some(byte as u8)
}
