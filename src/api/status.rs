//! The daemon's state, as every transport shows it.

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelState {
    Loading,
    Ready,
    Degraded,
    Failed,
}
