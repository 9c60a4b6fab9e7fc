//! What every NPU needs of the installation that it serves.

use std::path::PathBuf;

use crate::Program;

#[derive(Clone, Debug)]
pub struct Host {
    pub program: Program,
    /// For locks, where the kernel shows nothing of the device to lock.
    pub runtime_dir: PathBuf,
}
