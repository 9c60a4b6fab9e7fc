//! Names the things that people mistake for a GGUF file.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

/// Enough to see the first few hundred tensor names of a safetensors file.
const SNIFF_BYTES: usize = 64 << 10;

/// What a path holds instead of a GGUF, and what to do about it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Foreign {
    #[error("the file is empty; download or copy it again")]
    Empty,
    #[error("the file starts with zeros, as an unfinished download does; download or copy it again")]
    Zeros,
    #[error("this is a folder, not a GGUF file; give the path of the .gguf file")]
    Folder,
    #[error("this is a device, socket or pipe, not a GGUF file")]
    Special,
    #[error("this is a Git LFS pointer, not the file itself; run `git lfs pull`, or use `promptd pull`")]
    LfsPointer,
    #[error("this is an HTML page, not a model; download the file itself, or use `promptd pull`")]
    Html,
    #[error("this is a safetensors model, not a GGUF file; convert its folder with `promptd import`")]
    Safetensors,
    #[error(
        "this model is quantised with {0}, which is not supported; use a GGUF of it, or import its original weights"
    )]
    Quantised(String),
    #[error("this is an .{0} model, which only Rockchip's own runtime reads; use a GGUF of the same model")]
    Rockchip(&'static str),
    #[error("this is a GGML file, the format that GGUF replaced; use a GGUF of the same model")]
    Ggml,
    #[error("this is an archive or a PyTorch checkpoint, not a GGUF file; unpack it, or use a GGUF of the same model")]
    Archive,
    #[error("this is not a GGUF file: it starts with \"{0}\"")]
    Unknown(String),
}

impl Foreign {
    /// Identifies a file from its name and the start of its content.
    pub fn of_file(path: &Path, bytes: &[u8]) -> Self {
        let head = &bytes[..bytes.len().min(SNIFF_BYTES)];
        let text = String::from_utf8_lossy(head).to_ascii_lowercase();
        let text = text.trim_start_matches('\u{feff}').trim_start();
        match head {
            [] => Self::Empty,
            _ if text.starts_with("version https://git-lfs") => Self::LfsPointer,
            _ if text.starts_with('<') && text.contains("<html") || text.starts_with("<!doctype html") => Self::Html,
            _ if has_extension(path, "rkllm") => Self::Rockchip("rkllm"),
            [b'R', b'K', b'N', b'N', ..] => Self::Rockchip("rknn"),
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Self::of_safetensors(text),
            [b'l' | b'f', b'm', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] => Self::Ggml,
            [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..] => Self::Archive,
            _ if head.iter().all(|byte| *byte == 0) => Self::Zeros,
            _ => Self::Unknown(head[..head.len().min(40)].escape_ascii().to_string()),
        }
    }

    /// Identifies a folder by the weights in it.
    pub(super) fn of_folder(path: &Path) -> Self {
        let mut paths = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        let weights = paths.find(|path| has_extension(path, "safetensors") && path.is_file());
        let sniff = |path: &Path| {
            let mut head = Vec::new();
            File::open(path).ok()?.take(SNIFF_BYTES as u64).read_to_end(&mut head).ok()?;
            Some(Self::of_file(path, &head))
        };
        weights.as_deref().and_then(sniff).unwrap_or(Self::Folder)
    }

    /// exl3, which cannot be imported, gives itself away by the names of its tensors.
    pub fn of_safetensors(header: &str) -> Self {
        if header.contains(".trellis\"") { Self::Quantised("exl3".to_owned()) } else { Self::Safetensors }
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}
