//! Rockchip's NPU as a matmul backend: what to put on it, how to talk to it, and whether to believe it.
//!
//! Weights go to it as int8 after a QuaRot-style rotation, and each result is checked against an ABFT checksum.

mod device;
pub mod doctor;
mod geometry;
mod hardware;
mod options;
mod plan;
pub mod self_test;
mod session;
#[cfg(test)]
mod tests;
mod version;

pub use promptd_npu_helper::rknn::protocol::{
    Binding, Call, Cut, Failure, LANES, MAX_ROWS, Method, Run, Station, Versions,
};

pub use self::device::{Device, Target};
pub use self::geometry::{Geometry, Piece};
pub use self::hardware::{Driver, Hardware};
pub use self::options::{OffloadMode, Options};
pub use self::plan::MAX_DOMAINS;
pub use self::session::{Error, MAX_PARTS, Session, Settings};
use self::version::{GOOD_DRIVER, KNOWN_RUNTIMES, Version};

/// The device's name in the configuration, in status and in replies.
pub const NAME: &str = "rknpu";
