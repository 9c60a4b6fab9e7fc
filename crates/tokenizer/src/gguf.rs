//! Builds a tokenizer from a GGUF file's metadata.

use std::borrow::Cow;

use promptd_gguf::{Array, FromValue, Gguf, GgufError};

use super::roles::{Kind, Roles};
use super::spelling::{decode, decode_fallback};
use super::{Alphabet, Merges, Pattern, Scheme, Tokenizer, TokenizerError, Vocabulary};

/// Every token is compared with each of these at load.
const MAX_LISTED_ENDS: usize = 64;

/// The values of `tokenizer.ggml.pre`.
const PATTERNS: [(&str, Pattern); 17] = [
    ("gpt-2", Pattern::Gpt2),
    ("smollm", Pattern::SmolLm),
    ("llama-bpe", Pattern::Llama3),
    ("llama3", Pattern::Llama3),
    ("llama-v3", Pattern::Llama3),
    ("smaug-bpe", Pattern::Llama3),
    ("lfm2", Pattern::Llama3),
    ("dbrx", Pattern::Llama3),
    ("refact", Pattern::SmolLm),
    ("tekken", Pattern::Tekken),
    ("pixtral", Pattern::Tekken),
    ("gpt-4o", Pattern::Gpt4o),
    ("qwen2", Pattern::Qwen2),
    ("deepseek-r1-qwen", Pattern::Qwen2),
    ("qwen35", Pattern::Qwen35),
    ("minicpm5", Pattern::MiniCpm5),
    ("hunyuan-dense", Pattern::Hunyuan),
];

impl Pattern {
    /// By its name in a GGUF.
    pub fn named(name: &str) -> Result<Self, TokenizerError> {
        let found = PATTERNS.iter().find(|(known, _)| *known == name).map(|&(_, pattern)| pattern);
        let known = || PATTERNS.map(|(name, _)| name).join(", ");
        found.ok_or_else(|| TokenizerError::UnknownPattern { name: name.into(), known: known() })
    }
}

impl Tokenizer {
    pub fn from_gguf(gguf: &Gguf) -> Result<Self, TokenizerError> {
        let model: &str = gguf.require("tokenizer.ggml.model")?;
        let scheme = scheme(gguf, model)?;
        let id = |name: &str| gguf.get::<u32>(&format!("tokenizer.ggml.{name}_token_id"));
        // SentencePiece has fixed places for these, which old files do not spell out.
        let id_or = |name, place| Ok::<_, GgufError>(id(name)?.or((model == "llama").then_some(place)));
        // `import` lists them all, since a model can have more than the three that have keys of their own.
        let listed_ends = gguf.array::<u32>("tokenizer.ggml.eos_token_ids")?.into_iter().flatten();
        let roles = Roles {
            unknown: id_or("unknown", 0)?,
            bos: id_or("bos", 1)?,
            eos: id_or("eos", 2)?,
            ends: [id("eot")?, id("eom")?].into_iter().flatten().chain(listed_ends.take(MAX_LISTED_ENDS)).collect(),
            template: gguf.get("tokenizer.chat_template")?.unwrap_or_default(),
        };

        let tokens = required::<&str>(gguf, "tokenizer.ggml.tokens")?;
        let size = tokens.len();
        let mut types = gguf.array::<i32>("tokenizer.ggml.token_type")?;
        one_each(types.as_ref().map_or(size, Array::len), size, "types")?;
        let tokens = tokens.map(|text| token(scheme.alphabet, text, types.as_mut().and_then(Array::next)));
        let vocabulary = Vocabulary::new(tokens, &roles)?;

        let merges = if model == "llama" {
            let scores = required::<f32>(gguf, "tokenizer.ggml.scores")?;
            one_each(scores.len(), size, "scores")?;
            Merges::scored(scores)
        } else {
            let lines = required::<&str>(gguf, "tokenizer.ggml.merges")?;
            Merges::listed(&vocabulary, lines.enumerate().map(|(rank, line)| pair(scheme.alphabet, rank, line)))?
        };
        let trims_after_tags = model == "llama" && gguf.get("general.architecture")? == Some("phi3");
        Ok(Self { trims_after_tags, ..Self::new(vocabulary, merges, scheme) })
    }
}

fn scheme(gguf: &Gguf, model: &str) -> Result<Scheme, TokenizerError> {
    let flag =
        |name: &str, default| Ok::<_, GgufError>(gguf.get(&format!("tokenizer.ggml.{name}"))?.unwrap_or(default));
    Ok(match model {
        "gpt2" => {
            let name: &str = gguf.get("tokenizer.ggml.pre")?.ok_or(TokenizerError::NoPattern)?;
            let pattern = Pattern::named(name)?;
            // These expect a BOS, and their early files do not say so.
            let expects_bos = name.starts_with("llama") || name == "lfm2" || pattern == Pattern::Tekken;
            let add_bos = flag("add_bos_token", expects_bos)?;
            Scheme { alphabet: Alphabet::Bytes, split: Some(pattern), space_prefix: false, add_bos }
        }
        "llama" => Scheme {
            alphabet: Alphabet::Characters,
            split: None,
            space_prefix: flag("add_space_prefix", true)?,
            add_bos: flag("add_bos_token", true)?,
        },
        // Gemma 4 needs its BOS, whatever the file says.
        "gemma4" => {
            Scheme { alphabet: Alphabet::Characters, split: Some(Pattern::Gemma4), space_prefix: false, add_bos: true }
        }
        other => return Err(TokenizerError::UnknownKind(other.into())),
    })
}

/// The type numbers are SentencePiece's. Added tokens are stored as they appear in text.
fn token(alphabet: Alphabet, text: &str, token_type: Option<i32>) -> (Cow<'_, [u8]>, Kind) {
    match (token_type, decode_fallback(text)) {
        (Some(2 | 3), _) => (text.as_bytes().into(), Kind::Control),
        (Some(4), _) => (text.as_bytes().into(), Kind::Added),
        (Some(5), _) => (text.as_bytes().into(), Kind::Unused),
        (_, Some(byte)) if alphabet == Alphabet::Characters => (vec![byte].into(), Kind::Byte),
        _ => (decode(alphabet, text), Kind::Normal),
    }
}

type Pair<'a> = (Cow<'a, [u8]>, Cow<'a, [u8]>);

fn pair(alphabet: Alphabet, rank: usize, line: &str) -> Result<Pair<'_>, TokenizerError> {
    let (left, right) =
        line.split_once(' ').ok_or_else(|| TokenizerError::Damaged(format!("merge {rank} is not a pair of tokens")))?;
    Ok((decode(alphabet, left), decode(alphabet, right)))
}

pub(super) fn required<'a, T: FromValue<'a>>(gguf: &'a Gguf, key: &str) -> Result<Array<'a, T>, GgufError> {
    gguf.array(key)?.ok_or_else(|| GgufError::MissingKey(key.into()))
}

fn one_each(count: usize, tokens: usize, what: &str) -> Result<(), TokenizerError> {
    if count == tokens {
        Ok(())
    } else {
        Err(TokenizerError::Damaged(format!("it has {count} {what} for {tokens} tokens")))
    }
}
