//! A strict double of `libax_sys.so` and `libax_engine.so` in one. `../axera` has the NPU and the script.
//!
//! The CPU sees a copy of each block, as through a cache that is never written back or refreshed by itself. Only a
//! flush or an invalidation moves bytes between the two, and always whole lines. So one that is missing gives wrong
//! logits.
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::slice;
use std::sync::{LazyLock, Mutex};

use axera_npu_double as axera;
use double_script as script;

use axera::graph::{Tensor, Type};
use axera::{Chip, LoadError, broken, violation};

const NO_MEMORY: u32 = 0x800B_0018;
const BAD_PARAMETER: u32 = 0x800B_000A;
const NOT_INITIALISED: u32 = 0x800B_0010;
const LINE: usize = 64;
const CONTEXT_OFFSET: u64 = 1000;

/// Every structure of this interface is 128 bytes, and is taken here as words so as to share no layout with promptd.
type Words = [u64; 16];

#[derive(Default)]
struct System {
    /// 1 once the system is up, and 2 with the engine.
    stage: u8,
    /// What the CPU sees of each block.
    views: BTreeMap<u64, Vec<u8>>,
    chip: Chip,
}

static SYSTEM: LazyLock<Mutex<System>> = LazyLock::new(Mutex::default);

fn call(stage: u8, body: impl FnOnce(&mut System) -> Result<(), u32>) -> u32 {
    let system = &mut *SYSTEM.lock().expect("a panic aborts");
    let outcome = match system.stage < stage {
        true => broken("a call before its library was started").ok_or(NOT_INITIALISED),
        false if system.chip.fails() => Err(BAD_PARAMETER),
        false => body(system),
    };
    outcome.inspect_err(|_| system.chip.failed()).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn AX_SYS_Init() -> u32 {
    call(0, |system| {
        system.chip.take(0);
        system.stage = 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn AX_SYS_Deinit() -> u32 {
    let system = &mut *SYSTEM.lock().expect("a panic aborts");
    if system.stage != 1 && !script::has("fail") {
        violation("the system was stopped out of turn");
    }
    system.chip.finish();
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn AX_ENGINE_Init(attributes: &[u32; 9]) -> u32 {
    call(1, |system| (*attributes == [0; 9]).then(|| system.stage = 2).ok_or(BAD_PARAMETER))
}

#[unsafe(no_mangle)]
pub extern "C" fn AX_ENGINE_Deinit() -> u32 {
    call(2, |system| {
        system.stage = 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn AX_SYS_MemAllocCached(
    physical: &mut u64,
    mapped: &mut *mut u8,
    size: u32,
    _alignment: u32,
    _tag: *const c_char,
) -> u32 {
    call(1, |system| {
        system.chip.count("allocate", size as usize);
        *physical = system.chip.allocate(size as usize).ok_or(NO_MEMORY)?;
        *mapped = system.views.entry(*physical).or_insert(vec![0xFF; size as usize]).as_mut_ptr();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn AX_SYS_MemFree(physical: u64, mapped: usize) -> u32 {
    call(1, |system| {
        system.view(physical, mapped, 0)?;
        system.views.remove(&physical);
        system.chip.release(physical).then_some(()).ok_or(BAD_PARAMETER)
    })
}

impl System {
    /// The lines that an area touches, as the CPU and as the NPU see them.
    fn view(&mut self, physical: u64, mapped: usize, size: usize) -> Result<[&mut [u8]; 2], u32> {
        let (block, offset) = self.chip.locate((physical, size)).ok_or(BAD_PARAMETER)?;
        let cached = self.views.get_mut(&block).ok_or(BAD_PARAMETER)?;
        if cached.as_ptr() as usize + offset != mapped {
            violation("two addresses that are not of the same bytes");
        }
        let lines = offset / LINE * LINE..(offset + size).next_multiple_of(LINE).min(cached.len());
        Ok([&mut cached[lines.clone()], &mut self.chip.blocks.get_mut(&block).ok_or(BAD_PARAMETER)?.bytes[lines]])
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn AX_SYS_MflushCache(physical: u64, mapped: usize, size: u32) -> u32 {
    call(1, |system| system.view(physical, mapped, size as usize).map(|[cached, real]| real.copy_from_slice(cached)))
}

#[unsafe(no_mangle)]
pub extern "C" fn AX_SYS_MinvalidateCache(physical: u64, mapped: usize, size: u32) -> u32 {
    call(1, |system| system.view(physical, mapped, size as usize).map(|[cached, real]| cached.copy_from_slice(real)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn AX_ENGINE_CreateHandle(handle: &mut u64, file: *const u8, size: u32) -> u32 {
    call(2, |system| match system.chip.load(unsafe { slice::from_raw_parts(file, size as usize) }, false) {
        Ok(id) => {
            *handle = id;
            Ok(())
        }
        Err(LoadError::Memory) => Err(NO_MEMORY),
        Err(LoadError::Other) => Err(BAD_PARAMETER),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn AX_ENGINE_DestroyHandle(handle: u64) -> u32 {
    call(2, |system| system.chip.graphs.remove(&handle).map(drop).ok_or(BAD_PARAMETER))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn AX_ENGINE_CreateContextV2(handle: u64, context: &mut u64) -> u32 {
    call(2, |system| system.chip.graphs.get(&handle).map(|_| *context = handle + CONTEXT_OFFSET).ok_or(BAD_PARAMETER))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn AX_ENGINE_GetGroupIOInfoCount(handle: u64, count: &mut u32) -> u32 {
    call(2, |system| {
        system.chip.graphs.get(&handle).map(|graph| *count = graph.0.groups.len() as u32).ok_or(BAD_PARAMETER)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn AX_ENGINE_GetGroupIOInfo(handle: u64, group: u32, info: &mut *const Words) -> u32 {
    call(2, |system| system.describe(handle, Some(group), info))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn AX_ENGINE_GetIOInfo(handle: u64, info: &mut *const Words) -> u32 {
    call(2, |system| system.describe(handle, None, info))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn AX_ENGINE_RunGroupIOSync(handle: u64, context: u64, group: u32, io: &Words) -> u32 {
    call(2, |system| unsafe { system.run(handle, context, Some(group), io) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn AX_ENGINE_RunSyncV2(handle: u64, context: u64, io: &Words) -> u32 {
    call(2, |system| unsafe { system.run(handle, context, None, io) })
}

impl System {
    /// A graph with one group takes only the calls that name none, and any other only those that do.
    fn group(&self, handle: u64, group: Option<u32>) -> Result<usize, u32> {
        let groups = self.chip.graphs.get(&handle).ok_or(BAD_PARAMETER)?.0.groups.len();
        if (groups == 1) != group.is_none() {
            violation("the wrong call for the number of groups");
        }
        Ok(group.unwrap_or(0) as usize)
    }

    /// Descriptions are leaked, which is as good as the library owning them.
    fn describe(&self, handle: u64, group: Option<u32>, info: &mut *const Words) -> Result<(), u32> {
        let meta = |tensor: &Tensor| {
            let name = CString::new(&*tensor.name).expect("no NUL").into_raw() as u64;
            let shape = tensor.dims.iter().map(|&dim| dim as i32).collect::<Vec<_>>().leak().as_ptr() as u64;
            let kind: u64 = match tensor.kind {
                Type::U8 => 1,
                Type::F32 => 3,
                Type::U32 => 7,
                Type::Bf16 => 9,
                Type::F16 => 10,
            };
            words(&[name, shape, tensor.dims.len() as u64, kind << 32, 0, tensor.bytes() as u64])
        };
        let list = |tensors: &[Tensor]| {
            [tensors.iter().map(meta).collect::<Vec<_>>().leak().as_ptr() as u64, tensors.len() as u64]
        };
        let group = self.group(handle, group)?;
        let group = self.chip.graphs[&handle].0.groups.get(group).ok_or(BAD_PARAMETER)?;
        *info = Box::leak(Box::new(words(&[list(&group.inputs), list(&group.outputs)].concat())));
        Ok(())
    }

    unsafe fn run(&mut self, handle: u64, context: u64, group: Option<u32>, io: &Words) -> Result<(), u32> {
        let list = |at: usize| unsafe { slice::from_raw_parts(io[at] as *const Words, io[at + 1] as u32 as usize) };
        let buffers = || list(0).iter().chain(list(2));
        let is_clean = |rest: &[u64]| rest.iter().all(|&word| word == 0);
        if context != handle + CONTEXT_OFFSET || !is_clean(&io[4..]) || !buffers().all(|buffer| is_clean(&buffer[3..]))
        {
            violation("a wrong context, or reserved fields that are not zero");
        }
        let bindings: Vec<_> = buffers().map(|buffer| (buffer[0], buffer[2] as usize)).collect();
        buffers().try_for_each(|buffer| self.view(buffer[0], buffer[1] as usize, 0).map(drop))?;
        let group = self.group(handle, group)?;
        self.chip.run(handle, group, &bindings).then_some(()).ok_or(BAD_PARAMETER)
    }
}

fn words(first: &[u64]) -> Words {
    std::array::from_fn(|index| first.get(index).copied().unwrap_or(0))
}
