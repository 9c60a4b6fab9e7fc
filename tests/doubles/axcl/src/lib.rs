//! A strict double of `libaxcl_rt.so`, with its traps. `../axera` has the NPU and most of the script.
//!
//! | Script | Effect |
//! |---|---|
//! | `buses=3,129` | the cards, by PCI bus; `buses=` is none |
//! | `no_driver` | `axclInit` fails |
//! | `engine_busy` | another program has started the NPU |
//! | `silent_load` | a load reports success and gives no model |
//! | `error_sizes` | the size getters return an error code |
//! | `without=axclrtGetDeviceProperties`, `without=axclrtEngineGetInputDataType` | the symbol is missing |
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]

mod engine;

use std::ffi::c_char;
use std::sync::{LazyLock, Mutex};
use std::thread::{self, ThreadId};

use axera_npu_double as axera;
use double_script as script;

use axera::{Chip, violation};

const NO_CONTEXT: u32 = 0x8030_0284;
const MEMORY_FAILED: u32 = 0x8030_050C;
const ENGINE_FAILED: u32 = 0x8030_070C;

#[derive(Default)]
struct Runtime {
    is_initialised: bool,
    /// The thread that activated the card, which alone has a context.
    context: Option<ThreadId>,
    engine: engine::Engine,
    chip: Chip,
}

static RUNTIME: LazyLock<Mutex<Runtime>> = LazyLock::new(Mutex::default);

fn with<T>(call: impl FnOnce(&mut Runtime) -> T) -> T {
    call(&mut RUNTIME.lock().expect("a panic aborts"))
}

/// A call whose failure the caller may pass over.
fn optional(body: impl FnOnce(&mut Runtime) -> Result<(), u32>) -> u32 {
    with(|runtime| {
        if runtime.context != Some(thread::current().id()) {
            violation("a call from a thread with no context");
            return NO_CONTEXT;
        }
        if runtime.chip.fails() { ENGINE_FAILED } else { body(runtime).err().unwrap_or(0) }
    })
}

fn call(body: impl FnOnce(&mut Runtime) -> Result<(), u32>) -> u32 {
    let status = optional(body);
    if status != 0 {
        with(|runtime| runtime.chip.failed());
    }
    status
}

/// Breaks a rule of order, unless a release that the script failed is to blame.
fn require(holds: bool, rule: &str) {
    if !holds && !script::has("fail") {
        violation(rule);
    }
}

fn buses() -> Vec<i32> {
    script::get::<String>("buses").unwrap_or("3".into()).split(',').filter_map(|bus| bus.parse().ok()).collect()
}

#[unsafe(no_mangle)]
pub extern "C" fn axclInit(_settings: *const c_char) -> u32 {
    if script::has("no_driver") {
        println!("[E][device][open] open /dev/axcl_host fail, errno: 2");
        return 0x8030_010B;
    }
    with(|runtime| require(!std::mem::replace(&mut runtime.is_initialised, true), "initialised twice"));
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn axclFinalize() -> u32 {
    with(|runtime| {
        require(runtime.is_initialised && runtime.context.is_none(), "finalised with a card active");
        runtime.chip.finish();
    });
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn axclrtGetFullVersion() -> *const c_char {
    c"V3.10.2_double".as_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn axclrtGetDeviceList(list: &mut [i32; 257]) -> u32 {
    let buses = buses();
    list[0] = buses.len() as i32;
    list[1..=buses.len()].copy_from_slice(&buses);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn axclrtSetDevice(bus: i32) -> u32 {
    with(|runtime| {
        require(runtime.is_initialised && buses().contains(&bus), "activated what is not a card's bus");
        if runtime.chip.fails() {
            return 0x8030_0184;
        }
        runtime.context.get_or_insert(thread::current().id());
        runtime.chip.take(bus);
        0
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn axclrtResetDevice(_bus: i32) -> u32 {
    optional(|runtime| {
        require(!runtime.engine.is_started, "reset with the engine running");
        runtime.context = None;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn axclrtGetDeviceProperties(_bus: i32, properties: &mut [u32; 60]) -> u32 {
    optional(|runtime| {
        properties.fill(7);
        (properties[24], properties[25]) = ((runtime.chip.total() >> 10) as u32, (runtime.chip.free() >> 10) as u32);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn axclrtMalloc(address: &mut u64, size: usize, policy: i32) -> u32 {
    call(|runtime| {
        require(policy == 0, "a policy that wastes memory");
        runtime.chip.count("allocate", size);
        runtime.chip.allocate(size as u32 as usize).map(|block| *address = block).ok_or(MEMORY_FAILED)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn axclrtFree(address: u64) -> u32 {
    optional(|runtime| {
        require(!runtime.engine.binds(address), "freed a block that is bound");
        runtime.chip.release(address).then_some(()).ok_or(MEMORY_FAILED)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn axclrtMemset(address: u64, value: u8, size: usize) -> u32 {
    call(|runtime| {
        runtime.chip.count("set", size);
        runtime.chip.bytes((address, size)).map(|bytes| bytes.fill(value)).ok_or(MEMORY_FAILED)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn axclrtMemcpy(target: u64, source: u64, size: usize, kind: i32) -> u32 {
    call(|Runtime { chip, .. }| {
        let bytes = match kind {
            1 => unsafe { std::slice::from_raw_parts(source as *const u8, size) }.to_vec(),
            _ => chip.bytes((source, size)).ok_or(MEMORY_FAILED)?.to_vec(),
        };
        chip.count(["host", "upload", "download", "copy"][kind as usize], size);
        require(target.abs_diff(source) >= size as u64, "a copy onto itself");
        let target = match kind {
            2 => unsafe { std::slice::from_raw_parts_mut(target as *mut u8, size) },
            _ => chip.bytes((target, size)).ok_or(MEMORY_FAILED)?,
        };
        target.iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
        Ok(())
    })
}
