//! The NPU behind both of Axera's doubles: its memory, its graphs, the rules that it enforces and its faults.
//!
//! It really computes a model's layers, and writes a `violation` to the journal whenever the caller does something
//! that is reported to go wrong on hardware. It shares no code with promptd. It shows that promptd keeps its side
//! of the contract, and nothing about the real libraries or the hardware.
//!
//! | Script | Effect |
//! |---|---|
//! | `cmm=BYTES` | the size of the NPU's memory |
//! | `swell=N` | a graph takes N times its file's size |
//! | `fail=N` | the nth call that returns a status fails |
//! | `fail_load=N` | the nth load fails with memory free |
//! | `load_ms=N`, `run_ms=N` | how long a load and a run take |
//! | `fail_at=P`, `abort_at=P`, `hang_at=P`, `nan_at=P` | what decoding the token at position P does |
//! | `stuck`, `stuck_at=P` | always, or once position P has been decoded: prefill is right, and decoding cycles |
//! | `bad_group=H` | the prefill group with a history of H scrambles its output |
//! | `offsets=reject`, `offsets=drop` | a run with an output bound at an offset fails, or silently leaves it unwritten |
//! | `plain` | it is a violation to depart from the vendor's way: to bind at an offset, or one block to two graphs |
//! | `hollow` | stores and computes nothing, so that models of real sizes can be counted |
//!
//! The journal has `owner BUS PID`, `graph N` as a load starts, `injected KIND` and `violation TEXT`. At an orderly
//! exit it has `exit PID`, and `count KIND CALLS BYTES` for each kind of call.

mod encoder;
pub mod graph;
mod math;
mod transformer;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::time::Duration;

use double_script as script;
use graph::{Data, Graph, Tensor};
use math::{narrow, widen};

/// Addresses that no process has mapped, so that following one crashes.
const FIRST_ADDRESS: u64 = 0x4000_0000_0000_0000;
const ALIGNMENT: usize = 128;

pub fn violation(what: impl Display) {
    script::note("violation", what);
}

/// A violation that the call cannot survive.
pub fn broken<T>(what: impl Display) -> Option<T> {
    violation(what);
    None
}

fn is_due(kind: &str, count: u64) -> bool {
    let is_due = script::get(kind) == Some(count);
    if is_due {
        script::note("injected", kind);
    }
    is_due
}

fn pause(key: &str) {
    if let Some(ms) = script::get(key) {
        std::thread::sleep(Duration::from_millis(ms));
    }
}

pub struct Block {
    pub size: usize,
    pub bytes: Vec<u8>,
}

/// An address and a size.
pub type Binding = (u64, usize);

pub enum LoadError {
    Memory,
    Other,
}

#[derive(Default)]
pub struct Chip {
    pub blocks: BTreeMap<u64, Block>,
    /// Each with the memory that it takes.
    pub graphs: BTreeMap<u64, (Graph, usize)>,
    owner: Option<File>,
    /// The graph that each block was first bound to.
    users: BTreeMap<u64, u64>,
    next_address: u64,
    calls: u64,
    loads: u64,
    has_failed: bool,
    is_stuck: bool,
    counts: BTreeMap<&'static str, (u64, usize)>,
}

impl Chip {
    /// Two processes that use one NPU at once are a violation.
    pub fn take(&mut self, bus: i32) {
        let file = File::create(script::beside(&format!("npu-{bus}"))).expect("a writable folder");
        if file.try_lock().is_err() {
            violation(format!("the NPU on bus {bus} has two owners"));
        }
        self.owner = Some(file);
        script::note("owner", format!("{bus} {}", std::process::id()));
    }

    /// Whether the script wants this call to fail.
    pub fn fails(&mut self) -> bool {
        self.calls += 1;
        is_due("fail", self.calls)
    }

    /// After a call that mattered has failed, the caller may only release things.
    pub fn failed(&mut self) {
        self.has_failed = true;
    }

    pub fn count(&mut self, kind: &'static str, bytes: usize) {
        if self.has_failed {
            violation(format!("{kind} after a failed call"));
        }
        let (calls, total) = self.counts.entry(kind).or_default();
        (*calls, *total) = (*calls + 1, *total + bytes);
    }

