//! One compiled graph on a card, and the buffers that are bound to each of its groups.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use super::super::protocol::Failure;
use super::super::runtime::{Group, MAX_COUNT, MAX_TENSOR_BYTES, Tensor, in_range, nonsense, text};
use super::abi::{self, Address, Api, Handle};

pub struct Graph {
    model: u64,
    context: u64,
    /// Null until it has been asked for.
    info: Handle,
    inputs: usize,
    groups: Vec<Bindings>,
}

struct Bindings {
    io: Handle,
    /// What each input and then each output is bound to, so that only a change costs a call.
    bound: Vec<Option<(Address, usize)>>,
}

impl Graph {
    pub fn load(api: &Api, path: &Path) -> Result<Self, Failure> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|_| Failure::Refused("that path".into()))?;
        let mut model = 0;
        // SAFETY: both pointers are to live values.
        api.load.checked(|load| unsafe { load(path.as_ptr(), &mut model) })?;
        // A file that it cannot read is reported as a success, with the id left alone.
        if model == 0 {
            return Err(nonsense(api.load.symbol, "no model, as it does when it cannot read the file"));
        }
        Ok(Self { model, context: 0, info: null_mut(), inputs: 0, groups: Vec::new() })
    }

    /// Whatever this makes before it fails is still released with the graph.
    pub fn prepare(&mut self, api: &Api) -> Result<Vec<Group>, Failure> {
        let mut info = null_mut();
        let mut count = 0;
        // SAFETY: the model is loaded, and the pointers are to live values.
        unsafe {
            api.create_context.checked(|create| create(self.model, &mut self.context))?;
            api.io_info.checked(|ask| ask(self.model, &mut info))?;
        }
        if info.is_null() {
            return Err(nonsense(api.io_info.symbol, "no description"));
        }
        self.info = info;
        // SAFETY: the description is live.
        api.group_count.checked(|ask| unsafe { ask(info, &mut count) })?;

        let describe = |group| {
            let (inputs, outputs) = (self.tensors(api, group, true)?, self.tensors(api, group, false)?);
            let mut io = null_mut();
            // SAFETY: the description is live.
            api.create_io.checked(|create| unsafe { create(info, &mut io) })?;
            self.inputs = inputs.len();
            self.groups.push(Bindings { io, bound: vec![None; inputs.len() + outputs.len()] });
            Ok(Group { inputs, outputs })
        };
        (0..in_range(api.group_count.symbol, count, MAX_COUNT)? as u32).map(describe).collect()
    }

    fn tensors(&self, api: &Api, group: u32, are_inputs: bool) -> Result<Vec<Tensor>, Failure> {
        let (count, name, size, dims, kind) = if are_inputs {
            (api.input_count, api.input_name, api.input_size, api.input_dims, api.input_type)
        } else {
            (api.output_count, api.output_name, api.output_size, api.output_dims, api.output_type)
        };
        let tensor = |index| {
            let mut shape = abi::Dims::default();
            let mut number = 0;
            // SAFETY: the description is live, the group and index are in range, and the pointers are to live values.
            unsafe {
                dims.checked(|ask| ask(self.info, group, index, &mut shape))?;
                let is_typed = kind.is_some_and(|kind| kind.checked(|ask| ask(self.info, index, &mut number)).is_ok());
                let used = &shape.dims[..in_range(dims.symbol, shape.rank, shape.dims.len())?];
                Ok(Tensor {
                    name: text((name.pointer)(self.info, index)).ok_or_else(|| nonsense(name.symbol, "no name"))?,
                    dims: used.iter().map(|&n| in_range(dims.symbol, n, MAX_TENSOR_BYTES)).collect::<Result<_, _>>()?,
                    bytes: in_range(size.symbol, (size.pointer)(self.info, group, index), MAX_TENSOR_BYTES)?,
                    foreign_type: abi::foreign_type(number).filter(|_| is_typed),
                })
            }
        };
        // SAFETY: the description is live.
        let tensors = in_range(count.symbol, unsafe { (count.pointer)(self.info) }, MAX_COUNT)?;
        (0..tensors as u32).map(tensor).collect()
    }

    pub fn run(
        &mut self,
        api: &Api,
        group: usize,
        buffers: impl Iterator<Item = (Address, usize)>,
    ) -> Result<(), Failure> {
        let Bindings { io, bound } = &mut self.groups[group];
        for (slot, (bound, buffer)) in bound.iter_mut().zip(buffers).enumerate() {
            if bound.take() != Some(buffer) {
                let (bind, index) =
                    slot.checked_sub(self.inputs).map_or((api.bind_input, slot), |n| (api.bind_output, n));
                // SAFETY: the set of bindings is live, and so is the buffer until it is destroyed.
                bind.checked(|bind| unsafe { bind(*io, index as u32, buffer.0, buffer.1 as u64) })?;
            }
            *bound = Some(buffer);
        }
        // SAFETY: all are live, and every tensor is bound.
        api.execute.checked(|execute| unsafe { execute(self.model, self.context, group as u32, *io) })
    }

    pub fn unbind(&mut self, api: &Api) {
        // SAFETY: each set is live, and is not used again.
        self.groups.drain(..).for_each(|group| api.destroy_io.logged(|destroy| unsafe { destroy(group.io) }));
    }

    pub fn unload(self, api: &Api) {
        // SAFETY: both are live, and are not used again.
        unsafe {
            if !self.info.is_null() {
                api.destroy_io_info.logged(|destroy| destroy(self.info));
            }
            api.unload.logged(|unload| unload(self.model));
        }
    }
}
