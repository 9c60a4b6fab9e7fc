//! Undoes what the vendor's converter did to Gemma's vocabulary until April 2026.
//!
//! It took every vocabulary for a byte-level one. So a token whose characters all lie below U+0144 got a byte for each:
//! Latin-1 as itself, and the letters from U+0100 as the control characters and spaces that GPT-2 spells with them. Which
//! of the two a lone byte meant is lost.

use std::collections::HashSet;

/// Gives the text of each token, in order.
pub struct Recovery {
    /// The lone bytes that have been met.
    seen: HashSet<u8>,
    /// Those whose first token is the control character. For all others the letter is commoner, and so comes first.
    controls: Vec<u8>,
}

impl Recovery {
    pub fn new<'a>(tokens: impl Iterator<Item = &'a [u8]>) -> Self {
        let lone = Vec::from_iter(tokens.filter(|token| token.len() == 1));
        let is_shared = |byte: u8| lone.iter().filter(|token| token[0] == byte).count() > 1;
        // Gemma has its tabs last, and may leave a carriage return to its fallback byte.
        let controls = [(b'\n', true), (b'\t', !is_shared(b'\t')), (b'\r', is_shared(b'\r'))];
        let controls = controls.into_iter().filter_map(|(byte, is_first)| is_first.then_some(byte)).collect();
        Self { seen: HashSet::new(), controls }
    }

    pub fn text(&mut self, bytes: &[u8]) -> String {
        let is_letter = |byte: &u8| char::from(*byte).is_alphabetic();
        let is_space = |byte: &u8| char::from(*byte).is_whitespace();
        let are_letters = match (bytes, str::from_utf8(bytes)) {
            (_, Ok(text)) if !text.is_ascii() => return text.to_owned(),
            (&[byte], _) => self.seen.insert(byte) != self.controls.contains(&byte),
            // No token mixes letters with control characters or spaces, and only spaces come in runs.
            _ => {
                bytes.iter().any(is_letter)
                    || bytes.iter().all(|&byte| letter(byte).is_some()) && !bytes.iter().all(is_space)
            }
        };
        bytes.iter().map(|&byte| letter(byte).filter(|_| are_letters).unwrap_or(byte.into())).collect()
    }
}

/// The letter with which GPT-2 spells a byte that does not print.
fn letter(byte: u8) -> Option<char> {
    match u32::from(byte) {
        code @ 0..=0x20 => char::from_u32(0x100 + code),
        code @ 0x7f..=0xa0 => char::from_u32(0x121 + code - 0x7f),
        0xad => Some('\u{143}'),
        _ => None,
    }
}
