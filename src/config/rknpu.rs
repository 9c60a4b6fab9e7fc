//! The `[rknpu]` table.

use std::path::PathBuf;

use super::document::Node;
use super::table::Table;
use super::value::{Parsed, choice, integer, list, path, word};

/// No chip has more.
pub const MAX_NPU_CORES: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rknpu {
    /// A path, or a bare name for the system's loader to look for.
    pub library: PathBuf,
    /// `None` takes all that the board's profile has.
    pub cores: Option<Vec<u8>>,
    pub offload: OffloadMode,
}

/// Which batches go to the NPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffloadMode {
    /// Those that it was faster at when the model was loaded.
    Auto,
    /// Those of more than one token.
    Prefill,
    Always,
}

impl Default for Rknpu {
    fn default() -> Self {
        Self { library: "librknnrt.so".into(), cores: None, offload: OffloadMode::Auto }
    }
}

impl Rknpu {
    pub(super) fn read(table: &mut Table<'_>) -> Self {
        let modes = [("auto", OffloadMode::Auto), ("prefill", OffloadMode::Prefill), ("always", OffloadMode::Always)];
        let default = Self::default();
        Self {
            library: table.get("library", library).unwrap_or(default.library),
            cores: table.get("cores", cores),
            offload: table.get("offload", choice(&modes)).unwrap_or(default.offload),
        }
    }
}

/// As with the loader itself, it is a path if it has a slash.
pub fn library(node: &Node) -> Parsed<PathBuf> {
    let name = word(node)?;
    if name.contains('/') { path(node) } else { Ok(name.into()) }
}

fn cores(node: &Node) -> Parsed<Vec<u8>> {
    let mut cores = list(MAX_NPU_CORES.into(), integer(0..=MAX_NPU_CORES - 1))(node)?;
    cores.sort_unstable();
    match cores.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(format!("names core {} twice", pair[0])),
        None if cores.is_empty() => Err("must name a core; to leave the NPU alone, set device = \"cpu\"".into()),
        None => Ok(cores),
    }
}
