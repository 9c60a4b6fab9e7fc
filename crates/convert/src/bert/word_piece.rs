//! A WordPiece vocabulary, from `tokenizer.json` or else from `vocab.txt`.

use std::collections::HashMap;

use promptd_gguf::HeaderWriter;
use serde::Deserialize;
use serde_json::Value;

use crate::folder::Folder;
use crate::{ImportError, TOKENIZER, TOKENIZER_CONFIG, WORD_LIST};

/// The values of `tokenizer.ggml.token_type`.
const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const UNUSED: i32 = 5;

/// With the keys of their ids, one of which GGUF misspells. Only the first three are needed.
const SPECIAL: [(&str, &str); 5] =
    [("[UNK]", "unknown"), ("[CLS]", "bos"), ("[SEP]", "seperator"), ("[PAD]", "padding"), ("[MASK]", "mask")];

#[derive(Deserialize)]
struct TokenizerFile {
    model: Model,
    #[serde(default)]
    normalizer: Value,
}

#[derive(Deserialize)]
struct Model {
    #[serde(rename = "type")]
    kind: Option<String>,
    vocab: Value,
}

#[derive(Default, Deserialize)]
struct Settings {
    do_lower_case: Option<bool>,
    strip_accents: Option<bool>,
}

pub fn describe(folder: &Folder, size: u32, header: &mut HeaderWriter) -> Result<(), ImportError> {
    let (file, ids, own) = read(folder)?;
    let mut tokens = Vec::from_iter((0..size).map(|id| (format!("[PAD{id}]"), UNUSED)));
    for (text, &id) in &ids {
        let outside = || ImportError::file(file, format!("it has a token {id}, but vocab_size is {size}"));
        // GGUF marks the pieces that start a word, where WordPiece marks the others.
        *tokens.get_mut(id as usize).ok_or_else(outside)? = match text.strip_prefix("##") {
            _ if SPECIAL.iter().any(|(special, _)| special == text) => (text.clone(), CONTROL),
            Some(rest) if !rest.is_empty() => (rest.to_owned(), NORMAL),
            _ => (format!("▁{text}"), NORMAL),
        };
    }
    header.set("tokenizer.ggml.model", "bert");
    header.set_array("tokenizer.ggml.tokens", tokens.iter().map(|(text, _)| text.as_str()));
    header.set_array("tokenizer.ggml.token_type", tokens.iter().map(|&(_, kind)| kind));
    for (place, (text, key)) in SPECIAL.into_iter().enumerate() {
        match ids.get(text) {
            Some(&id) => header.set(&format!("tokenizer.ggml.{key}_token_id"), id),
            None if place < 3 => return Err(ImportError::file(file, format!("it lacks the token {text}"))),
            None => {}
        }
    }
    // In transformers, the settings win over the tokenizer's own.
    let settings: Settings = folder.json(TOKENIZER_CONFIG)?.unwrap_or_default();
    let is_lower_case = settings.do_lower_case.or(own.do_lower_case).unwrap_or(true);
    header.set("tokenizer.ggml.normalizer.lowercase", is_lower_case);
    let strips_accents = settings.strip_accents.or(own.strip_accents).unwrap_or(is_lower_case);
    header.set("tokenizer.ggml.normalizer.strip_accents", strips_accents);
    Ok(())
}

/// The file that was read, the id of each token, and what the file says of letter case and accents.
fn read(folder: &Folder) -> Result<(&'static str, HashMap<String, u32>, Settings), ImportError> {
    let Some(TokenizerFile { model, normalizer }) = folder.json(TOKENIZER)? else {
        let list = folder.text(WORD_LIST)?.ok_or_else(|| ImportError::Missing(TOKENIZER.to_owned()))?;
        return Ok((WORD_LIST, list.lines().map(str::to_owned).zip(0..).collect(), Settings::default()));
    };
    if let Some(kind) = model.kind.filter(|kind| kind != "WordPiece") {
        return Err(ImportError::Unsupported(format!("a BERT with a {kind:?} tokenizer")));
    }
    let ids = serde_json::from_value(model.vocab).map_err(|error| ImportError::file(TOKENIZER, error))?;
    let [do_lower_case, strip_accents] = ["lowercase", "strip_accents"].map(|key| normalizer[key].as_bool());
    Ok((TOKENIZER, ids, Settings { do_lower_case, strip_accents }))
}
