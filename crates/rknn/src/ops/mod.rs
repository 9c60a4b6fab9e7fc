//! What is on the NPU, and each op's trip there and back. After a fault the CPU starts at once, and the NPU's other
//! runs are left to end in their own time, so every op first waits for those.

mod attention;
mod matmul;
mod place;
mod weights;

use std::sync::Arc;

pub use self::attention::NpuAttention;
pub use self::matmul::Pipeline;
pub use self::place::{Placer, Record};
use crate::{Call, Error, Failure};

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Session(#[from] Error),
    #[error("the NPU returned wrong numbers for {weight} (row {row} of {rows})")]
    Wrong { weight: Arc<str>, row: usize, rows: usize },
    #[error("the NPU returned wrong numbers for attention's {0}")]
    WrongAttention(&'static str),
}

impl Fault {
    /// Whether the helper can be given more work. After a failed bind it cannot: that context never runs again.
    pub fn is_survivable(&self) -> bool {
        match self {
            Self::Session(Error::Failed(Failure::Call { call, .. })) => *call != Call::Bind,
            Self::Session(_) => false,
            Self::Wrong { .. } | Self::WrongAttention(_) => true,
        }
    }
}

/// What ends work that is done at load.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error("stopped")]
    Stopped,
}

impl From<Error> for LoadError {
    fn from(error: Error) -> Self {
        Self::Fault(error.into())
    }
}

impl From<promptd_kernels::Cancelled> for LoadError {
    fn from(_: promptd_kernels::Cancelled) -> Self {
        Self::Stopped
    }
}
