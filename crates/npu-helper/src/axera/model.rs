//! The graphs of a model that one NPU holds, and the plan of the device buffers that they run on.

use std::collections::BTreeMap;
use std::path::Path;

use super::masks::AuxInput;
use super::protocol::{CompiledShapes, Failure, Role, Stage, Way};
use super::runtime::{ALIGNMENT, Runtime};
use super::shapes::{Shape, Shapes, Use};
use super::states::{SLOTS, WORKING};

pub struct Model {
    pub stage: Stage,
    /// Only the last stage has it.
    pub head: Option<Head>,
    pub layers: Vec<Layer>,
}

pub struct Head {
    pub graph: usize,
    pub shape: Shape,
}

pub struct Layer {
    /// Its place in this stage.
    pub number: usize,
    pub graph: usize,
    pub role: Role,
    pub shapes: Shapes,
    /// The bytes of one position's keys and of its values, or of a linear layer's two states.
    pub rows: [usize; 2],
    /// The place of the layer whose cache it reads, if it has none.
    pub source: Option<usize>,
    /// Whether later layers read its cache.
    pub shares_kv: bool,
}

/// Names a block of device memory. What has no layer in its name serves all layers in turn, and what has a `cache`
/// belongs to one sequence. A layer's input is never its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Buffer {
    /// A ping-pong pair, so that one layer's output is the next one's input where it lies.
    Hidden {
        width: usize,
        parity: usize,
    },
    AuxInput {
        aux: AuxInput,
        bytes: usize,
    },
    PerLayer {
        width: usize,
    },
    /// All groups bind it from its start.
    Cache {
        cache: usize,
        layer: usize,
        side: usize,
    },
    /// New rows on their way to a cache. A layer that shares its KV cache has its own, kept until the pass ends.
    Fresh {
        owner: Option<usize>,
        side: usize,
        bytes: usize,
    },
    State {
        cache: usize,
        layer: usize,
        side: usize,
        slot: usize,
    },
    /// The state before the first token.
    Zeros {
        side: usize,
    },
    /// In the plain way, a tensor of one layer. The groups of one width share it.
    Own {
        layer: usize,
        width: usize,
        usage: Use,
    },
    /// The head's input, in the plain way.
    LastHidden,
    HeadOutput(Use),
}

impl Head {
    pub fn load(runtime: &mut dyn Runtime, path: &Path) -> Result<Self, Failure> {
        let (graph, groups) = runtime.load(path)?;
        Ok(Self { graph, shape: Shape::of_head(&groups)? })
    }
}

impl Model {
    pub fn new(stage: Stage, head: Option<Head>) -> Result<Self, Failure> {
        head.iter().try_for_each(|head| head.shape.check_head(stage.sizes))?;
        Ok(Self { stage, head, layers: Vec::new() })
    }

    pub fn add_layer(&mut self, runtime: &mut dyn Runtime, path: &Path, role: Role) -> Result<(), Failure> {
        let (graph, groups) = runtime.load(path)?;
        let shapes = Shapes::of_layer(&groups, self.stage.sizes, role)?;
        let (rows, source) = match role {
            Role::Attention { source: Some(source), .. } => {
                let lender = source.checked_sub(self.stage.first_layer).and_then(|place| self.layers.get_mut(place));
                let lender = lender.filter(|layer| layer.has_rows());
                let lender = lender.ok_or_else(|| Failure::Refused("a source that has no cache here".into()))?;
                lender.shares_kv = true;
                (lender.rows, Some(lender.number))
            }
            _ => ([0, 1].map(|side| shapes.decode[0].bytes(Use::CacheOut(side))), None),
        };
        shapes.check_caches(role, rows)?;
        self.layers.push(Layer { number: self.layers.len(), graph, role, shapes, rows, source, shares_kv: false });
        Ok(())
    }

