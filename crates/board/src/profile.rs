//! Board profiles: the few facts about an SoC that its kernel cannot be relied on to tell.

use std::path::Path;

use promptd_config_reader::value::{integer, list, not_one_of, word};
use promptd_config_reader::{ConfigError, Document, Located, Table};

use super::settings;
use super::sysroot::Sysroot;
use crate::ProfileSource;

/// Users keep their own profiles, so every version up to this one must stay readable.
const VERSION: u32 = 1;
const MAX_COMPATIBLE: usize = 64;
const DEFAULT_RESERVE_MB: u64 = 512;
/// No chip has more.
pub const MAX_NPU_CORES: u8 = 3;
const RKNPU_MAX_K: usize = 8192;
const GENERIC: &str = "generic";

const AX8850: &str = include_str!("../../../board-profiles/ax8850.toml");
const BUILT_IN: [(&str, &str); 6] = [
    ("rk3588", include_str!("../../../board-profiles/rk3588.toml")),
    ("rk3588s", include_str!("../../../board-profiles/rk3588s.toml")),
    ("rk3576", include_str!("../../../board-profiles/rk3576.toml")),
    ("ax8850", AX8850),
    ("ax650n", AX8850),
    (GENERIC, include_str!("../../../board-profiles/generic.toml")),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// The file's name, less `.toml`.
    pub name: String,
    /// The device-tree entries that select it.
    compatible: Vec<String>,
    /// Text in Axera's `/proc` files that selects it.
    pub axera_chip: Option<String>,
    /// For a kernel that reports all cores as equal.
    pub big_cpus: Vec<usize>,
    pub reserve_mb: u64,
    /// `None` if the chip has no Rockchip NPU.
    pub rknpu_cores: Option<u8>,
    /// The longest row that one of its contexts takes: a multiple of 32.
    pub rknpu_max_k: usize,
}

impl Profile {
    /// The profile that the configuration names.
    pub fn load(source: &Located<ProfileSource>) -> Result<Self, ConfigError> {
        let reject = |why: String| source.origin.problem(format!("profile {why}")).into();
        match &source.value {
            ProfileSource::BuiltIn(name) => match BUILT_IN.iter().find(|(known, _)| known == name) {
                Some(&(name, text)) => Self::built_in(name, text),
                None => {
                    let valid: Vec<_> = ["auto"].into_iter().chain(BUILT_IN.map(|(name, _)| name)).collect();
                    Err(reject(not_one_of(name, &valid)))
                }
            },
            ProfileSource::File(path) if !path.exists() => Err(reject(format!("{} does not exist", path.display()))),
            ProfileSource::File(path) => {
                Self::from_document(&path.file_stem().unwrap_or_default().to_string_lossy(), &Document::open(path)?)
            }
        }
    }

    /// The built-in profile of this machine.
    pub(super) fn detect(sysroot: &Sysroot) -> Result<Self, ConfigError> {
        let profiles = BUILT_IN.iter().map(|(name, text)| Self::built_in(name, text)).collect::<Result<Vec<_>, _>>()?;
        // The most specific entry comes first. Vendor kernels append the board: "rockchip,rk3588s-orangepi-5".
        let compatible = sysroot.device_tree("compatible").unwrap_or_default();
        let by_tree = compatible.split('\0').find_map(|entry| {
            let soc = entry.split_once('-').map_or(entry, |(soc, _)| soc);
            profiles.iter().find(|profile| profile.compatible.iter().any(|known| known == entry || known == soc))
        });
        // The folder alone proves nothing, since the driver of a card creates it too.
        let by_axera_files = || {
            ["chip_type", "board_id"].iter().find_map(|file| {
                let text = sysroot.text(format!("proc/ax_proc/{file}"))?;
                profiles.iter().find(|profile| profile.axera_chip.as_ref().is_some_and(|chip| text.contains(chip)))
            })
        };
        let generic = || profiles.iter().find(|profile| profile.name == GENERIC);
        Ok(by_tree.or_else(by_axera_files).or_else(generic).expect("a generic profile is built in").clone())
    }

    fn built_in(name: &str, text: &str) -> Result<Self, ConfigError> {
        Self::from_document(name, &Document::parse(Path::new(name), text)?)
    }

    fn from_document(name: &str, document: &Document) -> Result<Self, ConfigError> {
        document.read(|table| Self::read(name, table)).map(|(profile, _)| profile)
    }

    fn read(name: &str, table: &mut Table<'_>) -> Self {
        if let Some(version) = table.require("version", integer(1..=u32::MAX)).filter(|&version| version > VERSION) {
            table.reject("version", format!("is {version}, but this release reads up to {VERSION}; upgrade promptd"));
        }
        Self {
            name: name.to_owned(),
            compatible: table.get("compatible", list(MAX_COMPATIBLE, word)).unwrap_or_default(),
            axera_chip: table.get("axera_chip", word),
            big_cpus: table.get("big_cpus", settings::cpus).unwrap_or_default(),
            reserve_mb: table.get("reserve_mb", settings::megabytes).unwrap_or(DEFAULT_RESERVE_MB),
            rknpu_cores: table.get("rknpu_cores", integer(1..=MAX_NPU_CORES)),
            rknpu_max_k: table.get("rknpu_max_k", integer(32..=RKNPU_MAX_K)).unwrap_or(RKNPU_MAX_K) / 32 * 32,
        }
    }
}
