//! Every type on every instruction set against one slow reference: dequantised rows and plain loops in f64.
//!
//! As unit tests these would have all the matmul kernels compiled a second time.
#![allow(clippy::unwrap_used, reason = "a test")]

use promptd_gguf::quant::{DType, dequantize, quantize};
use promptd_kernels::matmul::{Staging, matmul};
use promptd_kernels::simd::Isa;
use promptd_kernels::vector::{Activation, RmsNorm};
use promptd_kernels::{Input, Matrix, Pool};
use promptd_util::CancelToken;

/// Random bytes reach every code and every scale of a type. Blocks whose floats come out wild are drawn again.
fn random_matrix(rng: &mut fastrand::Rng, dtype: DType, rows: usize, columns: usize) -> Matrix {
    let mut bytes = Vec::new();
    let mut values = vec![0.0; dtype.block_len()];
    while bytes.len() < rows * dtype.bytes(columns) {
        let block: Vec<u8> = (0..dtype.block_bytes()).map(|_| rng.u8(..)).collect();
        dequantize(dtype, &block, &mut values);
        if values.iter().all(|value| value.abs() < 4.0) && values.iter().any(|value| value.abs() > 0.05) {
            bytes.extend(block);
        }
    }
    Matrix::new(dtype, rows, columns, bytes.into())
}

/// Integers that quantising cannot change: every run of 16 has one ±127 beside a 0, and no larger pair. They make the
/// comparison as sharp as float rounding allows.
fn exact_inputs(rng: &mut fastrand::Rng, len: usize) -> Vec<f32> {
    let value = |index: usize| match index % 16 {
        0 => [127.0, -127.0][rng.usize(..2)],
        1 => 0.0,
        _ => f32::from(rng.i8(-63..=63)),
    };
    (0..len).map(value).collect()
}

fn run(pool: &Pool, input: &Input<'_>, matrices: &[&Matrix]) -> Vec<Vec<f32>> {
    let cancel = CancelToken::default();
    let mut outs: Vec<_> = matrices.iter().map(|matrix| vec![f32::NAN; input.tokens() * matrix.rows()]).collect();
    let matmuls = matrices.iter().copied().zip(outs.iter_mut().map(Vec::as_mut_slice));
    matmul(&pool.lease(&cancel).unwrap(), &mut Staging::new(input.width()), input, matmuls);
    outs
}

/// `slack` is how far quantising may move an input.
fn assert_matches_reference(matrix: &Matrix, inputs: &[f32], got: &[f32], slack: f64, case: &str) {
    let mut weights = vec![0.0; matrix.columns()];
    for row in 0..matrix.rows() {
        matrix.read_row(row, &mut weights);
        for (token, inputs) in inputs.chunks(matrix.columns()).enumerate() {
            let products = || weights.iter().zip(inputs).map(|(w, x)| f64::from(*w) * f64::from(*x));
            let rounding = 8.0 * f64::from(f32::EPSILON) * products().map(f64::abs).sum::<f64>();
            let tolerance = rounding + slack * weights.iter().map(|w| f64::from(w.abs())).sum::<f64>();
            let got = f64::from(got[token * matrix.rows() + row]);
            let want = products().sum::<f64>();
            assert!((got - want).abs() <= tolerance, "{case}, row {row}, token {token}: {got} against {want}");
        }
    }
}

#[test]
fn every_type_meets_the_reference_on_every_instruction_set() {
    let mut rng = fastrand::Rng::with_seed(1);
    let pools: Vec<_> = Isa::available().map(|isa| (isa, Pool::for_tests(2, isa))).collect();
    for dtype in DType::ALL {
        for (rows, least_columns, tokens) in
            [(3, 1, 1), (32, 96, 2), (70, 530, 1), (64, 40, 3), (33, 70, 12), (100, 530, 13), (5, 40, 30)]
        {
            let columns = usize::next_multiple_of(least_columns, dtype.block_len());
            let matrix = random_matrix(&mut rng, dtype, rows, columns);
            let inputs = exact_inputs(&mut rng, tokens * columns);
            for (isa, pool) in &pools {
                let got = run(pool, &Input::plain(&inputs, columns), &[&matrix]);
                let case = format!("{isa:?} {dtype:?} {rows}x{columns} by {tokens}");
                assert_matches_reference(&matrix, &inputs, &got[0], 0.0, &case);
            }
        }
    }
}

