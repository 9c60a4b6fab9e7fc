//! x86-64 with AVX2, FMA and F16C.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::{cast, cast_slice, pod_read_unaligned};
use half::f16;

use super::group::{bit_picker, byte_repeater};
use super::pairs::{self, Pairs};
use super::{Code, Group, Kernel, PanelGroup, Simd, Sums, TILE_TOKENS, intrinsics};

#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c"))
            .then_some(Self(()))
    }
}

impl Simd for Avx2 {
    type F = __m256;
    type I = __m256i;

    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    const SIGNED_WEIGHTS: bool = false;
    const PAIRS_SATURATE: bool = true;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found these features.
        unsafe { kernel.avx2() }
    }

    intrinsics! {
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn sub(a: __m256, b: __m256) -> __m256 { _mm256_sub_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn max(a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
        fn min(a: __m256, b: __m256) -> __m256 { _mm256_min_ps(a, b) }
        fn reduce_sum(v: __m256) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps::<1>(v));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn reduce_max(v: __m256) -> f32 {
            let four = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps::<1>(v));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
        fn swap_pairs(v: __m256) -> __m256 { _mm256_permute_ps::<0b10_11_00_01>(v) }
        fn round(v: __m256) -> __m256i { _mm256_cvtps_epi32(v) }
        fn to_float(v: __m256i) -> __m256 { _mm256_cvtepi32_ps(v) }
        fn load_half(values: &[f16]) -> __m256 { _mm256_cvtph_ps(pod_read_unaligned(cast_slice(&values[..8]))) }
        fn load_bytes(values: &[i8]) -> __m256i {
            _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(pod_read_unaligned(cast_slice(&values[..8]))))
        }
        fn store_bytes(v: __m256i, out: &mut [i8]) -> () {
            let words = _mm_packs_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256::<1>(v));
            out[..8].copy_from_slice(&cast::<i64, [i8; 8]>(_mm_cvtsi128_si64(_mm_packs_epi16(words, words))));
        }
        fn narrow(vectors: [__m256i; 4]) -> __m256i {
            let [a, b, c, d] = vectors;
            let interleaved = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
            _mm256_permutevar8x32_epi32(interleaved, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
        }
        fn halves(v: __m256i) -> [__m256; 2] {
            let low_then_high = cast([[0u8, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15]; 2]);
            let sorted = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_shuffle_epi8(v, low_then_high));
            [_mm256_cvtph_ps(_mm256_castsi256_si128(sorted)), _mm256_cvtph_ps(_mm256_extracti128_si256::<1>(sorted))]
        }

        fn splat_int(value: i32) -> __m256i { _mm256_set1_epi32(value) }
        fn add_int(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
        fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn xor(a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn shift_left(v: __m256i, bits: u32) -> __m256i { _mm256_sll_epi32(v, _mm_cvtsi32_si128(bits as i32)) }
        fn shift_right(v: __m256i, bits: u32) -> __m256i { _mm256_sra_epi32(v, _mm_cvtsi32_si128(bits as i32)) }
        fn lookup(table: &[u8; 16], indices: __m256i) -> __m256i { _mm256_shuffle_epi8(cast([*table; 2]), indices) }
        fn repeat_byte(v: __m256i, byte: usize) -> __m256i { _mm256_shuffle_epi8(v, cast([byte_repeater(byte); 2])) }
        fn spread_bits(bits: __m256i, quad: usize, value: u8) -> __m256i {
            let byte = _mm256_shuffle_epi8(bits, cast([byte_repeater(quad / 2); 2]));
            let nibble = if quad.is_multiple_of(2) { byte } else { _mm256_srli_epi32::<4>(byte) };
            _mm256_sign_epi8(_mm256_set1_epi8(value as i8), _mm256_and_si256(nibble, _mm256_set1_epi32(bit_picker(0))))
        }
        fn prefetch(address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    unsafe fn gather_quads(self, first: *const u8, stride: usize) -> [__m256i; 4] {
        // SAFETY: the caller vouches for the 16 bytes of each row, and `self` for the instructions.
        unsafe {
            let mut rows = [_mm256_setzero_si256(); 4];
            for (r, pair) in rows.iter_mut().enumerate() {
                *pair = _mm256_loadu2_m128i(first.add((r + 4) * stride).cast(), first.add(r * stride).cast());
            }
            let [a, b, c, d] = rows;
            let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
            [
                _mm256_unpacklo_epi64(ab_low, cd_low),
                _mm256_unpackhi_epi64(ab_low, cd_low),
                _mm256_unpacklo_epi64(ab_high, cd_high),
                _mm256_unpackhi_epi64(ab_high, cd_high),
            ]
        }
    }

    #[inline(always)]
    unsafe fn gather_half(self, first: *const u8, stride: usize) -> __m256 {
        // SAFETY: the caller vouches for two bytes of each row, and `self` for the instructions.
        unsafe { _mm256_cvtph_ps(gather_eight_halves(first, stride)) }
    }

    #[inline(always)]
    unsafe fn gather_word(self, first: *const u8, stride: usize) -> __m256i {
        // SAFETY: the caller vouches for four bytes of each row, and `self` for the instructions.
        unsafe { gather_eight_words(first, stride) }
    }

    #[inline(always)]
    unsafe fn gather_entries(self, table: *const u32, indices: &__m256i) -> [__m256i; 2] {
        // SAFETY: the caller vouches for each index, and `self` for the instructions.
        unsafe { gather_sixteen_entries(table, indices) }
    }

    #[inline(always)]
    fn dot<const V: usize, const T: usize, const Q: usize>(
        self,
        weights: &[[__m256i; V]; Q],
        tokens: &[Group<Q>; T],
        code: Code,
    ) -> [[__m256i; V]; T] {
        pairs::dot(self, weights, tokens, code)
    }

    #[inline(always)]
    fn tile<const V: usize, const Q: usize>(
        self,
        panel: &[PanelGroup<Self, V, Q>],
        tokens: &[[Group<Q>; TILE_TOKENS]],
        code: Code,
        sums: &mut Sums<Self, V>,
    ) {
        pairs::tile(self, panel, tokens, code, sums);
    }

    #[inline(always)]
    fn add_dot<const SIGNED: bool>(self, sum: __m256i, bytes: __m256i, quads: &[i32; 4], index: usize) -> __m256i {
        pairs::add_dot::<_, SIGNED>(self, sum, bytes, quads[index])
    }
}

impl Pairs for Avx2 {
    intrinsics! {
        fn multiply_pairs(unsigned: __m256i, signed: __m256i) -> __m256i { _mm256_maddubs_epi16(unsigned, signed) }
        fn add_pairs(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi16(a, b) }
        fn widen_pairs(pairs: __m256i) -> __m256i { _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)) }
        fn move_signs(a: __m256i, b: __m256i) -> (__m256i, __m256i) { (_mm256_abs_epi8(a), _mm256_sign_epi8(b, a)) }
        fn in_order(v: __m256i) -> __m256i { opaque(v) }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn opaque(mut v: __m256i) -> __m256i {
    // SAFETY: the template is empty.
    unsafe { asm!("/* {0} */", inout(ymm_reg) v, options(nomem, nostack, preserves_flags)) };
    v
}

/// # Safety
/// Two bytes must be readable in each of eight rows.
#[inline]
#[target_feature(enable = "avx2")]
pub unsafe fn gather_eight_halves(first: *const u8, stride: usize) -> __m128i {
    // SAFETY: the caller's promise.
    let at = |row: usize| unsafe { first.add(row * stride).cast::<i16>().read_unaligned() };
    _mm_setr_epi16(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7))
}

/// # Safety
/// Four bytes must be readable in each of eight rows.
#[inline]
#[target_feature(enable = "avx2")]
pub unsafe fn gather_eight_words(first: *const u8, stride: usize) -> __m256i {
    // SAFETY: the caller's promise.
    let at = |row: usize| unsafe { first.add(row * stride).cast::<i32>().read_unaligned() };
    _mm256_setr_epi32(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7))
}

