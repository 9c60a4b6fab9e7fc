//! Takes a `tokenizer.json` that was made from a SentencePiece model, as Gemma's was, back to pieces with scores.

use std::collections::HashMap;

use promptd_gguf::HeaderWriter;
use serde_json::{Value, json};

use super::ImportError;
use super::pretokenizer::steps;
use super::vocabulary::TokenType;

/// Spaces must turn into their sign, and nothing else may happen to the text but a space in front, as in Llama 2.
pub(super) fn has_space_prefix(normalizer: &Value, pre_tokenizer: &Value) -> Result<bool, ImportError> {
    let space = json!({"type": "Prepend", "prepend": "▁"});
    let signs = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    // By then no space is left to split at.
    let is_idle =
        |step: &Value| step["type"] == "Split" && step["pattern"] == json!({"String": " "}) && step["invert"] != true;
    match steps(normalizer, "normalizers") {
        _ if !steps(pre_tokenizer, "pretokenizers").iter().all(is_idle) => Err(unsupported()),
        [only] if *only == signs => Ok(false),
        [first, second] if *first == space && *second == signs => Ok(true),
        _ => Err(unsupported()),
    }
}

pub(super) fn unsupported() -> ImportError {
    ImportError::Unsupported("a SentencePiece tokenizer other than Gemma's".to_owned())
}

/// `merged` has the result of each merge, in order. That is the order of their scores.
pub(super) fn describe(
    tokens: &mut [(String, TokenType)],
    merged: impl Iterator<Item = String>,
    unknown: Option<&str>,
    header: &mut HeaderWriter,
) {
    let mut ranks = HashMap::new();
    for text in merged {
        let rank = ranks.len();
        ranks.entry(text).or_insert(rank);
    }
    header.set("tokenizer.ggml.model", "llama");
    header.set("tokenizer.ggml.add_space_prefix", false);
    let scores = tokens.iter().map(|(text, _)| -(ranks.get(text).copied().unwrap_or(ranks.len()) as f32));
    header.set_array("tokenizer.ggml.scores", scores);
    if let Some(id) = tokens.iter().position(|(text, _)| Some(text.as_str()) == unknown) {
        header.set("tokenizer.ggml.unknown_token_id", id as u32);
    }
    for (text, kind) in tokens {
        match kind {
            TokenType::Normal if text.len() == 6 && text.starts_with("<0x") && text.ends_with('>') => {
                *kind = TokenType::Byte;
            }
            TokenType::UserDefined if text.starts_with("<unused") => *kind = TokenType::Control,
            // These are matched in the text as it came.
            TokenType::UserDefined => *text = text.replace('▁', " "),
            _ => {}
        }
    }
}
