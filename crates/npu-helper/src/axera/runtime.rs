//! All that the host algorithm needs of either vendor library.

use std::path::Path;

use super::protocol::{Cmm, Failure};

/// Both libraries align their blocks to this.
pub const ALIGNMENT: usize = 128;

/// Real graphs have a few dozen shape groups and fewer than ten tensors. A larger count is an error code.
pub const MAX_COUNT: usize = 1024;

/// No tensor comes near this, and an error code read as a size is above it.
pub const MAX_TENSOR_BYTES: usize = i32::MAX as usize;

/// A library that has been initialised. Dropping it releases everything, in the order that the vendor asks for.
///
/// One thread makes all calls, since a card's context is bound to it.
pub trait Runtime {
    fn version(&self) -> Option<String>;

    /// The PCI bus of each card, in the library's order.
    fn buses(&self) -> Vec<u32>;

    fn activate(&mut self, bus: u32) -> Result<(), Failure>;

    /// `None` if the library cannot tell.
    fn memory(&mut self) -> Option<Cmm>;

    /// Returns the graph's number and its shape groups.
    fn load(&mut self, path: &Path) -> Result<(usize, Vec<Group>), Failure>;

    /// The contents are whatever was there before.
    fn allocate(&mut self, bytes: usize) -> Result<Span, Failure>;

    fn zero(&mut self, target: Span) -> Result<(), Failure>;

    fn write(&mut self, target: Span, source: &[u8]) -> Result<(), Failure>;

    fn read(&mut self, source: Span, target: &mut [u8]) -> Result<(), Failure>;

    /// The spans are of one length, and in different blocks.
    fn copy(&mut self, target: Span, source: Span) -> Result<(), Failure>;

    /// Runs a group to its end, with a span for each of its inputs and then each of its outputs.
    fn run(&mut self, graph: usize, group: usize, tensors: &[Span]) -> Result<(), Failure>;
}

/// Some bytes of a block of device memory. It can only be narrowed, so it never reaches outside its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    block: usize,
    offset: usize,
    bytes: usize,
}

impl Span {
    /// For a runtime to describe the block that it has just made.
    pub fn whole(block: usize, bytes: usize) -> Self {
        Self { block, offset: 0, bytes }
    }

    /// Like indexing, it panics if the part is out of bounds.
    pub fn part(self, offset: usize, bytes: usize) -> Self {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset, "{offset}+{bytes} is outside {self:?}");
        Self { offset: self.offset + offset, bytes, ..self }
    }

    pub fn block(self) -> usize {
        self.block
    }

    pub fn offset(self) -> usize {
        self.offset
    }

    pub fn bytes(self) -> usize {
        self.bytes
    }
}

/// One of the fixed shapes that a graph can be run in.
#[derive(Clone, Debug)]
pub struct Group {
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: String,
    pub dims: Vec<usize>,
    pub bytes: usize,
    /// The name of its type, if the library gives one that cannot hold bf16 values.
    pub foreign_type: Option<&'static str>,
}

pub fn nonsense(symbol: &str, what: impl Into<String>) -> Failure {
    Failure::Nonsense { symbol: symbol.into(), what: what.into() }
}

/// Some getters return an error code in place of their value.
pub fn in_range(symbol: &str, value: impl Into<i128>, limit: usize) -> Result<usize, Failure> {
    let value = value.into();
    let fitting = usize::try_from(value).ok().filter(|value| (1..=limit).contains(value));
    fitting.ok_or_else(|| nonsense(symbol, format!("the impossible value {value:#X}")))
}

/// A vendor's function, which knows its name.
#[derive(Clone, Copy)]
pub struct Function<F> {
    pub symbol: &'static str,
    pub pointer: F,
}

impl<F: Copy> Function<F> {
    /// # Safety
    /// `F` must be the function's type.
    #[allow(unsafe_code)]
    pub unsafe fn find(library: &'static libloading::Library, symbol: &'static str) -> Result<Self, Failure> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        let found = unsafe { library.get::<F>(symbol) }.map_err(|_| Failure::Symbol(symbol.into()))?;
        Ok(Self { symbol, pointer: *found })
    }

    /// Checks the status that `call` gets from the function.
    pub fn checked(self, call: impl FnOnce(F) -> i32) -> Result<(), Failure> {
        match call(self.pointer) {
            0 => Ok(()),
            status => Err(Failure::Call { symbol: self.symbol.into(), status }),
        }
    }

    /// For a shutdown, which has to go on whatever one step says.
    pub fn logged(self, call: impl FnOnce(F) -> i32) {
        if let Err(failure) = self.checked(call) {
            eprintln!("{failure}");
        }
    }
}

/// Declares a table of a library's functions, each as `field = "symbol"(argument types) -> result`. Those under
/// `optional` are missing from some releases.
macro_rules! functions {
    ($table:ident {
        $($field:ident = $symbol:literal($($argument:ty),*) -> $result:ty;)*
    } optional {
        $($extra:ident = $extra_symbol:literal($($extra_argument:ty),*) -> $extra_result:ty;)*
    }) => {
        #[derive(Clone, Copy)]
        pub struct $table {
            $(pub $field: Function<unsafe extern "C" fn($($argument),*) -> $result>,)*
            $(pub $extra: Option<Function<unsafe extern "C" fn($($extra_argument),*) -> $extra_result>>,)*
        }

        impl $table {
            pub fn find(library: &'static libloading::Library) -> Result<Self, Failure> {
                // SAFETY: each type is that of the function of this name in the vendor's interface.
                unsafe {
                    Ok(Self {
                        $($field: Function::find(library, $symbol)?,)*
                        $($extra: Function::find(library, $extra_symbol).ok(),)*
                    })
                }
            }
        }
    };
}
pub(super) use functions;

/// Copies a string that the library owns.
///
/// # Safety
/// `pointer` must be null or point to a C string.
#[allow(unsafe_code)]
pub unsafe fn text(pointer: *const std::ffi::c_char) -> Option<String> {
    // SAFETY: the caller vouches for the string.
    (!pointer.is_null()).then(|| unsafe { std::ffi::CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}
