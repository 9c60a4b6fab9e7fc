//! Safe handles on the library's contexts and memory. Every status is checked, and each is released once, in order.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;

use super::super::load_library;
use super::abi;
use super::protocol::{Binding, Call, ContextKey, Failure, Precision, Versions};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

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

/// A matmul context of one shape.
pub struct Context {
    library: Arc<Library>,
    handle: abi::Handle,
    attributes: [abi::Attribute; 3],
    /// The id of the memory that is bound as each operand. Its lock keeps the context to one thread at a time.
    bound: Mutex<[u64; 3]>,
}

/// Ids are never used again, as addresses are.
static NEXT_ID: AtomicU64 = AtomicU64::new(UNBOUND + 1);
const UNBOUND: u64 = 0;

impl Context {
    /// The shape must be a listed one. The core is set apart from this.
    pub fn create(library: &Arc<Library>, domain: u8, key: ContextKey) -> Result<Arc<Self>, Failure> {
        let [m, k, n] = [key.rows, key.cut.k, key.cut.n].map(|size| size as u32);
        let (kind, granule, tile) = match key.precision {
            Precision::Int8 => (abi::INT8_MATMUL, 16, 32),
            Precision::Half => (abi::HALF_MATMUL, 8, 16),
        };
        let mut info = abi::Info {
            m: m.cast_signed(),
            k: k.cast_signed(),
            n: n.cast_signed(),
            kind,
            b_layout: abi::NATIVE_LAYOUT,
            ac_layout: abi::NATIVE_LAYOUT,
            iommu_domain: domain.into(),
            ..Default::default()
        };
        let mut handle = 0;
        let mut attributes = [abi::Attribute::EMPTY; 3];
        // SAFETY: the three pointers are to live values with the layouts that `abi` asserts.
        checked(Call::Create, || unsafe { (library.create)(&mut handle, &mut info, &mut attributes) })?;
        let context = Arc::new(Self { library: library.clone(), handle, attributes, bound: Mutex::new([UNBOUND; 3]) });

        let layouts: [(_, &[u32]); 3] =
            [("A", &[k / granule, m, granule]), ("B", &[n / tile, k / 32, tile, 32]), ("C", &[n / 4, m, 4])];
        for ((attribute, (name, dims)), size) in attributes.iter().zip(layouts).zip(key.bytes()) {
            let found = attribute.dims.get(..attribute.rank as usize).unwrap_or_default();
            if found != dims || attribute.size as usize != size {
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

    /// Any context of the same domain can bind it.
    pub fn allocate(self: &Arc<Self>, size: u32) -> Result<Memory, Failure> {
        Errno::clear();
        // SAFETY: the handle is live.
        let description = NonNull::new(unsafe { (self.library.allocate)(self.handle, size) });
        let failure = Failure::Call { call: Call::Allocate, code: None, errno: Errno::last_raw() };
        let Some(description) = description else { return Err(failure) };
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let memory = Memory { id, owner: self.clone(), description, size: size as usize };
        if memory.address().is_null() || memory.described().size < size { Err(failure) } else { Ok(memory) }
    }

    pub fn bind(&self, operand: Operand, memory: &Memory) -> Result<(), Failure> {
        let mut bound = lock(&self.bound);
        bound[operand as usize] = UNBOUND;
        // The library may keep the pointer, so it gets the context's own copy, as it wrote it.
        let attribute = ptr::from_ref(&self.attributes[operand as usize]).cast_mut();
        // SAFETY: the handle and the memory are live, and the attribute is an input, though not declared constant.
        checked(Call::Bind, || unsafe { (self.library.bind)(self.handle, memory.description.as_ptr(), attribute) })?;
        bound[operand as usize] = memory.id;
        Ok(())
    }

    /// Binds the operands and, only if all three are bound, runs.
    pub fn run(&self, operands: [&Memory; 3], binding: Binding) -> Result<(), Failure> {
        for (operand, memory) in [Operand::A, Operand::B, Operand::C].into_iter().zip(operands) {
            let is_bound = lock(&self.bound)[operand as usize] == memory.id;
            if binding != Binding::Changed || !is_bound {
                self.bind(operand, memory)?;
            }
        }
        let mut bound = lock(&self.bound);
        // SAFETY: the handle is live, and so is the memory that is bound to it, which is this.
        let result = checked(Call::Run, || unsafe { (self.library.run)(self.handle) });
        if result.is_err() {
            // The driver may have reset the NPU, and what that leaves bound is not documented.
            *bound = [UNBOUND; 3];
        }
        result
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and all memory made on it is gone, since that held a reference.
        release(Call::Destroy, || unsafe { (self.library.destroy)(self.handle) });
    }
}

/// Device memory, which the CPU sees through its cache.
pub struct Memory {
    id: u64,
    owner: Arc<Context>,
    description: NonNull<abi::Memory>,
    size: usize,
}

// SAFETY: the library ties memory to no thread.
unsafe impl Send for Memory {}
// SAFETY: several contexts may bind it at once, and a sync takes its owner's lock.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn size(&self) -> usize {
        self.size
    }

    /// Where the library has mapped it.
    pub fn address(&self) -> *mut u8 {
        self.described().address
    }

    /// Its dma-buf, and where it starts in that.
    pub fn descriptor(&self) -> Option<(BorrowedFd<'_>, u64)> {
        let &abi::Memory { fd, offset, .. } = self.described();
        let offset = u64::try_from(offset).ok().filter(|_| fd >= 0)?;
        // SAFETY: the library keeps the descriptor open until the memory is freed.
        Some((unsafe { BorrowedFd::borrow_raw(fd) }, offset))
    }

    /// Flushes or invalidates the CPU's caches. They are physically tagged, so that serves every process's map.
    pub fn sync(&self, direction: i32) -> Result<(), Failure> {
        let Context { library, handle, bound, .. } = &*self.owner;
        let _alone = lock(bound);
        // SAFETY: the memory and the context that made it are live.
        checked(Call::Sync, || unsafe { (library.sync)(*handle, self.description.as_ptr(), direction) })
    }

    fn described(&self) -> &abi::Memory {
        // SAFETY: the library keeps the description until the memory is freed.
        unsafe { self.description.as_ref() }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the memory and the context that made it are live.
        release(Call::Free, || unsafe { (self.owner.library.free)(self.owner.handle, self.description.as_ptr()) });
    }
}
