//! The calls of the engine. A description's handle is its model's id.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char};

use crate::axera::graph::{Tensor, Type};
use crate::axera::{Binding, LoadError, broken};
use crate::{ENGINE_FAILED, MEMORY_FAILED, Runtime, call, optional, require, script, with};

/// What the getters return as their value when they fail.
const OUT_OF_RANGE: u32 = 0x8030_0781;
const CONTEXT_OFFSET: u64 = 1000;

/// By whether the tensor is an output, and its index.
type Bound = BTreeMap<(bool, u32), Binding>;

#[derive(Default)]
pub struct Engine {
    pub is_started: bool,
    descriptions: BTreeSet<u64>,
    /// For each set of bindings, its model and what is bound.
    bindings: BTreeMap<u64, (u64, Bound)>,
    sets_made: u64,
    names: Vec<CString>,
}

impl Engine {
    pub fn binds(&self, address: u64) -> bool {
        self.bindings.values().any(|(_, bound)| bound.values().any(|binding| binding.0 == address))
    }
}

fn tensors(runtime: &Runtime, info: u64, group: u32, are_outputs: bool) -> &[Tensor] {
    let graph = runtime.chip.graphs.get(&info).filter(|_| runtime.engine.descriptions.contains(&info));
    let group = graph.and_then(|(graph, _)| graph.groups.get(group as usize));
    group.map_or(&[], |group| if are_outputs { &group.outputs } else { &group.inputs })
}

