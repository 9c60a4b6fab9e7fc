//! Builds a BPE tokenizer from the original model's `tokenizer.json`.

use promptd_convert::tokenizer_files::{Added, Ids, Merge, Settings, Spelling, TokenizerFile};
use promptd_tokenizer::roles::{Kind, Roles};
use promptd_tokenizer::spelling::{SPACE_MARK, decode, decode_fallback};
use promptd_tokenizer::vocabulary::MAX_TOKENS;
use promptd_tokenizer::{Alphabet, Merges, Pattern, Scheme, Tokenizer, TokenizerError, Vocabulary, at_most};
use serde_json::Value;

use super::super::builds::{GENERATION_CONFIG, TOKENIZER_CONFIG};
use super::{Folder, FolderError, Token, damaged, special, tag_kind};

/// Ends of turns for a folder with no file that names its own, besides those written `<|name|>`.
const USUAL_ENDS: [&str; 6] = [
    "<｜end▁of▁sentence｜>",
    "<｜hy_place▁holder▁no▁2｜>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
    "<end_of_utterance>",
];

/// Every token is compared with each end.
const MAX_ENDS: usize = 64;

pub struct Original {
    pub tokens: Vec<Token>,
    merges: Vec<Merge>,
    scheme: Scheme,
    roles: Roles<'static>,
}

impl Original {
    pub fn read(folder: &Folder, name: &str) -> Result<Self, FolderError> {
        let file: TokenizerFile = folder.files.json(name)?;
        let settings: Settings = folder.original_json(TOKENIZER_CONFIG)?;
        let generation: Ids = folder.original_json(GENERATION_CONFIG)?;
        let (alphabet, split, space_prefix) = match file.spelling().map_err(|error| FolderError::new(name, error))? {
            Spelling::Bytes { pre_tokenizer } => {
                let split = Pattern::named(pre_tokenizer).map_err(|error| FolderError::new(name, error))?;
                (Alphabet::Bytes, Some(split), false)
            }
            Spelling::Characters { has_space_prefix } => (Alphabet::Characters, None, has_space_prefix),
        };
        let prefix = Value::from(file.prefix());
        let added = settings.added_tokens_decoder.into_iter();
        let added = added.chain(file.added_tokens.into_iter().filter_map(|token| Some((token.id?, token))));
        let tokens = tokens(alphabet, file.model.vocab, added).map_err(|error| FolderError::new(name, error))?;

        let id = |token: &Value| match token.as_str().or(token["content"].as_str()) {
            Some(text) => special(&tokens, text),
            None => token.as_u64().filter(|&id| id < tokens.len() as u64).map(|id| id as u32),
        };
        // Gemma needs its BOS, whatever the files say.
        let of_gemma = special(&tokens, "<bos>");
        let bos = id(&prefix).or(id(&settings.bos_token)).or(of_gemma);
        let add_bos = of_gemma.is_some() || bos.is_some() && settings.add_bos_token.unwrap_or(!prefix.is_null());
        let listed = generation.ends().iter().filter_map(id);
        let roles = Roles {
            bos,
            eos: id(&settings.eos_token),
            unknown: id(&file.model.unk_token.into()),
            ends: listed.chain(USUAL_ENDS.iter().filter_map(|name| special(&tokens, name))).take(MAX_ENDS).collect(),
            template: "",
        };
        Ok(Self { tokens, merges: file.model.merges, scheme: Scheme { alphabet, split, space_prefix, add_bos }, roles })
    }

    /// `stops` end a turn too.
    pub fn build(self, stops: &[u32], template: &str) -> Result<Tokenizer, TokenizerError> {
        let Self { tokens, merges, scheme, roles } = self;
        let roles = Roles { template, ends: [&roles.ends, stops].concat(), ..roles };
        let vocabulary = Vocabulary::new(tokens.into_iter(), &roles)?;
        let pairs = merges.iter().enumerate().map(|(rank, merge)| {
            let (left, right) =
                merge.sides().ok_or_else(|| damaged(format!("merge {rank} is not a pair of tokens")))?;
            Ok((decode(scheme.alphabet, left), decode(scheme.alphabet, right)))
        });
        let merges = Merges::listed(&vocabulary, pairs)?;
        Ok(Tokenizer::new(vocabulary, merges, scheme))
    }
}

fn tokens(
    alphabet: Alphabet,
    learnt: impl IntoIterator<Item = (String, u32)>,
    added: impl Iterator<Item = (u32, Added)>,
) -> Result<Vec<Token>, TokenizerError> {
    let learnt = learnt.into_iter().map(|(text, id)| match decode_fallback(&text) {
        Some(byte) if alphabet == Alphabet::Characters => (id, (vec![byte], Kind::Byte)),
        _ => (id, (decode(alphabet, &text).into_owned(), Kind::Normal)),
    });
    let added = added.map(|(id, Added { content, special, .. })| match (tag_kind(content.as_bytes()), special) {
        (kind, true) => (id, (content.into_bytes(), kind.unwrap_or(Kind::Control))),
        // Qwen leaves markers such as `<|fim_prefix|>` unflagged.
        (Some(Kind::Control), false) if content.starts_with("<|") => (id, (content.into_bytes(), Kind::Control)),
        _ if alphabet == Alphabet::Characters => (id, (content.replace(SPACE_MARK, " ").into_bytes(), Kind::Added)),
        _ => (id, (content.into_bytes(), Kind::Added)),
    });
    let mut tokens = Vec::new();
    for (id, token) in learnt.chain(added) {
        let count = id as usize + 1;
        at_most(count, MAX_TOKENS, "tokens")?;
        tokens.resize(tokens.len().max(count), (Vec::new(), Kind::Unused));
        tokens[id as usize] = token;
    }
    Ok(tokens)
}
