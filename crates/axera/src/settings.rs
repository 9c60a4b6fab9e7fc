//! What a user can choose about the NPUs and their models.

use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;

use promptd_board::Board;
use promptd_npu::Host;

use crate::Hardware;
use crate::folder::{self, Folder};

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

/// The NPUs of one model, in the order of its layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Npus {
    list: [Npu; Self::MAX],
    count: usize,
}

impl Npus {
    pub const MAX: usize = 8;

    /// `None` if there is none, too many, or one twice.
    pub fn new(npus: &[Npu]) -> Option<Self> {
        let mut list = [*npus.first()?; Self::MAX];
        list.get_mut(..npus.len())?.copy_from_slice(npus);
        let are_distinct = (1..npus.len()).all(|index| !npus[..index].contains(&npus[index]));
        are_distinct.then_some(Self { list, count: npus.len() })
    }
}

impl From<Npu> for Npus {
    fn from(npu: Npu) -> Self {
        Self { list: [npu; Self::MAX], count: 1 }
    }
}

impl Deref for Npus {
    type Target = [Npu];

    fn deref(&self) -> &[Npu] {
        &self.list[..self.count]
    }
}

/// As in `axcl:0,1`.
impl fmt::Display for Npus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[0].fmt(formatter)?;
        self[1..].iter().try_for_each(|&npu| match (self[0], npu) {
            (Npu::CardIndex(_), Npu::CardIndex(number)) | (Npu::CardBus(_), Npu::CardBus(number)) => {
                write!(formatter, ",{number}")
            }
            _ => write!(formatter, ",{npu}"),
        })
    }
}

/// Where the vendor's libraries are, and whether each is first tried with shortcuts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Libraries {
    /// For cards: a path, or a bare name for the system's loader to look for.
    pub axcl: PathBuf,
    /// For the chip's own NPU.
    pub soc_folder: PathBuf,
    pub card_shortcuts: bool,
    /// Nobody has reported them to work on the chip, where the copies that they save cost little.
    pub soc_shortcuts: bool,
}

impl Default for Libraries {
    fn default() -> Self {
        Self {
            axcl: "/usr/lib/axcl/libaxcl_rt.so".into(),
            soc_folder: "/soc/lib".into(),
            card_shortcuts: true,
            soc_shortcuts: false,
        }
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
    /// Whether to load the folder's vision encoder, if it has one.
    pub wants_vision: bool,
    pub has_fallback: bool,
}

impl ModelSettings {
    /// A folder that is missing or empty shows what it was meant to be by having a fallback.
    pub fn is_compiled(&self) -> bool {
        folder::is_folder(&self.path) || (self.has_fallback && !self.path.is_file())
    }

    /// Whether it is a folder that is meant to take images.
    pub fn has_encoder(&self) -> bool {
        self.wants_vision && self.path.is_dir() && Folder::open(&self.path).is_ok_and(|folder| folder.encoder.is_some())
    }
}

/// The device that a model asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceRequest {
    Any,
    Npus(Npus),
    /// The name of one that is not Axera's.
    Other(String),
}
