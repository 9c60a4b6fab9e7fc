//! Contexts, and the rules about who may call what, and when.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::matmul::{Attribute, Shape};
use crate::memory::{self, Buffer, Descriptor, Grant, locked};
use crate::{Refusal, faults, priority, script, timing, violation};

pub const FAILED: Refusal = (-1, 0);
const BAD_PARAMETER: Refusal = (-5, 0);
const UNMAPPED: Refusal = (-4, 12);

const STALL: Duration = Duration::from_millis(6100);

struct Context {
    shape: Shape,
    attributes: [Attribute; 3],
    /// A context has buffers of its own, which cost memory and descriptors too.
    internal: [Grant; 2],
    core: usize,
    /// The buffers bound as A, B and C.
    bound: [Option<usize>; 3],
    /// A and B as they were when they were bound, where that is what a run sees.
    captured: [Option<Vec<u8>>; 2],
}

#[derive(Default)]
struct Device {
    contexts: BTreeMap<u64, Context>,
    buffers: BTreeMap<usize, Arc<Mutex<Buffer>>>,
    /// The context and domain of each call in progress.
    inside: Vec<(u64, usize)>,
    calls: u64,
    binds: u64,
    runs: u64,
    /// Runs that are computing.
    running: u64,
    /// The largest K of any run.
    longest: usize,
    /// Runs that are waiting for the driver's timeout, after which it resets every core.
    stalled: u64,
    f16_runs: u64,
    /// Whether each core has run.
    is_used: [bool; 3],
}

fn device() -> MutexGuard<'static, Device> {
    static DEVICE: std::sync::LazyLock<Mutex<Device>> = std::sync::LazyLock::new(Mutex::default);
    locked(&DEVICE)
}

impl Device {
    /// Counts a call, and returns whether it has to fail.
    fn admit(&mut self, domain: usize) -> bool {
        if self.inside.iter().any(|&(_, active)| active != domain) {
            violation("calls in different domains overlap");
        }
        self.calls += 1;
        faults::due("fail", self.calls)
    }

    fn buffer(&self, id: usize) -> Result<Arc<Mutex<Buffer>>, Refusal> {
        self.buffers.get(&id).cloned().ok_or_else(|| {
            violation("a buffer was used after it was freed");
            BAD_PARAMETER
        })
    }

    fn context(&mut self, call: &Call) -> &mut Context {
        self.contexts.get_mut(&call.handle).expect("a context that is not destroyed during a call")
    }
}

pub fn create(shape: Shape, domain: i32) -> Result<u64, Refusal> {
    let mut device = device();
    if device.admit(domain as usize) {
        return Err(FAILED);
    }
    let internal = [Grant::new(domain, 4096)?, Grant::new(domain, 8192)?];
    let handle = 0x5eed_0000_0000 + device.calls;
    device.contexts.insert(
        handle,
        Context { shape, attributes: shape.attributes(), internal, core: 0, bound: [None; 3], captured: [None, None] },
    );
    Ok(handle)
}

/// Reports leaks and totals when the process exits in order.
pub extern "C" fn audit() {
    let device = device();
    if !device.contexts.is_empty() || !device.buffers.is_empty() {
        violation(format_args!("{} contexts and {} buffers leaked", device.contexts.len(), device.buffers.len()));
    }
    for core in (0..3).filter(|&core| device.is_used[core]) {
        script::note("core", core);
    }
    let totals =
        [("binds", device.binds), ("runs", device.runs), ("f16_runs", device.f16_runs), ("peak", memory::peak())];
    for (kind, total) in totals {
        script::note(kind, total);
    }
    script::note("longest", device.longest);
    script::note("calls", device.calls);
}

/// A call in progress on one context.
pub struct Call {
    handle: u64,
    domain: usize,
    /// The script wants this one to fail.
    pub doomed: bool,
}

impl Drop for Call {
    fn drop(&mut self) {
        let inside = &mut device().inside;
        if let Some(index) = inside.iter().position(|&(handle, _)| handle == self.handle) {
            inside.swap_remove(index);
        }
    }
}

impl Call {
    pub fn enter(handle: u64) -> Result<Self, Refusal> {
        let mut device = device();
        let Some(domain) = device.contexts.get(&handle).map(|context| context.internal[0].domain) else {
            violation("a context was used after it was destroyed");
            return Err((-7, 0));
        };
        if device.inside.iter().any(|&(other, _)| other == handle) {
            violation("two threads are in one context");
        }
        let doomed = device.admit(domain);
        device.inside.push((handle, domain));
        Ok(Self { handle, domain, doomed })
    }

    fn survive(&self, otherwise: Refusal) -> Result<(), Refusal> {
        if self.doomed { Err(otherwise) } else { Ok(()) }
    }

    /// A release that fails has still released, so that a second attempt shows as a use after free.
    pub fn destroy(self) -> Result<(), Refusal> {
        let buffers: Vec<_> = device().buffers.values().cloned().collect();
        if buffers.iter().any(|buffer| locked(buffer).owner == self.handle) {
            violation("a context was destroyed before its buffers");
        }
        device().contexts.remove(&self.handle);
        self.survive(FAILED)
    }

    pub fn set_core(self, mask: i32) -> Result<(), Refusal> {
        self.survive(FAILED)?;
        let core = [1, 2, 4].iter().position(|&single| single == mask);
        device().context(&self).core = core.unwrap_or(0);
        if core.is_some() || mask == 0 { Ok(()) } else { Err(FAILED) }
    }

