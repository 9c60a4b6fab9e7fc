//! A plugin for `qemu-aarch64` 6 to 8 that counts how often each basic block runs.
//!
//! Before each write of the guest's to its standard error, it writes `block ADDRESS INSTRUCTIONS COUNT` there for each
//! block that has run since the last.
#![allow(unsafe_code, reason = "QEMU's C interface")]

use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

const SYS_WRITE: i64 = 64;
const STDERR: u64 = 2;

/// One of QEMU's translation blocks.
type Translation = *mut c_void;

unsafe extern "C" {
    safe fn qemu_plugin_register_vcpu_tb_trans_cb(plugin: u64, callback: unsafe extern "C" fn(u64, Translation));
    /// The call's other five arguments follow its first, and C lets a callback leave them out.
    safe fn qemu_plugin_register_vcpu_syscall_cb(plugin: u64, callback: extern "C" fn(u64, u32, i64, u64));
    fn qemu_plugin_tb_vaddr(translation: Translation) -> u64;
    fn qemu_plugin_tb_n_insns(translation: Translation) -> usize;
    fn qemu_plugin_register_vcpu_tb_exec_cb(
        translation: Translation,
        callback: extern "C" fn(u32, &AtomicU64),
        flags: i32,
        count: &'static AtomicU64,
    );
}

struct Block {
    address: u64,
    instructions: usize,
    count: &'static AtomicU64,
}

static BLOCKS: Mutex<Vec<Block>> = Mutex::new(Vec::new());

#[unsafe(export_name = "qemu_plugin_version")]
pub static VERSION: i32 = 1;

#[unsafe(no_mangle)]
pub extern "C" fn qemu_plugin_install(plugin: u64, _: *const c_void, _: i32, _: *const *const c_char) -> i32 {
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, translated);
    qemu_plugin_register_vcpu_syscall_cb(plugin, system_call);
    0
}

unsafe extern "C" fn translated(_: u64, translation: Translation) {
    let count: &'static AtomicU64 = Box::leak(Box::default());
    // SAFETY: QEMU keeps the translation for the length of this call, and the count is never freed.
    let (address, instructions) = unsafe {
        qemu_plugin_register_vcpu_tb_exec_cb(translation, executed, 0, count);
        (qemu_plugin_tb_vaddr(translation), qemu_plugin_tb_n_insns(translation))
    };
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner).push(Block { address, instructions, count });
}

extern "C" fn executed(_: u32, count: &AtomicU64) {
    count.fetch_add(1, Relaxed);
}

extern "C" fn system_call(_: u64, _: u32, number: i64, descriptor: u64) {
    if (number, descriptor) != (SYS_WRITE, STDERR) {
        return;
    }
    for Block { address, instructions, count } in &*BLOCKS.lock().unwrap_or_else(PoisonError::into_inner) {
        if let count @ 1.. = count.swap(0, Relaxed) {
            eprintln!("block {address} {instructions} {count}");
        }
    }
}
