//! What the daemon needs of any NPU: its helper process, its lock, a circuit breaker, and ways to report on it.
//!
//! Vendor libraries abort, write to stdout and block in calls that no signal interrupts, and a static binary cannot
//! load them at all. So they run only in the helper, which is a crate of its own.

mod breaker;
pub mod doctor;
mod host;
mod lock;
mod monitor;
mod process;

pub use breaker::{Backoff, Breaker};
pub use host::Host;
pub use lock::{Lock, LockError};
pub use monitor::{Condition, Monitor};
pub use process::{Helper, HelperError, Launch, Program, Stopper};
