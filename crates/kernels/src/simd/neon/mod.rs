//! 64-bit Arm. `DOT` says whether the CPU has the dot-product instructions, as the Cortex-A76 and A55 do and the A72
//! and A53 do not.

mod in_order;

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::{Pod, cast, cast_slice, pod_read_unaligned};
use half::f16;

pub use self::in_order::is_cortex_a55;
use super::group::{bit_picker, byte_repeater};
use super::{Code, Group, Kernel, MAGIC, PanelGroup, Simd, Sums, TILE_TOKENS, Zero, intrinsics};

#[derive(Clone, Copy, Debug)]
pub struct Neon<const DOT: bool> {
    is_in_order: bool,
}

impl<const DOT: bool> Neon<DOT> {
    pub fn detect() -> Option<Self> {
        (!DOT || is_aarch64_feature_detected!("dotprod")).then_some(Self { is_in_order: false })
    }

    /// For a core that runs instructions in order.
    pub fn in_order(self) -> Self {
        Self { is_in_order: true }
    }

    /// Adds the product of each lane's quad with quad `LANE` of `inputs`.
    #[inline(always)]
    fn dot_lane<const LANE: i32>(self, sum: int32x4_t, weights: int32x4_t, inputs: int32x4_t) -> int32x4_t {
        // SAFETY: every 64-bit Arm CPU has NEON, and `self` vouches for `DOT`.
        unsafe {
            if DOT {
                return sdot::<LANE>(sum, weights, inputs);
            }
            // Inputs are within ±127, so a pair of products fits 16 bits.
            let (weights, inputs): (int8x16_t, int8x16_t) = (cast(weights), cast(vdupq_laneq_s32::<LANE>(inputs)));
            let low = vmull_s8(vget_low_s8(weights), vget_low_s8(inputs));
            vpadalq_s16(sum, vpaddq_s16(low, vmull_high_s8(weights, inputs)))
        }
    }

    #[inline(always)]
    fn add_dots<const V: usize, const T: usize, const Q: usize>(
        self,
        sums: &mut [[int32x4_t; V]; T],
        weights: &[[int32x4_t; V]; Q],
        tokens: &[Group<Q>; T],
    ) {
        for (part, [a, b, c, d]) in weights.as_chunks().0.iter().enumerate() {
            for (sums, token) in sums.iter_mut().zip(tokens) {
                let inputs = cast::<[i32; 4], _>(token.quads.as_chunks().0[part]);
                for (v, sum) in sums.iter_mut().enumerate() {
                    *sum = self.dot_lane::<0>(*sum, a[v], inputs);
                    *sum = self.dot_lane::<1>(*sum, b[v], inputs);
                    *sum = self.dot_lane::<2>(*sum, c[v], inputs);
                    *sum = self.dot_lane::<3>(*sum, d[v], inputs);
                }
            }
        }
    }
}

