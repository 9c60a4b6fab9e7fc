//! The daemon's state, as every transport shows it.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub node: String,
    pub version: String,
    /// No model is still loading, and at least one can answer.
    pub ready: bool,
    /// The name of the board profile in use.
    pub board: String,
    /// The CPUs that inference is pinned to.
    pub cpus: Vec<usize>,
    pub models: Vec<ModelStatus>,
}

impl Status {
    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Each model's state, for a person to read.
    pub fn summary(&self) -> String {
        if self.models.is_empty() {
            return "no model is configured".to_owned();
        }
        self.models.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelStatus {
    pub name: String,
    pub state: ModelState,
    pub device: String,
    /// Why the model is not simply ready; empty when it is.
    pub reason: String,
    /// In tokens; 0 until the model is loaded.
    pub context: usize,
}

impl fmt::Display for ModelStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, device, reason, context, .. } = self;
        match self.state {
            ModelState::Loading => write!(f, "{name}: loading"),
            ModelState::Ready => write!(f, "{name}: ready on {device}, context {context}"),
            ModelState::Degraded => write!(f, "{name}: degraded on {device}, context {context} ({reason})"),
            ModelState::Failed => write!(f, "{name}: failed ({reason})"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelState {
    Loading,
    Ready,
    Degraded,
    Failed,
}
