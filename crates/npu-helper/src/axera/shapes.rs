//! Reads what a graph's tensors mean, and refuses a build that cannot be run.
//!
//! Everything that the passes later assume of a size is checked here.

use super::protocol::{AXES, CompiledShapes, Failure, LONGEST_CHUNK, Role, Sizes, VALUE};
use super::runtime::{Group, Tensor};

/// Prefill groups of shorter chunks are reported not to write their output, so they are passed over.
const SHORTEST_CHUNK: usize = 64;

pub const INDEX: usize = size_of::<u32>();

/// What a tensor is for. The number tells keys (0) from values (1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Input,
    Indices,
    Mask,
    PerLayer,
    Cache(usize),
    CacheOut(usize),
    Output,
    /// A head's hidden state after its norm.
    Normed,
}

const NAMES: [(&str, Use); 10] = [
    ("input", Use::Input),
    ("indices", Use::Indices),
    ("mask", Use::Mask),
    ("per_layer_input", Use::PerLayer),
    ("K_cache", Use::Cache(0)),
    ("V_cache", Use::Cache(1)),
    ("K_cache_out", Use::CacheOut(0)),
    ("V_cache_out", Use::CacheOut(1)),
    ("output", Use::Output),
    ("output_norm", Use::Normed),
];

/// One shape group.
#[derive(Debug)]
pub struct Shape {
    pub group: usize,
    /// The tokens that it takes: one for decode, a chunk for prefill.
    pub width: usize,
    /// The columns of its mask that stand for the cache. Zero for a linear layer.
    pub history: usize,
    /// The use and size of each input and then each output.
    pub tensors: Vec<(Use, usize)>,
}

/// A layer's groups, each kind from the smallest to the largest.
#[derive(Debug)]
pub struct Shapes {
    pub decode: Vec<Shape>,
    pub prefill: Vec<Shape>,
}

fn unsupported(what: impl Into<String>) -> Failure {
    Failure::Build(what.into())
}

fn name_of(wanted: Use) -> &'static str {
    NAMES.iter().find(|(_, usage)| *usage == wanted).map_or("", |(name, _)| name)
}

impl Shape {
    fn read(number: usize, group: &Group) -> Result<Self, Failure> {
        let mut shape = Self { group: number, width: 1, history: 0, tensors: Vec::new() };
        for Tensor { name, dims, bytes, foreign_type } in group.inputs.iter().chain(&group.outputs) {
            // Some builds put a group's number after its names.
            let bare =
                name.rsplit_once('_').filter(|(_, n)| n.parse::<u16>().is_ok()).map_or(&**name, |(bare, _)| bare);
            let known = NAMES.iter().find(|(known, usage)| *known == bare && shape.bytes(*usage) == 0);
            let &(_, usage) = known.ok_or_else(|| unsupported(format!("it has a tensor {name:?} of unknown use")))?;
            if let (Use::Input | Use::Output | Use::Normed, Some(kind)) = (usage, foreign_type) {
                return Err(unsupported(format!(
                    "it was built with {kind} hidden states, and only bf16 is supported; use a bf16 build"
                )));
            }
            if usage == Use::Input {
                shape.width = dims.iter().rev().nth(1).copied().unwrap_or(1);
            }
            shape.tensors.push((usage, *bytes));
        }
        Ok(shape)
    }

    /// Zero if there is no such tensor.
    pub fn bytes(&self, wanted: Use) -> usize {
        self.tensors.iter().find(|(usage, _)| *usage == wanted).map_or(0, |(_, bytes)| *bytes)
    }

    fn expect(&self, usage: Use, is_right: impl FnOnce(usize) -> bool) -> Result<(), Failure> {
        let name = name_of(usage);
        let group = self.group;
        let bytes = self.bytes(usage);
        match bytes {
            _ if is_right(bytes) => Ok(()),
            0 => Err(unsupported(format!("it has no tensor {name:?}, so it is not what config.json describes"))),
            _ => Err(unsupported(format!(
                "its tensor {name:?} has {bytes} bytes in group {group}, which does not fit the model that config.json \
                 describes"
            ))),
        }
    }

    fn expect_rows(&self, usage: Use, values: usize) -> Result<(), Failure> {
        self.expect(usage, |bytes| Some(bytes) == values.checked_mul(self.width * VALUE))
    }

    /// The output head: one hidden row in, one row of logits out.
    pub fn of_head(groups: &[Group]) -> Result<Self, Failure> {
        let group = groups.first().ok_or_else(|| unsupported("it has no tensors"))?;
        if group.outputs.iter().any(|tensor| tensor.name.starts_with("indices")) {
            return Err(unsupported(
                "it is a top-k post model, which gives no logits to sample from; use a build without post_topk",
            ));
        }
        let shape = Self::read(0, group)?;
        shape.expect(Use::Input, |bytes| bytes >= VALUE)?;
        let is_head = shape.tensors.iter().all(|(usage, _)| matches!(usage, Use::Input | Use::Output | Use::Normed));
        if is_head { Ok(shape) } else { Err(unsupported("it is a layer, not a post model")) }
    }

