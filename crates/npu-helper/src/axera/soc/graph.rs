//! One compiled graph on the chip's own NPU.

use std::fs::File;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::slice;

use memmap2::Mmap;

use super::super::protocol::Failure;
use super::super::runtime::{Group, MAX_COUNT, MAX_TENSOR_BYTES, Tensor, in_range, nonsense, text};
use super::abi::{self, Engine, Handle, Io, IoBuffer, IoMeta};

/// The call to blame for a description that makes no sense.
const DESCRIBE: &str = "AX_ENGINE_GetGroupIOInfo";

pub struct Graph {
    handle: Handle,
    context: Handle,
    /// How many inputs each group has.
    inputs: Vec<usize>,
}

impl Graph {
    pub fn load(engine: &Engine, path: &Path) -> Result<Self, Failure> {
        // SAFETY: sound unless the file is changed in place during the load, which the daemon then does again.
        let file = File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
        let file = file.map_err(|error| Failure::Build(error.to_string()))?;
        let size = u32::try_from(file.len()).map_err(|_| Failure::Build("it is larger than 4 GiB".into()))?;
        let mut handle = null_mut();
        // SAFETY: the map holds `size` bytes, which the library copies to its own memory.
        engine.create.checked(|create| unsafe { create(&mut handle, file.as_ptr(), size) })?;
        if handle.is_null() {
            return Err(nonsense(engine.create.symbol, "no model"));
        }
        Ok(Self { handle, context: null_mut(), inputs: Vec::new() })
    }

    /// A graph with one group has calls of its own, here and in `run`.
    pub fn prepare(&mut self, engine: &Engine) -> Result<Vec<Group>, Failure> {
        let mut count = 0;
        // SAFETY: the handle is live, and the pointers are to live values.
        unsafe {
            engine.create_context.checked(|create| create(self.handle, &mut self.context))?;
            engine.group_count.checked(|ask| ask(self.handle, &mut count))?;
        }
        let describe = |group| {
            let mut info = null();
            // SAFETY: the handle is live, and the library keeps the description for as long.
            unsafe {
                match count {
                    ..=1 => engine.only_info.checked(|ask| ask(self.handle, &mut info))?,
                    _ => engine.group_info.checked(|ask| ask(self.handle, group, &mut info))?,
                }
                let info = info.as_ref().ok_or_else(|| nonsense(DESCRIBE, "no description"))?;
                let inputs = tensors(info.inputs, info.input_count)?;
                self.inputs.push(inputs.len());
                Ok(Group { inputs, outputs: tensors(info.outputs, info.output_count)? })
            }
        };
        (0..in_range(engine.group_count.symbol, count.max(1), MAX_COUNT)? as u32).map(describe).collect()
    }

    pub fn run(&self, engine: &Engine, group: usize, buffers: &mut [IoBuffer]) -> Result<(), Failure> {
        let (inputs, outputs) = buffers.split_at_mut(self.inputs[group]);
        let mut io = Io {
            inputs: inputs.as_mut_ptr(),
            input_count: inputs.len() as u32,
            outputs: outputs.as_mut_ptr(),
            output_count: outputs.len() as u32,
            ..Io::default()
        };
        // SAFETY: the handle, the context and every buffer are live until the run is over.
        unsafe {
            match self.inputs.len() {
                1 => engine.run_only.checked(|run| run(self.handle, self.context, &mut io)),
                _ => engine.run_group.checked(|run| run(self.handle, self.context, group as u32, &mut io)),
            }
        }
    }

    pub fn unload(self, engine: &Engine) {
        // SAFETY: the handle is live, and is not used again.
        engine.destroy.logged(|destroy| unsafe { destroy(self.handle) });
    }
}

/// # Safety
/// `first` must be null or point to `count` descriptions that the library made.
unsafe fn tensors(first: *const IoMeta, count: u32) -> Result<Vec<Tensor>, Failure> {
    let tensor = |meta: &IoMeta| {
        // SAFETY: a description's name is a string, and its shape has `rank` numbers.
        let (name, shape) = unsafe { (text(meta.name), array(meta.shape, meta.rank.into())?) };
        Ok(Tensor {
            name: name.ok_or_else(|| nonsense(DESCRIBE, "no name"))?,
            dims: shape.iter().map(|&n| in_range(DESCRIBE, n, MAX_TENSOR_BYTES)).collect::<Result<_, _>>()?,
            bytes: in_range(DESCRIBE, meta.bytes, MAX_TENSOR_BYTES)?,
            foreign_type: abi::foreign_type(meta.data_type),
        })
    };
    // SAFETY: the caller vouches for them.
    unsafe { array(first, count) }?.iter().map(tensor).collect()
}

/// # Safety
/// `first` must be null or point to `count` values that outlive the result.
unsafe fn array<'a, T>(first: *const T, count: u32) -> Result<&'a [T], Failure> {
    let count = in_range(DESCRIBE, count, MAX_COUNT)?;
    // SAFETY: the caller vouches for them.
    (!first.is_null())
        .then(|| unsafe { slice::from_raw_parts(first, count) })
        .ok_or_else(|| nonsense(DESCRIBE, "no list"))
}
