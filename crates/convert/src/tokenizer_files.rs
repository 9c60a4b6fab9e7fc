//! The files in which transformers keeps a tokenizer.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::Value;

use super::pretokenizer::{identify, steps};
use super::{ImportError, sentencepiece};

/// `tokenizer.json`.
#[derive(Deserialize)]
pub struct TokenizerFile {
    pub model: Bpe,
    #[serde(default)]
    pub added_tokens: Vec<Added>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
}

#[derive(Deserialize)]
pub struct Bpe {
    pub vocab: HashMap<String, u32>,
    pub merges: Vec<Merge>,
    pub unk_token: Option<String>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a merge as one string or as two")]
pub enum Merge {
    Joined(String),
    Pair(String, String),
}

#[derive(Deserialize)]
pub struct Added {
    pub id: Option<u32>,
    pub content: String,
    #[serde(default)]
    pub special: bool,
}

/// `tokenizer_config.json`, or the older `special_tokens_map.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub added_tokens_decoder: BTreeMap<u32, Added>,
    pub bos_token: Value,
    pub eos_token: Value,
    pub add_bos_token: Option<bool>,
    pub chat_template: Value,
}

/// `config.json` or `generation_config.json`. Each holds an id, or a list of them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Ids {
    pub bos_token_id: Value,
    eos_token_id: Value,
}

/// What becomes of a text before it is merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// With GGUF's name for how it is cut into words.
    Bytes { pre_tokenizer: &'static str },
    /// As in SentencePiece.
    Characters { has_space_prefix: bool },
}

impl TokenizerFile {
    pub fn spelling(&self) -> Result<Spelling, ImportError> {
        let Self { model, normalizer, pre_tokenizer, .. } = self;
        Ok(match model.byte_fallback {
            true => {
                Spelling::Characters { has_space_prefix: sentencepiece::has_space_prefix(normalizer, pre_tokenizer)? }
            }
            false => Spelling::Bytes { pre_tokenizer: identify(normalizer, pre_tokenizer, model.ignore_merges)? },
        })
    }

    /// The token that it puts before every text.
    pub fn prefix(&self) -> Option<String> {
        let steps = steps(&self.post_processor, "processors");
        steps.iter().find_map(|step| step["single"][0]["SpecialToken"]["id"].as_str()).map(String::from)
    }
}

impl Ids {
    pub fn ends(&self) -> &[Value] {
        self.eos_token_id.as_array().map_or(std::slice::from_ref(&self.eos_token_id), Vec::as_slice)
    }
}

impl Merge {
    pub fn sides(&self) -> Option<(&str, &str)> {
        match self {
            Self::Joined(merge) => merge.split_once(' '),
            Self::Pair(left, right) => Some((left, right)),
        }
    }

    pub(super) fn joined(self) -> String {
        match self {
            Self::Joined(merge) => merge,
            Self::Pair(left, right) => [left, right].join(" "),
        }
    }
}