    /// The output of a head that is read. One that is only a norm can call that its output.
    pub fn result(&self, sizes: Sizes) -> Use {
        if sizes.embeds && self.bytes(Use::Output) != sizes.hidden * VALUE { Use::Normed } else { Use::Output }
    }

    pub fn check_head(&self, sizes: Sizes) -> Result<(), Failure> {
        self.expect(Use::Input, |bytes| bytes == sizes.hidden * VALUE)?;
        // The head may be padded past the last token.
        self.expect(self.result(sizes), |bytes| bytes >= sizes.result() * VALUE)
    }

    /// The cache row at which a layer that reads another's cache looks for the current tokens.
    pub fn borrowed_at(&self) -> usize {
        if self.width == 1 { self.history.saturating_sub(1) } else { self.history }
    }
}

impl Shapes {
    pub fn of_layer(groups: &[Group], sizes: Sizes, role: Role) -> Result<Self, Failure> {
        let mut this = Self { decode: Vec::new(), prefill: Vec::new() };
        for (number, group) in groups.iter().enumerate() {
            let mut shape = Shape::read(number, group)?;
            let width = shape.width;
            shape.expect_rows(Use::Input, sizes.hidden)?;
            shape.expect_rows(Use::Output, sizes.hidden)?;
            shape.expect_rows(Use::PerLayer, sizes.per_layer)?;
            shape.expect_rows(Use::Normed, 0)?;
            shape.expect(Use::Indices, |bytes| {
                bytes.is_multiple_of(width * INDEX) && (bytes > 0 || role == Role::Linear)
            })?;
            if role != Role::Linear {
                shape
                    .expect(Use::Mask, |bytes| bytes.is_multiple_of(width * VALUE) && bytes >= width * width * VALUE)?;
                shape.history = shape.bytes(Use::Mask) / VALUE / width - width;
            }
            match width {
                1 => this.decode.push(shape),
                SHORTEST_CHUNK..=LONGEST_CHUNK => this.prefill.push(shape),
                _ => {}
            }
        }
        this.decode.sort_by_key(|shape| shape.history);
        this.prefill.sort_by_key(|shape| shape.history);
        if this.decode.is_empty() {
            return Err(unsupported("it has no group that decodes one token"));
        }
        Ok(this)
    }

    /// Checks the caches against `rows`: the bytes of one position's keys and values, or of a linear layer's states.
    pub fn check_caches(&self, role: Role, rows: [usize; 2]) -> Result<(), Failure> {
        for (shape, (side, row)) in self.all().flat_map(|shape| [0, 1].map(|side| (shape, (side, rows[side])))) {
            let cache = Use::Cache(side);
            let out = Use::CacheOut(side);
            let width = shape.width;
            let history = shape.history;
            match role {
                Role::Linear => {
                    shape.expect(out, |bytes| bytes > 0 && bytes == row)?;
                    shape.expect(cache, |bytes| bytes > 0 && (bytes == row || width > 1))?;
                }
                Role::Attention { source: None, .. } => {
                    shape.expect(out, |bytes| bytes > 0 && bytes == width * row)?;
                    // With no history it is a dummy.
                    shape.expect(cache, |bytes| history == 0 || bytes == history * row)?;
                }
                Role::Attention { source: Some(_), .. } => {
                    shape.expect(cache, |bytes| bytes > 0 && bytes == (shape.borrowed_at() + width) * row)?;
                }
            }
        }
        Ok(())
    }

    pub fn all(&self) -> impl Iterator<Item = &Shape> {
        self.decode.iter().chain(&self.prefill)
    }

    /// The smallest group with room, since layers need not have the same groups. A linear layer's first prefill group
    /// is for the start of a sequence, and its last for all else.
    pub fn fitting(&self, is_prefill: bool, n_past: usize) -> &Shape {
        let (shapes, least) = if is_prefill { (&self.prefill, n_past) } else { (&self.decode, n_past + 1) };
        shapes.iter().find(|shape| shape.history >= least).unwrap_or(&shapes[shapes.len() - 1])
    }

    /// What this layer can do, once for each width of its prefill groups. A linear layer sets no limit.
    pub fn compiled(&self, role: Role) -> Vec<CompiledShapes> {
        let is_linear = role == Role::Linear;
        let limits = |shapes: &[Shape]| {
            Vec::from_iter(shapes.iter().map(|shape| if is_linear { usize::MAX } else { shape.history }))
        };
        let has_axes = |shape: &Shape| shape.bytes(Use::Indices) >= AXES * shape.width * INDEX;
        let has_mrope = is_linear || self.prefill.iter().all(has_axes);
        let mut widths = Vec::from_iter(self.prefill.iter().map(|shape| shape.width));
        widths.dedup();
        widths.resize(widths.len().max(1), 1);
        let compiled = |chunk| CompiledShapes {
            chunk,
            histories: limits(&self.prefill),
            capacities: limits(&self.decode),
            has_mrope,
        };
        widths.into_iter().map(compiled).collect()
    }
}
