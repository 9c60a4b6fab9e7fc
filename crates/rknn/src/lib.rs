//! Rockchip's NPU as a matmul backend: what to put on it, how to talk to it, and whether to believe it.
//!
//! Weights go to it as int8 after a QuaRot-style rotation, and each result is checked against an ABFT checksum.

mod buffers;
mod device;
pub mod doctor;
mod geometry;
mod hardware;
mod harness;
mod ops;
mod options;
mod plan;
mod rates;
mod self_test;
mod session;
mod target;
#[cfg(test)]
mod tests;
mod trials;
mod version;
mod ways;

use promptd_npu_helper::rknn::protocol::{Binding, Call, ContextKey, Cut, Failure, Method, Role, Run, Versions};

pub use self::device::{Device, Tenant};
use self::geometry::{Geometry, LANES, MAX_ROWS, Piece};
pub use self::hardware::{Driver, Hardware};
pub use self::options::{OffloadMode, Options};
pub use self::plan::MAX_DOMAINS;
use self::session::{Error, Session, Settings};
pub use self::target::Target;
use self::version::{GOOD_DRIVER, KNOWN_RUNTIMES, Version};
pub use self::ways::{Choices, Way};

/// The device's name in the configuration, in status and in replies.
pub const NAME: &str = "rknpu";
