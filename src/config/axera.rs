//! The `[axcl]` and `[axera_soc]` tables.

use promptd_axera::Libraries;
use promptd_config_reader::Table;
use promptd_config_reader::value::path;

use super::rknpu::library;

pub fn read(root: &mut Table<'_>) -> Libraries {
    let axcl = root.table("axcl", |table| table.get("library", library)).flatten();
    let soc_folder = root.table("axera_soc", |table| table.get("library_dir", path)).flatten();
    let default = Libraries::default();
    Libraries { axcl: axcl.unwrap_or(default.axcl), soc_folder: soc_folder.unwrap_or(default.soc_folder) }
}
