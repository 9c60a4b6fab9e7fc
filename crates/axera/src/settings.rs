//! What a user can choose about the NPUs and their models.

use std::fmt;
use std::path::PathBuf;

use promptd_board::Board;
use promptd_npu::Host;

use crate::{Hardware, folder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Npu {
    /// A card, by its place in the vendor's list.
    CardIndex(u8),
    /// A card, by its PCI bus.
    CardBus(u8),
    /// The NPU of the board's own chip.
    Soc,
}

impl fmt::Display for Npu {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CardIndex(index) => write!(formatter, "axcl:{index}"),
            Self::CardBus(bus) => write!(formatter, "axcl@{bus}"),
            Self::Soc => formatter.write_str("axera-soc"),
        }
    }
}

/// Where the vendor's libraries are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Libraries {
    /// For cards: a path, or a bare name for the system's loader to look for.
    pub axcl: PathBuf,
    /// For the chip's own NPU.
    pub soc_folder: PathBuf,
}

impl Default for Libraries {
    fn default() -> Self {
        Self { axcl: "/usr/lib/axcl/libaxcl_rt.so".into(), soc_folder: "/soc/lib".into() }
    }
}

/// The machine, with all that it takes to reach its NPUs.
#[derive(Clone, Debug)]
pub struct Site {
    pub(crate) host: Host,
    pub(crate) libraries: Libraries,
    pub(crate) hardware: Hardware,
    pub(crate) cpus: Vec<usize>,
}

impl Site {
    pub fn new(libraries: Libraries, host: Host, board: &Board) -> Self {
        Self { host, libraries, hardware: Hardware::find(board), cpus: board.cpus().to_vec() }
    }
}

/// A configured model, which may or may not be one of Axera's.
#[derive(Clone, Debug)]
pub struct ModelSettings {
    pub name: String,
    pub path: PathBuf,
    pub context: Option<usize>,
    pub device: DeviceRequest,
    /// One that is named outright.
    pub projector: Option<PathBuf>,
    pub has_fallback: bool,
}

impl ModelSettings {
    /// A folder that is missing or empty shows what it was meant to be by having a fallback.
    pub fn is_compiled(&self) -> bool {
        folder::is_folder(&self.path) || (self.has_fallback && !self.path.is_file())
    }
}

/// The device that a model asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceRequest {
    Any,
    Npu(Npu),
    /// The name of one that is not Axera's.
    Other(String),
}