#[test]
fn the_largest_weights_and_inputs_do_not_saturate() {
    let pools: Vec<_> = Isa::available().map(|isa| (isa, Pool::for_tests(1, isa))).collect();
    for dtype in DType::ALL.into_iter().filter(|dtype| dtype.block_len() > 1) {
        // Filling all but the floats with one byte gives the largest code of each type for one of these.
        for (fill, sign, tokens) in
            [(0xff, 1.0, 1), (0x7f, -1.0, 1), (0x77, 1.0, 13), (0xff, -1.0, 13), (0x7f, 1.0, 13)]
        {
            let mut block = vec![fill; dtype.block_bytes()];
            let floats = match dtype {
                DType::Q2_K => 80..84,
                DType::Q3_K | DType::Q6_K => block.len() - 2..block.len(),
                DType::Q4_1 | DType::Q5_1 | DType::Q4_K | DType::Q5_K => 0..4,
                _ => 0..2,
            };
            block[floats].fill(0x68);
            let matrix = Matrix::new(dtype, 1, dtype.block_len(), block.into());
            let inputs = vec![sign; tokens * dtype.block_len()];
            for (isa, pool) in &pools {
                let got = run(pool, &Input::plain(&inputs, dtype.block_len()), &[&matrix]);
                assert_matches_reference(&matrix, &inputs, &got[0], 1.0 / 126.0, &format!("{isa:?} {dtype:?}"));
            }
        }
    }
}

#[test]
fn batch_size_and_company_do_not_change_a_bit() {
    let mut rng = fastrand::Rng::with_seed(2);
    let (columns, tokens) = (768, 15);
    let matrices = DType::ALL.map(|dtype| random_matrix(&mut rng, dtype, 9, columns));
    let inputs: Vec<f32> = (0..tokens * columns).map(|_| rng.f32() - 0.5).collect();
    for isa in Isa::available() {
        let pool = Pool::for_tests(2, isa);
        let together = run(&pool, &Input::plain(&inputs, columns), &matrices.each_ref());
        for (matrix, together) in matrices.iter().zip(together) {
            for batch in [1, 4, 12] {
                let alone = |inputs| run(&pool, &Input::plain(inputs, columns), &[matrix]).concat();
                let apart: Vec<f32> = inputs.chunks(batch * columns).flat_map(alone).collect();
                assert!(apart == together, "{isa:?} {:?} in batches of {batch}", matrix.dtype());
            }
        }
    }
}

#[test]
fn a_norm_or_a_gate_is_applied_on_the_way_in() {
    let mut rng = fastrand::Rng::with_seed(3);
    let width = 45;
    let mut random = |len: usize| (0..len).map(|_| rng.f32() * 8.0 - 4.0).collect::<Vec<f32>>();
    let values = random(2 * width);
    let up = random(2 * width);
    let norm = RmsNorm { weight: random(width), epsilon: 0.5 };
    let mut bytes = Vec::new();
    quantize(DType::F32, &random(5 * width), &mut bytes);
    let matrix = Matrix::new(DType::F32, 5, width, bytes.into());

    let rms_norm = |row: &[f32]| {
        let rms = (row.iter().map(|x| x * x).sum::<f32>() / width as f32 + 0.5).sqrt();
        row.iter().zip(&norm.weight).map(|(x, weight)| x / rms * weight).collect::<Vec<_>>()
    };
    let normed: Vec<f32> = values.chunks(width).flat_map(rms_norm).collect();
    let gated: Vec<f32> = values.iter().zip(&up).map(|(x, up)| x / (1.0 + (-x).exp()) * up).collect();
    for isa in Isa::available() {
        for (input, rows) in
            [(Input::rms_norm(&values, &norm), &normed), (Input::gated(Activation::Silu, &values, &up, width), &gated)]
        {
            let got = run(&Pool::for_tests(1, isa), &input, &[&matrix]);
            assert_matches_reference(&matrix, rows, &got[0], 0.0, isa.name());
        }
    }
}

#[test]
fn a_nan_in_the_input_is_not_rounded_away_and_zeros_stay_zeros() {
    let matrix = random_matrix(&mut fastrand::Rng::with_seed(4), DType::Q4_0, 4, 64);
    for isa in Isa::available() {
        let pool = Pool::for_tests(1, isa);
        assert_eq!(run(&pool, &Input::plain(&[0.0; 64], 64), &[&matrix]), [[0.0; 4]]);
        for (at, bad) in [(0, f32::NAN), (21, f32::NAN), (63, f32::INFINITY)] {
            let mut inputs = [1.0; 64];
            inputs[at] = bad;
            assert!(run(&pool, &Input::plain(&inputs, 64), &[&matrix])[0].iter().all(|x| x.is_nan()), "{isa:?}");
        }
    }
}