#[unsafe(no_mangle)]
pub extern "C" fn axclrtEngineInit(partition: i32) -> u32 {
    optional(|runtime| {
        require(partition == 0, "a partition of the NPU");
        runtime.engine.is_started = !script::has("engine_busy");
        runtime.engine.is_started.then_some(()).ok_or(ENGINE_FAILED)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn axclrtEngineGetVNpuKind(_partition: &mut i32) -> u32 {
    optional(|runtime| (runtime.engine.is_started || script::has("engine_busy")).then_some(()).ok_or(ENGINE_FAILED))
}

#[unsafe(no_mangle)]
pub extern "C" fn axclrtEngineFinalize() -> u32 {
    optional(|runtime| {
        require(runtime.engine.is_started && runtime.chip.graphs.is_empty(), "stopped the engine out of turn");
        runtime.engine.is_started = false;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn axclrtEngineLoadFromFile(path: *const c_char, model: &mut u64) -> u32 {
    call(|runtime| {
        require(runtime.engine.is_started || script::has("engine_busy"), "loaded with no engine");
        let file = std::fs::read(&*unsafe { CStr::from_ptr(path) }.to_string_lossy());
        let Some(file) = file.ok().filter(|_| !script::has("silent_load")) else { return Ok(()) };
        // No code tells a lack of memory from anything else.
        *model = runtime.chip.load(&file, true).map_err(|(LoadError::Memory | LoadError::Other)| MEMORY_FAILED)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn axclrtEngineUnload(model: u64) -> u32 {
    optional(|runtime| {
        require(!runtime.engine.descriptions.contains(&model), "unloaded before its description was destroyed");
        require(runtime.chip.graphs.remove(&model).is_some(), "unloaded no model");
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn axclrtEngineCreateContext(model: u64, context: &mut u64) -> u32 {
    *context = model + CONTEXT_OFFSET;
    call(|runtime| {
        runtime.chip.graphs.get(&model).map(drop).or_else(|| broken("a context for no model")).ok_or(ENGINE_FAILED)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn axclrtEngineGetIOInfo(model: u64, info: &mut u64) -> u32 {
    call(|runtime| {
        runtime.engine.descriptions.insert(model);
        *info = model;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn axclrtEngineDestroyIOInfo(info: u64) -> u32 {
    optional(|Runtime { engine, .. }| {
        require(engine.bindings.values().all(|(model, _)| *model != info), "a description went before its bindings");
        require(engine.descriptions.remove(&info), "destroyed no description");
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn axclrtEngineGetShapeGroupsCount(info: u64, count: &mut i32) -> u32 {
    call(|runtime| runtime.chip.graphs.get(&info).map(|graph| *count = graph.0.groups.len() as i32).ok_or(OUT_OF_RANGE))
}

macro_rules! direction {
    ($is_output:literal: $count:ident $name:ident $size:ident $dims:ident $bind:ident $(#[$cfg:meta])? $kind:ident) => {
        #[unsafe(no_mangle)]
        pub extern "C" fn $count(info: u64) -> u32 {
            with(|runtime| tensors(runtime, info, 0, $is_output).len() as u32)
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $name(info: u64, index: u32) -> *const c_char {
            with(|runtime| {
                let name = CString::new(&*tensors(runtime, info, 0, $is_output)[index as usize].name).expect("no NUL");
                let pointer = name.as_ptr();
                runtime.engine.names.push(name);
                pointer
            })
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $size(info: u64, group: u32, index: u32) -> u64 {
            let size = with(|runtime| tensors(runtime, info, group, $is_output).get(index as usize).map(Tensor::bytes));
            size.filter(|_| !script::has("error_sizes")).map_or(OUT_OF_RANGE.into(), |size| size as u64)
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $dims(info: u64, group: u32, index: u32, dims: &mut [i32; 33]) -> u32 {
            call(|runtime| {
                let tensor = tensors(runtime, info, group, $is_output).get(index as usize).ok_or(OUT_OF_RANGE)?;
                let numbers = [tensor.dims.len()].into_iter().chain(tensor.dims.iter().copied());
                dims.iter_mut().zip(numbers).for_each(|(to, from)| *to = from as i32);
                Ok(())
            })
        }

        $(#[$cfg])?
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $kind(info: u64, index: u32, kind: &mut i32) -> u32 {
            optional(|runtime| {
                *kind = match tensors(runtime, info, 0, $is_output).get(index as usize).ok_or(OUT_OF_RANGE)?.kind {
                    Type::U8 => 4,
                    Type::U32 => 8,
                    Type::F16 => 13,
                    Type::Bf16 => 14,
                    Type::F32 => 15,
                };
                Ok(())
            })
        }

        /// As in the real library, nothing is checked until the run.
        #[unsafe(no_mangle)]
        pub extern "C" fn $bind(io: u64, index: u32, address: u64, size: u64) -> u32 {
            call(|runtime| {
                runtime.chip.count("bind", 0);
                let (_, bound) = runtime.engine.bindings.get_mut(&io).ok_or(OUT_OF_RANGE)?;
                bound.insert(($is_output, index), (address, size as usize));
                Ok(())
            })
        }
    };
}

direction!(false: axclrtEngineGetNumInputs axclrtEngineGetInputNameByIndex axclrtEngineGetInputSizeByIndex
    axclrtEngineGetInputDims axclrtEngineSetInputBufferByIndex
    axclrtEngineGetInputDataType);
direction!(true: axclrtEngineGetNumOutputs axclrtEngineGetOutputNameByIndex axclrtEngineGetOutputSizeByIndex
    axclrtEngineGetOutputDims axclrtEngineSetOutputBufferByIndex axclrtEngineGetOutputDataType);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn axclrtEngineCreateIO(info: u64, io: &mut u64) -> u32 {
    call(|Runtime { engine, .. }| {
        engine.sets_made += 1;
        *io = engine.sets_made;
        engine.bindings.insert(*io, (info, BTreeMap::new()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn axclrtEngineDestroyIO(io: u64) -> u32 {
    optional(|runtime| {
        runtime.engine.bindings.remove(&io).map(drop).or_else(|| broken("destroyed no bindings")).ok_or(OUT_OF_RANGE)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn axclrtEngineExecute(model: u64, context: u64, group: u32, io: u64) -> u32 {
    call(|Runtime { engine, chip, .. }| {
        let (owner, bound) = engine.bindings.get(&io).ok_or(OUT_OF_RANGE)?;
        require(*owner == model && context == model + CONTEXT_OFFSET, "ran with another model's context or bindings");
        chip.run(model, group as usize, &bound.values().copied().collect::<Vec<_>>()).then_some(()).ok_or(ENGINE_FAILED)
    })
}
