//! How far a task has got, for people who watch.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Waiting,
    /// For more urgent work, or for memory.
    Paused,
    /// Encoding a picture, or reading the prompt up to the last one.
    Picture,
    Prefill,
    Decode,
    Transcribe,
    Speak,
    Embed,
    /// A server has it.
    Remote,
    /// Another model has it, as a fallback.
    Handover,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub stage: Stage,
    /// The tokens of this stage that are done, and how many it has if that is known.
    pub done: usize,
    pub total: Option<usize>,
}

impl From<Stage> for Progress {
    fn from(stage: Stage) -> Self {
        Self { stage, ..Self::default() }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
