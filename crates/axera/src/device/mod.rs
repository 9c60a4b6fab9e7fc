//! The daemon's side of Axera's NPUs: taking them, and loading a model into them within their memory.

pub mod budget;
mod load;
mod resident;
mod session;
mod split;

use std::io;
use std::time::Duration;

use promptd_npu::{HelperError, LockError};
pub use promptd_npu_helper::axera::protocol::{Chunk, Cmm, CompiledShapes, Failure, SharedLayout, VALUE, Way};

pub use self::resident::Resident;
pub use self::session::Session;
pub use self::split::split;
use crate::{Npu, Npus, Site};

/// How to reach one model's NPUs.
#[derive(Clone, Debug)]
pub struct Settings {
    pub device: Npus,
    pub site: Site,
    pub wants_vision: bool,
    /// How long to wait for an earlier owner to let go.
    pub patience: Duration,
    /// For one graph to run. On a board the largest take some tens of milliseconds.
    pub stall: Duration,
}

impl Settings {
    pub fn new(device: Npus, site: &Site) -> Self {
        Self { device, site: site.clone(), wants_vision: true, patience: Duration::ZERO, stall: Duration::from_secs(5) }
    }

    /// The way to try first.
    pub fn way(&self) -> Way {
        let libraries = &self.site.libraries;
        let has_shortcuts = if self.device[0] == Npu::Soc { libraries.soc_shortcuts } else { libraries.card_shortcuts };
        if has_shortcuts { Way::Shortcuts } else { Way::Plain }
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
