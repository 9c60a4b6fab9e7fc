//! The requests that are no plain chat. Each has a few variants, whose right answers are those of a board at peace.

use std::collections::BTreeMap;

use promptd_fixtures::images::{base64, pattern, png};
use promptd_fixtures::scripted::Scripted;
use promptd_fixtures::seeded::VisionModel;
use promptd_fixtures::voice::TinyVoice;
use promptd_test_support::daemon::Setup;
use serde_json::{Value, json};

use super::order::Route;
use crate::speech::{HEARD, question};

pub const VARIANTS: usize = 4;
/// Those that take part in a board's reloads.
pub const RELOADED: [&str; 2] = ["vectors", "ears"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Picture,
    Transcription,
    Speech,
    /// Is heard, answered and spoken.
    Spoken,
    Embedding,
    Reranking,
}

pub type Answers = BTreeMap<(Kind, usize), Value>;

/// They stay on the CPU, so that the doubles count only the chat model's runs.
pub fn with_models(setup: Setup) -> Setup {
    const CPU: &str = "device = \"cpu\"\nmax_queue = 64";
    let setup = setup.vision("eyes", &VisionModel::smolvlm()).toml(CPU).toml("temperature = 0\nmax_tokens = 4");
    let setup = setup.recognizer("ears", HEARD).toml(CPU).voice("mouth", &TinyVoice::default()).toml(CPU);
    let setup = setup.model("host", &Scripted::says(["It is", " open", ".", " Come", " in."])).toml(CPU);
    setup.bert("vectors", false).toml(CPU).bert("ranker", true).toml(CPU)
}

/// Asks a daemon that has nothing else to do.
pub fn answers(setup: &Setup) -> Answers {
    let answer = |(kind, variant): (Kind, usize)| {
        let request = format!("ask {}\n", kind.fields(variant));
        ((kind, variant), kind.essence(&setup.final_message(request.as_bytes())))
    };
    let answers =
        Answers::from_iter(Kind::ALL.into_iter().flat_map(|kind| (0..VARIANTS).map(move |it| (kind, it))).map(answer));
    for kind in Kind::ALL {
        let [first, second] = [0, 1].map(|variant| &answers[&(kind, variant)]);
        assert!(!first[0].is_null() && (first != second || kind == Kind::Transcription), "{kind:?}: {first}");
    }
    answers
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Picture, Self::Transcription, Self::Speech, Self::Spoken, Self::Embedding, Self::Reranking];

    pub fn routes(self) -> &'static [Route] {
        use Route::{Control, Dbus, Fleet, Mqtt, Ollama, OpenAi, Wyoming};
        match self {
            Self::Picture | Self::Embedding => &[Mqtt, Fleet, Control, Dbus, OpenAi, Ollama],
            Self::Transcription => &[Mqtt, Fleet, Control, Dbus, OpenAi, Wyoming],
            Self::Speech => &[Mqtt, Fleet, Control, OpenAi, Wyoming],
            Self::Spoken => &[Mqtt, Fleet, Control],
            Self::Reranking => &[Mqtt, Fleet, Control, Dbus, OpenAi],
        }
    }

    pub fn fields(self, variant: usize) -> Value {
        let text = format!("the lights{}.", " and more".repeat(variant));
        match self {
            Self::Picture => {
                json!({ "model": "eyes", "prompt": text, "images": [base64(&png(pattern(9, 7, 60 * variant as u8)))] })
            }
            Self::Transcription => json!({ "model": "ears", "audio": base64(&question()) }),
            Self::Speech => json!({ "model": "mouth", "prompt": text, "speak": true }),
            Self::Spoken => json!({ "model": "host", "system": text, "audio": base64(&question()), "speak": true }),
            Self::Embedding => json!({ "model": "vectors", "input": [text] }),
            Self::Reranking => json!({ "model": "ranker", "query": text, "documents": ["a lamp", "the dark"] }),
        }
    }

    /// What must be the same in each final message for one variant.
    pub fn essence(self, result: &Value) -> Value {
        let names: &[&str] = match self {
            Self::Picture => &["text", "prompt_tokens"],
            Self::Transcription | Self::Speech => &["text"],
            Self::Spoken => &["text", "transcript", "prompt_tokens", "speech_error"],
            Self::Embedding => &["embeddings"],
            Self::Reranking => &["scores"],
        };
        names.iter().map(|name| result[name].clone()).collect()
    }
}
