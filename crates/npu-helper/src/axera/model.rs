//! A model's graphs, and the plan of the device buffers that they run on.

use std::collections::BTreeMap;
use std::path::Path;

use super::masks::AuxInput;
use super::protocol::{CompiledShapes, Failure, Role, Sizes, VALUE};
use super::runtime::{ALIGNMENT, Runtime};
use super::shapes::{self, Shape, Shapes, Use};
use super::states::SLOTS;

pub struct Model {
    pub sizes: Sizes,
    pub head_graph: usize,
    pub head: Shape,
    pub layers: Vec<Layer>,
}

pub struct Layer {
    pub graph: usize,
    pub role: Role,
    pub shapes: Shapes,
    /// The bytes of one position's keys and of its values, or of a linear layer's two states.
    pub rows: [usize; 2],
    /// Whether later layers read its cache.
    pub shares_kv: bool,
}

/// Names a block of device memory. What has no layer in its name serves all layers in turn. Only caches are ever
/// bound in part, and a layer's input is never its output.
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
        layer: usize,
        side: usize,
        slot: usize,
    },
    /// The state before the first token.
    Zeros {
        side: usize,
    },
    Logits,
}

impl Model {
    pub fn new(runtime: &mut dyn Runtime, head: &Path, sizes: Sizes) -> Result<Self, Failure> {
        let (head_graph, groups) = runtime.load(head)?;
        Ok(Self { sizes, head_graph, head: Shape::of_head(&groups, sizes)?, layers: Vec::new() })
    }

    pub fn add_layer(&mut self, runtime: &mut dyn Runtime, path: &Path, role: Role) -> Result<(), Failure> {
        let (graph, groups) = runtime.load(path)?;
        let shapes = Shapes::of_layer(&groups, self.sizes, role)?;
        let rows = match role {
            Role::Attention { source: Some(source), .. } => {
                let keeps_cache = |layer: &&mut Layer| matches!(layer.role, Role::Attention { source: None, .. });
                let source = self.layers.get_mut(source).filter(keeps_cache);
                let source = source.ok_or_else(|| Failure::Refused("a source that has no cache".into()))?;
                source.shares_kv = true;
                source.rows
            }
            _ => [0, 1].map(|side| shapes.decode[0].bytes(Use::CacheOut(side))),
        };
        shapes.check_caches(role, rows)?;
        self.layers.push(Layer { graph, role, shapes, rows, shares_kv: false });
        Ok(())
    }

    pub fn compiled_shapes(&self) -> Result<CompiledShapes, Failure> {
        shapes::compiled_shapes(self.layers.iter().map(|layer| (&layer.shapes, layer.role)))
    }

    /// Every buffer that some pass can need, with its size.
    pub fn buffers(&self) -> BTreeMap<Buffer, usize> {
        let mut buffers = BTreeMap::from([(Buffer::Logits, self.head.bytes(Use::Output))]);
        let mut need = |buffer, bytes: usize| {
            buffers.entry(buffer).and_modify(|most| *most = bytes.max(*most)).or_insert(bytes);
        };
        for (number, layer) in self.layers.iter().enumerate() {
            for shape in layer.shapes.all() {
                for parity in 0..2 {
                    need(Buffer::Hidden { width: shape.width, parity }, shape.width * self.sizes.hidden * VALUE);
                }
                for &(usage, bytes) in &shape.tensors {
                    if let (Role::Linear, Use::Cache(side) | Use::CacheOut(side)) = (layer.role, usage) {
                        (0..SLOTS).for_each(|slot| need(Buffer::State { layer: number, side, slot }, bytes));
                        need(Buffer::Zeros { side }, bytes);
                    } else {
                        need(layer.buffer(number, shape, usage), bytes);
                    }
                }
            }
        }
        buffers
    }

    pub fn buffer_bytes(&self) -> u64 {
        self.buffers().values().map(|bytes| bytes.next_multiple_of(ALIGNMENT) as u64).sum()
    }
}

impl Layer {
    /// The buffer behind one of its tensors, other than a linear layer's states.
    pub fn buffer(&self, number: usize, shape: &Shape, usage: Use) -> Buffer {
        let width = shape.width;
        let bytes = shape.bytes(usage);
        match usage {
            Use::Input => Buffer::Hidden { width, parity: number % 2 },
            Use::Output => Buffer::Hidden { width, parity: (number + 1) % 2 },
            Use::Indices => Buffer::AuxInput { aux: AuxInput::Positions { width }, bytes },
            Use::Mask => Buffer::AuxInput { aux: AuxInput::mask(shape, self.role), bytes },
            Use::PerLayer => Buffer::PerLayer { width },
            Use::Cache(side) => Buffer::Cache { layer: self.source().unwrap_or(number), side },
            Use::CacheOut(side) => Buffer::Fresh { owner: self.shares_kv.then_some(number), side, bytes },
        }
    }

    pub fn source(&self) -> Option<usize> {
        match self.role {
            Role::Attention { source, .. } => source,
            Role::Linear => None,
        }
    }
}