/// A broadcast is only a load, and a blend runs on any pipe. Left to itself, the compiler reads all the indices first,
/// and spills them.
///
/// # Safety
/// `table` must be readable at each 16-bit index.
#[inline]
#[target_feature(enable = "avx2")]
pub unsafe fn gather_sixteen_entries(table: *const u32, indices: &__m256i) -> [__m256i; 2] {
    macro_rules! load_lane {
        ($low:literal, $high:literal, $lane:literal) => {
            concat!(
                concat!("mov {second:e}, dword ptr [{indices} + 4 * ", $lane, "]\n"),
                "movzx {first:e}, {second:x}\n shr {second:e}, 16\n",
                concat!("vpbroadcastd {", $low, "}, dword ptr [{table} + 4 * {first}]\n"),
                concat!("vpbroadcastd {", $high, "}, dword ptr [{table} + 4 * {second}]\n"),
            )
        };
    }
    macro_rules! blend_lanes {
        ($($lane:literal)*) => {
            concat!($(
                load_lane!("a", "b", $lane),
                "vpblendd {low}, {low}, {a}, 1 << ", $lane, "\n vpblendd {high}, {high}, {b}, 1 << ", $lane, "\n",
            )*)
        };
    }
    let (low, high);
    // SAFETY: reads `indices`, and the entries that the caller vouches for.
    unsafe {
        asm!(
            load_lane!("low", "high", 0), blend_lanes!(1 2 3 4 5 6 7),
            table = in(reg) table, indices = in(reg) indices, first = out(reg) _, second = out(reg) _,
            low = out(ymm_reg) low, high = out(ymm_reg) high, a = out(ymm_reg) _, b = out(ymm_reg) _,
            options(pure, readonly, nostack),
        );
    }
    [low, high]
}