    pub fn total(&self) -> usize {
        script::get("cmm").unwrap_or(7040 << 20)
    }

    pub fn free(&self) -> usize {
        let taken = self.blocks.values().map(|block| block.size).chain(self.graphs.values().map(|graph| graph.1));
        self.total() - taken.sum::<usize>()
    }

    fn has_room(&self, bytes: usize) -> bool {
        if bytes > self.free() {
            violation("the NPU's memory was overcommitted");
        }
        bytes <= self.free()
    }

    /// The block is full of NaNs.
    pub fn allocate(&mut self, size: usize) -> Option<u64> {
        self.has_room(size).then_some(())?;
        let address = FIRST_ADDRESS + self.next_address;
        self.next_address += (size + 1).next_multiple_of(ALIGNMENT) as u64;
        let bytes = if script::has("hollow") { Vec::new() } else { vec![0xFF; size] };
        self.blocks.insert(address, Block { size, bytes });
        Some(address)
    }

    pub fn release(&mut self, address: u64) -> bool {
        self.blocks.remove(&address).or_else(|| broken("freed what is not a block")).is_some()
    }

    /// The block that holds all of `binding`, and the offset in it.
    pub fn locate(&self, (address, size): Binding) -> Option<(u64, usize)> {
        let last = self.blocks.range(..=address).next_back();
        let found = last.filter(|(start, block)| (address - **start) as usize + size <= block.size);
        if found.is_none() {
            violation(format!("{size} bytes at {address:#x} are not inside a block"));
        }
        found.map(|(&start, _)| (start, (address - start) as usize))
    }

    /// Empty if the double is hollow.
    pub fn bytes(&mut self, binding: Binding) -> Option<&mut [u8]> {
        let (start, offset) = self.locate(binding)?;
        Some(self.blocks.get_mut(&start)?.bytes.get_mut(offset..offset + binding.1).unwrap_or_default())
    }

    /// A card holds a second copy of the file while it loads.
    pub fn load(&mut self, file: &[u8], is_staged: bool) -> Result<u64, LoadError> {
        self.count("load", file.len());
        self.loads += 1;
        script::note("graph", self.loads);
        pause("load_ms");
        let taken = file.len() * script::get("swell").unwrap_or(1);
        if !self.has_room(taken + if is_staged { file.len() } else { 0 }) {
            return Err(LoadError::Memory);
        }
        let graph = Graph::parse(file).filter(|_| !is_due("fail_load", self.loads)).ok_or(LoadError::Other)?;
        self.graphs.insert(self.loads, (graph, taken));
        Ok(self.loads)
    }

    /// `bindings` has the inputs and then the outputs.
    pub fn run(&mut self, id: u64, group: usize, bindings: &[Binding]) -> bool {
        self.count("run", 0);
        let Some(entry) = self.graphs.remove(&id).or_else(|| broken("ran no graph")) else { return false };
        let is_done = self.check(id, &entry.0, group, bindings).is_some() && self.compute(&entry.0, group, bindings);
        self.graphs.insert(id, entry);
        is_done
    }