    /// What all its layers can do together.
    pub fn compiled_shapes(&self) -> Result<CompiledShapes, Failure> {
        CompiledShapes::common(self.layers.iter().flat_map(|layer| layer.shapes.compiled(layer.role)))
    }

    /// The buffer behind one of the head's tensors.
    pub fn head_buffer(&self, usage: Use) -> Buffer {
        match (usage, self.stage.way) {
            (Use::Input, Way::Shortcuts) => Buffer::Hidden { width: 1, parity: self.layers.len() % 2 },
            (Use::Input, Way::Plain) => Buffer::LastHidden,
            _ => Buffer::HeadOutput(usage),
        }
    }

    /// Every buffer that some pass of one of `caches` sequences can need, with its size.
    pub fn buffers(&self, caches: usize) -> BTreeMap<Buffer, usize> {
        let way = self.stage.way;
        let mut buffers = BTreeMap::new();
        let mut need = |buffer, bytes: usize| {
            buffers.entry(buffer).and_modify(|most| *most = bytes.max(*most)).or_insert(bytes);
        };
        if let Some(head) = &self.head {
            head.shape.tensors.iter().for_each(|&(usage, bytes)| need(self.head_buffer(usage), bytes));
        }
        for (cache, layer) in (0..caches).flat_map(|cache| self.layers.iter().map(move |layer| (cache, layer))) {
            for shape in layer.shapes.all() {
                for &(usage, bytes) in &shape.tensors {
                    if let (Role::Linear, Use::Cache(side) | Use::CacheOut(side)) = (layer.role, usage) {
                        (0..SLOTS).for_each(|slot| need(layer.state(cache, side, slot), bytes));
                    }
                    need(layer.buffer(way, cache, shape, usage), bytes);
                }
            }
        }
        buffers
    }

    pub fn buffer_bytes(&self, caches: usize) -> u64 {
        self.buffers(caches).values().map(|bytes| bytes.next_multiple_of(ALIGNMENT) as u64).sum()
    }
}

impl Layer {
    /// The buffer behind one of its tensors. With shortcuts, a pass binds a linear layer's states in its place.
    pub fn buffer(&self, way: Way, cache: usize, shape: &Shape, usage: Use) -> Buffer {
        let width = shape.width;
        let bytes = shape.bytes(usage);
        match (way, usage) {
            (_, Use::Cache(side)) if self.has_rows() => self.cache(cache, side),
            (Way::Plain, Use::Cache(side)) if self.role == Role::Linear => self.state(cache, side, WORKING),
            (Way::Plain, _) => Buffer::Own { layer: self.number, width, usage },
            (_, Use::Cache(side) | Use::CacheOut(side)) if self.role == Role::Linear => Buffer::Zeros { side },
            (_, Use::Cache(side)) => self.cache(cache, side),
            (_, Use::CacheOut(side)) => Buffer::Fresh { owner: self.shares_kv.then_some(self.number), side, bytes },
            (_, Use::Input) => Buffer::Hidden { width, parity: self.number % 2 },
            (_, Use::Output | Use::Normed) => Buffer::Hidden { width, parity: (self.number + 1) % 2 },
            (_, Use::Indices) => Buffer::AuxInput { aux: AuxInput::Positions { width }, bytes },
            (_, Use::Mask) => Buffer::AuxInput { aux: AuxInput::mask(shape, self.role), bytes },
            (_, Use::PerLayer) => Buffer::PerLayer { width },
        }
    }

    /// Its own, or its source's.
    pub fn cache(&self, cache: usize, side: usize) -> Buffer {
        Buffer::Cache { cache, layer: self.source.unwrap_or(self.number), side }
    }

    pub fn state(&self, cache: usize, side: usize, slot: usize) -> Buffer {
        Buffer::State { cache, layer: self.number, side, slot }
    }

    /// Whether it keeps a row of keys and one of values for each token.
    pub fn has_rows(&self) -> bool {
        matches!(self.role, Role::Attention { source: None, .. })
    }
}
