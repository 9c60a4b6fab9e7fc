//! Small tokenizers for tests.
#![allow(clippy::unwrap_used, reason = "only tests and fuzzers use it")]

use super::roles::{Kind, Roles};
use super::{Alphabet, Merges, Pattern, Scheme, Tokenizer, Vocabulary};

/// A byte-level tokenizer whose first 256 ids are the bytes, with `tokens` after them. Merges go by id. `<s>`, if
/// it is among the tokens, is a BOS that the model expects.
pub fn byte_level(tokens: &[(&str, Kind)], template: &str) -> Tokenizer {
    let bytes = (0..=u8::MAX).map(|byte| (vec![byte], Kind::Normal));
    let all: Vec<_> = bytes.chain(tokens.iter().map(|&(text, kind)| (text.into(), kind))).collect();
    let id = |wanted: &str| (0..).zip(&all).find(|(_, (text, _))| text == wanted.as_bytes()).map(|(id, _)| id);
    let roles = Roles { bos: id("<s>"), eos: id("</s>"), template, ..Roles::default() };
    let merges = Merges::scored((0..all.len()).map(|id| -(id as f32)));
    let scheme = Scheme { alphabet: Alphabet::Bytes, split: Some(Pattern::Qwen2), space_prefix: false, add_bos: true };
    Tokenizer::new(Vocabulary::new(all.into_iter(), &roles).unwrap(), merges, scheme)
}

/// The text of `ids`, with each control or markup token between `⟦` and `⟧`.
pub fn show(tokenizer: &Tokenizer, ids: &[u32]) -> String {
    let shown = ids.iter().flat_map(|&id| match tokenizer.kind(id) {
        Kind::Control | Kind::Markup => ["⟦".as_bytes(), tokenizer.bytes(id), "⟧".as_bytes()].concat(),
        _ => tokenizer.bytes(id).to_vec(),
    });
    String::from_utf8_lossy(&Vec::from_iter(shown)).into_owned()
}

/// Up to `most` random picks from `parts`, joined.
pub fn jumble(rng: &mut fastrand::Rng, parts: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| parts[rng.usize(..parts.len())]).collect()
}
