//! The `[axcl]` and `[axera_soc]` tables.

use std::path::PathBuf;

use super::rknpu::library;
use super::table::Table;
use super::value::path;

/// Where Axera's libraries are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axera {
    /// For cards: a path, or a bare name for the system's loader to look for.
    pub axcl: PathBuf,
    /// For the chip's own NPU.
    pub soc_folder: PathBuf,
}

impl Axera {
    pub(super) fn read(root: &mut Table<'_>) -> Self {
        let axcl = root.table("axcl", |table| table.get("library", library)).flatten();
        let soc_folder = root.table("axera_soc", |table| table.get("library_dir", path)).flatten();
        Self {
            axcl: axcl.unwrap_or("/usr/lib/axcl/libaxcl_rt.so".into()),
            soc_folder: soc_folder.unwrap_or("/soc/lib".into()),
        }
    }
}
