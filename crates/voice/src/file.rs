//! A voice's two files, `NAME.onnx` and `NAME.onnx.json`, before its weights are read.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use promptd_gguf::{Foreign, MAGIC};

use crate::{SpeakError, VoiceConfig};

pub const EXTENSION: &str = "onnx";
/// Follows the whole name of the ONNX file.
pub const CONFIG_SUFFIX: &str = ".json";

/// The largest published voices have about a quarter of this.
const MAX_WEIGHT_BYTES: u64 = 512 << 20;
const MAX_CONFIG_BYTES: u64 = 1 << 20;
/// For the graph, and the tensors of the longest pass.
const BUFFER_BYTES: u64 = 128 << 20;
const SNIFF_BYTES: u64 = 1 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Foreign(Foreign),
    #[error("this is a voice's configuration; give the path of the .onnx file beside it")]
    IsConfig,
    #[error("this is not an ONNX file")]
    NotOnnx,
    #[error("it is larger than the limit of {} MiB for a voice", MAX_WEIGHT_BYTES >> 20)]
    TooLarge,
    #[error("a Piper voice needs its configuration beside it, as {}", .0.display())]
    NoConfig(PathBuf),
    #[error("its configuration {} cannot be used: {cause}", path.display())]
    Config { path: PathBuf, cause: String },
    #[error("it is damaged, or is no Piper voice: {0}")]
    Network(String),
    #[error(transparent)]
    Speak(#[from] SpeakError),
}

pub struct VoiceFile {
    path: PathBuf,
    size: u64,
    pub config: VoiceConfig,
}

impl VoiceFile {
    pub fn open(path: &Path) -> Result<Self, LoadError> {
        let head = read_head(path, SNIFF_BYTES)?;
        if !is_onnx(&head) {
            return Err(match Foreign::of_file(path, &head) {
                _ if is_config(path) => LoadError::IsConfig,
                foreign @ (Foreign::Empty | Foreign::Zeros | Foreign::LfsPointer | Foreign::Html) => {
                    LoadError::Foreign(foreign)
                }
                _ => LoadError::NotOnnx,
            });
        }
        let size = Some(path.metadata()?.len()).filter(|size| *size <= MAX_WEIGHT_BYTES).ok_or(LoadError::TooLarge)?;
        Ok(Self { path: path.to_owned(), size, config: read_config(config_beside(path))? })
    }

    /// They are copied, and not mapped.
    pub fn weight_bytes(&self) -> u64 {
        self.size
    }

    /// While it loads, the file lies in memory beside the copy.
    pub fn working_bytes(&self) -> u64 {
        BUFFER_BYTES.max(self.size)
    }

    pub(crate) fn read_weights(&self) -> io::Result<Vec<u8>> {
        let mut weights = Vec::with_capacity(self.size as usize);
        File::open(&self.path)?.take(self.size).read_to_end(&mut weights)?;
        Ok(weights)
    }
}

/// By the content, or for a file that is missing or unusable, by the name.
pub fn is_voice(path: &Path) -> bool {
    let head = read_head(path, MAGIC.len() as u64).unwrap_or_default();
    let is_so_named = is_config(path) || path.extension().is_some_and(|found| found.eq_ignore_ascii_case(EXTENSION));
    is_onnx(&head) || (is_so_named && !head.starts_with(MAGIC))
}

/// Beside the voice, or else beside what that links to.
pub fn config_beside(voice: &Path) -> PathBuf {
    let beside = |path: &Path| {
        let mut name = path.as_os_str().to_owned();
        name.push(CONFIG_SUFFIX);
        PathBuf::from(name)
    };
    let linked = || Some(beside(&voice.canonicalize().ok()?)).filter(|path| path.exists());
    Some(beside(voice)).filter(|path| path.exists()).or_else(linked).unwrap_or_else(|| beside(voice))
}

/// Protobuf has no signature, but a model starts with its small `ir_version` and then its `producer_name`.
fn is_onnx(head: &[u8]) -> bool {
    matches!(head, [0x08, 1..0x40, 0x12, ..])
}

fn is_config(path: &Path) -> bool {
    path.to_string_lossy().to_lowercase().ends_with(&format!(".{EXTENSION}{CONFIG_SUFFIX}"))
}

fn read_config(path: PathBuf) -> Result<VoiceConfig, LoadError> {
    let parsed = match read_head(&path, MAX_CONFIG_BYTES + 1) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(LoadError::NoConfig(path)),
        Err(error) => Err(error.to_string()),
        Ok(json) if json.len() as u64 > MAX_CONFIG_BYTES => {
            Err(format!("it is larger than the limit of {MAX_CONFIG_BYTES} bytes"))
        }
        Ok(json) => VoiceConfig::parse(&json),
    };
    parsed.map_err(|cause| LoadError::Config { path, cause })
}

fn read_head(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    // Opening a pipe would block.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("this is not a file"));
    }
    let mut head = Vec::new();
    File::open(path)?.take(most).read_to_end(&mut head)?;
    Ok(head)
}
