//! The families of vision models, and where their projectors lie.

use std::path::{Path, PathBuf};

use promptd_gguf::{Gguf, ShardName};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    SmolVlm,
    /// Qwen3-VL and Qwen3.5.
    Qwen,
    /// Gemma 3.
    Gemma,
    Gemma4,
}

impl Family {
    pub const ALL: [Self; 4] = [Self::SmolVlm, Self::Qwen, Self::Gemma, Self::Gemma4];

    /// The family of a text model that has the tokens for images.
    pub fn of(model: &Gguf) -> Option<Self> {
        let family = match model.get("general.architecture").ok()?? {
            "llama" => Self::SmolVlm,
            "qwen3vl" | "qwen35" | "qwen35moe" => Self::Qwen,
            "gemma3" => Self::Gemma,
            "gemma4" => Self::Gemma4,
            _ => return None,
        };
        let mut tokens = model.array::<&[u8]>("tokenizer.ggml.tokens").ok()??;
        tokens.any(|token| token == family.delimiters()[0].as_bytes()).then_some(family)
    }

    /// The values of `clip.projector_type`.
    pub fn projector_types(self) -> &'static [&'static str] {
        match self {
            Self::SmolVlm => &["idefics3"],
            Self::Qwen => &["qwen3vl_merger"],
            Self::Gemma => &["gemma3"],
            Self::Gemma4 => &["gemma4v", "gemma4uv"],
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::SmolVlm => "SmolVLM",
            Self::Qwen => "Qwen3-VL or Qwen3.5",
            Self::Gemma => "Gemma 3",
            Self::Gemma4 => "Gemma 4",
        }
    }

    /// What the family's chat templates write for an image.
    pub fn placeholder(self) -> &'static str {
        match self {
            Self::SmolVlm => "<image>",
            Self::Qwen => "<|vision_start|><|image_pad|><|vision_end|>",
            Self::Gemma => "<start_of_image>",
            Self::Gemma4 => "<|image|>",
        }
    }

    /// The tokens before and after an image.
    pub fn delimiters(self) -> [&'static str; 2] {
        match self {
            Self::SmolVlm => ["<fake_token_around_image>"; 2],
            Self::Qwen => ["<|vision_start|>", "<|vision_end|>"],
            Self::Gemma => ["<start_of_image>", "<end_of_image>"],
            Self::Gemma4 => ["<|image>", "<image|>"],
        }
    }
}

/// Where `import` and `pull` put a model's projector. llama.cpp's converter names it likewise.
pub fn projector_beside(model: &Path) -> PathBuf {
    let name = model.file_name().unwrap_or_default().to_string_lossy();
    let whole = ShardName::parse(&name).map(|shard| format!("{}.gguf", shard.stem));
    model.with_file_name(format!("mmproj-{}", whole.as_deref().unwrap_or(&name)))
}
