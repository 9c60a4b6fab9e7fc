//! Finds the user's Hugging Face token where the hub's own client does.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::hub::HubError;

const MAX_FILE_BYTES: u64 = 16 << 10;

pub(super) struct Token {
    pub secret: String,
    /// `hf auth login` saved it, perhaps long ago.
    pub is_saved: bool,
}

impl Token {
    /// `variable` gives the value of an environment variable, unless that is blank.
    pub fn find(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, HubError> {
        let is_true = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
        if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_true) {
            return Ok(None);
        }
        let named = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"].into_iter().find_map(|name| Some((name, variable(name)?)));
        match named {
            Some((_, secret)) if is_word(&secret) => Ok(Some(Self { secret, is_saved: false })),
            Some((name, _)) => Err(HubError::Variable { name, expected: "one word of ASCII" }),
            None => Ok(saved_path(variable).and_then(|path| Self::read(&path))),
        }
    }

    /// A file that holds no token is passed over, since most repositories need none.
    fn read(path: &Path) -> Option<Self> {
        let text = io::read_to_string(File::open(path).ok()?.take(MAX_FILE_BYTES + 1)).ok()?;
        let secret = text.trim().to_owned();
        (text.len() as u64 <= MAX_FILE_BYTES && is_word(&secret)).then_some(Self { secret, is_saved: true })
    }
}

fn saved_path(variable: impl Fn(&str) -> Option<String>) -> Option<PathBuf> {
    let places = [
        ("HF_TOKEN_PATH", ""),
        ("HF_HOME", "/token"),
        ("XDG_CACHE_HOME", "/huggingface/token"),
        ("HOME", "/.cache/huggingface/token"),
    ];
    let path = places.into_iter().find_map(|(name, rest)| Some(variable(name)? + rest))?;
    Some(match path.strip_prefix("~/") {
        Some(rest) => Path::new(&variable("HOME")?).join(rest),
        None => path.into(),
    })
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}
