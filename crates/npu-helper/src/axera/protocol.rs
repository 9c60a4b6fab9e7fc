//! What the daemon and an Axera helper say to each other. Every request gets one reply.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::AtomicU32;

use serde::{Deserialize, Serialize};

use super::super::shared::Shared;

/// Bytes in a bf16 value, which is what every tensor but `indices` holds.
pub const VALUE: usize = 2;

/// Real builds have 128 or 256 tokens in a chunk.
pub const LONGEST_CHUNK: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Library {
    /// The path of `libaxcl_rt.so`.
    Axcl(PathBuf),
    /// The folder of `libax_sys.so` and `libax_engine.so`.
    Soc(PathBuf),
}

/// In the order of a helper's life.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Loads the library. Answered by `Opened`.
    Open(Library),
    /// Takes the NPU, whose lock travels with this message. On the chip itself the bus means nothing.
    Activate { bus: u32 },
    /// Answered by `Memory`. It takes a card several shell commands, so ask seldom.
    Memory,
    /// Starts a model, with its output head.
    LoadHead { path: PathBuf, sizes: Sizes },
    /// Adds the next layer.
    LoadLayer { path: PathBuf, role: Role },
    /// Answered by `Planned`.
    Plan,
    /// Makes the buffers of the plan. The shared memory of the [`SharedLayout`] travels with this message.
    Allocate,
    /// Appends one chunk of tokens, whose rows are in shared memory. Answered by `Done` or `Cancelled`.
    Forward { tokens: usize, logits: usize },
    /// Answered by `NPast`.
    Rollback { keep: usize },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Opened {
        version: Option<String>,
        buses: Vec<u32>,
    },
    Memory(Option<Cmm>),
    Planned {
        compiled_shapes: CompiledShapes,
        buffer_bytes: u64,
    },
    /// Nothing of the chunk was kept.
    Cancelled,
    NPast(usize),
    Failed(Failure),
}

/// The NPU's own memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cmm {
    pub total: u64,
    pub free: u64,
}

/// What a model's folder says of it, for the graphs to be checked against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sizes {
    pub layers: usize,
    pub hidden: usize,
    pub vocabulary: usize,
    /// The width of each layer's extra input, or 0.
    pub per_layer: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Sliding-window attention over the last `window` positions, or full attention. With a `source` it reads that
    /// earlier layer's cache and keeps none.
    Attention { window: Option<usize>, source: Option<usize> },
    /// Linear attention, which keeps a recurrent state of a fixed size.
    Linear,
}

/// The shapes that a model was compiled for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompiledShapes {
    /// The most tokens in one `Forward`.
    pub chunk: usize,
    /// For each prefill group, the most tokens that may come before its chunk. Ascending, and empty if there is none.
    pub histories: Vec<usize>,
    /// For each decode group, its context. Ascending.
    pub capacities: Vec<usize>,
}

impl CompiledShapes {
    pub fn context(&self) -> usize {
        self.capacities.last().copied().unwrap_or(0)
    }

    /// The longest prompt that the prefill groups cover. With none, all tokens go one by one anyway.
    pub fn prompt(&self) -> usize {
        self.histories.last().map_or(usize::MAX, |history| history.saturating_add(self.chunk)).min(self.context())
    }

    /// How many of the `left` tokens to forward next, after `n_past`.
    pub fn next_chunk(&self, n_past: usize, left: usize) -> usize {
        match self.histories.last().and_then(|history| history.checked_sub(n_past)) {
            None => 1,
            // Stepping over the last group's start would leave the rest to go one by one.
            Some(room @ 1..) if left > self.chunk => room.min(self.chunk),
            Some(_) => left.min(self.chunk),
        }
    }
}

/// Where things lie in shared memory.
#[derive(Clone, Copy, Debug)]
pub struct SharedLayout {
    pub sizes: Sizes,
    pub chunk: usize,
}

impl SharedLayout {
    const SIGNALS: usize = 128;

    /// A row of the hidden size for each token.
    pub fn input(&self) -> Range<usize> {
        Self::SIGNALS..Self::SIGNALS + self.chunk * self.sizes.hidden * VALUE
    }

    /// A row of this layer's extra input for each token.
    pub fn per_layer(&self, layer: usize) -> Range<usize> {
        let bytes = self.chunk * self.sizes.per_layer * VALUE;
        let start = self.input().end + layer * bytes;
        start..start + bytes
    }

    pub fn logits(&self, row: usize) -> Range<usize> {
        let bytes = self.sizes.vocabulary * VALUE;
        let start = self.per_layer(self.sizes.layers).start + row * bytes;
        start..start + bytes
    }

    /// Only the pages that are touched take memory, and most of those for logits never are.
    pub fn bytes(&self) -> usize {
        self.logits(self.chunk).start
    }
}

/// The start of shared memory, which both ends use while a chunk runs.
#[repr(C)]
pub struct Signals {
    /// Set by the daemon, and seen before the next graph.
    pub cancel: AtomicU32,
    /// Counts the graphs that have run.
    pub progress: AtomicU32,
}

impl Signals {
    #[allow(unsafe_code)]
    pub fn of(shared: &Shared) -> &Self {
        let address = shared.address(0, size_of::<Self>()).expect("the layout starts with the signals");
        // SAFETY: the map is page-aligned and outlives the borrow, any bits are valid, and both ends use these bytes
        // only as atomics.
        unsafe { &*address.cast() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// The loader's own words.
    Library(String),
    Symbol(String),
    Call {
        symbol: String,
        status: i32,
    },
    /// A call reported success, and what it gave cannot be right.
    Nonsense {
        symbol: String,
        what: String,
    },
    /// A graph is not of a kind that can be run, which no retry will change.
    Build(String),
    /// The daemon asked for something out of turn.
    Refused(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(cause) => write!(f, "cannot load Axera's library: {cause}"),
            Self::Symbol(name) => write!(f, "Axera's library has no {name}"),
            Self::Call { symbol, status } => {
                write!(f, "{symbol} failed with {status:#010X}")?;
                meaning(status.cast_unsigned()).map_or(Ok(()), |meaning| write!(f, " ({meaning})"))
            }
            Self::Nonsense { symbol, what } => write!(f, "{symbol} gave {what}"),
            Self::Build(what) => f.write_str(what),
            Self::Refused(what) => write!(f, "the helper refused {what}"),
        }
    }
}

impl std::error::Error for Failure {}

/// A card reports every memory error alike, so none of its codes may be read as a lack of memory.
fn meaning(status: u32) -> Option<&'static str> {
    Some(match status {
        0x8030_010B => "cannot open /dev/axcl_host, so the AXCL driver is not loaded",
        0x8030_0181 => "no card is connected",
        0x8030_0183 => "the card is not active",
        0x8030_0184 => "that card is not connected",
        0x8030_050C => "the card turned down a memory request",
        0x8030_0709 => "the card's reply could not be decoded",
        0x8030_070C => "the request failed on the card",
        0x800B_0018 => "out of CMM",
        0x800B_0080 => "cannot map device memory, which needs root",
        _ if status & 0xFFFF_00FF == 0x8030_0005 => "the card did not answer in time",
        _ => return None,
    })
}
