//! The NPU of the chip that this runs on. Every status is checked.
//!
//! Blocks are mapped through the CPU's cache, which the NPU does not see. So each write is flushed at once, and
//! whatever is read is invalidated first.
#![allow(unsafe_code)]

mod abi;
mod graph;

use std::path::Path;
use std::ptr;

use super::super::load_library;
use super::protocol::{Cmm, Failure};
use super::runtime::{ALIGNMENT, Function, Group, Runtime, Span, nonsense};
use abi::{Engine, IoBuffer, System};
use graph::Graph;

pub struct Soc {
    system: System,
    engine: Engine,
    started_system: bool,
    started_engine: bool,
    graphs: Vec<Graph>,
    blocks: Vec<Block>,
    /// The tensors of the group that is running.
    buffers: Vec<IoBuffer>,
}

/// Its size is a whole number of cache lines.
#[derive(Clone, Copy)]
struct Block {
    physical: u64,
    mapped: *mut u8,
}

type CacheCall = Function<unsafe extern "C" fn(u64, *mut u8, u32) -> i32>;

impl Soc {
    pub fn open(folder: &Path) -> Result<Self, Failure> {
        let load = |name| load_library(&folder.join(name)).map_err(Failure::Library);
        let system = System::find(load("libax_sys.so")?)?;
        // The engine needs it, and the loader may not know this folder. If it matters, the next line says so.
        let _ = load("libax_interpreter.so");
        let engine = Engine::find(load("libax_engine.so")?)?;
        let (graphs, blocks, buffers) = Default::default();
        Ok(Self { system, engine, started_system: false, started_engine: false, graphs, blocks, buffers })
    }

    fn mapped(&self, span: Span) -> *mut u8 {
        self.blocks[span.block()].mapped.wrapping_add(span.offset())
    }

    /// Flushes or invalidates every cache line that `span` touches.
    fn synchronise(&self, call: CacheCall, span: Span) -> Result<(), Failure> {
        let Block { physical, mapped } = self.blocks[span.block()];
        let start = span.offset() / ALIGNMENT * ALIGNMENT;
        let bytes = (span.offset() + span.bytes()).next_multiple_of(ALIGNMENT) - start;
        // SAFETY: the lines lie within a live block.
        call.checked(|call| unsafe { call(physical + start as u64, mapped.add(start), bytes as u32) })
    }

    /// Has `fill` write the whole of `target`, and passes that on to the NPU.
    fn change(&self, target: Span, fill: impl FnOnce(*mut u8)) -> Result<(), Failure> {
        // The rest of a line that is partly written goes back with it, and must not be stale.
        if !(target.offset() | target.bytes()).is_multiple_of(ALIGNMENT) {
            self.synchronise(self.system.invalidate, target)?;
        }
        fill(self.mapped(target));
        self.synchronise(self.system.flush, target)
    }
}

impl Runtime for Soc {
    fn version(&self) -> Option<String> {
        None
    }

    fn buses(&self) -> Vec<u32> {
        Vec::new()
    }

    fn activate(&mut self, _bus: u32) -> Result<(), Failure> {
        // SAFETY: it takes nothing.
        self.system.init.checked(|init| unsafe { init() })?;
        self.started_system = true;
        // SAFETY: the attributes are live.
        self.engine.init.checked(|init| unsafe { init(&mut [0; 9]) })?;
        self.started_engine = true;
        Ok(())
    }

    /// The kernel tells the daemon instead.
    fn memory(&mut self) -> Option<Cmm> {
        None
    }

    fn load(&mut self, path: &Path) -> Result<(usize, Vec<Group>), Failure> {
        let number = self.graphs.len();
        self.graphs.push(Graph::load(&self.engine, path)?);
        Ok((number, self.graphs[number].prepare(&self.engine)?))
    }

    fn allocate(&mut self, bytes: usize) -> Result<Span, Failure> {
        let mut physical = 0;
        let mut mapped = ptr::null_mut();
        let size = bytes.next_multiple_of(ALIGNMENT) as u32;
        let alignment = ALIGNMENT as u32;
        let tag = c"promptd".as_ptr();
        // SAFETY: the pointers are to live values.
        self.system.allocate.checked(|make| unsafe { make(&mut physical, &mut mapped, size, alignment, tag) })?;
        if mapped.is_null() {
            return Err(nonsense(self.system.allocate.symbol, "no address"));
        }
        self.blocks.push(Block { physical, mapped });
        Ok(Span::whole(self.blocks.len() - 1, bytes))
    }

    fn zero(&mut self, target: Span) -> Result<(), Failure> {
        // SAFETY: a span lies within a live block.
        self.change(target, |to| unsafe { to.write_bytes(0, target.bytes()) })
    }

    fn write(&mut self, target: Span, source: &[u8]) -> Result<(), Failure> {
        // SAFETY: both hold that many bytes, and no reference into a block exists.
        self.change(target.part(0, source.len()), |to| unsafe { to.copy_from(source.as_ptr(), source.len()) })
    }

    fn read(&mut self, source: Span, target: &mut [u8]) -> Result<(), Failure> {
        self.synchronise(self.system.invalidate, source.part(0, target.len()))?;
        // SAFETY: as in `write`.
        unsafe { target.as_mut_ptr().copy_from(self.mapped(source), target.len()) };
        Ok(())
    }

    fn copy(&mut self, target: Span, source: Span) -> Result<(), Failure> {
        self.synchronise(self.system.invalidate, source)?;
        // SAFETY: as in `write`.
        self.change(target.part(0, source.bytes()), |to| unsafe { to.copy_from(self.mapped(source), source.bytes()) })
    }

    fn run(&mut self, graph: usize, group: usize, tensors: &[Span]) -> Result<(), Failure> {
        self.buffers.clear();
        for &span in tensors {
            let physical = self.blocks[span.block()].physical + span.offset() as u64;
            let mapped = self.mapped(span);
            let bytes = span.bytes() as u32;
            self.buffers.push(IoBuffer { physical, mapped, bytes, ..IoBuffer::default() });
        }
        self.graphs[graph].run(&self.engine, group, &mut self.buffers)
    }
}

impl Drop for Soc {
    fn drop(&mut self) {
        // SAFETY: each thing is live and is released once, after all that refers to it.
        unsafe {
            self.blocks.drain(..).for_each(|block| self.system.free.logged(|free| free(block.physical, block.mapped)));
            self.graphs.drain(..).for_each(|graph| graph.unload(&self.engine));
            if self.started_engine {
                self.engine.deinit.logged(|deinit| deinit());
            }
            if self.started_system {
                self.system.deinit.logged(|deinit| deinit());
            }
        }
    }
}
