//! Every instruction set against plain loops.

use std::sync::Arc;

use promptd_gguf::quant::DType;
use promptd_util::CancelToken;

use super::*;
use crate::simd::{Isa, dispatch};
use crate::vector::Activation;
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

    /// What a healthy NPU makes of packed inputs, with one segment after another.
    fn multiply(&self, inputs: &[Vec<u8>]) -> Vec<i32> {
        let mut results = Vec::new();
        for (a, b) in inputs.iter().zip(&self.bytes) {
            let k = b.len() / self.n;
            let rows = a.len() / k;
            results.extend((0..rows * self.n).map(|at| {
                let (row, column) = (at / 4 % rows, at / 4 / rows * 4 + at % 4);
                let a = |i: usize| i32::from(a[(i / 16 * rows + row) * 16 + i % 16].cast_signed());
                let b = |i: usize| i32::from(b[((column / 32 * (k / 32) + i / 32) * 32 + column % 32) * 32 + i % 32]);
                (0..k).map(|i| a(i) * b(i)).sum::<i32>()
            }));
        }
        results
    }

    /// Junk, with room for so many rows of each segment.
    fn inputs(&self, rows: usize) -> Vec<Vec<u8>> {
        self.bytes.iter().map(|b| vec![99; b.len() / self.n * rows]).collect()
    }

    /// Cuts each segment's results after its first tile, as it was packed.
    fn pieces<'a>(&self, results: &'a [i32]) -> Vec<&'a [u8]> {
        let segments = results.chunks(results.len() / self.segments.len());
        let halves = segments.flat_map(|segment| <[_; 2]>::from(segment.split_at(segment.len() / self.n * 32)));
        halves.map(bytemuck::cast_slice).collect()
    }

    fn results<'a>(&'a self, chunk: &'a Chunk, weight: usize, pieces: &'a [&'a [u8]]) -> Results<'a, &'a [u8]> {
        Results { chunk, weight, segments: &self.segments, pieces }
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
            let mut a = weights[0].inputs(rows);
            chunk.pack(lease, &Input::plain(&values, k), tokens.clone(), &weights, &mut a);

            for (index, weight) in weights.iter().enumerate() {
                let mut out = vec![f32::MAX; (tokens.end + 1) * weight.n];
                weight.results(&chunk, index, &weight.pieces(&weight.multiply(&a))).unpack(lease, &mut out).unwrap();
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
        let mut a = weights[0].inputs(5);
        let mut out = vec![0.0; 5 * 32];
        chunk.pack(lease, &Input::plain(&values, 608), 0..5, &weights, &mut a);
        weights[0].results(&chunk, 0, &weights[0].pieces(&weights[0].multiply(&a))).unpack(lease, &mut out).unwrap();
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
        let values = [(); 2].map(|()| noise(rng, 2 * 64));
        let pack = |values: &[f32]| {
            let (mut chunk, mut a) = (Chunk::default(), weights[0].inputs(ROWS));
            chunk.pack(lease, &Input::plain(values, 64), 0..2, &weights, &mut a);
            (chunk, a)
        };
        let [stale, right] = values.each_ref().map(|values| weights[0].multiply(&pack(values).1));
        let check = |results: &[i32]| {
            weights[0].results(&pack(&values[1]).0, 0, &weights[0].pieces(results)).unpack(lease, &mut [0.0; 2 * N])
        };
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
        assert!(check(&stale).is_err() && check(&weights[1].multiply(&pack(&values[1]).1)).is_err());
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

#[test]
fn the_fused_pass_packs_the_same_bits_as_the_separate_ones_and_checks_both_results() {
    const HIDDEN: usize = 608;
    with_each_isa(|lease| {
        let rng = &mut fastrand::Rng::with_seed(5);
        let first = [(); 2].map(|()| Packed::new(lease, rng, &[64, 32], HIDDEN));
        let down = [Packed::new(lease, rng, &[320, 288], 64)];
        let (values, bias) = (noise(rng, 40 * 96), noise(rng, HIDDEN));
        let pack = |tokens: std::ops::Range<usize>, rows| {
            let (mut chunk, mut a) = (Chunk::default(), first[0].inputs(rows));
            chunk.pack(lease, &Input::plain(&values, 96), tokens, &first, &mut a);
            (chunk, first.each_ref().map(|weight| weight.multiply(&a)))
        };
        let finish = |chunk: &Chunk, a: Vec<Vec<u8>>| {
            let mut out = vec![0.0; 40 * 64];
            down[0].results(chunk, 0, &down[0].pieces(&down[0].multiply(&a))).unpack(lease, &mut out).unwrap();
            (a, out)
        };

        for (tokens, rows, is_gated) in [(0..1, 1, true), (3..40, 64, true), (0..21, 21, false)] {
            let (chunk, results) = pack(tokens.clone(), rows);
            let [gate, up] = [0, 1].map(|index| {
                let mut out = vec![0.0; 40 * HIDDEN];
                first[index]
                    .results(&chunk, index, &first[index].pieces(&results[index]))
                    .unpack(lease, &mut out)
                    .unwrap();
                out
            });
            let activation = Activation::Silu;
            let input = if is_gated {
                Input::gated(activation, &gate, &up, HIDDEN)
            } else {
                Input::activated(activation, &gate, &bias)
            };
            let (mut packed, mut a) = (Chunk::default(), down[0].inputs(rows));
            packed.pack(lease, &input, tokens.clone(), &down, &mut a);
            let separate = finish(&packed, a);

            for spoilt in [None, Some(0), Some(1).filter(|_| is_gated)] {
                let (chunk, mut results) = pack(tokens.clone(), rows);
                spoilt.into_iter().for_each(|index: usize| *results[index].last_mut().unwrap() += 1);
                let pieces = [0, 1].map(|index| first[index].pieces(&results[index]));
                let read = |index: usize| first[index].results(&chunk, index, &pieces[index]);
                let operand = if is_gated { Operand::Up(read(1)) } else { Operand::Bias(&bias) };
                let hidden = Hidden { activation, results: read(0), operand };
                let mut a = down[0].inputs(rows);
                for (segment, a) in a.iter_mut().enumerate() {
                    packed.pack_hidden(lease, &hidden, &down[0].segments, segment, a);
                }
                assert_eq!((0..1 + usize::from(is_gated)).find(|&index| read(index).verify().is_err()), spoilt);
                assert!(spoilt.is_some() || finish(&packed, a) == separate, "{tokens:?}");
            }
        }
    });
}
