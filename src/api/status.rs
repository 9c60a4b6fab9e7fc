//! The daemon's state, as every transport shows it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ModelKind;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub node: String,
    pub version: String,
    /// The default model can answer.
    pub ready: bool,
    /// The name of the board profile in use.
    pub board: String,
    /// The CPUs that inference is pinned to.
    pub cpus: Vec<usize>,
    pub thermal: Thermal,
    pub models: Vec<ModelStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thermal {
    Normal,
    /// The kernel is throttling, and requests with a priority below 0 are refused.
    Warm,
    /// The kernel will soon power off, and only requests with a priority above 0 are taken.
    Hot,
}

impl Status {
    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub fn is_loading(&self) -> bool {
        self.models.iter().any(|model| model.state == ModelState::Loading)
    }

    /// Each model's state, for a person to read.
    pub fn summary(&self) -> String {
        if self.models.is_empty() {
            return "no model is configured".to_owned();
        }
        self.models.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
    }

    /// What the heat means for requests, if anything.
    pub fn heat(&self) -> Option<&'static str> {
        match self.thermal {
            Thermal::Normal => None,
            Thermal::Warm => Some("warm: refusing requests with a priority below 0"),
            Thermal::Hot => Some("hot: taking only requests with a priority above 0"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelStatus {
    pub name: String,
    /// A daemon of an earlier release does not tell.
    #[serde(default)]
    pub kind: ModelKind,
    pub state: ModelState,
    pub device: String,
    /// Why the model is not simply ready; empty when it is.
    pub reason: String,
    /// In tokens; 0 until the model is loaded, and for all but a chat model.
    pub context: usize,
    /// Its NPU or its server is still loading or is out of service, and its fallback answers meanwhile.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fallback_answers: bool,
}

impl ModelStatus {
    pub fn can_answer(&self) -> bool {
        self.fallback_answers || matches!(self.state, ModelState::Ready | ModelState::Degraded)
    }
}

/// The model that the daemon's readiness stands for: the one that gets a prompt, if there is a chat model.
/// `default_model` is the place of the configured default.
pub fn default_among(models: &[ModelStatus], default_model: usize) -> Option<&ModelStatus> {
    let configured = models.get(default_model);
    configured.into_iter().chain(models).find(|model| model.kind == ModelKind::Chat).or(configured)
}

impl fmt::Display for ModelStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, device, reason, .. } = self;
        let role = match self.kind {
            ModelKind::Chat => format!("context {}", self.context),
            kind => format!("{kind} model"),
        };
        match self.state {
            ModelState::Loading if self.fallback_answers => {
                write!(f, "{name}: loading, and its fallback answers on {device} ({reason})")
            }
            ModelState::Loading => write!(f, "{name}: loading"),
            ModelState::Ready if reason.is_empty() => write!(f, "{name}: ready on {device}, {role}"),
            ModelState::Ready => write!(f, "{name}: ready on {device}, {role} ({reason})"),
            ModelState::Degraded => write!(f, "{name}: degraded on {device}, {role} ({reason})"),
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
