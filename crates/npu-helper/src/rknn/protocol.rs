//! What the daemon asks of an RKNN helper.
//!
//! Every matmul is A (M by K) times B (K by N), giving C, all in the NPU's native layouts. Each operand is a whole buffer of
//! the library's. A *piece* of a weight is uploaded once. The daemon has a map of every other buffer.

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
pub const MAX_M: usize = 256;

/// The most columns in one piece, which keeps every buffer at 64 MiB or less.
pub const MAX_N: usize = 8192;

pub const CORES: usize = 3;

/// Where a piece runs and how large it is. Pieces that agree in this share their contexts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cut {
    pub core: u8,
    pub k: usize,
    pub n: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Precision {
    /// int8 operands, and int32 results.
    Int8,
    /// f16 operands, and f32 results.
    Half,
}

impl Precision {
    /// Of one value of A or B.
    pub fn bytes(self) -> usize {
        match self {
            Self::Int8 => 1,
            Self::Half => 2,
        }
    }
}

/// What a vendor context is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ContextKey {
    pub cut: Cut,
    /// M.
    pub rows: usize,
    pub precision: Precision,
}

impl ContextKey {
    pub fn int8(cut: Cut, rows: usize) -> Self {
        Self { cut, rows, precision: Precision::Int8 }
    }

    /// Whether the shape is of those that are known to work.
    pub fn is_listed(&self) -> bool {
        let Cut { core, k, n } = self.cut;
        let aligned = |size: usize, most| (1..=most).contains(&size) && size.is_multiple_of(ALIGNMENT);
        usize::from(core) < CORES && (1..=MAX_M).contains(&self.rows) && aligned(k, MAX_K) && aligned(n, MAX_N)
    }

    /// The sizes of A, B and C.
    pub fn bytes(&self) -> [usize; 3] {
        let Cut { k, n, .. } = self.cut;
        let value = self.precision.bytes();
        [self.rows * k * value, k * n * value, self.rows * n * size_of::<i32>()]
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
    /// Only one thread is in the library at a time.
    pub is_serial: bool,
}

/// Who writes a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    /// The daemon, for any number of cores.
    Input,
    Result {
        core: u8,
    },
}

/// One matmul on one core.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Run {
    pub context: ContextKey,
    /// The numbers of A, B and C.
    pub buffers: [usize; 3],
}

/// Only a `Submit` may be sent while another is unanswered, and then in the same domain.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Loads the library. It comes first.
    Load { library: PathBuf },
    /// Replaces the memory that pieces are uploaded from with that which is attached.
    Stage,
    /// Sets the method of the matmuls to come.
    Use(Method),
    /// Adds these contexts to an IOMMU domain: all of them, or none.
    Prepare { domain: u8, contexts: Cow<'a, [ContextKey]> },
    /// Makes a buffer. If memory is attached, the helper copies between the two. If not, the
    /// buffer's own dma-buf is attached to the reply.
    Allocate { domain: u8, role: Role, bytes: usize },
    /// Makes a buffer of the piece at the start of the staging memory.
    Upload { domain: u8, cut: Cut },
    /// Frees the buffers from number `first` on.
    Discard { first: usize },
    /// Frees all contexts and buffers.
    Close,
    /// Asks a context in this domain for the versions.
    Versions { domain: u8 },
    /// Hands the `written` buffers to the NPU, and queues `runs` behind their cores' earlier ones.
    Submit { domain: u8, ticket: u64, written: Cow<'a, [usize]>, runs: Cow<'a, [Run]> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Failed(Failure),
    /// `None` if the library would not tell.
    Versions(Option<Versions>),
    /// Buffers are numbered in the order of their making. `offset` is where it starts in an attached dma-buf.
    Buffer {
        number: usize,
        offset: u64,
    },
    /// The end of a `Submit`. The daemon can read its results, for which the helper has `copied` so many bytes.
    Ran {
        ticket: u64,
        copied: u64,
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
    /// Why a buffer's descriptor cannot be mapped.
    Export(String),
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
            Self::Export(cause) => write!(formatter, "the RKNN library's buffers cannot be shared: {cause}"),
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
