//! Device memory: sixteen address spaces over one pool, and buffers that the CPU and the NPU see separately.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::{Mutex, MutexGuard};

use memmap2::MmapMut;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::{Refusal, script, timing, violation};

const PAGE: u64 = 4096;
const DOMAINS: usize = 16;
const NO_MEMORY: i32 = -4;

/// `rknn_tensor_mem`.
#[repr(C)]
pub struct Descriptor {
    address: *mut u8,
    physical: u64,
    fd: i32,
    offset: i32,
    size: u32,
    flags: u32,
    private: usize,
}

static USED: Mutex<([u64; DOMAINS], u64)> = Mutex::new(([0; DOMAINS], 0));

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic aborts")
}

/// The most bytes ever held at once.
pub fn peak() -> u64 {
    locked(&USED).1
}

/// Pages mapped in a domain, with the descriptor that they cost.
pub struct Grant {
    pub domain: usize,
    bytes: u64,
    file: File,
}

impl Grant {
    pub fn new(domain: i32, size: u32) -> Result<Self, Refusal> {
        let domains = if script::has("no_iommu") { 1 } else { DOMAINS };
        let domain = usize::try_from(domain).ok().filter(|&id| id < domains).ok_or((NO_MEMORY, 22))?;
        let bytes = u64::from(size).next_multiple_of(PAGE);
        let in_first = |key| script::get::<u64>(key).filter(|_| domain == 0);
        let capacity = in_first("domain0").or(script::get("domain")).unwrap_or(3_900_000_000);

        let (used, peak) = &mut *locked(&USED);
        let total = used.iter().sum::<u64>() + bytes;
        if total > script::get("ram").unwrap_or(u64::MAX) {
            return Err((NO_MEMORY, 12));
        }
        // Linux aligns a range to its size rounded up to a power of two, so one over 2 GiB has no address.
        if used[domain] + bytes > capacity || bytes > in_first("range0").unwrap_or(1 << 31) {
            return Err((NO_MEMORY, 14));
        }
        let file =
            File::from(memfd_create(c"dma-buf", MFdFlags::MFD_CLOEXEC).map_err(|errno| (NO_MEMORY, errno as i32))?);
        file.set_len(bytes).expect("a memfd grows");
        if used[domain] == 0 {
            script::note("domain", domain);
        }
        used[domain] += bytes;
        *peak = total.max(*peak);
        Ok(Self { domain, bytes, file })
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        locked(&USED).0[self.domain] -= self.bytes;
    }
}

pub struct Buffer {
    pub grant: Grant,
    pub owner: u64,
    /// Made by `rknn_create_mem_from_fd`, and so never really mapped.
    pub imported: bool,
    /// What the CPU sees, in any process that maps the descriptor.
    cpu: MmapMut,
    /// The NPU's copy. Only a sync joins it to the CPU's. A timed double has none, so that a sync takes no time.
    device: Option<Vec<u8>>,
    /// A digest of the CPU's copy as it was when last in step with the device's.
    synced: u64,
    written: bool,
    is_output: bool,
}

impl Buffer {
    pub fn new(grant: Grant, owner: u64, size: u32, imported: bool) -> Self {
        let mut options = memmap2::MmapOptions::new();
        options.len(size as usize);
        let is_private = imported || script::has("false_export");
        // SAFETY: the file is this buffer's own, and never shrinks.
        let cpu = if is_private { options.map_anon() } else { unsafe { options.map_mut(&grant.file) } };
        let mut cpu = cpu.expect("room for a buffer");
        let device = (!timing::is_on()).then(|| {
            cpu.fill(0xa5);
            vec![0x5b; size as usize]
        });
        let synced = if device.is_some() { digest(&cpu) } else { 0 };
        Self { grant, owner, imported, device, synced, cpu, written: false, is_output: false }
    }

    /// Never freed, so that a stale pointer cannot come to mean another buffer.
    pub fn describe(&mut self) -> *mut Descriptor {
        Box::into_raw(Box::new(Descriptor {
            address: self.cpu.as_mut_ptr(),
            physical: 0,
            fd: if script::has("no_export") { -1 } else { self.grant.file.as_raw_fd() },
            offset: 0,
            size: self.cpu.len() as u32,
            flags: 1 + u32::from(self.imported),
            private: 0,
        }))
    }

    /// What the NPU sees.
    pub fn device(&mut self) -> &mut [u8] {
        self.device.as_deref_mut().unwrap_or(&mut self.cpu)
    }

    fn is_dirty(&self) -> bool {
        self.device.is_some() && digest(&self.cpu) != self.synced
    }

    pub fn bind_as_input(&self) {
        if self.is_dirty() {
            violation("an input was bound before it was synced to the device");
        }
    }

    /// A run may come long after the bind.
    pub fn check_input(&self) {
        if self.is_dirty() {
            violation("an input was changed and not synced before a run");
        }
    }

    pub fn bind_as_output(&mut self) {
        self.is_output = true;
        self.check_output();
    }

    pub fn check_output(&self) {
        if self.is_output && (self.written || self.is_dirty()) {
            violation("the CPU wrote to a C buffer");
        }
    }

    pub fn sync(&mut self, to_device: bool, from_device: bool) {
        self.check_output();
        // Like a cache, it writes back only what the CPU has changed.
        let writes_back = to_device && self.is_dirty();
        let Some(device) = &mut self.device else { return };
        if writes_back {
            device.copy_from_slice(&self.cpu);
            self.written = true;
        }
        if from_device {
            self.cpu.copy_from_slice(device);
        }
        self.synced = digest(&self.cpu);
    }
}

fn digest(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().map(|&word| u64::from_le_bytes(word)).chain(rest.iter().map(|&byte| byte.into()));
    words.fold(0, |sum, word| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
}
