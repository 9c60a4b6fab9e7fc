//! The `[board]` table.

use std::path::PathBuf;

use promptd_config_reader::Located;
use promptd_config_reader::Node;
use promptd_config_reader::Table;
use promptd_config_reader::value::{Parsed, integer, list, located, path, word};

/// The size of the C library's CPU set.
pub const MAX_CPUS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// `None` chooses from the device tree.
    pub profile: Option<Located<ProfileSource>>,
    /// Where `/proc`, `/sys` and `/dev` are looked up. `None` is the real root.
    pub sysroot: Option<Located<PathBuf>>,
    /// `None` takes the big cores that the process may use.
    pub cpus: Option<Located<Vec<usize>>>,
    /// `None` takes the profile's.
    pub reserve_mb: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProfileSource {
    BuiltIn(String),
    File(PathBuf),
}

impl Settings {
    pub const AUTO: Self = Self { profile: None, sysroot: None, cpus: None, reserve_mb: None };

    pub fn read(table: &mut Table<'_>) -> Self {
        Self {
            profile: table.get("profile", profile).flatten(),
            sysroot: table.get("sysroot", located(path)),
            cpus: table.get("cpus", located(cpus)),
            reserve_mb: table.get("reserve_mb", megabytes),
        }
    }
}

fn profile(node: &Node) -> Parsed<Option<Located<ProfileSource>>> {
    let name = word(node)?.to_lowercase();
    let value = match name.as_str() {
        "auto" => return Ok(None),
        _ if name.contains('/') || name.ends_with(".toml") => ProfileSource::File(path(node)?),
        _ => ProfileSource::BuiltIn(name),
    };
    Ok(Some(Located { value, origin: node.origin.clone() }))
}

/// CPU numbers, sorted.
pub fn cpus(node: &Node) -> Parsed<Vec<usize>> {
    let mut cpus = list(MAX_CPUS, integer(0..=MAX_CPUS - 1))(node)?;
    cpus.sort_unstable();
    match cpus.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(format!("names CPU {} twice", pair[0])),
        None if cpus.is_empty() => Err("must name a CPU; leave the key out to have them chosen".into()),
        None => Ok(cpus),
    }
}

pub fn megabytes(node: &Node) -> Parsed<u64> {
    integer(0..=u64::from(u32::MAX))(node)
}
