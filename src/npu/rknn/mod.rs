//! The daemon's side of Rockchip's NPU: what to put on it, how to talk to it, and whether to believe it.

#[cfg(test)]
mod benchmark;
mod geometry;
pub mod plan;
pub mod selftest;
mod session;
#[cfg(test)]
mod tests;
mod version;

pub use super::helper::rknn::protocol::{Call, Cut, Failure, LANES, MAX_ROWS, Run, Station, Versions};
pub use geometry::{Geometry, Piece, Shape};
pub use session::{Error, MAX_PARTS, Session, Settings};
pub use version::{GOOD_DRIVER, KNOWN_RUNTIMES, Version};

/// The device's name in the configuration, in status and in replies.
pub const NAME: &str = "rknpu";
