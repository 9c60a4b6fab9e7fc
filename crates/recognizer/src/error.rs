//! Why a recogniser cannot be loaded, or gives no transcript. No message quotes what was said.

use promptd_gguf::GgufError;
use promptd_kernels::Cancelled;
use promptd_model::native;
use promptd_tokenizer::TokenizerError;

/// Whoever opened the file puts its name in front.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    File(#[from] GgufError),
    #[error(transparent)]
    Model(#[from] native::LoadError),
    #[error(transparent)]
    Tokenizer(#[from] TokenizerError),
    #[error("its architecture {0:?} is not a speech recogniser's; use Parakeet TDT or Whisper instead")]
    NotRecognizer(String),
    #[error("it is a recogniser that another program converted; use `pull` or `import` on the model's safetensors")]
    Foreign,
    #[error("its vocabulary lacks {0}")]
    MissingToken(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TranscribeError {
    /// The caller's fault, unlike the rest.
    #[error("the model does not know the language {wanted:?}; it knows {known}")]
    UnknownLanguage { wanted: String, known: String },
    #[error("the transcription was cancelled")]
    Cancelled,
    #[error("the model's file changed while it was in use")]
    FileChanged,
    #[error("the model's results are not finite, so its weights are damaged")]
    NotFinite,
}

impl From<Cancelled> for TranscribeError {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}
