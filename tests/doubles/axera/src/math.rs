//! Arithmetic on rows of f32, and the bytes of tensors.

pub type Rows = Vec<Vec<f32>>;

const LANES: usize = 32;

pub fn gemv(matrix: &[f32], vector: &[f32]) -> Vec<f32> {
    matrix.chunks(vector.len()).map(|row| dot(row, vector)).collect()
}

/// Sums in lanes, which the compiler can vectorise.
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

/// `matrix` times each of `rows`, fast enough for a real model's weights. The lanes of its sums are rows.
#[allow(unsafe_code)]
pub fn gemm(matrix: &[f32], rows: &[Vec<f32>]) -> Rows {
    if let [only] = rows {
        return vec![gemv(matrix, only)];
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide(matrix: &[f32], rows: &[Vec<f32>]) -> Rows {
            in_lanes(matrix, rows)
        }
        // SAFETY: the CPU has those instructions.
        return unsafe { wide(matrix, rows) };
    }
    in_lanes(matrix, rows)
}

#[inline(always)]
fn in_lanes(matrix: &[f32], rows: &[Vec<f32>]) -> Rows {
    let mut results = Vec::new();
    for block in rows.chunks(2 * LANES) {
        let column = |index: usize| std::array::from_fn(|lane| block.get(lane).map_or(0.0, |row| row[index]));
        let columns: Vec<[f32; 2 * LANES]> = (0..block[0].len()).map(column).collect();
        let mut products = vec![[0.0; 2 * LANES]; matrix.len() / columns.len()];
        for (product, weights) in products.iter_mut().zip(matrix.chunks(columns.len())) {
            let mut sums = [0.0; 2 * LANES];
            for (weight, column) in weights.iter().zip(&columns) {
                for lane in 0..2 * LANES {
                    sums[lane] += weight * column[lane];
                }
            }
            *product = sums;
        }
        results.extend((0..block.len()).map(|lane| products.iter().map(|sums| sums[lane]).collect()));
    }
    results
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
