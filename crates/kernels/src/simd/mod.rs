//! The vector operations that kernels are written against, with one leaf file per instruction set.
//!
//! A value of a [`Simd`] type proves that the CPU has its instructions, so kernels need no `unsafe` to compute.
//! Everything generic over it must be `#[inline(always)]`, down from the closure given to [`Simd::enter`]: code that
//! is left out of line is compiled without those instructions.
#![allow(unsafe_code, reason = "vector instructions")]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod group;
mod kernel;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod pairs;
#[cfg(not(target_arch = "aarch64"))]
mod portable;

use std::hint::black_box;
use std::mem::MaybeUninit;

use bytemuck::Pod;
use half::f16;
use kernel::Kernel;

pub use group::{Code, Group, MAGIC, PanelGroup, Sums, TILE_TOKENS, Zero};

/// The lanes of the widest vector. Buffers are padded to it, so that their layout is the same on every machine.
pub const MAX_LANES: usize = 16;

/// The bytes of a cache line.
pub const LINE: usize = 64;

pub trait Simd: Copy + Send + Sync + 'static {
    /// `LANES` floats.
    type F: Pod;
    /// `LANES` 32-bit integers, or as many quads: four bytes that follow each other in a row of weights.
    type I: Pod;

    const LANES: usize;
    const REGISTERS: usize;
    /// Vectors of weight rows in a prefill tile: 2 or 3. A third saves loads, where there are registers for its sums.
    const TILE_VECTORS: usize = 2;
    /// Whether [`Simd::dot`] takes full-range weights as signed bytes. If not, they are biased by 128.
    const SIGNED_WEIGHTS: bool;
    /// Whether [`Simd::dot`] adds each two products in 16 bits, which full-range bytes could overflow.
    const PAIRS_SATURATE: bool = false;
    /// Whether boards and desktops run it. If not, it does without the variants of a kernel that only add speed.
    const IS_TUNED: bool = true;
    /// See [`Simd::add_dot`].
    const DOT_BIAS: i32 = 0;

    /// Runs `kernel` with this instruction set enabled.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::F;
    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a * b + c`.
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// Gives NaN if `b` is NaN.
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    /// Gives NaN if `b` is NaN.
    fn min(self, a: Self::F, b: Self::F) -> Self::F;
    fn reduce_sum(self, v: Self::F) -> f32;
    fn reduce_max(self, v: Self::F) -> f32;
    /// Exchanges each even lane with the next one.
    fn swap_pairs(self, v: Self::F) -> Self::F;
    /// Rounds to the nearest integer, and ties to even.
    fn round(self, v: Self::F) -> Self::I;
    fn to_float(self, v: Self::I) -> Self::F;
    /// The first `LANES` values.
    fn load_half(self, values: &[f16]) -> Self::F;
    /// The first `LANES` values.
    fn load_bytes(self, values: &[i8]) -> Self::I;
    /// Writes `LANES` bytes. Each lane must fit in one.
    fn store_bytes(self, v: Self::I, out: &mut [i8]);
    /// The lanes of four vectors as bytes, in order. Each lane must fit in one.
    fn narrow(self, vectors: [Self::I; 4]) -> Self::I;
    /// The half-precision floats in the low and in the high 16 bits of each lane.
    fn halves(self, v: Self::I) -> [Self::F; 2];

    fn splat_int(self, value: i32) -> Self::I;
    fn add_int(self, a: Self::I, b: Self::I) -> Self::I;
    fn and(self, a: Self::I, b: Self::I) -> Self::I;
    fn or(self, a: Self::I, b: Self::I) -> Self::I;
    fn xor(self, a: Self::I, b: Self::I) -> Self::I;
    fn shift_left(self, v: Self::I, bits: u32) -> Self::I;
    /// Copies the sign bit in.
    fn shift_right(self, v: Self::I, bits: u32) -> Self::I;
    /// Replaces each byte, which must be below 16, by its entry in `table`.
    fn lookup(self, table: &[u8; 16], indices: Self::I) -> Self::I;
    /// Fills each lane with its byte of that number.
    fn repeat_byte(self, v: Self::I, byte: usize) -> Self::I;
    /// Byte `b` of each lane becomes `value` if the lane has bit `4 * quad + b` set, and else 0.
    fn spread_bits(self, bits: Self::I, quad: usize, value: u8) -> Self::I;

    /// Reads 16 bytes from each of `LANES` rows. Lane `r` of vector `q` is quad `q` of row `r`.
    ///
    /// # Safety
    /// Those bytes must be readable at `first + r * stride` for every lane `r`.
    unsafe fn gather_quads(self, first: *const u8, stride: usize) -> [Self::I; 4];

    /// Reads one half-precision float from each of `LANES` rows.
    ///
    /// # Safety
    /// Two bytes must be readable at `first + r * stride` for every lane `r`.
    unsafe fn gather_half(self, first: *const u8, stride: usize) -> Self::F;

    /// Reads one 32-bit word from each of `LANES` rows.
    ///
    /// # Safety
    /// Four bytes must be readable at `first + r * stride` for every lane `r`.
    unsafe fn gather_word(self, first: *const u8, stride: usize) -> Self::I;

    /// See [`Simd::entries`]. Scalar loads are as fast as the gathers of the CPUs that have any.
    ///
    /// # Safety
    /// `table` must be readable at each index.
    unsafe fn gather_entries(self, table: *const u32, indices: &Self::I) -> [Self::I; 2];

    /// Asks for the cache line at `address`, which need not be valid.
    fn prefetch(self, address: *const u8);

    /// Whether this CPU reads memory faster in one stream than in one for each lane.
    #[inline(always)]
    fn prefers_one_stream(self) -> bool {
        false
    }

    /// The exact dot products of one group of weights with one group from each of `T` tokens, each added to its
    /// [`Group::start`]. `weights[q][v]` holds quad `q` of the rows of vector `v`.
    fn dot<const V: usize, const T: usize, const Q: usize>(
        self,
        weights: &[[Self::I; V]; Q],
        tokens: &[Group<Q>; T],
        code: Code,
    ) -> [[Self::I; V]; T];

    /// Adds to each lane of `sum` the dot product of its four signed `bytes` with `quads[index]`.
    ///
    /// Unless `SIGNED`, no byte of `quads` is negative. If it is, [`Simd::DOT_BIAS`] is added to each of `bytes`.
    fn add_dot<const SIGNED: bool>(self, sum: Self::I, bytes: Self::I, quads: &[i32; 4], index: usize) -> Self::I;

    /// What takes [`MAGIC`] out of a dot product while it is scaled. No scale has more than 18 significant bits, so this
    /// is exact.
    #[inline(always)]
    fn offset(self, scale: Self::F) -> Self::F {
        self.mul(scale, self.splat(-MAGIC))
    }

    /// A result of [`Simd::dot`], less [`MAGIC`], times the weights' `scale`, rounded once.
    #[inline(always)]
    fn scale_dot(self, dot: Self::I, scale: Self::F, offset: Self::F) -> Self::F {
        self.mul_add(self.from_bits(dot), scale, offset)
    }

    /// Lets an instruction set put a freshly unpacked group in the form that its [`Simd::tile`] wants.
    #[inline(always)]
    fn finish_panel_group<const V: usize, const Q: usize>(self, _group: &mut PanelGroup<Self, V, Q>, _code: Code) {}

    /// The inner loop of prefill: adds the products of a panel of weights and a tile of tokens to `sums`.
    #[inline(always)]
    fn tile<const V: usize, const Q: usize>(
        self,
        panel: &[PanelGroup<Self, V, Q>],
        tokens: &[[Group<Q>; TILE_TOKENS]],
        code: Code,
        sums: &mut Sums<Self, V>,
    ) {
        group::tile(self, panel, tokens, code, sums);
    }

    /// `a * b + c` with the same `b` in every lane.
    #[inline(always)]
    fn scale_add(self, a: Self::F, b: f32, c: Self::F) -> Self::F {
        self.mul_add(a, self.splat(b), c)
    }

    /// Moves bit `from` of each byte, and those above it, to bit `to`, then keeps the bits of `mask`. The mask must
    /// leave out whatever came from another byte.
    #[inline(always)]
    fn field(self, v: Self::I, from: u32, to: u32, mask: u8) -> Self::I {
        let moved = if from >= to { self.shift_right(v, from - to) } else { self.shift_left(v, to - from) };
        self.and(moved, self.splat_byte(mask))
    }

    /// The entries of `table` at the low and at the high 16 bits of each lane, modulo its length. A whole block goes
    /// through each stage in turn, since one index takes longer to become a product than a CPU can look ahead.
    #[inline(always)]
    fn entries<'a, const N: usize, const K: usize>(
        self,
        table: &[u32; N],
        indices: &[Self::I; K],
        room: &'a mut MaybeUninit<[[Self::I; 2]; K]>,
    ) -> &'a [[Self::I; 2]; K] {
        const { assert!(N.is_power_of_two() && N <= 1 << 15) };
        let mut masked = *indices;
        for indices in &mut masked {
            *indices = self.and(*indices, self.splat_int((N as i32 - 1) * 0x1_0001));
        }
        let first = room.as_mut_ptr().cast::<[Self::I; 2]>();
        // SAFETY: the mask has left each index below `N`, and all `K` places are written.
        unsafe {
            // An opaque length keeps the compiler from unrolling this, and from merging the stages.
            for (at, indices) in black_box(&masked[..]).iter().enumerate() {
                first.add(at).write(self.gather_entries(table.as_ptr(), indices));
            }
            room.assume_init_ref()
        }
    }

    #[inline(always)]
    fn splat_byte(self, value: u8) -> Self::I {
        self.splat_int(i32::from_ne_bytes([value; 4]))
    }

    /// The first `LANES` values.
    #[inline(always)]
    fn load(self, values: &[f32]) -> Self::F {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..Self::LANES]))
    }

    /// Writes `LANES` values.
    #[inline(always)]
    fn store(self, v: Self::F, out: &mut [f32]) {
        out[..Self::LANES].copy_from_slice(bytemuck::cast_slice(std::slice::from_ref(&v)));
    }

    #[inline(always)]
    #[expect(clippy::wrong_self_convention, reason = "named after `f32::from_bits`; `self` is only the proof")]
    fn from_bits(self, v: Self::I) -> Self::F {
        bytemuck::cast(v)
    }

    #[inline(always)]
    fn abs(self, v: Self::F) -> Self::F {
        self.from_bits(self.and(bytemuck::cast(v), self.splat_int(i32::MAX)))
    }
}

/// Returns `address`. This keeps the compiler from stepping a pointer of its own for each offset from it.
#[inline(always)]
pub fn anchor(mut address: *const u8) -> *const u8 {
    // SAFETY: the template is empty.
    unsafe { std::arch::asm!("/* {0} */", inout(reg) address, options(pure, readonly, nostack, preserves_flags)) };
    address
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub enum Isa {
    /// Every 64-bit Arm CPU has NEON.
    #[cfg(not(target_arch = "aarch64"))]
    Portable(portable::Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(avx512::Avx512<true>),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon<false>),
    #[cfg(target_arch = "aarch64")]
    NeonDot(neon::Neon<true>),
}

impl Isa {
    /// All that this CPU can run, the fastest last.
    pub fn available() -> impl Iterator<Item = Self> {
        [
            #[cfg(not(target_arch = "aarch64"))]
            Some(Self::Portable(portable::Portable)),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Self::Avx512Vnni),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Self::Neon),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(|neon| Self::NeonDot(neon.in_order())),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Self::NeonDot),
        ]
        .into_iter()
        .flatten()
    }

    pub fn best() -> Self {
        Self::available().last().expect("one of them needs no feature")
    }

    /// The same, with its loops scheduled for the core of that number. That changes no result.
    #[cfg_attr(not(target_arch = "aarch64"), expect(unused_variables))]
    pub fn tuned_for(self, cpu: usize) -> Self {
        match self {
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot(neon) if neon::is_cortex_a55(cpu) => Self::NeonDot(neon.in_order()),
            _ => self,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(not(target_arch = "aarch64"))]
            Self::Portable(_) => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni(_) => "AVX-512 VNNI",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "NEON",
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot(_) => "NEON dotprod",
        }
    }
}

/// Evaluates `$body` with `$s` bound to the [`Simd`] value of an [`Isa`]. The instruction set is not yet enabled, so
/// `$body` should call a kernel that starts with [`Simd::enter`].
macro_rules! with_simd {
    ($isa:expr, |$s:ident| $body:expr) => {
        match $isa {
            #[cfg(not(target_arch = "aarch64"))]
            $crate::simd::Isa::Portable($s) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2($s) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512($s) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512Vnni($s) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon($s) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::NeonDot($s) => $body,
        }
    };
}

/// Evaluates `$body` with the instruction set of `$s` enabled.
macro_rules! enter {
    ($s:ident, $body:expr) => {
        $crate::simd::Simd::enter(
            $s,
            #[inline(always)]
            move || $body,
        )
    };
}

/// Evaluates `$body` with `$s` bound to the [`Simd`] value of an [`Isa`], and its instruction set enabled.
macro_rules! dispatch {
    ($isa:expr, |$s:ident| $body:expr) => {
        $crate::simd::with_simd!($isa, |$s| $crate::simd::enter!($s, $body))
    };
}

/// Defines [`Simd`] methods whose bodies need nothing but the instruction set that `self` vouches for.
macro_rules! intrinsics {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "a few bodies call only safe wrappers")]
        fn $name(self, $($arg: $type),*) -> $result {
            // SAFETY: `self` exists only if the CPU has these instructions, and they touch no memory.
            unsafe { $body }
        }
    )*};
}

/// Repeats `$body` with `$index` bound to each of the given numbers, so that shifts and offsets are constants even
/// where the compiler would find a loop too long to unroll.
macro_rules! unrolled {
    ($index:ident in [$($value:literal),*] $body:block) => {
        $({
            let $index: usize = $value;
            $body
        })*
    };
}

use intrinsics;
pub(crate) use {dispatch, enter, unrolled, with_simd};
