//! Safe handles on the library's contexts and buffers. Every status is checked, and each is released once, in order.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::errno::Errno;

use super::super::load_library;
use super::super::shared::Shared;
use super::abi;
use super::protocol::{Binding, Call, Cut, Failure, Versions};

pub struct Library {
    create: abi::Create,
    set_core: abi::SetCore,
    allocate: abi::Allocate,
    sync: abi::Synchronise,
    bind: abi::Bind,
    run: abi::Run,
    free: abi::Free,
    destroy: abi::Destroy,
    query: Option<abi::Query>,
}

impl Library {
    pub fn load(path: &Path) -> Result<Arc<Self>, Failure> {
        /// # Safety
        /// `T` must be the function's type.
        unsafe fn find<T: Copy>(library: &'static libloading::Library, name: &str) -> Result<T, Failure> {
            // SAFETY: the caller vouches for the type, and the library is never unloaded.
            unsafe { library.get::<T>(name) }.map(|symbol| *symbol).map_err(|_| Failure::Symbol(name.into()))
        }

        let library = load_library(path).map_err(Failure::Library)?;
        // SAFETY: each field's type is that of the function of this name in the vendor's header.
        unsafe {
            Ok(Arc::new(Self {
                create: find(library, Call::Create.symbol())?,
                set_core: find(library, Call::SetCore.symbol())?,
                allocate: find(library, Call::Allocate.symbol())?,
                sync: find(library, Call::Sync.symbol())?,
                bind: find(library, Call::Bind.symbol())?,
                run: find(library, Call::Run.symbol())?,
                free: find(library, Call::Free.symbol())?,
                destroy: find(library, Call::Destroy.symbol())?,
                query: find(library, "rknn_query").ok(),
            }))
        }
    }
}

/// Makes a call that returns a status. Only errno tells the kinds of shortage apart, so it is cleared first.
fn checked(call: Call, function: impl FnOnce() -> i32) -> Result<(), Failure> {
    Errno::clear();
    match function() {
        0 => Ok(()),
        code => Err(Failure::Call { call, code: Some(code), errno: Errno::last_raw() }),
    }
}

/// Nothing can be done about a failed release but to say so: a second attempt might free the same thing twice.
fn release(call: Call, function: impl FnOnce() -> i32) {
    if let Err(failure) = checked(call, function) {
        eprintln!("{failure}");
    }
}

#[derive(Clone, Copy)]
pub enum Operand {
    A,
    B,
    C,
}

/// A matmul context of one shape. Its owner must keep it, and the buffers made on it, to one thread at a time.
pub struct Context {
    library: Arc<Library>,
    handle: abi::Handle,
    attributes: [abi::Attribute; 3],
    /// The id of the buffer that is bound as each operand.
    bound: [AtomicU64; 3],
}

/// Ids are never used again, as addresses are.
static NEXT_ID: AtomicU64 = AtomicU64::new(UNBOUND + 1);
const UNBOUND: u64 = 0;

impl Context {
    /// The shape must be a listed one.
    pub fn create(library: &Arc<Library>, domain: u8, rows: usize, cut: Cut) -> Result<Arc<Self>, Failure> {
        let [m, k, n] = [rows, cut.k, cut.n].map(|size| size as u32);
        let mut info = abi::Info {
            m: m.cast_signed(),
            k: k.cast_signed(),
            n: n.cast_signed(),
            kind: abi::INT8_MATMUL,
            b_layout: abi::NATIVE_LAYOUT,
            ac_layout: abi::NATIVE_LAYOUT,
            iommu_domain: domain.into(),
            ..Default::default()
        };
        let mut handle = 0;
        let mut attributes = [abi::Attribute::EMPTY; 3];
        // SAFETY: the three pointers are to live values with the layouts that `abi` asserts.
        checked(Call::Create, || unsafe { (library.create)(&mut handle, &mut info, &mut attributes) })?;
        let context =
            Arc::new(Self { library: library.clone(), handle, attributes, bound: [UNBOUND; 3].map(AtomicU64::new) });

        let layouts: [(_, &[u32], _); 3] =
            [("A", &[k / 16, m, 16], m * k), ("B", &[n / 32, k / 32, 32, 32], k * n), ("C", &[n / 4, m, 4], 4 * m * n)];
        for (attribute, (name, dims, size)) in attributes.iter().zip(layouts) {
            let found = attribute.dims.get(..attribute.rank as usize).unwrap_or_default();
            if found != dims || attribute.size != size {
                let detail = format!("{name} is {found:?} in {} bytes, not {dims:?} in {size}", attribute.size);
                return Err(Failure::Layout(detail));
            }
        }
        Ok(context)
    }

    /// The library takes one core for each context: it refuses masks of several.
    pub fn set_core(&self, core: u8) -> Result<(), Failure> {
        // SAFETY: the handle is live.
        checked(Call::SetCore, || unsafe { (self.library.set_core)(self.handle, 1 << core) })
    }

