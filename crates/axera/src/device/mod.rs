//! The daemon's side of Axera's NPUs: taking one, and loading a model into it within its memory.

pub mod budget;
mod load;
mod session;

use std::io;
use std::time::Duration;

use promptd_npu::{HelperError, LockError};
pub use promptd_npu_helper::axera::protocol::{Cmm, CompiledShapes, Failure, SharedLayout, VALUE};

pub use self::load::Resident;
pub use self::session::Session;
use crate::{Npu, Site};

/// How to reach one NPU.
#[derive(Clone, Debug)]
pub struct Settings {
    pub device: Npu,
    pub site: Site,
    /// How long to wait for an earlier owner to let go.
    pub patience: Duration,
    /// For one graph to run. On a board the largest take some tens of milliseconds.
    pub stall: Duration,
}

impl Settings {
    pub fn new(device: Npu, site: &Site) -> Self {
        Self { device, site: site.clone(), patience: Duration::ZERO, stall: Duration::from_secs(5) }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error("{file}: {failure}")]
    Graph { file: String, failure: Failure },
    #[error(transparent)]
    Helper(#[from] HelperError),
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Memory(#[from] budget::Shortfall),
    #[error("there is no such card: the AXCL runtime lists {}", list(.0))]
    NoCard(Vec<u32>),
    #[error("{cause}, in each of {attempts} attempts{}",
        .free.map(|free| format!(", with {} MiB of CMM free", free >> 20)).unwrap_or_default())]
    Persistent { cause: Box<Error>, attempts: usize, free: Option<u64> },
    #[error("the helper answered out of turn")]
    OutOfTurn,
    #[error("cannot make shared memory: {0}")]
    Shared(io::Error),
    #[error("it was cancelled")]
    Cancelled,
}

impl Error {
    /// Whether the fault is in how the model was compiled, so that trying again is pointless.
    pub fn is_in_the_build(&self) -> bool {
        matches!(self, Self::Failed(Failure::Build(_)) | Self::Graph { failure: Failure::Build(_), .. })
    }
}

fn list(buses: &[u32]) -> String {
    let cards = buses.iter().enumerate().map(|(index, bus)| format!("axcl:{index} on bus {bus}"));
    cards.reduce(|all, card| format!("{all}, {card}")).unwrap_or("none".into())
}
