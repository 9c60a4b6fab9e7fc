//! Turns a folder's tokenizer files and chat template into GGUF metadata.

use std::collections::{HashMap, HashSet};

use promptd_gguf::HeaderWriter;
use serde_json::Value;

use super::folder::Folder;
use super::tokenizer_files::{Added, Ids, Merge, Settings, Spelling, TokenizerFile};
use super::{
    CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, ImportError, SPECIAL_TOKENS, TOKENIZER, TOKENIZER_CONFIG, sentencepiece,
};

/// The values of `tokenizer.ggml.token_type`.
#[derive(Clone, Copy)]
pub(super) enum TokenType {
    Normal = 1,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

/// Describes the tokenizer of a model whose embedding table has `size` rows.
pub(super) fn describe(folder: &Folder, size: u32, header: &mut HeaderWriter) -> Result<(), ImportError> {
    let file: TokenizerFile = folder.required_json(TOKENIZER)?;
    let (spelling, prefix) = (file.spelling()?, Value::from(file.prefix()));
    let TokenizerFile { model, added_tokens, .. } = file;
    match spelling {
        Spelling::Characters { has_space_prefix: true } => return Err(sentencepiece::unsupported()),
        Spelling::Characters { .. } => {}
        Spelling::Bytes { pre_tokenizer } => {
            header.set("tokenizer.ggml.model", "gpt2");
            header.set("tokenizer.ggml.pre", pre_tokenizer);
        }
    }

    let mut settings: Settings = folder.json(TOKENIZER_CONFIG)?.unwrap_or_default();
    let added = std::mem::take(&mut settings.added_tokens_decoder).into_iter();
    let added = added.chain(added_tokens.into_iter().filter_map(|token| Some((token.id?, token))));
    // Gemma's text models have the tokenizer of its vision models, whose token for images lies past their table.
    let added = added.filter(|(id, token)| *id < size || token.content != "<image_soft_token>");
    let mut tokens = tokens(size, model.vocab, added)?;
    let merges: Vec<_> = model.merges.into_iter().map(Merge::joined).collect();
    if matches!(spelling, Spelling::Characters { .. }) {
        let merged = merges.iter().map(|merge| merge.replacen(' ', "", 1));
        sentencepiece::describe(&mut tokens, merged, model.unk_token.as_deref(), header);
    } else {
        header.set_array("tokenizer.ggml.merges", merges.iter().map(String::as_str));
    }
    list(&tokens, header);

    describe_markers(folder, &tokens, &settings, &prefix, header)?;
    describe_templates(folder, &settings.chat_template, header)
}

pub(super) fn list(tokens: &[(String, TokenType)], header: &mut HeaderWriter) {
    header.set_array("tokenizer.ggml.tokens", tokens.iter().map(|(text, _)| text.as_str()));
    header.set_array("tokenizer.ggml.token_type", tokens.iter().map(|(_, kind)| *kind as i32));
}

/// A token for every row of the embedding table, which is often padded past the tokenizer's last.
pub(super) fn tokens(
    size: u32,
    vocab: HashMap<String, u32>,
    added: impl Iterator<Item = (u32, Added)>,
) -> Result<Vec<(String, TokenType)>, ImportError> {
    let added = added.map(|(id, Added { content, special, .. })| {
        // Qwen leaves markers such as `<|fim_prefix|>` unflagged.
        let control = special || content.starts_with("<|") && content.ends_with("|>");
        (id, content, if control { TokenType::Control } else { TokenType::UserDefined })
    });
    let mut tokens = vec![None; size as usize];
    for (id, text, kind) in vocab.into_iter().map(|(text, id)| (id, text, TokenType::Normal)).chain(added) {
        let beyond = || ImportError::file(TOKENIZER, format!("it has a token {id}, but the model has only {size}"));
        *tokens.get_mut(id as usize).ok_or_else(beyond)? = Some((text, kind));
    }
    let padded = |(id, token): (usize, Option<_>)| token.unwrap_or_else(|| (format!("[PAD{id}]"), TokenType::Unused));
    Ok(tokens.into_iter().enumerate().map(padded).collect())
}

/// The token that starts a text and all that end a reply, which up to four files have a say in.
fn describe_markers(
    folder: &Folder,
    tokens: &[(String, TokenType)],
    settings: &Settings,
    prefix: &Value,
    header: &mut HeaderWriter,
) -> Result<(), ImportError> {
    let old: Settings = folder.json(SPECIAL_TOKENS)?.unwrap_or_default();
    let generation: Ids = folder.json(GENERATION_CONFIG)?.unwrap_or_default();
    let config: Ids = folder.required_json(CONFIG)?;
    let id = |token: &Value| {
        let index = match token.as_str().or(token["content"].as_str()) {
            Some(wanted) => tokens.iter().rposition(|(text, _)| text == wanted)? as u64,
            None => token.as_u64()?,
        };
        (index < tokens.len() as u64).then_some(index as u32)
    };

    let prefix = id(prefix);
    let bos = prefix.or_else(|| [&settings.bos_token, &old.bos_token, &config.bos_token_id].into_iter().find_map(id));
    if let Some(bos) = bos {
        header.set("tokenizer.ggml.bos_token_id", bos);
    }
    header.set("tokenizer.ggml.add_bos_token", bos.is_some() && settings.add_bos_token.unwrap_or(prefix.is_some()));

    let named = [(TOKENIZER_CONFIG, &settings.eos_token), (SPECIAL_TOKENS, &old.eos_token)];
    let named = named.into_iter().find(|(_, token)| !token.is_null()).map(|(file, token)| {
        id(token).ok_or_else(|| ImportError::file(file, "its eos_token is not in the vocabulary"))
    });
    let named = named.transpose()?;
    let listed = generation.ends().iter().chain(config.ends());
    let mut seen = HashSet::new();
    let stops: Vec<_> = named.into_iter().chain(listed.filter_map(id)).filter(|id| seen.insert(*id)).collect();
    if stops.is_empty() {
        return Err(ImportError::file(TOKENIZER_CONFIG, "it names no eos_token, and no other file does"));
    }
    // llama.cpp has room for three, and the array holds them all.
    for (key, id) in ["eos", "eot", "eom"].into_iter().zip(&stops) {
        header.set(&format!("tokenizer.ggml.{key}_token_id"), *id);
    }
    header.set_array("tokenizer.ggml.eos_token_ids", stops.into_iter().map(u32::cast_signed));
    Ok(())
}

/// `inline` is one template, or a list of named ones. A file of its own wins, as in transformers.
fn describe_templates(folder: &Folder, inline: &Value, header: &mut HeaderWriter) -> Result<(), ImportError> {
    let named = |name: &str| inline.as_array()?.iter().find(|entry| entry["name"] == name)?["template"].as_str();
    // Python turns line ends into LF as it reads.
    let file = folder.text(CHAT_TEMPLATE)?.map(|text| text.replace("\r\n", "\n"));
    if let Some(template) = file.as_deref().or(inline.as_str()).or(named("default")) {
        header.set("tokenizer.chat_template", template);
    }
    if let Some(template) = named("tool_use") {
        header.set("tokenizer.chat_template.tool_use", template);
    }
    Ok(())
}
