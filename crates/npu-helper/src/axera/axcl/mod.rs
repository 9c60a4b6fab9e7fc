//! A PCIe card, through the AXCL runtime. Every status is checked.
#![allow(unsafe_code)]

mod abi;
mod graph;

use std::path::Path;

use super::super::load_library;
use super::protocol::{Cmm, Failure};
use super::runtime::{Group, Runtime, Span, nonsense, text};
use abi::{Address, Api};
use graph::Graph;

pub struct Axcl {
    api: Api,
    buses: Vec<u32>,
    /// The card that this thread holds.
    active: Option<i32>,
    started_engine: bool,
    graphs: Vec<Graph>,
    blocks: Vec<Address>,
}

impl Axcl {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        for dependency in abi::DEPENDENCIES.map(|name| path.with_file_name(name)) {
            if dependency.is_absolute() && dependency.exists() {
                load_library(&dependency).map_err(Failure::Library)?;
            }
        }
        let api = Api::find(load_library(path).map_err(Failure::Library)?)?;
        // SAFETY: this is the process's first call, and a null path asks for the default settings.
        api.init.checked(|init| unsafe { init(std::ptr::null()) })?;
        let mut this = Self {
            api,
            buses: Vec::new(),
            active: None,
            started_engine: false,
            graphs: Vec::new(),
            blocks: Vec::new(),
        };

        let mut list = abi::DeviceList { count: 0, buses: [0; 256] };
        // SAFETY: the list has the layout that `abi` asserts.
        api.device_list.checked(|fill| unsafe { fill(&mut list) })?;
        let buses = list.buses.get(..list.count as usize);
        let buses = buses.ok_or_else(|| nonsense(api.device_list.symbol, format!("{} cards", list.count)))?;
        this.buses = buses.iter().map(|bus| bus.cast_unsigned()).collect();
        Ok(this)
    }

    fn address(&self, span: Span) -> Address {
        self.blocks[span.block()] + span.offset()
    }
}

impl Runtime for Axcl {
    fn version(&self) -> Option<String> {
        // SAFETY: it takes nothing, and returns a constant string.
        self.api.version.and_then(|version| unsafe { text((version.pointer)()) })
    }

    fn buses(&self) -> Vec<u32> {
        self.buses.clone()
    }

    fn activate(&mut self, bus: u32) -> Result<(), Failure> {
        // SAFETY: it takes a number. Being the first, it also binds a context to this thread.
        self.api.set_device.checked(|set| unsafe { set(bus.cast_signed()) })?;
        self.active = Some(bus.cast_signed());
        // SAFETY: it takes a number.
        let started = self.api.engine_init.checked(|init| unsafe { init(abi::WHOLE_NPU) });
        self.started_engine = started.is_ok();
        // It fails if another program has started the NPU already, which then answers this question.
        let is_running = || {
            let mut kind = 0;
            // SAFETY: the pointer is to a live number.
            self.api.partition.is_some_and(|ask| ask.checked(|ask| unsafe { ask(&mut kind) }).is_ok())
        };
        started.or_else(|failure| if is_running() { Ok(()) } else { Err(failure) })
    }

    fn memory(&mut self) -> Option<Cmm> {
        let bus = self.active?;
        let mut properties = abi::Properties::default();
        // SAFETY: the properties have the layout that `abi` asserts. The card is held, so the context survives.
        self.api.properties?.checked(|ask| unsafe { ask(bus, &mut properties) }).ok()?;
        let [total, free] = [properties.total_cmm_kib, properties.free_cmm_kib].map(|kib| u64::from(kib) << 10);
        (total > 0).then_some(Cmm { total, free })
    }

    fn load(&mut self, path: &Path) -> Result<(usize, Vec<Group>), Failure> {
        let number = self.graphs.len();
        self.graphs.push(Graph::load(&self.api, path)?);
        Ok((number, self.graphs[number].prepare(&self.api)?))
    }

    fn allocate(&mut self, bytes: usize) -> Result<Span, Failure> {
        let mut address = 0;
        // SAFETY: the pointer is to a live number. No tensor's size is cut by the card's 32 bits.
        self.api.malloc.checked(|malloc| unsafe { malloc(&mut address, bytes, abi::HUGE_PAGES_FIRST) })?;
        if address == 0 {
            return Err(nonsense(self.api.malloc.symbol, "no address"));
        }
        self.blocks.push(address);
        Ok(Span::whole(self.blocks.len() - 1, bytes))
    }

    fn zero(&mut self, target: Span) -> Result<(), Failure> {
        // SAFETY: a span lies within a live block.
        self.api.memset.checked(|set| unsafe { set(self.address(target), 0, target.bytes()) })
    }

    fn write(&mut self, target: Span, source: &[u8]) -> Result<(), Failure> {
        let (to, from) = (self.address(target.part(0, source.len())), source.as_ptr().expose_provenance());
        // SAFETY: both ends hold that many bytes, and the copy is over when the call returns.
        self.api.memcpy.checked(|copy| unsafe { copy(to, from, source.len(), abi::TO_DEVICE) })
    }

    fn read(&mut self, source: Span, target: &mut [u8]) -> Result<(), Failure> {
        let (to, from) = (target.as_mut_ptr().expose_provenance(), self.address(source.part(0, target.len())));
        // SAFETY: as in `write`.
        self.api.memcpy.checked(|copy| unsafe { copy(to, from, target.len(), abi::FROM_DEVICE) })
    }

    fn copy(&mut self, target: Span, source: Span) -> Result<(), Failure> {
        let (to, from) = (self.address(target.part(0, source.bytes())), self.address(source));
        // SAFETY: as in `write`.
        self.api.memcpy.checked(|copy| unsafe { copy(to, from, source.bytes(), abi::WITHIN_DEVICE) })
    }

    fn run(&mut self, graph: usize, group: usize, tensors: &[Span]) -> Result<(), Failure> {
        let buffers = tensors.iter().map(|span| (self.blocks[span.block()] + span.offset(), span.bytes()));
        self.graphs[graph].run(&self.api, group, buffers)
    }
}

impl Drop for Axcl {
    fn drop(&mut self) {
        let api = &self.api;
        self.graphs.iter_mut().for_each(|graph| graph.unbind(api));
        // SAFETY: each thing is live and is released once, after all that refers to it.
        unsafe {
            self.blocks.drain(..).for_each(|block| api.free.logged(|free| free(block)));
            self.graphs.drain(..).for_each(|graph| graph.unload(api));
            if self.started_engine {
                api.engine_finalize.logged(|finalize| finalize());
            }
            // Without this, the library's destructors can abort the process.
            if let Some(bus) = self.active {
                api.reset_device.logged(|reset| reset(bus));
            }
            api.finalize.logged(|finalize| finalize());
        }
    }
}