    pub fn allocate(self, size: u32, imported: bool) -> Result<*mut Descriptor, Refusal> {
        faults::pause("allocate_ms");
        self.survive(UNMAPPED)?;
        let grant = Grant::new(self.domain as i32, if imported { 1 } else { size })?;
        let mut buffer = Buffer::new(grant, self.handle, size, imported);
        let descriptor = buffer.describe();
        device().buffers.insert(descriptor as usize, Arc::new(Mutex::new(buffer)));
        Ok(descriptor)
    }

    pub fn free(self, id: usize) -> Result<(), Refusal> {
        let buffer = self.owned(id)?;
        locked(&buffer).check_output();
        device().buffers.remove(&id);
        self.survive(FAILED)
    }

    pub fn sync(self, id: usize, mode: i32) -> Result<(), Refusal> {
        let buffer = self.owned(id)?;
        self.survive(FAILED)?;
        let mut buffer = locked(&buffer);
        if buffer.imported || !(1..=3).contains(&mode) {
            return Err((-1, 22));
        }
        buffer.sync(mode & 1 != 0, mode & 2 != 0);
        Ok(())
    }

    fn owned(&self, id: usize) -> Result<Arc<Mutex<Buffer>>, Refusal> {
        let buffer = device().buffer(id)?;
        if locked(&buffer).owner != self.handle {
            violation("a buffer was synced or freed through another context");
        }
        Ok(buffer)
    }

    pub fn bind(self, id: usize, attribute: &Attribute) -> Result<(), Refusal> {
        let reject = |why: &str| {
            violation(why);
            Err(BAD_PARAMETER)
        };
        let &mut Context { shape, attributes, .. } = device().context(&self);
        let Some(operand) = attributes.iter().position(|own| own == attribute) else {
            return reject("an attribute was not passed back unchanged");
        };
        let (buffer, count) = {
            let mut device = device();
            device.context(&self).bound[operand] = None;
            device.binds += 1;
            (device.buffer(id)?, device.binds)
        };
        let mut buffer = locked(&buffer);
        if buffer.grant.domain != self.domain {
            return reject("a buffer was bound across domains");
        }
        if buffer.device().len() < attribute.size as usize {
            return reject("an undersized buffer was bound");
        }
        if self.doomed || faults::due("fail_bind", count) || buffer.imported {
            return Err(UNMAPPED);
        }
        match operand {
            2 => buffer.bind_as_output(),
            _ => buffer.bind_as_input(),
        }
        let keeps = operand == 1 && script::has("keeps_b");
        let captures = [script::has("captures_a"), shape.converts_b() || keeps, false][operand];
        let captured = captures.then(|| buffer.device().to_vec());
        drop(buffer);

        let mut device = device();
        let context = device.context(&self);
        context.bound[operand] = Some(id);
        if captures && !(keeps && context.captured[operand].is_some()) {
            context.captured[operand] = captured;
        }
        Ok(())
    }

    pub fn run(self) -> Result<(), Refusal> {
        let mut state = device();
        state.runs += 1;
        let count = state.runs;
        let &mut Context { shape, core, bound, ref captured, .. } = state.context(&self);
        let [captured_a, captured_b] = captured.clone();
        state.f16_runs += u64::from(shape.is_f16());
        state.longest = state.longest.max(shape.k);
        let operands = bound.map(|id| state.buffer(id?).ok());
        state.stalled += u64::from(operands.iter().any(Option::is_none));
        drop(state);

        let [Some(a), Some(b), Some(c)] = operands else {
            violation("a run with an unbound operand");
            std::thread::sleep(STALL);
            device().stalled -= 1;
            return Err((-1, 110));
        };
        priority::check();
        locked(&a).check_input();
        if shape.is_f16() {
            locked(&b).check_input();
        }
        faults::before_run(count, core, shape.k);
        if self.doomed || faults::due("fail_run", count) || core >= script::get("cores").unwrap_or(3) {
            return Err((-1, 110));
        }
        let start = Instant::now();
        let is_alone = {
            let mut state = device();
            state.running += 1;
            state.running == 1
        };
        faults::pause("run_ms");
        // A benchmark's weights are zeros, so that its results are right at no cost in arithmetic.
        if timing::is_on() && is_blank(locked(&b).device()) {
            let mut c = locked(&c);
            if !is_blank(c.device()) {
                c.device().fill(0);
            }
        } else {
            let a = captured_a.unwrap_or_else(|| locked(&a).device().to_vec());
            let b = captured_b.unwrap_or_else(|| locked(&b).device().to_vec());
            let mut result = shape.multiply(&a, &b);
            if !is_alone && script::has("crosstalk") {
                result.fill(0);
            }
            if shape.is_f16() {
                faults::spoil_floats(&mut result);
            }
            faults::deliver(count, core, &result, locked(&c).device());
        }
        if timing::is_on() {
            timing::pace(start, core, shape.board_time());
        }

        let mut state = device();
        state.running -= 1;
        state.is_used[core] = true;
        if state.stalled == 0 { Ok(()) } else { Err(FAILED) }
    }
}

/// Whether an operand starts with zeros, of either sign. The daemon's checks catch a wrong guess about the rest.
fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().take(1024).all(|&byte| byte << 1 == 0)
}
