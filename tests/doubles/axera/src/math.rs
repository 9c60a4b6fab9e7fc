//! Arithmetic on rows of f32, and the bytes of tensors.

pub type Rows = Vec<Vec<f32>>;

const LANES: usize = 8;
const TOKENS: usize = 4;

pub fn gemv(matrix: &[f32], vector: &[f32]) -> Vec<f32> {
    matrix.chunks(vector.len()).map(|row| dot(row, vector)).collect()
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    dots(a, [b])[0]
}

/// `matrix` times each of `rows`. It is fast enough for a real model's weights.
#[allow(unsafe_code)]
pub fn gemm(matrix: &[f32], rows: &[Vec<f32>]) -> Rows {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide(matrix: &[f32], rows: &[Vec<f32>]) -> Rows {
            blocked(matrix, rows)
        }
        // SAFETY: the CPU has those instructions.
        return unsafe { wide(matrix, rows) };
    }
    blocked(matrix, rows)
}

#[inline(always)]
fn blocked(matrix: &[f32], rows: &[Vec<f32>]) -> Rows {
    let mut results = vec![Vec::new(); rows.len()];
    let (blocks, rest) = rows.as_chunks::<TOKENS>();
    for weights in matrix.chunks(rows[0].len()) {
        let (for_blocks, for_rest) = results.as_chunks_mut::<TOKENS>();
        for (block, results) in blocks.iter().zip(for_blocks) {
            let sums = dots(weights, [&block[0], &block[1], &block[2], &block[3]]);
            results.iter_mut().zip(sums).for_each(|(result, sum)| result.push(sum));
        }
        for (row, result) in rest.iter().zip(for_rest) {
            result.push(dots(weights, [row])[0]);
        }
    }
    results
}

#[inline(always)]
fn dots<const N: usize>(weights: &[f32], rows: [&[f32]; N]) -> [f32; N] {
    let (whole, tail) = weights.as_chunks::<LANES>();
    let lanes = rows.map(|row| &row.as_chunks::<LANES>().0[..whole.len()]);
    let mut sums = [[0.0; LANES]; N];
    for (index, weights) in whole.iter().enumerate() {
        for token in 0..N {
            for lane in 0..LANES {
                sums[token][lane] += weights[lane] * lanes[token][index][lane];
            }
        }
    }
    std::array::from_fn(|token| {
        let rest = tail.iter().zip(&rows[token][whole.len() * LANES..]).map(|(a, b)| a * b);
        sums[token].into_iter().chain(rest).sum()
    })
}

pub fn add(sum: &mut [f32], term: &[f32]) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += term);
}

pub fn add_rows(sums: &mut [Vec<f32>], terms: &[Vec<f32>]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| add(sum, term));
}

pub fn times(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}

pub fn rms_norm(row: &[f32], epsilon: f32) -> Vec<f32> {
    let scale = (dot(row, row) / row.len() as f32 + epsilon).sqrt();
    row.iter().map(|value| value / scale).collect()
}

/// The mean of `values`, weighted by the softmax of their scores.
pub fn mix<'a>(scored: impl Iterator<Item = (f32, &'a [f32])>) -> Vec<f32> {
    let scored = Vec::from_iter(scored);
    let top = scored.iter().map(|(score, _)| *score).fold(f32::MIN, f32::max);
    let mut mixed = vec![0.0; scored[0].1.len()];
    let mut total = 0.0;
    for (score, value) in scored {
        let share = (score - top).exp();
        total += share;
        mixed.iter_mut().zip(value).for_each(|(sum, value)| *sum += share * value);
    }
    mixed.into_iter().map(|sum| sum / total).collect()
}

/// RoPE as transformers has it: value `n` of a head turns with the one half a head further on.
pub fn rotate_halves(head: &mut [f32], angle: impl Fn(usize) -> f32) {
    let (first, second) = head.split_at_mut(head.len() / 2);
    for (pair, (a, b)) in first.iter_mut().zip(second).enumerate() {
        let (sin, cos) = angle(pair).sin_cos();
        (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
    }
}

pub fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect()
}

pub fn float_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes)).collect()
}

pub fn widen(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&[low, high]| f32::from_le_bytes([0, 0, low, high])).collect()
}

pub fn narrow(values: &[f32]) -> Vec<u8> {
    let round = |value: &f32| (value.to_bits().saturating_add(0x7FFF + (value.to_bits() >> 16 & 1)) >> 16) as u16;
    values.iter().flat_map(|value| round(value).to_le_bytes()).collect()
}
