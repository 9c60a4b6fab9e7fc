//! Every instruction set against plain loops.

use std::sync::Arc;

use promptd_gguf::quant::DType;
use promptd_util::CancelToken;

use super::*;
use crate::simd::{Isa, dispatch};
use crate::{Input, Lease, Matrix, Pool};

fn with_each_isa(test: impl Fn(&Lease<'_>)) {
    for isa in Isa::available() {
        println!("{}", isa.name());
        test(&Pool::for_tests(2, isa).lease(&CancelToken::default()).unwrap());
    }
}

fn noise(rng: &mut fastrand::Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() + rng.f32() - 1.0).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

fn rotate(isa: Isa, rotation: &Rotation, mut row: Vec<f32>) -> Vec<f32> {
    let values = &mut row[..];
    dispatch!(isa, |s| rotation.apply(s, values));
    row
}

#[test]
fn the_rotation_is_a_signed_hadamard_matrix_with_its_blocks_mixed() {
    // The size, its Hadamard block, and how many blocks are mixed.
    let cases = [(32, 32, 1), (96, 32, 3), (256, 256, 1), (576, 64, 9), (608, 32, 1), (960, 64, 15), (1536, 512, 1)];
    for isa in Isa::available() {
        for (len, block, fold) in cases {
            let rotation = Rotation::new(len);
            for from in [0, 1, 21, len / 2 + 3, len - 1] {
                let unit = (0..len).map(|at| f32::from(at == from)).collect();
                let image = rotate(isa, &rotation, unit);
                let span = block * fold;
                let sign = f64::from(image[from / span * span].signum());
                for (to, &value) in image.iter().enumerate() {
                    let hadamard = (-1f64).powi(((from % block) & (to % block)).count_ones() as i32);
                    let angle = std::f64::consts::TAU * (from / block * (to / block)) as f64 / fold as f64;
                    let entry = sign * hadamard * (angle.sin() + angle.cos()) / (span as f64).sqrt();
                    let expected = if to / span == from / span { entry } else { 0.0 };
                    assert!((f64::from(value) - expected).abs() < 1e-6, "{}: {len}, {from} to {to}", isa.name());
                }
            }
        }
    }
}

#[test]
fn the_rotation_keeps_dot_products_and_its_signs_spread_a_constant_row() {
    let rng = &mut fastrand::Rng::with_seed(1);
    for isa in Isa::available() {
        for len in [160, 576, 2048, 2816, 8192] {
            let rotation = Rotation::new(len);
            let a = noise(rng, len);
            let b = noise(rng, len);
            let error = dot(&a, &b) - dot(&rotate(isa, &rotation, a), &rotate(isa, &rotation, b));
            assert!(error.abs() < 1e-6 * len as f64, "{}: {len}", isa.name());
            assert!(rotate(isa, &rotation, vec![1.0; len]).iter().all(|value| value.abs() < 5.0));
        }
    }
}

#[test]
fn coefficients_are_distinct_and_in_range() {
    let mut seen = vec![false; checksum::MAX_OUTPUTS];
    for output in 0..checksum::MAX_OUTPUTS {
        assert!(!std::mem::replace(&mut seen[checksum::coefficient(output) as usize - 1], true));
    }
}

/// A weight, packed in two pieces for each segment.
struct Packed {
    values: Vec<f32>,
    n: usize,
    segments: Vec<Segment>,
    bytes: Vec<Vec<i8>>,
}

impl AsRef<[Segment]> for Packed {
    fn as_ref(&self) -> &[Segment] {
        &self.segments
    }
}

impl Packed {
    fn new(lease: &Lease<'_>, rng: &mut fastrand::Rng, segment_ks: &[usize], n: usize) -> Self {
        let k = segment_ks.iter().sum();
        let values = noise(rng, n * k);
        let matrix = Matrix::new(DType::F32, n, k, bytemuck::cast_slice(&values).to_vec().into());
        let mut segments = Vec::new();
        let mut bytes = Vec::new();
        let mut start = 0;
        for &k in segment_ks {
            let mut packer = Packer::new(&matrix, start, Arc::new(Rotation::new(k)));
            let mut out = vec![0; k * n];
            let (first, rest) = out.split_at_mut(32 * k);
            packer.pack(lease, 0, first);
            packer.pack(lease, 32, rest);
            segments.push(packer.finish());
            bytes.push(out);
            start += k;
        }
        Self { values, n, segments, bytes }
    }

    /// What a healthy NPU makes of packed inputs.
    fn multiply(&self, mut a: &[i8], rows: usize) -> Vec<i32> {
        let mut results = Vec::new();
        for b in &self.bytes {
            let k = b.len() / self.n;
            results.extend((0..rows * self.n).map(|at| {
                let (row, column) = (at / 4 % rows, at / 4 / rows * 4 + at % 4);
                let a = |i: usize| i32::from(a[(i / 16 * rows + row) * 16 + i % 16]);
                let b = |i: usize| i32::from(b[((column / 32 * (k / 32) + i / 32) * 32 + column % 32) * 32 + i % 32]);
                (0..k).map(|i| a(i) * b(i)).sum::<i32>()
            }));
            a = &a[rows * k..];
        }
        results
    }
}

#[test]
fn a_matmul_is_as_close_as_int8_allows_even_with_a_massive_activation() {
    let cases: [(&[usize], _, _); 4] =
        [(&[32], 0..1, 1), (&[576], 2..7, 16), (&[128, 96], 1..20, 21), (&[64], 0..128, 128)];
    with_each_isa(|lease| {
        let rng = &mut fastrand::Rng::with_seed(2);
        let mut chunk = Chunk::default();
        for (segment_ks, tokens, rows) in cases.clone() {
            let k: usize = segment_ks.iter().sum();
            let weights = [288, 32].map(|n| Packed::new(lease, rng, segment_ks, n));
            let mut values = noise(rng, (tokens.end + 1) * k);
            values[tokens.start * k + 7] = 90_000.0;
            let mut a = vec![99; rows * k];
            chunk.pack(lease, &Input::plain(&values, k), tokens.clone(), &weights, &mut a);

            for (index, weight) in weights.iter().enumerate() {
                let mut out = vec![f32::MAX; (tokens.end + 1) * weight.n];
                chunk.unpack(lease, index, &weight.segments, &weight.multiply(&a, rows), &mut out).unwrap();
                for (at, &found) in out.iter().enumerate() {
                    let token = at / weight.n;
                    let output = at % weight.n;
                    if !tokens.contains(&token) {
                        assert_eq!(found, f32::MAX);
                        continue;
                    }
                    // A rotated row peaks under 5 times its root mean square, and rounding errs by a step over the
                    // root of 12. Both sides are rounded, and the bound is 5 deviations.
                    let x = &values[token * k..][..k];
                    let w = &weight.values[output * k..][..k];
                    let deviation = (2.0 * dot(x, x) * dot(w, w) / k as f64).sqrt() * 5.0 / 127.0 / 12f64.sqrt();
                    assert!((f64::from(found) - dot(x, w)).abs() < 5.0 * deviation, "{segment_ks:?} {token} {output}");
                }
            }
        }
    });
}

#[test]
fn zeros_give_zeros_and_a_value_that_is_not_finite_spoils_only_its_own_row() {
    with_each_isa(|lease| {
        let rng = &mut fastrand::Rng::with_seed(3);
        let weights = [Packed::new(lease, rng, &[608], 32)];
        let mut values = noise(rng, 5 * 608);
        values[..608].fill(0.0);
        values[608..2 * 608].fill(1e-40);
        (values[2 * 608 + 70], values[3 * 608 + 607]) = (f32::NAN, f32::INFINITY);
        let mut chunk = Chunk::default();
        let mut a = vec![0; 5 * 608];
        let mut out = vec![0.0; 5 * 32];
        chunk.pack(lease, &Input::plain(&values, 608), 0..5, &weights, &mut a);
        chunk.unpack(lease, 0, &weights[0].segments, &weights[0].multiply(&a, 5), &mut out).unwrap();
        assert!(out[..64].iter().all(|&value| value == 0.0));
        assert!(out[64..128].iter().all(|value| value.is_nan()));
        assert!(out[128..].iter().all(|value| value.is_normal()));
    });
}

#[test]
fn the_check_catches_every_single_wrong_element_and_every_realistic_fault() {
    type Fault<'a> = &'a dyn Fn(&mut [i32]);
    const ROWS: usize = 3;
    const N: usize = 288;
    with_each_isa(|lease| {
        let rng = &mut fastrand::Rng::with_seed(4);
        let weights = [(); 2].map(|()| Packed::new(lease, rng, &[32, 32], N));
        let mut chunk = Chunk::default();
        let mut a = vec![0; ROWS * 64];
        let mut matmul = || {
            chunk.pack(lease, &Input::plain(&noise(rng, 2 * 64), 64), 0..2, &weights, &mut a);
            weights[0].multiply(&a, ROWS)
        };
        let (stale, right) = (matmul(), matmul());
        let check = |results: &[i32]| chunk.unpack(lease, 0, &weights[0].segments, results, &mut [0.0; 2 * N]);
        let after = |fault: Fault<'_>| {
            let mut results = right.clone();
            fault(&mut results);
            check(&results)
        };
        assert_eq!(check(&right), Ok(()));

        for at in 0..right.len() {
            let wrong = [right[at] ^ 1 << (at % 32), i32::MAX, i32::MIN, right[at].wrapping_add(i32::MAX)];
            let wrong = wrong[if at % 3 == 0 { at / 3 % 4 } else { 0 }];
            assert_eq!(after(&|results| results[at] = wrong), Err(Mismatch { row: at / 4 % ROWS }), "{at}");
        }
        assert!(check(&stale).is_err() && check(&weights[1].multiply(&a, ROWS)).is_err());
        let faults: [(&str, Fault<'_>); 9] = [
            ("all zeros", &|results| results.fill(0)),
            ("one core's columns left zero", &|results| results[96 * ROWS..192 * ROWS].fill(0)),
            ("one stale cache line", &|results| results[160..176].copy_from_slice(&stale[160..176])),
            ("two columns exchanged", &|results| results.swap(1, 2)),
            ("two rows exchanged", &|results| results.chunks_mut(4 * ROWS).for_each(|rows| rows[..8].rotate_left(4))),
            ("two cores exchanged", &|results| results[..192 * ROWS].rotate_left(96 * ROWS)),
            ("segments exchanged", &|results| results.rotate_left(N * ROWS)),
            ("every sign bit flipped", &|results| results.iter_mut().for_each(|result| *result ^= i32::MIN)),
            ("errors that cancel in a plain sum", &|results| {
                (results[0], results[1]) = (results[0] + 5, results[1] - 5)
            }),
        ];
        for (name, fault) in faults {
            assert!(after(fault).is_err(), "{name}");
        }
    });
}
