//! The C interface of `libaxcl_rt.so`, as of release 3.10.2.
//!
//! The calls that bind a buffer by name are left out on purpose: they ignore the name and act on tensor 0.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::mem::offset_of;

use super::super::protocol::Failure;
use super::super::runtime::{Function, functions};

/// Opaque, and owned by the library.
pub type Handle = *mut c_void;
/// The library passes a card's physical addresses as pointers. As integers they cannot be followed by mistake.
pub type Address = usize;

pub const TO_DEVICE: i32 = 1;
pub const FROM_DEVICE: i32 = 2;
pub const WITHIN_DEVICE: i32 = 3;
/// The allocation policy that adds no alignment of its own.
pub const HUGE_PAGES_FIRST: i32 = 0;
/// No partition into virtual NPUs.
pub const WHOLE_NPU: i32 = 0;

/// What the library needs, leaves first. It has no run path, so only the system's loader cache would find them.
pub const DEPENDENCIES: [&str; 7] = [
    "libspdlog.so.1.14",
    "libaxcl_logger.so",
    "libaxcl_pcie_msg.so",
    "libaxcl_pcie_dma.so",
    "libaxcl_token.so",
    "libaxcl_pkg.so",
    "libaxcl_comm.so",
];

#[repr(C)]
pub struct DeviceList {
    pub count: u32,
    pub buses: [i32; 256],
}

#[repr(C)]
#[derive(Default)]
pub struct Dims {
    pub rank: i32,
    pub dims: [i32; 32],
}

#[repr(C)]
#[derive(Default)]
pub struct Properties {
    before: [u64; 12],
    pub total_cmm_kib: u32,
    pub free_cmm_kib: u32,
    after: [u64; 17],
}

const _: () = {
    assert!(size_of::<DeviceList>() == 1028 && size_of::<Dims>() == 132);
    assert!(size_of::<Properties>() == 240 && offset_of!(Properties, total_cmm_kib) == 96);
};

functions!(Api {
    init = "axclInit"(*const c_char) -> i32;
    finalize = "axclFinalize"() -> i32;
    device_list = "axclrtGetDeviceList"(*mut DeviceList) -> i32;
    set_device = "axclrtSetDevice"(i32) -> i32;
    reset_device = "axclrtResetDevice"(i32) -> i32;
    malloc = "axclrtMalloc"(*mut Address, usize, i32) -> i32;
    free = "axclrtFree"(Address) -> i32;
    memset = "axclrtMemset"(Address, u8, usize) -> i32;
    memcpy = "axclrtMemcpy"(Address, Address, usize, i32) -> i32;
    engine_init = "axclrtEngineInit"(i32) -> i32;
    engine_finalize = "axclrtEngineFinalize"() -> i32;
    load = "axclrtEngineLoadFromFile"(*const c_char, *mut u64) -> i32;
    unload = "axclrtEngineUnload"(u64) -> i32;
    create_context = "axclrtEngineCreateContext"(u64, *mut u64) -> i32;
    io_info = "axclrtEngineGetIOInfo"(u64, *mut Handle) -> i32;
    destroy_io_info = "axclrtEngineDestroyIOInfo"(Handle) -> i32;
    group_count = "axclrtEngineGetShapeGroupsCount"(Handle, *mut i32) -> i32;
    input_count = "axclrtEngineGetNumInputs"(Handle) -> u32;
    output_count = "axclrtEngineGetNumOutputs"(Handle) -> u32;
    input_name = "axclrtEngineGetInputNameByIndex"(Handle, u32) -> *const c_char;
    output_name = "axclrtEngineGetOutputNameByIndex"(Handle, u32) -> *const c_char;
    input_size = "axclrtEngineGetInputSizeByIndex"(Handle, u32, u32) -> u64;
    output_size = "axclrtEngineGetOutputSizeByIndex"(Handle, u32, u32) -> u64;
    input_dims = "axclrtEngineGetInputDims"(Handle, u32, u32, *mut Dims) -> i32;
    output_dims = "axclrtEngineGetOutputDims"(Handle, u32, u32, *mut Dims) -> i32;
    create_io = "axclrtEngineCreateIO"(Handle, *mut Handle) -> i32;
    destroy_io = "axclrtEngineDestroyIO"(Handle) -> i32;
    bind_input = "axclrtEngineSetInputBufferByIndex"(Handle, u32, Address, u64) -> i32;
    bind_output = "axclrtEngineSetOutputBufferByIndex"(Handle, u32, Address, u64) -> i32;
    execute = "axclrtEngineExecute"(u64, u64, u32, Handle) -> i32;
} optional {
    version = "axclrtGetFullVersion"() -> *const c_char;
    properties = "axclrtGetDeviceProperties"(i32, *mut Properties) -> i32;
    partition = "axclrtEngineGetVNpuKind"(*mut i32) -> i32;
    input_type = "axclrtEngineGetInputDataType"(Handle, u32, *mut i32) -> i32;
    output_type = "axclrtEngineGetOutputDataType"(Handle, u32, *mut i32) -> i32;
});

/// The name of a tensor's type, unless it is bf16, plain 16-bit words or unknown.
pub fn foreign_type(number: i32) -> Option<&'static str> {
    match number {
        0 | 6 | 14 => None,
        13 => Some("f16"),
        15 => Some("f32"),
        _ => Some("integer or other"),
    }
}
