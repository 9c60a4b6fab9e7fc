//! The matmul with F32, F16 and BF16 weights, whose inputs are not quantised.

use promptd_gguf::quant::DType;

use super::matrix::BAND;
use super::rows::Rows;
use crate::dense::FloatGemm;
use crate::simd::{Simd, enter};

/// The columns of a panel, which stays in the L1 cache.
const PANEL_K: usize = 128;

/// The bytes of a row that are read at once.
const READ: usize = 16;

/// Writes a row of [`BAND`] results for each token to `out`.
pub fn band<S: Simd>(
    s: S,
    dtype: DType,
    band: &[u8],
    (inputs, width): (&[f32], usize),
    scratch: &mut [f32],
    out: &mut [f32],
) {
    out.fill(0.0);
    for first in (0..width).step_by(PANEL_K) {
        let k = PANEL_K.min(width - first);
        let panel = &mut scratch[..k * BAND];
        unpack(s, dtype, band, dtype.bytes(first) / READ, panel);
        let m = out.len() / BAND;
        let left = (&inputs[first..], width);
        let right = (&*panel, BAND);
        FloatGemm { m, k, n: BAND, left, right, out: (out, BAND), upcoming: panel }.add(s);
    }
}

/// Transposes some columns of the band into `panel`, and prefetches as much of the next band.
fn unpack<S: Simd>(s: S, dtype: DType, band: &[u8], first_read: usize, panel: &mut [f32]) {
    let per_read = READ / dtype.block_bytes();
    enter!(s, {
        let mut upcoming = band.as_ptr_range().end.wrapping_add(first_read * READ * BAND);
        for vector in 0..BAND / S::LANES {
            let row_bytes = band.len() / BAND;
            let rows = Rows::new(s, &band[vector * S::LANES * row_bytes..], row_bytes, row_bytes);
            for (index, columns) in panel.chunks_exact_mut(per_read * BAND).enumerate() {
                for _ in 0..S::LANES * READ / 64 {
                    s.prefetch(upcoming);
                    upcoming = upcoming.wrapping_add(64);
                }
                let columns = &mut columns[vector * S::LANES..];
                for (word, bits) in rows.block(first_read + index, READ).quads(0).into_iter().enumerate() {
                    let pair = match dtype {
                        DType::F16 => s.halves(bits),
                        DType::BF16 => {
                            [s.from_bits(s.shift_left(bits, 16)), s.from_bits(s.and(bits, s.splat_int(!0xffff)))]
                        }
                        _ => {
                            s.store(s.from_bits(bits), &mut columns[word * BAND..]);
                            continue;
                        }
                    };
                    s.store(pair[0], &mut columns[2 * word * BAND..]);
                    s.store(pair[1], &mut columns[(2 * word + 1) * BAND..]);
                }
            }
        }
    });
}