    /// The manual does not promise that a matmul context answers this, so silence is no failure.
    pub fn versions(&self) -> Option<Versions> {
        let mut texts: abi::Versions = [[0; 256]; 2];
        let size = size_of_val(&texts) as u32;
        // SAFETY: the handle is live, and `texts` has the size given.
        let code = unsafe { (self.library.query?)(self.handle, abi::QUERY_VERSIONS, texts.as_mut_ptr().cast(), size) };
        let [runtime, driver] =
            texts.map(|text| Some(CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().into_owned()));
        (code == 0).then_some(Versions { runtime: runtime?, driver: driver? })
    }

    /// A buffer of the operand's size. Any context of the same domain can bind it.
    pub fn allocate(self: &Arc<Self>, operand: Operand) -> Result<Buffer, Failure> {
        let size = self.attributes[operand as usize].size;
        Errno::clear();
        // SAFETY: the handle is live.
        let memory = NonNull::new(unsafe { (self.library.allocate)(self.handle, size) });
        let failure = Failure::Call { call: Call::Allocate, code: None, errno: Errno::last_raw() };
        let Some(memory) = memory else { return Err(failure) };
        // SAFETY: the library has just returned this description, and keeps it until the buffer is freed.
        let &abi::Memory { address, size: granted, .. } = unsafe { memory.as_ref() };
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let buffer = Buffer { id, owner: self.clone(), memory, address, size: size as usize };
        if address.is_null() || granted < size { Err(failure) } else { Ok(buffer) }
    }

    pub fn bind(&self, operand: Operand, buffer: &Buffer) -> Result<(), Failure> {
        // The library may keep the pointer, so it gets the context's own copy, as it wrote it.
        let attribute = ptr::from_ref(&self.attributes[operand as usize]).cast_mut();
        // SAFETY: the handle and the buffer are live, and the attribute is an input, though not declared constant.
        let result =
            checked(Call::Bind, || unsafe { (self.library.bind)(self.handle, buffer.memory.as_ptr(), attribute) });
        self.bound[operand as usize].store(if result.is_ok() { buffer.id } else { UNBOUND }, Relaxed);
        result
    }

    /// Binds the operands and, only if all three are bound, runs. `lock_core` is called in between, and what it returns
    /// is held for the run.
    pub fn run<T>(
        &self,
        buffers: [&Buffer; 3],
        binding: Binding,
        lock_core: impl FnOnce() -> T,
    ) -> Result<(), Failure> {
        for (operand, buffer) in [Operand::A, Operand::B, Operand::C].into_iter().zip(buffers) {
            if binding != Binding::Changed || self.bound[operand as usize].load(Relaxed) != buffer.id {
                self.bind(operand, buffer)?;
            }
        }
        let _core = lock_core();
        // SAFETY: the handle is live, and so are the buffers that are bound to it, which are these.
        let result = checked(Call::Run, || unsafe { (self.library.run)(self.handle) });
        if result.is_err() {
            // The driver may have reset the NPU, and what that leaves bound is not documented.
            self.bound.iter().for_each(|id| id.store(UNBOUND, Relaxed));
        }
        result
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and every buffer made on it is gone, since each held a reference.
        release(Call::Destroy, || unsafe { (self.library.destroy)(self.handle) });
    }
}

/// Device memory, which the CPU sees through its cache.
pub struct Buffer {
    id: u64,
    owner: Arc<Context>,
    memory: NonNull<abi::Memory>,
    address: *mut u8,
    size: usize,
}

// SAFETY: the library ties a buffer to no thread.
unsafe impl Send for Buffer {}
// SAFETY: through a shared reference a buffer can only be bound, which several contexts may do at once.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Fills the buffer from shared memory. Never do that to a C: dirty cache lines would land on a later result.
    pub fn upload(&mut self, shared: &Shared, offset: usize) -> Result<(), Failure> {
        let source = self.within(shared, offset)?;
        // SAFETY: both areas hold `size` bytes, and they are different mappings.
        unsafe { ptr::copy_nonoverlapping(source, self.address, self.size) };
        self.sync(abi::SYNC_TO_DEVICE)
    }

    pub fn download(&mut self, shared: &Shared, offset: usize) -> Result<(), Failure> {
        let target = self.within(shared, offset)?;
        self.sync(abi::SYNC_FROM_DEVICE)?;
        // SAFETY: as in `upload`. The helper holds no reference into shared memory.
        unsafe { ptr::copy_nonoverlapping(self.address, target, self.size) };
        Ok(())
    }

    fn within(&self, shared: &Shared, offset: usize) -> Result<*mut u8, Failure> {
        shared.address(offset, self.size).ok_or_else(|| Failure::Refused("a matrix outside shared memory".into()))
    }

    fn sync(&mut self, direction: i32) -> Result<(), Failure> {
        // SAFETY: the buffer and the context that made it are live.
        checked(Call::Sync, || unsafe { (self.owner.library.sync)(self.owner.handle, self.memory.as_ptr(), direction) })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the buffer and the context that made it are live.
        release(Call::Free, || unsafe { (self.owner.library.free)(self.owner.handle, self.memory.as_ptr()) });
    }
}
