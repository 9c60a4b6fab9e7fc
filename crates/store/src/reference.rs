//! `OWNER/REPO[:QUANT]`, the way that users name a model on Hugging Face.

use std::fmt;
use std::str::FromStr;

/// Hugging Face's own limit on an owner's or a repository's name.
const MAX_NAME_BYTES: usize = 96;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// `OWNER/REPO`, safe to put in a URL.
    pub(super) repository: String,
    /// A quantisation or a file name, in lower case.
    pub(super) quant: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("expected OWNER/REPO or OWNER/REPO:QUANT, such as HuggingFaceTB/SmolLM2-360M-Instruct")]
pub struct BadReference;

impl FromStr for Reference {
    type Err = BadReference;

    /// Also takes what people paste: the repository's address, or Ollama's `hf.co/` form.
    fn from_str(text: &str) -> Result<Self, BadReference> {
        let text = text.trim().trim_start_matches("https://");
        let text = text.trim_start_matches("huggingface.co/").trim_start_matches("hf.co/").trim_end_matches('/');
        let (repository, quant) = text.split_once(':').map_or((text, None), |(name, quant)| (name, Some(quant)));
        let (owner, name) = repository.split_once('/').ok_or(BadReference)?;
        let is_valid = |name: &str| {
            (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.starts_with(['.', '-']) && name.chars().all(is_plain)
        };
        if !is_valid(owner) || !is_valid(name) || quant == Some("") {
            return Err(BadReference);
        }
        Ok(Self { repository: repository.to_owned(), quant: quant.map(str::to_lowercase) })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repository)?;
        if let Some(quant) = &self.quant {
            write!(f, ":{quant}")?;
        }
        Ok(())
    }
}

impl Reference {
    /// The name in the store for one variant of this repository. It is a plain file name, whatever `variant` holds.
    pub(super) fn model_name(&self, variant: &str) -> String {
        let repository = self.repository.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        let base = repository.trim_end_matches("-gguf").trim_end_matches("_gguf");
        let variant: String = variant.chars().take(MAX_NAME_BYTES).map(|c| if is_plain(c) { c } else { '-' }).collect();
        if base.ends_with(&format!("-{variant}")) {
            return base.to_owned();
        }
        if !base.is_empty() && variant.starts_with(base) { variant } else { format!("{base}-{variant}") }
    }
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}