impl<const DOT: bool> Simd for Neon<DOT> {
    type F = float32x4_t;
    type I = int32x4_t;

    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    const SIGNED_WEIGHTS: bool = true;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found the feature.
        if DOT { unsafe { kernel.neon_dotprod() } } else { kernel.plain() }
    }

    intrinsics! {
        fn splat(value: f32) -> float32x4_t { vdupq_n_f32(value) }
        fn add(a: float32x4_t, b: float32x4_t) -> float32x4_t { vaddq_f32(a, b) }
        fn sub(a: float32x4_t, b: float32x4_t) -> float32x4_t { vsubq_f32(a, b) }
        fn mul(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmulq_f32(a, b) }
        fn div(a: float32x4_t, b: float32x4_t) -> float32x4_t { vdivq_f32(a, b) }
        fn mul_add(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t { vfmaq_f32(c, a, b) }
        fn max(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmaxq_f32(a, b) }
        fn min(a: float32x4_t, b: float32x4_t) -> float32x4_t { vminq_f32(a, b) }
        fn reduce_sum(v: float32x4_t) -> f32 { vaddvq_f32(v) }
        fn reduce_max(v: float32x4_t) -> f32 { vmaxvq_f32(v) }
        fn swap_pairs(v: float32x4_t) -> float32x4_t { vrev64q_f32(v) }
        fn round(v: float32x4_t) -> int32x4_t { vcvtnq_s32_f32(v) }
        fn to_float(v: int32x4_t) -> float32x4_t { vcvtq_f32_s32(v) }
        fn load_half(values: &[f16]) -> float32x4_t { widen(pod_read_unaligned(cast_slice(&values[..4]))) }
        fn load_bytes(values: &[i8]) -> int32x4_t {
            let bytes = vdup_n_s32(pod_read_unaligned(cast_slice(&values[..4])));
            vmovl_s16(vget_low_s16(vmovl_s8(cast(bytes))))
        }
        fn store_bytes(v: int32x4_t, out: &mut [i8]) -> () {
            let low_bytes: int32x4_t = cast(vqtbl1q_u8(cast(v), cast(vdupq_n_u32(0x0c08_0400))));
            out[..4].copy_from_slice(&cast::<i32, [i8; 4]>(vgetq_lane_s32::<0>(low_bytes)));
        }
        fn narrow(vectors: [int32x4_t; 4]) -> int32x4_t {
            let [a, b, c, d]: [int16x8_t; 4] = cast(vectors);
            cast(vuzp1q_s8(cast(vuzp1q_s16(a, b)), cast(vuzp1q_s16(c, d))))
        }
        fn halves(v: int32x4_t) -> [float32x4_t; 2] { [widen(vmovn_s32(v)), widen(vshrn_n_s32::<16>(v))] }

        fn splat_int(value: i32) -> int32x4_t { vdupq_n_s32(value) }
        fn add_int(a: int32x4_t, b: int32x4_t) -> int32x4_t { vaddq_s32(a, b) }
        fn and(a: int32x4_t, b: int32x4_t) -> int32x4_t { vandq_s32(a, b) }
        fn or(a: int32x4_t, b: int32x4_t) -> int32x4_t { vorrq_s32(a, b) }
        fn xor(a: int32x4_t, b: int32x4_t) -> int32x4_t { veorq_s32(a, b) }
        fn shift_left(v: int32x4_t, bits: u32) -> int32x4_t { vshlq_s32(v, vdupq_n_s32(bits as i32)) }
        fn shift_right(v: int32x4_t, bits: u32) -> int32x4_t { vshlq_s32(v, vdupq_n_s32(-(bits as i32))) }
        fn lookup(table: &[u8; 16], indices: int32x4_t) -> int32x4_t { cast(vqtbl1q_u8(cast(*table), cast(indices))) }
        fn repeat_byte(v: int32x4_t, byte: usize) -> int32x4_t { cast(vqtbl1q_u8(cast(v), cast(byte_repeater(byte)))) }
        fn spread_bits(bits: int32x4_t, quad: usize, value: u8) -> int32x4_t {
            let (source, mask) = (byte_repeater(quad / 2), bit_picker(quad));
            cast(vandq_u8(vtstq_u8(vqtbl1q_u8(cast(bits), cast(source)), cast(vdupq_n_s32(mask))), vdupq_n_u8(value)))
        }
        fn field(v: int32x4_t, from: u32, to: u32, mask: u8) -> int32x4_t {
            // Shifting bytes rather than lanes often makes the mask needless.
            cast(vandq_u8(vshlq_u8(cast(v), vdupq_n_s8(to as i8 - from as i8)), vdupq_n_u8(mask)))
        }
    }

    #[inline(always)]
    fn scale_add(self, a: float32x4_t, b: f32, mut c: float32x4_t) -> float32x4_t {
        // SAFETY: plain NEON on registers. Left to itself the compiler broadcasts `b` first, which takes a vector pipe.
        unsafe {
            asm!("fmla {:v}.4s, {:v}.4s, {:v}.s[0]", inout(vreg) c, in(vreg) a, in(vreg) b, options(pure, nomem, nostack, preserves_flags));
        }
        c
    }

    #[inline(always)]
    unsafe fn gather_quads(self, first: *const u8, stride: usize) -> [int32x4_t; 4] {
        // SAFETY: the caller vouches for the 16 bytes of each row.
        unsafe {
            let row = |row: usize| first.add(row * stride).cast::<int32x4_t>().read_unaligned();
            let (a, b, c, d) = (row(0), row(1), row(2), row(3));
            let (ab_even, ab_odd) = (cast(vtrn1q_s32(a, b)), cast(vtrn2q_s32(a, b)));
            let (cd_even, cd_odd) = (cast(vtrn1q_s32(c, d)), cast(vtrn2q_s32(c, d)));
            cast([
                zip_low(ab_even, cd_even),
                zip_low(ab_odd, cd_odd),
                vzip2q_s64(ab_even, cd_even),
                vzip2q_s64(ab_odd, cd_odd),
            ])
        }
    }

    #[inline(always)]
    unsafe fn gather_half(self, first: *const u8, stride: usize) -> float32x4_t {
        // SAFETY: the caller vouches for two bytes of each row.
        let row = |row: usize| u64::from(unsafe { first.add(row * stride).cast::<u16>().read_unaligned() });
        // Loads into single lanes would each take a vector pipe, and wait for each other.
        let halves = row(0) | row(1) << 16 | row(2) << 32 | row(3) << 48;
        let vector;
        // SAFETY: touches only the named registers.
        unsafe {
            asm!("fmov {:d}, {}", lateout(vreg) vector, in(reg) halves, options(pure, nomem, nostack, preserves_flags))
        };
        widen(vector)
    }

    #[inline(always)]
    unsafe fn gather_word(self, first: *const u8, stride: usize) -> int32x4_t {
        // SAFETY: the caller vouches for four bytes of each row.
        let row = |row: usize| unsafe { first.add(row * stride).cast::<i32>().read_unaligned() };
        cast([row(0), row(1), row(2), row(3)])
    }

    #[inline(always)]
    unsafe fn gather_entries(self, table: *const u32, indices: &int32x4_t) -> [int32x4_t; 2] {
        // SAFETY: a reference is valid to read. Moving the indices out of the register instead would take a vector pipe.
        let [front, back] =
            unsafe { [0, 1].map(|at| std::ptr::from_ref(indices).cast::<u64>().add(at).read_volatile()) };
        // SAFETY: the caller vouches for each index.
        let entry = |indices: u64| unsafe { *table.add(usize::from(indices as u16)) };
        let half = |by: u32| cast([front >> by, front >> (32 + by), back >> by, back >> (32 + by)].map(entry));
        [half(0), half(16)]
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults. The intrinsic is unstable.
        unsafe { asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags)) };
    }

    #[inline(always)]
    fn dot<const V: usize, const T: usize, const Q: usize>(
        self,
        weights: &[[int32x4_t; V]; Q],
        tokens: &[Group<Q>; T],
        code: Code,
    ) -> [[int32x4_t; V]; T] {
        let mut sums = [[self.splat_int(0); V]; T];
        for (sums, token) in sums.iter_mut().zip(tokens) {
            *sums = [self.splat_int(token.start(code)); V];
        }
        self.add_dots(&mut sums, weights, tokens);
        sums
    }

    #[inline(always)]
    fn add_dot<const SIGNED: bool>(
        self,
        sum: int32x4_t,
        bytes: int32x4_t,
        quads: &[i32; 4],
        index: usize,
    ) -> int32x4_t {
        match index {
            0 => self.dot_lane::<0>(sum, bytes, cast(*quads)),
            1 => self.dot_lane::<1>(sum, bytes, cast(*quads)),
            2 => self.dot_lane::<2>(sum, bytes, cast(*quads)),
            _ => self.dot_lane::<3>(sum, bytes, cast(*quads)),
        }
    }

    /// Takes the zero point out of the weights, so that every sum of [`Simd::tile`] starts alike.
    #[inline(always)]
    fn finish_panel_group<const V: usize, const Q: usize>(self, group: &mut PanelGroup<Self, V, Q>, code: Code) {
        if let Zero::At(zero @ 1..) = code.zero {
            for quad in group.quads.as_flattened_mut() {
                // SAFETY: plain NEON on registers.
                *quad = cast(unsafe { vsubq_s8(cast(*quad), vdupq_n_s8(zero as i8)) });
            }
        }
    }

    /// A Cortex-A76 has two vector pipes, so whatever else runs on them takes the place of a dot product. This loop
    /// leaves its copies to the idle load pipes: each sum's start, and the offset that a multiply-add overwrites.
    #[inline(always)]
    fn tile<const V: usize, const Q: usize>(
        self,
        panel: &[PanelGroup<Self, V, Q>],
        tokens: &[[Group<Q>; TILE_TOKENS]],
        code: Code,
        sums: &mut Sums<Self, V>,
    ) {
        if const { DOT } && self.is_in_order {
            // SAFETY: `self` vouches for `DOT`.
            return unsafe { in_order::tile(self, panel, tokens, code, sums) };
        }
        let (magic, mut running) = ([cast::<_, int32x4_t>(self.splat(MAGIC)); V], *sums);
        for (weights, tokens) in panel.iter().zip(tokens) {
            let mut dots = [reload(&magic), reload(&magic), reload(&magic), reload(&magic)];
            self.add_dots(&mut dots, &weights.quads, tokens);
            for t in 0..TILE_TOKENS {
                let offsets = reload(&weights.offset);
                for v in 0..V {
                    let product = self.scale_dot(dots[t][v], weights.scale[v], offsets[v]);
                    running[t][v] = tokens[t].accumulate(self, product, weights.min[v], code, running[t][v]);
                }
            }
        }
        *sums = running;
    }
}

