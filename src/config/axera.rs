//! The `[axcl]` and `[axera_soc]` tables.

use promptd_axera::Libraries;
use promptd_config_reader::Table;
use promptd_config_reader::value::{boolean, path};

use super::rknpu::library;

pub fn read(root: &mut Table<'_>) -> Libraries {
    let default = Libraries::default();
    let card = root.table("axcl", |table| (table.get("library", library), table.get("shortcuts", boolean)));
    let soc = root.table("axera_soc", |table| (table.get("library_dir", path), table.get("shortcuts", boolean)));
    let ((axcl, card_shortcuts), (soc_folder, soc_shortcuts)) = (card.unwrap_or_default(), soc.unwrap_or_default());
    Libraries {
        axcl: axcl.unwrap_or(default.axcl),
        soc_folder: soc_folder.unwrap_or(default.soc_folder),
        card_shortcuts: card_shortcuts.unwrap_or(default.card_shortcuts),
        soc_shortcuts: soc_shortcuts.unwrap_or(default.soc_shortcuts),
    }
}
