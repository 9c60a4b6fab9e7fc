//! What the daemon and an Axera helper say to each other. Every request gets one reply.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use super::layout::{AXES, SharedLayout, Signals};

/// Bytes in a bf16 value, which is what every tensor but `indices` holds.
pub const VALUE: usize = 2;

/// Real builds have 128 or 256 tokens in a chunk.
pub const LONGEST_CHUNK: usize = 4096;

/// The most sequences whose KV caches an NPU holds.
pub const MAX_CACHES: usize = 4;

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
    /// For the last stage only. Answered by `Head`.
    LoadHead { path: PathBuf },
    /// Says which part of a model the layers that follow are.
    Begin(Stage),
    /// Adds the next layer.
    LoadLayer { path: PathBuf, role: Role },
    /// Answered by `Planned`.
    Plan,
    /// Answered by `Encoder`.
    LoadEncoder { path: PathBuf },
    /// Makes the buffers of the plan, for so many sequences. The shared memory travels with this message.
    Allocate { layout: SharedLayout, caches: usize },
    /// Appends the chunk whose rows and positions are in shared memory. Answered by `Done` or `Cancelled`.
    Forward(Chunk),
    /// Answered by `NPast`.
    Rollback { cache: usize, keep: usize },
    /// Makes one cache a copy of the start of another. Answered by `NPast`.
    Fork { from: usize, to: usize, keep: usize },
    /// Runs the encoder on the pixels in shared memory.
    Encode,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Opened {
        version: Option<String>,
        buses: Vec<u32>,
    },
    Memory(Option<Cmm>),
    /// The values that it takes and gives.
    Head {
        hidden: usize,
        logits: usize,
    },
    Planned {
        compiled_shapes: CompiledShapes,
        /// With one cache.
        buffer_bytes: u64,
        /// For each further one.
        cache_bytes: u64,
    },
    Encoder(EncoderShape),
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
    /// Whether the head is asked for the normed hidden state, in place of logits.
    pub embeds: bool,
}

impl Sizes {
    /// The values in a row of the head's result.
    pub fn result(self) -> usize {
        if self.embeds { self.hidden } else { self.vocabulary }
    }
}

/// How the host moves data between graphs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Way {
    /// Layers share buffers, and outputs are bound where they will be read. The vendor documents none of that.
    Shortcuts,
    /// As in the vendor's runner: each layer has buffers of its own, bound from their starts, and all else is copied.
    Plain,
}

/// A run of consecutive layers on one NPU: a stage of pipeline parallelism, or the whole model.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub sizes: Sizes,
    pub first_layer: usize,
    pub way: Way,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub cache: usize,
    pub tokens: usize,
    /// How many of the last tokens need logits.
    pub logits: usize,
    /// If not, it is one token for a decode group.
    pub is_prefill: bool,
    /// Whether shared memory has DeepStack rows for it.
    pub has_image: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncoderShape {
    pub input_bytes: usize,
    /// The embeddings, and then any DeepStack features.
    pub outputs: usize,
    pub output_bytes: usize,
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
    /// Whether its prefill groups take positions on all three axes.
    pub has_mrope: bool,
}

impl CompiledShapes {
    /// What several parts of a model can do together. It has a group wherever any of them changes to another.
    pub fn common(parts: impl IntoIterator<Item = Self>) -> Result<Self, Failure> {
        let parts = Vec::from_iter(parts);
        let merged = |list: fn(&Self) -> &Vec<usize>| {
            let limit = parts.iter().map(|part| list(part).last()).min().flatten();
            let sizes = parts.iter().flat_map(list).filter(|&size| Some(size) <= limit);
            Vec::from_iter(sizes.copied().collect::<BTreeSet<_>>())
        };
        let histories = merged(|part| &part.histories);
        let chunk = parts.first().filter(|_| !histories.is_empty()).map_or(1, |part| part.chunk);
        if chunk > 1 && parts.iter().any(|part| part.chunk != chunk) {
            return Err(Failure::Build("its layers were built for chunks of different lengths".into()));
        }
        let has_mrope = parts.iter().all(|part| part.has_mrope);
        Ok(Self { chunk, histories, capacities: merged(|part| &part.capacities), has_mrope })
    }

    /// Whether a prefill group has room for `n_past` earlier tokens.
    pub fn can_prefill(&self, n_past: usize) -> bool {
        self.histories.last().is_some_and(|&history| history >= n_past)
    }

    pub fn has_group(&self, Chunk { tokens, logits, is_prefill, .. }: Chunk, n_past: usize) -> bool {
        let most = if is_prefill { self.chunk * usize::from(self.can_prefill(n_past)) } else { 1 };
        (logits.max(1)..=most).contains(&tokens) && n_past + tokens <= self.context()
    }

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
