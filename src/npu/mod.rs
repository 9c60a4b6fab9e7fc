//! NPUs, each driven through a helper process.
//!
//! Vendor libraries abort, write to stdout and block in calls that no signal interrupts, and a static binary cannot
//! load them at all. So they run only in [`helper`]. The rest of this module is the daemon's side.

pub mod axera;
mod breaker;
pub mod helper;
mod lock;
mod monitor;
mod process;
pub mod rknn;

pub use breaker::{Backoff, Breaker};
pub use lock::{Lock, LockError};
pub use monitor::{Condition, Monitor};
pub use process::{Helper, HelperError, Launch, Program, Stopper};
