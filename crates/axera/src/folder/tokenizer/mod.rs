//! A folder's tokenizer and chat template. The original's files come first, since the vendor's conversion loses things.

mod latin1;
mod original;
pub(super) mod vendor;

use promptd_tokenizer::roles::Kind;
use promptd_tokenizer::{Tokenizer, TokenizerError};
use serde_json::Value;
use tracing::warn;

use self::original::Original;
use self::vendor::VendorFile;
use super::builds::{CHAT_TEMPLATE, TOKENIZER, TOKENIZER_CONFIG};
use super::family::Family;
use super::manifest::CONFIG;
use super::{Folder, FolderError};

/// A tokenizer may end in a few tokens for images and sound that the text model has no row for.
const SPARE_TOKENS: usize = 64;

/// Special tokens that never show in a reply, besides those written `<|name|>`.
const SILENT: [&str; 7] = ["<pad>", "<unk>", "<mask>", "<bos>", "<eos>", "<s>", "</s>"];

type Token = (Vec<u8>, Kind);

impl Folder {
    /// The tokenizer that the model was trained with, and the source of its chat template.
    pub fn tokenizer(&self) -> Result<(Tokenizer, String), FolderError> {
        let original = self.manifest.original(TOKENIZER);
        let found = match (&self.manifest.tokenizer_file, original) {
            (Some(name), _) => {
                let text = self.files.text(name)?;
                let blame = |error| FolderError::new(name, error);
                let file = VendorFile::read(&text).map_err(blame)?;
                let preferred = original.and_then(|original| {
                    let instead = |error: &FolderError| warn!("{error}; using {name} instead");
                    self.original_tokenizer(original, Some(&file)).inspect_err(instead).ok()
                });
                match preferred {
                    Some(found) => found,
                    None => {
                        let (family, template) = self.family_and_template(&file.tokens)?;
                        (file.build(family, &template).map_err(blame)?, template)
                    }
                }
            }
            (None, original) => self.original_tokenizer(original.unwrap_or(TOKENIZER), None)?,
        };
        self.table.iter().try_for_each(|table| self.check_vocabulary(&found.0, table.vocabulary))?;
        Ok(found)
    }

    /// `vocabulary` is the rows of the embedding table.
    pub fn check_vocabulary(&self, tokenizer: &Tokenizer, vocabulary: usize) -> Result<(), FolderError> {
        if tokenizer.size() > vocabulary + SPARE_TOKENS {
            let cause = format!("it has {vocabulary} rows, and the tokenizer {} tokens", tokenizer.size());
            return Err(FolderError::new(&self.manifest.embedding_file, cause));
        }
        Ok(())
    }

    /// As `config.json` spells it, or else as the graphs are named.
    pub fn family_name(&self) -> &str {
        let of_graphs = || self.head.name.rsplit('/').next().unwrap_or_default().trim_end_matches("_post.axmodel");
        self.manifest.tokenizer_type.as_deref().unwrap_or_else(of_graphs)
    }

    /// The source of its chat template, as far as that can be told without its vocabulary.
    pub fn template(&self) -> Result<String, FolderError> {
        self.family_and_template(&[]).map(|(_, template)| template)
    }

    fn original_tokenizer(
        &self,
        name: &str,
        converted: Option<&VendorFile<'_>>,
    ) -> Result<(Tokenizer, String), FolderError> {
        let original = Original::read(self, name)?;
        // The converter adds one token for images to some vocabularies.
        if converted.is_some_and(|file| file.tokens.len() > original.tokens.len() + 1) {
            return Err(FolderError::new(name, "it has too few tokens to be this model's"));
        }
        let (_, template) = self.family_and_template(&original.tokens)?;
        let stops = converted.map_or(&[][..], VendorFile::stops);
        Ok((original.build(stops, &template).map_err(|error| FolderError::new(name, error))?, template))
    }

    fn family_and_template(&self, tokens: &[Token]) -> Result<(Option<Family>, String), FolderError> {
        let name = self.manifest.tokenizer_type.as_deref();
        let family = Family::of(name, |sign| special(tokens, sign).is_some());
        let template = self.own_template()?.or(family.map(|family| family.template.to_owned()));
        Ok((family, template.ok_or_else(|| FolderError::new(CONFIG, Family::unknown(name)))?))
    }

    /// A file of its own wins, as in transformers.
    fn own_template(&self) -> Result<Option<String>, FolderError> {
        if let Some(name) = self.manifest.original(CHAT_TEMPLATE) {
            return Ok(Some(self.files.text(name)?.replace("\r\n", "\n")));
        }
        let settings: Value = self.original_json(TOKENIZER_CONFIG)?;
        Ok(settings["chat_template"].as_str().map(String::from))
    }
}

fn damaged(what: impl Into<String>) -> TokenizerError {
    TokenizerError::Damaged(what.into())
}

/// The id of a token that is not reached by merging.
fn special(tokens: &[Token], name: &str) -> Option<u32> {
    tokens.iter().position(|(bytes, kind)| *kind != Kind::Normal && bytes == name.as_bytes()).map(|id| id as u32)
}

/// Whatever looks like a tag is kept out of users' reach.
fn tag_kind(bytes: &[u8]) -> Option<Kind> {
    match bytes {
        [b'<', b'|', first, .., b'|', b'>'] if first.is_ascii_alphabetic() => Some(Kind::Control),
        _ if SILENT.iter().any(|name| name.as_bytes() == bytes) => Some(Kind::Control),
        [b'<', .., b'>'] => Some(Kind::Markup),
        _ => None,
    }
}
