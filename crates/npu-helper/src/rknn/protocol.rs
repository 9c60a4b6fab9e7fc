//! What the daemon asks of an RKNN helper.
//!
//! Every matmul is int8 A (M by K) times int8 B (K by N), giving int32 C, all in the NPU's native layouts. B is a
//! *piece* of a weight, uploaded once. A and C pass through shared memory.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

/// K and N must be multiples of this.
pub const ALIGNMENT: usize = 32;

/// The library lays out a B with a larger K differently, and aborts on some such shapes.
pub const MAX_K: usize = 8192;

/// The most rows in one run.
pub const MAX_ROWS: usize = 128;

/// The most columns in one piece, which keeps every buffer at 64 MiB or less.
pub const MAX_N: usize = 8192;

pub const CORES: usize = 3;

/// Each core has this many threads, so that one can copy while the other's matmul runs.
pub const LANES: usize = 2;

/// Where a piece runs and how large it is. Pieces that agree in this share their contexts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cut {
    pub core: u8,
    pub k: usize,
    pub n: usize,
}

/// One vendor context, with its own A and C.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Station {
    pub cut: Cut,
    pub lane: u8,
    /// M.
    pub rows: usize,
}

impl Station {
    /// Whether the shape is of those that are known to work.
    pub fn is_listed(&self) -> bool {
        let Cut { core, k, n } = self.cut;
        let aligned = |size: usize, most| (1..=most).contains(&size) && size.is_multiple_of(ALIGNMENT);
        usize::from(core) < CORES
            && usize::from(self.lane) < LANES
            && (1..=MAX_ROWS).contains(&self.rows)
            && aligned(k, MAX_K)
            && aligned(n, MAX_N)
    }
}

/// How a run comes by its operands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Binding {
    /// Only those that differ from the context's last run are bound.
    Changed,
    /// All three are bound, as the manual has it.
    #[default]
    All,
    /// They are bound to a context that is made for this run alone.
    NewContext,
}

/// How the library is driven. The vendor does not document which of these work, so the self-test finds out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Method {
    pub binding: Binding,
    /// Only one lane is in the library at a time.
    pub is_serial: bool,
}

/// One matmul on one core.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Run {
    /// Which [`Reply::Part`] waits for this run.
    pub part: usize,
    pub piece: usize,
    /// Where A and C are in shared memory.
    pub input: usize,
    pub output: usize,
}

/// Only a `Matmul` may be sent while another is unanswered: on another lane, and in the same domain.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Loads the library. It comes first.
    Load { library: PathBuf },
    /// Replaces the shared memory with that which is attached.
    Share,
    /// Sets the method of the matmuls to come.
    Use(Method),
    /// Adds these stations to an IOMMU domain: all of them, or none.
    Prepare { domain: u8, stations: Cow<'a, [Station]> },
    /// Frees a domain's stations and pieces.
    Close { domain: u8 },
    /// Asks one of a domain's contexts for the versions.
    Versions { domain: u8 },
    /// Frees a domain's pieces from number `first` on.
    Discard { domain: u8, first: usize },
    /// Copies a piece from the start of shared memory to the device.
    Upload { domain: u8, cut: Cut },
    /// Answered by one [`Reply::Part`] for each of `parts`, in any order.
    Matmul { domain: u8, lane: u8, rows: usize, parts: usize, runs: Cow<'a, [Run]> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Failed(Failure),
    /// `None` if the library would not tell.
    Versions(Option<Versions>),
    /// The piece's number within its domain.
    Uploaded(usize),
    Part {
        lane: u8,
        part: usize,
        result: Result<(), Failure>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Versions {
    pub runtime: String,
    pub driver: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// The loader's message.
    Library(String),
    /// The name of a function that the library lacks.
    Symbol(String),
    /// `code` is `None` for a null pointer. `errno` is 0 if the call left none.
    Call { call: Call, code: Option<i32>, errno: i32 },
    /// The library wants its matrices laid out in a way that is not known here.
    Layout(String),
    /// The daemon asked for something that the helper will not pass on.
    Refused(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    Create,
    SetCore,
    Allocate,
    Sync,
    Bind,
    Run,
    Free,
    Destroy,
}

impl Call {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Create => "rknn_matmul_create",
            Self::SetCore => "rknn_matmul_set_core_mask",
            Self::Allocate => "rknn_create_mem",
            Self::Sync => "rknn_mem_sync",
            Self::Bind => "rknn_matmul_set_io_mem",
            Self::Run => "rknn_matmul_run",
            Self::Free => "rknn_destroy_mem",
            Self::Destroy => "rknn_matmul_destroy",
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(message) => write!(formatter, "cannot load the RKNN library: {message}"),
            Self::Symbol(name) => write!(formatter, "the RKNN library has no {name}"),
            Self::Layout(detail) => write!(formatter, "the RKNN library asks for an unknown layout: {detail}"),
            Self::Refused(detail) => write!(formatter, "the helper refused {detail}"),
            Self::Call { call, code, errno } => {
                write!(formatter, "{} failed", call.symbol())?;
                if let Some(code) = code {
                    write!(formatter, " with {code}")?;
                }
                match errno {
                    0 => Ok(()),
                    _ => write!(formatter, " (errno {errno}, {:?})", Errno::from_raw(*errno)),
                }
            }
        }
    }
}

impl std::error::Error for Failure {}