    fn check(&mut self, id: u64, graph: &Graph, group: usize, bindings: &[Binding]) -> Option<()> {
        let group = graph.groups.get(group).or_else(|| broken("ran no group"))?;
        let tensors: Vec<&Tensor> = group.inputs.iter().chain(&group.outputs).collect();
        if tensors.len() != bindings.len() {
            return broken("ran with a tensor unbound");
        }
        let places: Vec<_> = bindings.iter().map(|&binding| self.locate(binding)).collect::<Option<_>>()?;
        let is_plain = script::has("plain");
        for (slot, (tensor, &(block, offset))) in tensors.iter().zip(&places).enumerate() {
            let role = tensor.role();
            let is_output = slot >= group.inputs.len();
            // The one exception that is reported to work: a decoded token's row, inside the cache that it belongs to.
            let may_share =
                |other: &Tensor| group.width == 1 && !graph.is("linear") && role == other.role().to_owned() + "_out";
            let shares = (0..slot).any(|other| places[other].0 == block && !may_share(tensors[other]));
            let is_shortcut = offset != 0 || *self.users.entry(block).or_insert(id) != id;
            let rules = [
                (is_shortcut && is_plain, "is not bound in the vendor's way"),
                (bindings[slot].1 != tensor.bytes(), "has another size than its tensor"),
                (offset % ALIGNMENT != 0, "is misaligned"),
                (offset != 0 && !is_output, "is bound at an offset"),
                (shares, "shares a block with another tensor"),
                (
                    is_output && group.width > 1 && self.blocks[&block].size != tensor.bytes(),
                    "is not of the exact size",
                ),
            ];
            rules.iter().filter(|rule| rule.0).for_each(|rule| violation(format!("the buffer of {role} {}", rule.1)));
        }
        Some(())
    }

    fn compute(&mut self, graph: &Graph, group: usize, bindings: &[Binding]) -> bool {
        pause("run_ms");
        if script::has("hollow") {
            return true;
        }
        let group = &graph.groups[group];
        let (sources, targets) = bindings.split_at(group.inputs.len());
        let read = |(tensor, &binding)| (Tensor::role(tensor), self.bytes(binding).map_or(Vec::new(), |b| b.to_vec()));
        let inputs: Data<'_> = group.inputs.iter().zip(sources).map(read).collect();
        let mut outputs = graph.run(group, &inputs);
        if group.width == 1 && graph.is_layer() && !self.misbehave(&inputs, &mut outputs) {
            return false;
        }
        if group.width > 1 && script::get("bad_group") == Some(group.history) {
            outputs.get_mut("output").expect("a layer has an output").rotate_left(2);
        }
        let offsets = script::get::<String>("offsets");
        // Short prefill groups are reported not to write their output.
        let is_written = |tensor: &Tensor| tensor.role() != "output" || !(2..64).contains(&group.width);
        for (tensor, &binding) in group.outputs.iter().zip(targets).filter(|(tensor, _)| is_written(tensor)) {
            match (offsets.as_deref().filter(|_| !self.blocks.contains_key(&binding.0)), self.bytes(binding)) {
                (Some("reject"), _) => return false,
                (None, Some(target)) => target.copy_from_slice(&outputs[tensor.role()]),
                _ => {}
            }
        }
        true
    }

    /// The faults of a decode group. Returns whether the call still succeeds.
    fn misbehave(&mut self, inputs: &Data<'_>, outputs: &mut Data<'_>) -> bool {
        let position = u64::from(u32::from_le_bytes(inputs["indices"].as_chunks().0[0]));
        if is_due("abort_at", position) {
            println!("terminate called after throwing an instance of 'std::runtime_error'");
            std::process::abort();
        }
        if is_due("hang_at", position) {
            // Long enough for any test's deadline, and it still ends in order.
            std::thread::sleep(Duration::from_secs(4));
        }
        let output = outputs.get_mut("output").expect("a layer has an output");
        if is_due("nan_at", position) {
            output.fill(0xFF);
        }
        self.is_stuck |= script::has("stuck") || is_due("stuck_at", position);
        if self.is_stuck {
            // Two tokens alternate, and no two rows of logits are the same.
            let drowned =
                |(index, value): (usize, &f32)| ((index as u64 * (3 + position % 2)) as f32).sin() + value / 50.0;
            *output = narrow(&widen(output).iter().enumerate().map(drowned).collect::<Vec<_>>());
        }
        !is_due("fail_at", position)
    }

    /// The library has been shut down. What a failed release left behind is not the caller's fault.
    pub fn finish(&mut self) {
        if !(self.blocks.is_empty() && self.graphs.is_empty() || script::has("fail")) {
            violation(format!("{} blocks and {} graphs were left", self.blocks.len(), self.graphs.len()));
        }
        self.counts.iter().for_each(|(kind, (calls, bytes))| script::note("count", format!("{kind} {calls} {bytes}")));
        script::note("exit", std::process::id());
    }
}
