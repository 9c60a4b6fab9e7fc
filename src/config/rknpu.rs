//! The `[rknpu]` table.

use std::path::PathBuf;

use promptd_board::MAX_NPU_CORES;
use promptd_config_reader::Node;
use promptd_config_reader::Table;
use promptd_config_reader::value::{Parsed, boolean, choice, integer, list, path, word};
use promptd_rknn::{Choices, MAX_DOMAINS, OffloadMode, Options};

pub fn read(table: &mut Table<'_>) -> Options {
    let modes = [("auto", OffloadMode::Auto), ("prefill", OffloadMode::Prefill), ("always", OffloadMode::Always)];
    let default = Options::default();
    Options {
        library: table.get("library", library).unwrap_or(default.library),
        cores: table.get("cores", cores),
        offload: table.get("offload", choice(&modes)).unwrap_or(default.offload),
        iommu_domains: table.get("iommu_domains", integer(1..=MAX_DOMAINS)).unwrap_or(default.iommu_domains),
        ways: Choices::new(|way| table.get(way.key(), boolean)),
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
