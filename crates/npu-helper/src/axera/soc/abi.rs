//! The C interface of `libax_sys.so` and `libax_engine.so`, as of SDK 1.45.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::mem::offset_of;

use super::super::protocol::Failure;
use super::super::runtime::{Function, functions};

/// Opaque, and owned by the library.
pub type Handle = *mut c_void;

/// All zeros asks for the whole NPU.
pub type NpuAttributes = [u32; 9];

#[repr(C)]
pub struct IoInfo {
    pub inputs: *const IoMeta,
    pub input_count: u32,
    pub outputs: *const IoMeta,
    pub output_count: u32,
    unused: [u32; 25],
}

#[repr(C)]
pub struct IoMeta {
    pub name: *const c_char,
    pub shape: *const i32,
    pub rank: u8,
    layout_and_memory: [u32; 2],
    pub data_type: u32,
    extra: *const c_void,
    pub bytes: u32,
    unused: [u32; 21],
}

#[repr(C)]
#[derive(Default)]
pub struct IoBuffer {
    pub physical: u64,
    pub mapped: *mut u8,
    pub bytes: u32,
    pub zeros: [u32; 27],
}

#[repr(C)]
#[derive(Default)]
pub struct Io {
    pub inputs: *mut IoBuffer,
    pub input_count: u32,
    pub outputs: *mut IoBuffer,
    pub output_count: u32,
    pub zeros: [u32; 25],
}

#[cfg(target_pointer_width = "64")]
const _: () = {
    assert!(size_of::<IoInfo>() == 128 && offset_of!(IoInfo, outputs) == 16 && offset_of!(IoInfo, output_count) == 24);
    assert!(size_of::<IoMeta>() == 128 && offset_of!(IoMeta, data_type) == 28 && offset_of!(IoMeta, bytes) == 40);
    assert!(size_of::<IoBuffer>() == 128 && offset_of!(IoBuffer, bytes) == 16);
    assert!(size_of::<Io>() == 128 && offset_of!(Io, outputs) == 16 && offset_of!(Io, output_count) == 24);
};

functions!(System {
    init = "AX_SYS_Init"() -> i32;
    deinit = "AX_SYS_Deinit"() -> i32;
    allocate = "AX_SYS_MemAllocCached"(*mut u64, *mut *mut u8, u32, u32, *const c_char) -> i32;
    free = "AX_SYS_MemFree"(u64, *mut u8) -> i32;
    flush = "AX_SYS_MflushCache"(u64, *mut u8, u32) -> i32;
    invalidate = "AX_SYS_MinvalidateCache"(u64, *mut u8, u32) -> i32;
} optional {});

functions!(Engine {
    init = "AX_ENGINE_Init"(*mut NpuAttributes) -> i32;
    deinit = "AX_ENGINE_Deinit"() -> i32;
    create = "AX_ENGINE_CreateHandle"(*mut Handle, *const u8, u32) -> i32;
    destroy = "AX_ENGINE_DestroyHandle"(Handle) -> i32;
    create_context = "AX_ENGINE_CreateContextV2"(Handle, *mut Handle) -> i32;
    group_count = "AX_ENGINE_GetGroupIOInfoCount"(Handle, *mut u32) -> i32;
    group_info = "AX_ENGINE_GetGroupIOInfo"(Handle, u32, *mut *const IoInfo) -> i32;
    only_info = "AX_ENGINE_GetIOInfo"(Handle, *mut *const IoInfo) -> i32;
    run_group = "AX_ENGINE_RunGroupIOSync"(Handle, Handle, u32, *mut Io) -> i32;
    run_only = "AX_ENGINE_RunSyncV2"(Handle, Handle, *mut Io) -> i32;
} optional {});

/// The name of a tensor's type, unless it is bf16, plain 16-bit words or unknown. The numbers are not a card's.
pub fn foreign_type(number: u32) -> Option<&'static str> {
    match number {
        0 | 2 | 9 => None,
        3 => Some("f32"),
        _ => Some("f16 or other"),
    }
}
