//! The C interface of librknnrt 2.1.0 to 2.3.2, on 64-bit Linux.

use std::ffi::c_void;
use std::mem::offset_of;

pub type Handle = u64;

/// `rknn_matmul_type`: f16 times f16, giving f32, and int8 times int8, giving int32.
pub const HALF_MATMUL: i32 = 1;
pub const INT8_MATMUL: i32 = 2;
pub const NATIVE_LAYOUT: i16 = 1;
pub const SYNC_TO_DEVICE: i32 = 1;
pub const SYNC_FROM_DEVICE: i32 = 2;
pub const QUERY_VERSIONS: i32 = 5;

/// `rknn_matmul_info`. The quantisation types stay 0: with any other the RK3588 reports success and writes zeros.
#[repr(C)]
#[derive(Default)]
pub struct Info {
    pub m: i32,
    pub k: i32,
    pub n: i32,
    pub kind: i32,
    pub b_layout: i16,
    pub b_quant_type: i16,
    pub ac_layout: i16,
    pub ac_quant_type: i16,
    pub iommu_domain: i32,
    pub group_size: i16,
    pub reserved: [i16; 17],
}

/// `rknn_matmul_tensor_attr`. `rknn_matmul_io_attr` is three of them: A, B and C.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Attribute {
    pub name: [u8; 256],
    pub rank: u32,
    pub dims: [u32; 16],
    pub size: u32,
    pub kind: i32,
}

impl Attribute {
    pub const EMPTY: Self = Self { name: [0; 256], rank: 0, dims: [0; 16], size: 0, kind: 0 };
}

/// `rknn_tensor_mem`.
#[repr(C)]
pub struct Memory {
    pub address: *mut u8,
    pub physical: u64,
    pub fd: i32,
    pub offset: i32,
    pub size: u32,
    pub flags: u32,
    pub private: *mut c_void,
}

/// `rknn_sdk_version`: the runtime's, then the driver's.
pub type Versions = [[u8; 256]; 2];

pub type Create = unsafe extern "C" fn(*mut Handle, *mut Info, *mut [Attribute; 3]) -> i32;
pub type SetCore = unsafe extern "C" fn(Handle, i32) -> i32;
pub type Allocate = unsafe extern "C" fn(Handle, u32) -> *mut Memory;
pub type Synchronise = unsafe extern "C" fn(Handle, *mut Memory, i32) -> i32;
pub type Bind = unsafe extern "C" fn(Handle, *mut Memory, *mut Attribute) -> i32;
pub type Run = unsafe extern "C" fn(Handle) -> i32;
pub type Free = unsafe extern "C" fn(Handle, *mut Memory) -> i32;
pub type Destroy = unsafe extern "C" fn(Handle) -> i32;
pub type Query = unsafe extern "C" fn(Handle, i32, *mut c_void, u32) -> i32;

macro_rules! assert_layout {
    ($type:ty, $size:literal, $align:literal $(, $field:ident @ $offset:literal)*) => {
        const _: () = {
            assert!(size_of::<$type>() == $size && align_of::<$type>() == $align);
            $(assert!(offset_of!($type, $field) == $offset);)*
        };
    };
}

assert_layout!(Info, 64, 4, m @ 0, k @ 4, n @ 8, kind @ 12, b_layout @ 16, b_quant_type @ 18, ac_layout @ 20,
    ac_quant_type @ 22, iommu_domain @ 24, group_size @ 28, reserved @ 30);
assert_layout!(Attribute, 332, 4, name @ 0, rank @ 256, dims @ 260, size @ 324, kind @ 328);
assert_layout!([Attribute; 3], 996, 4);
assert_layout!(Memory, 40, 8, address @ 0, physical @ 8, fd @ 16, offset @ 20, size @ 24, flags @ 28, private @ 32);
assert_layout!(Versions, 512, 1);
