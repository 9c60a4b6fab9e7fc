//! Plain Rust, for any CPU without a leaf file of its own.

use half::f16;

use super::{Code, Group, Kernel, MAGIC, MAX_LANES, Simd};

/// The shape of AVX-512, so that machines without it still test the kernels at that width.
const N: usize = MAX_LANES;

#[derive(Clone, Copy, Debug)]
pub struct Portable;

/// Inlining these loops into every kernel would double the time that the crate takes to compile.
#[inline(never)]
fn lanes<T, const LEN: usize>(lane: impl FnMut(usize) -> T) -> [T; LEN] {
    std::array::from_fn(lane)
}

impl Simd for Portable {
    type F = [f32; N];
    type I = [i32; N];

    const LANES: usize = N;
    const REGISTERS: usize = 32;
    /// So that tiles which straddle bands are tested on every machine.
    const TILE_VECTORS: usize = 3;
    const SIGNED_WEIGHTS: bool = false;
    const IS_TUNED: bool = false;
    const DOT_BIAS: i32 = 128;

    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel.plain()
    }

    fn splat(self, value: f32) -> Self::F {
        [value; N]
    }

    fn add(self, a: Self::F, b: Self::F) -> Self::F {
        lanes(|i| a[i] + b[i])
    }

    fn sub(self, a: Self::F, b: Self::F) -> Self::F {
        lanes(|i| a[i] - b[i])
    }

    fn mul(self, a: Self::F, b: Self::F) -> Self::F {
        lanes(|i| a[i] * b[i])
    }

    fn div(self, a: Self::F, b: Self::F) -> Self::F {
        lanes(|i| a[i] / b[i])
    }

    /// Rounds twice: a CPU that needs this path may have no fused instruction.
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F {
        lanes(|i| a[i] * b[i] + c[i])
    }

    fn max(self, a: Self::F, b: Self::F) -> Self::F {
        lanes(|i| if a[i] > b[i] { a[i] } else { b[i] })
    }

    fn min(self, a: Self::F, b: Self::F) -> Self::F {
        lanes(|i| if a[i] < b[i] { a[i] } else { b[i] })
    }

    fn reduce_sum(self, v: Self::F) -> f32 {
        v.iter().sum()
    }

    fn reduce_max(self, v: Self::F) -> f32 {
        v.into_iter().fold(v[0], f32::max)
    }

    fn swap_pairs(self, v: Self::F) -> Self::F {
        lanes(|i| v[i ^ 1])
    }

    fn round(self, v: Self::F) -> Self::I {
        lanes(|i| v[i].round_ties_even() as i32)
    }

    fn to_float(self, v: Self::I) -> Self::F {
        lanes(|i| v[i] as f32)
    }

    fn load_half(self, values: &[f16]) -> Self::F {
        lanes(|i| values[i].to_f32_const())
    }

    fn load_bytes(self, values: &[i8]) -> Self::I {
        lanes(|i| values[i].into())
    }

    fn store_bytes(self, v: Self::I, out: &mut [i8]) {
        out[..N].copy_from_slice(&lanes::<_, N>(|i| v[i] as i8));
    }

    fn narrow(self, vectors: [Self::I; 4]) -> Self::I {
        bytemuck::cast(lanes::<i8, { 4 * N }>(|i| vectors[i / N][i % N] as i8))
    }

    fn halves(self, v: Self::I) -> [Self::F; 2] {
        lanes(|half| lanes(|i| f16::from_bits((v[i] >> (16 * half)) as u16).to_f32_const()))
    }

    fn splat_int(self, value: i32) -> Self::I {
        [value; N]
    }

    fn add_int(self, a: Self::I, b: Self::I) -> Self::I {
        lanes(|i| a[i].wrapping_add(b[i]))
    }

    fn and(self, a: Self::I, b: Self::I) -> Self::I {
        lanes(|i| a[i] & b[i])
    }

    fn or(self, a: Self::I, b: Self::I) -> Self::I {
        lanes(|i| a[i] | b[i])
    }

    fn xor(self, a: Self::I, b: Self::I) -> Self::I {
        lanes(|i| a[i] ^ b[i])
    }

    fn shift_left(self, v: Self::I, bits: u32) -> Self::I {
        lanes(|i| v[i] << bits)
    }

    fn shift_right(self, v: Self::I, bits: u32) -> Self::I {
        lanes(|i| v[i] >> bits)
    }

    fn lookup(self, table: &[u8; 16], indices: Self::I) -> Self::I {
        lanes(|i| i32::from_le_bytes(indices[i].to_le_bytes().map(|index| table[usize::from(index & 15)])))
    }

    fn repeat_byte(self, v: Self::I, byte: usize) -> Self::I {
        lanes(|i| i32::from_le_bytes([v[i].to_le_bytes()[byte]; 4]))
    }

    fn spread_bits(self, bits: Self::I, quad: usize, value: u8) -> Self::I {
        lanes(|i| i32::from_le_bytes(std::array::from_fn(|byte| (bits[i] >> (4 * quad + byte) & 1) as u8 * value)))
    }

    unsafe fn gather_quads(self, first: *const u8, stride: usize) -> [Self::I; 4] {
        // SAFETY: these are the 16 bytes of each row that the caller vouches for.
        lanes(|quad| unsafe { self.gather_word(first.add(4 * quad), stride) })
    }

    unsafe fn gather_half(self, first: *const u8, stride: usize) -> Self::F {
        // SAFETY: the caller vouches for two bytes of each row.
        lanes(|row| f16::from_le_bytes(unsafe { *first.add(row * stride).cast() }).to_f32_const())
    }

    unsafe fn gather_word(self, first: *const u8, stride: usize) -> Self::I {
        // SAFETY: the caller vouches for four bytes of each row.
        lanes(|row| i32::from_le_bytes(unsafe { *first.add(row * stride).cast() }))
    }

    unsafe fn gather_entries(self, table: *const u32, indices: &Self::I) -> [Self::I; 2] {
        // SAFETY: the caller vouches for each index.
        lanes(|half| lanes(|i| unsafe { *table.add(usize::from((indices[i] >> (16 * half)) as u16)) }.cast_signed()))
    }

    fn prefetch(self, _address: *const u8) {}

    fn add_dot<const SIGNED: bool>(self, sum: Self::I, bytes: Self::I, quads: &[i32; 4], index: usize) -> Self::I {
        let bias = if SIGNED { Self::DOT_BIAS } else { 0 };
        let product = |(byte, input): (u8, u8)| (i32::from(byte as i8) + bias) * i32::from(input as i8);
        lanes(|i| sum[i] + bytes[i].to_le_bytes().into_iter().zip(quads[index].to_le_bytes()).map(product).sum::<i32>())
    }

    /// The multiply-add here rounds twice, and the first rounding would swallow the dot product.
    fn scale_dot(self, dot: Self::I, scale: Self::F, _offset: Self::F) -> Self::F {
        self.mul(self.sub(self.from_bits(dot), self.splat(MAGIC)), scale)
    }

    fn dot<const V: usize, const T: usize, const Q: usize>(
        self,
        weights: &[[Self::I; V]; Q],
        tokens: &[Group<Q>; T],
        code: Code,
    ) -> [[Self::I; V]; T] {
        lanes(|t| {
            lanes(|v| {
                let mut sums = [tokens[t].start(code); N];
                for (quads, inputs) in weights.iter().zip(tokens[t].quads) {
                    for (sum, quad) in sums.iter_mut().zip(quads[v]) {
                        for (weight, input) in quad.to_le_bytes().into_iter().zip(inputs.to_le_bytes()) {
                            *sum += i32::from(weight) * i32::from(input as i8);
                        }
                    }
                }
                sums
            })
        })
    }
}
