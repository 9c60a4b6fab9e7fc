//! x86-64 with AVX-512. `VNNI` says whether the CPU has its dot products, as Cascade Lake does and Skylake does not.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::{cast, cast_slice, pod_read_unaligned};
use half::f16;

use super::avx2::{Avx2, gather_eight_halves, gather_eight_words, gather_sixteen_entries};
use super::group::{bit_picker, byte_repeater};
use super::pairs::{self, Pairs};
use super::{Code, Group, Kernel, Simd, intrinsics};

#[derive(Clone, Copy, Debug)]
pub struct Avx512<const VNNI: bool> {
    is_zen_5: bool,
}

impl<const VNNI: bool> Avx512<VNNI> {
    pub fn detect() -> Option<Self> {
        // Only AMD has the first of these, and it has had the second since Zen 5.
        let is_zen_5 = is_x86_feature_detected!("sse4a") && is_x86_feature_detected!("avx512vp2intersect");
        (Avx2::detect().is_some()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && (!VNNI || is_x86_feature_detected!("avx512vnni")))
        .then_some(Self { is_zen_5 })
    }
}

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    type F = __m512;
    type I = __m512i;

    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const TILE_VECTORS: usize = if VNNI { 3 } else { 2 };
    const SIGNED_WEIGHTS: bool = false;
    const PAIRS_SATURATE: bool = !VNNI;
    const DOT_BIAS: i32 = if VNNI { 128 } else { 0 };

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found these features.
        unsafe { if VNNI { kernel.avx512_vnni() } else { kernel.avx512() } }
    }

    #[inline(always)]
    fn prefers_one_stream(self) -> bool {
        self.is_zen_5
    }

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn reduce_sum(v: __m512) -> f32 { _mm512_reduce_add_ps(v) }
        fn reduce_max(v: __m512) -> f32 { _mm512_reduce_max_ps(v) }
        fn swap_pairs(v: __m512) -> __m512 { _mm512_permute_ps::<0b10_11_00_01>(v) }
        fn round(v: __m512) -> __m512i { _mm512_cvtps_epi32(v) }
        fn to_float(v: __m512i) -> __m512 { _mm512_cvtepi32_ps(v) }
        fn load_half(values: &[f16]) -> __m512 { _mm512_cvtph_ps(pod_read_unaligned(cast_slice(&values[..16]))) }
        fn load_bytes(values: &[i8]) -> __m512i { _mm512_cvtepi8_epi32(pod_read_unaligned(cast_slice(&values[..16]))) }
        fn store_bytes(v: __m512i, out: &mut [i8]) -> () {
            out[..16].copy_from_slice(&cast::<__m128i, [i8; 16]>(_mm512_cvtsepi32_epi8(v)));
        }
        fn narrow(vectors: [__m512i; 4]) -> __m512i {
            let [a, b, c, d] = vectors;
            let interleaved = _mm512_packs_epi16(_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d));
            _mm512_permutexvar_epi32(cast([0i32, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]), interleaved)
        }
        fn halves(v: __m512i) -> [__m512; 2] {
            let high = _mm512_srli_epi32::<16>(v);
            [_mm512_cvtph_ps(_mm512_cvtepi32_epi16(v)), _mm512_cvtph_ps(_mm512_cvtepi32_epi16(high))]
        }

        fn splat_int(value: i32) -> __m512i { _mm512_set1_epi32(value) }
        fn add_int(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn shift_left(v: __m512i, bits: u32) -> __m512i { _mm512_sll_epi32(v, _mm_cvtsi32_si128(bits as i32)) }
        fn shift_right(v: __m512i, bits: u32) -> __m512i { _mm512_sra_epi32(v, _mm_cvtsi32_si128(bits as i32)) }
        fn lookup(table: &[u8; 16], indices: __m512i) -> __m512i { _mm512_shuffle_epi8(cast([*table; 4]), indices) }
        fn repeat_byte(v: __m512i, byte: usize) -> __m512i { _mm512_shuffle_epi8(v, cast([byte_repeater(byte); 4])) }
        fn spread_bits(bits: __m512i, quad: usize, value: u8) -> __m512i {
            let (source, mask) = (byte_repeater(quad / 2), bit_picker(quad));
            let set = _mm512_test_epi8_mask(_mm512_shuffle_epi8(bits, cast([source; 4])), _mm512_set1_epi32(mask));
            _mm512_maskz_mov_epi8(set, _mm512_set1_epi8(value as i8))
        }
        fn prefetch(address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    unsafe fn gather_quads(self, first: *const u8, stride: usize) -> [__m512i; 4] {
        // SAFETY: the caller vouches for the 16 bytes of each row, and `self` for the instructions.
        unsafe {
            let mut rows = [_mm512_setzero_si512(); 4];
            for (r, four) in rows.iter_mut().enumerate() {
                *four = _mm512_castsi128_si512(_mm_loadu_si128(first.add(r * stride).cast()));
                *four = _mm512_inserti32x4::<1>(*four, _mm_loadu_si128(first.add((r + 4) * stride).cast()));
                *four = _mm512_inserti32x4::<2>(*four, _mm_loadu_si128(first.add((r + 8) * stride).cast()));
                *four = _mm512_inserti32x4::<3>(*four, _mm_loadu_si128(first.add((r + 12) * stride).cast()));
            }
            let [a, b, c, d] = rows;
            let (ab_low, ab_high) = (_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
            let (cd_low, cd_high) = (_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
            [
                _mm512_unpacklo_epi64(ab_low, cd_low),
                _mm512_unpackhi_epi64(ab_low, cd_low),
                _mm512_unpacklo_epi64(ab_high, cd_high),
                _mm512_unpackhi_epi64(ab_high, cd_high),
            ]
        }
    }

    #[inline(always)]
    unsafe fn gather_half(self, first: *const u8, stride: usize) -> __m512 {
        // SAFETY: the caller vouches for two bytes of each row, and `self` for the instructions.
        unsafe {
            let (low, high) = (gather_eight_halves(first, stride), gather_eight_halves(first.add(8 * stride), stride));
            _mm512_cvtph_ps(_mm256_set_m128i(high, low))
        }
    }

    #[inline(always)]
    unsafe fn gather_word(self, first: *const u8, stride: usize) -> __m512i {
        // SAFETY: the caller vouches for four bytes of each row, and `self` for the instructions.
        unsafe {
            let (low, high) = (gather_eight_words(first, stride), gather_eight_words(first.add(8 * stride), stride));
            _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high)
        }
    }

    #[inline(always)]
    unsafe fn gather_entries(self, table: *const u32, indices: &__m512i) -> [__m512i; 2] {
        let [first, second] = bytemuck::cast_ref::<_, [__m256i; 2]>(indices);
        // SAFETY: the caller vouches for each index, and `self` for the instructions.
        unsafe {
            let ([a, b], [c, d]) = (gather_sixteen_entries(table, first), gather_sixteen_entries(table, second));
            [
                _mm512_inserti64x4::<1>(_mm512_castsi256_si512(a), c),
                _mm512_inserti64x4::<1>(_mm512_castsi256_si512(b), d),
            ]
        }
    }

    #[inline(always)]
    fn dot<const V: usize, const T: usize, const Q: usize>(
        self,
        weights: &[[__m512i; V]; Q],
        tokens: &[Group<Q>; T],
        code: Code,
    ) -> [[__m512i; V]; T] {
        if !VNNI {
            return pairs::dot(self, weights, tokens, code);
        }
        let mut sums = [[self.splat_int(0); V]; T];
        for t in 0..T {
            sums[t] = [self.splat_int(tokens[t].start(code)); V];
        }
        for (q, quads) in weights.iter().enumerate() {
            for t in 0..T {
                let inputs = self.splat_int(tokens[t].quads[q]);
                for v in 0..V {
                    // SAFETY: `self` vouches for the instruction.
                    sums[t][v] = unsafe { _mm512_dpbusd_epi32(sums[t][v], quads[v], inputs) };
                }
            }
        }
        sums
    }

    #[inline(always)]
    fn add_dot<const SIGNED: bool>(self, sum: __m512i, bytes: __m512i, quads: &[i32; 4], index: usize) -> __m512i {
        if !VNNI {
            return pairs::add_dot::<_, SIGNED>(self, sum, bytes, quads[index]);
        }
        let quad = self.splat_int(quads[index]);
        let (unsigned, signed) = if SIGNED { (self.xor(bytes, self.splat_byte(128)), quad) } else { (quad, bytes) };
        // SAFETY: `self` vouches for the instruction.
        unsafe { _mm512_dpbusd_epi32(sum, unsigned, signed) }
    }
}

impl<const VNNI: bool> Pairs for Avx512<VNNI> {
    intrinsics! {
        fn multiply_pairs(unsigned: __m512i, signed: __m512i) -> __m512i { _mm512_maddubs_epi16(unsigned, signed) }
        fn add_pairs(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi16(a, b) }
        fn widen_pairs(pairs: __m512i) -> __m512i { _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)) }
        fn move_signs(a: __m512i, b: __m512i) -> (__m512i, __m512i) {
            (_mm512_abs_epi8(a), _mm512_mask_sub_epi8(b, _mm512_movepi8_mask(a), _mm512_setzero_si512(), b))
        }
        fn in_order(v: __m512i) -> __m512i { opaque(v) }
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn opaque(mut v: __m512i) -> __m512i {
    // SAFETY: the template is empty.
    unsafe { asm!("/* {0} */", inout(zmm_reg) v, options(nomem, nostack, preserves_flags)) };
    v
}