/// A load that the compiler cannot replace by a copy from a register, which would take a vector pipe.
#[inline(always)]
fn reload<T: Pod, const V: usize>(vectors: &[T; V]) -> [T; V] {
    let mut copies = *vectors;
    for (copy, pair) in copies.as_chunks_mut::<2>().0.iter_mut().zip(vectors.as_chunks::<2>().0) {
        let (first, second): (int32x4_t, int32x4_t);
        const { assert!(size_of::<T>() == 16) };
        // SAFETY: reads exactly the two vectors behind the reference.
        unsafe {
            asm!("ldp {:q}, {:q}, [{}]", out(vreg) first, out(vreg) second, in(reg) pair, options(readonly, nostack, preserves_flags));
        }
        *copy = [cast(first), cast(second)];
    }
    copies
}

/// The compiler would turn the intrinsic into two instructions.
#[inline(always)]
fn zip_low(a: int64x2_t, b: int64x2_t) -> int64x2_t {
    let zipped;
    // SAFETY: touches only the named registers.
    unsafe {
        asm!("zip1 {:v}.2d, {:v}.2d, {:v}.2d", lateout(vreg) zipped, in(vreg) a, in(vreg) b, options(pure, nomem, nostack, preserves_flags));
    }
    zipped
}

/// The intrinsic is unstable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot<const LANE: i32>(mut sum: int32x4_t, weights: int32x4_t, inputs: int32x4_t) -> int32x4_t {
    // SAFETY: touches only the named registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]", inout(vreg) sum, in(vreg) weights, in(vreg) inputs, const LANE,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// Every 64-bit Arm CPU converts halves, but the intrinsics for their type ask for the `fp16` feature.
#[inline(always)]
fn widen(halves: int16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: touches only the named registers.
    unsafe {
        asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack, preserves_flags));
    }
    floats
}
