//! A strict double of `librknnrt.so`'s matmul API.
//!
//! It computes what an RK3588 would, and writes a `violation` to its journal whenever the caller does something that
//! is reported to go wrong on a board. It shares no code with promptd. It shows that promptd keeps its side of the
//! contract, and nothing about the real library or the hardware.
//!
//! | Script | Effect |
//! |---|---|
//! | `ram=BYTES` | the pool behind all buffers, RAM or CMA; past it, errno 12 |
//! | `domain=BYTES`, `domain0=BYTES` | address space in each domain, and in domain 0; past it, errno 14 |
//! | `range0=BYTES` | the largest free range in a fragmented domain 0; past it, errno 14 |
//! | `no_iommu` | any domain but 0 gives errno 22 |
//! | `no_errno` | a failed allocation leaves no errno |
//! | `cores=N` | runs fail on the other cores |
//! | `wrong_core=N`, `abort_core=N` | every run on that core is wrong, or aborts |
//! | `fail=WHEN` | that call fails, counting calls of all kinds |
//! | `fail_bind=WHEN` | that bind fails with -4 |
//! | `fail_run=WHEN`, `abort=WHEN`, `hang=WHEN` | what that run does |
//! | `wrong=WHEN`, `zeros=WHEN`, `stale=WHEN`, `swapped=WHEN` | that run succeeds, with one element off by one, all zeros, the buffer left as it was, or its halves exchanged |
//! | `captures_a` | A is read when it is bound, and later writes are never seen |
//! | `keeps_b` | a context computes with the first B that it was given |
//! | `crosstalk` | a run that starts during another gives zeros |
//! | `max_k=N` | a run with a larger K aborts |
//! | `abort_query` | `rknn_query` aborts |
//! | `renice` | the first context changes its thread's nice value, and a run on a thread with another is a violation |
//! | `allocate_ms=N`, `run_ms=N` | the time added to each allocation, and to each run |
//! | `odd_layout` | reports other granules |
//! | `driver=TEXT` | the driver's version |
//! | `without=rknn_mem_sync`, `without=rknn_query` | the symbol is missing |
//! | `no_export`, `false_export` | a buffer has no descriptor, or one of other memory |
//! | `no_f16` | no f16 context can be made |
//! | `wrong_f16=WHEN`, `abort_f16=WHEN` | that f16 run has one element's sign wrong, or aborts |
//! | `timed` | a run takes as long as on a board, by reported rates; syncs are free and unchecked |
//!
//! `WHEN` is `N` for the nth time in a process, counting from 1, or `N..` for then and ever after.
//!
//! The journal has `loaded PID`, `injected KIND`, `domain ID` on first use, `query COMMAND`, `violation TEXT`, if timed
//! `ran UNIX_MICROSECONDS CORE NANOSECONDS` for each run, and at an orderly exit `calls N`, `binds N`, `runs N`, `f16_runs N`,
//! `longest K`, `core N` for each that ran, and `peak BYTES`.
#![allow(unsafe_code)]

mod device;
mod faults;
mod matmul;
mod memory;
mod priority;
#[cfg(test)]
mod tests;
mod timing;

use std::ffi::c_void;

use device::{Call, FAILED};
use double_script as script;
use matmul::{Attribute, Info, Shape};
use memory::Descriptor;

#[cfg(not(test))]
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn loaded() {
        script::note("loaded", std::process::id());
    }
    loaded
};

#[cfg(not(test))]
#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = device::audit;

/// Why a call failed: its status, and its errno or 0.
type Refusal = (i32, i32);

fn violation(text: impl std::fmt::Display) {
    #[cfg(test)]
    memory::locked(&tests::VIOLATIONS).push(text.to_string());
    script::note("violation", text);
}

/// Logs a failure as the real library does, and leaves its errno.
fn finish(name: &str, result: Result<(), Refusal>) -> i32 {
    unsafe extern "C" {
        fn __errno_location() -> *mut i32;
    }
    let Err((status, errno)) = result else { return 0 };
    println!("E RKNN: {name} failed, ret: {status}, errno: {errno}");
    // SAFETY: the C library returns the address of this thread's errno.
    unsafe { *__errno_location() = if script::has("no_errno") { 0 } else { errno } };
    status
}

fn finish_buffer(name: &str, result: Result<*mut Descriptor, Refusal>) -> *mut Descriptor {
    finish(name, result.map(|_| ()));
    result.unwrap_or(std::ptr::null_mut())
}

#[unsafe(no_mangle)]
pub extern "C" fn rknn_matmul_create(handle: &mut u64, info: &Info, attributes: &mut [Attribute; 3]) -> i32 {
    let created = Shape::new(info).and_then(|shape| {
        *handle = device::create(shape, info.domain)?;
        *attributes = shape.attributes();
        priority::renice();
        Ok(())
    });
    finish("create", created)
}

#[unsafe(no_mangle)]
pub extern "C" fn rknn_matmul_destroy(handle: u64) -> i32 {
    finish("destroy", Call::enter(handle).and_then(Call::destroy))
}

#[unsafe(no_mangle)]
pub extern "C" fn rknn_matmul_set_core_mask(handle: u64, mask: i32) -> i32 {
    finish("set_core_mask", Call::enter(handle).and_then(|call| call.set_core(mask)))
}

#[unsafe(no_mangle)]
pub extern "C" fn rknn_create_mem(handle: u64, size: u32) -> *mut Descriptor {
    finish_buffer("allocate handle", Call::enter(handle).and_then(|call| call.allocate(size, false)))
}

#[unsafe(no_mangle)]
pub extern "C" fn rknn_create_mem_from_fd(handle: u64, _: i32, _: *mut c_void, size: u32, _: i32) -> *mut Descriptor {
    finish_buffer("import", Call::enter(handle).and_then(|call| call.allocate(size, true)))
}

#[unsafe(no_mangle)]
pub extern "C" fn rknn_destroy_mem(handle: u64, buffer: *mut Descriptor) -> i32 {
    finish("destroy_mem", Call::enter(handle).and_then(|call| call.free(buffer as usize)))
}

#[unsafe(no_mangle)]
pub extern "C" fn rknn_mem_sync(handle: u64, buffer: *mut Descriptor, mode: i32) -> i32 {
    finish("mem_sync", Call::enter(handle).and_then(|call| call.sync(buffer as usize, mode)))
}

#[unsafe(no_mangle)]
pub extern "C" fn rknn_matmul_set_io_mem(handle: u64, buffer: *mut Descriptor, attribute: &Attribute) -> i32 {
    finish("set_io_mem", Call::enter(handle).and_then(|call| call.bind(buffer as usize, attribute)))
}

#[unsafe(no_mangle)]
pub extern "C" fn rknn_matmul_run(handle: u64) -> i32 {
    finish("run", Call::enter(handle).and_then(Call::run))
}

#[unsafe(no_mangle)]
pub extern "C" fn rknn_query(handle: u64, command: i32, out: &mut [[u8; 256]; 2], size: u32) -> i32 {
    script::note("query", command);
    if script::has("abort_query") {
        std::process::abort();
    }
    let answered = Call::enter(handle).and_then(|call| {
        if call.doomed || command != 5 || size != 512 {
            return Err(FAILED);
        }
        *out = [[0; 256]; 2];
        for (field, text) in out.iter_mut().zip(["2.3.2 (double)", script::values("driver").last().unwrap_or("0.9.8")])
        {
            field[..text.len()].copy_from_slice(text.as_bytes());
        }
        Ok(())
    });
    finish("query", answered)
}
