//! The delta rule on every instruction set against plain loops in f64.

use promptd_util::CancelToken;

use super::*;
use crate::Pool;
use crate::simd::Isa;

const TOKENS: usize = 70;

/// Key heads, heads, key width, value width and taps.
const SHAPES: [[usize; 5]; 4] = [[1, 1, 32, 32, 4], [2, 4, 128, 128, 4], [2, 6, 21, 64, 2], [3, 3, 8, 32, 1]];

fn case([key_heads, heads, key_width, value_width, taps]: [usize; 5]) -> (DeltaRule, Vec<f32>) {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut random = |len: usize, low: f32, high: f32| (0..len).map(|_| low + rng.f32() * (high - low)).collect();
    let step_bias = random(heads, -3.0, 1.0);
    let log_decay = random(heads, -0.5, -0.01);
    let mut rule =
        DeltaRule { key_heads, heads, key_width, value_width, taps: Vec::new(), step_bias, log_decay, epsilon: 1e-6 };
    rule.taps = random(taps * rule.channels(), -0.5, 0.5);
    let rows = random(TOKENS * rule.row_len(), -2.0, 2.0);
    (rule, rows)
}

fn reference(rule: &DeltaRule, rows: &[f32]) -> Vec<f64> {
    let channels = rule.channels();
    let width = rule.key_width;
    let input = |token: usize, at: usize| f64::from(rows[token * rule.row_len() + at]);
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let mut columns = vec![vec![0.0; width]; rule.heads * rule.value_width];
    let mut out = Vec::new();
    for token in 0..TOKENS {
        let convolved = |channel: usize| {
            let taps = rule.taps.chunks(channels).rev().zip((0..=token).rev());
            taps.map(|(taps, token)| f64::from(taps[channel]) * input(token, channel)).sum::<f64>()
        };
        let mixed: Vec<f64> = (0..channels).map(convolved).map(|x| x * sigmoid(x)).collect();
        let unit = |number: usize| {
            let head = &mixed[number * width..][..width];
            head.iter().map(|x| x / (dot(head, head) + 1e-6).sqrt()).collect::<Vec<_>>()
        };
        for (head, columns) in columns.chunks_mut(rule.value_width).enumerate() {
            let (query, key) = (unit(head % rule.key_heads), unit(rule.key_heads + head % rule.key_heads));
            let step = (input(token, channels + rule.heads + head) + f64::from(rule.step_bias[head])).exp().ln_1p();
            let values = &mixed[2 * rule.key_heads * width + head * rule.value_width..];
            for (column, value) in columns.iter_mut().zip(values) {
                column.iter_mut().for_each(|x| *x *= (f64::from(rule.log_decay[head]) * step).exp());
                let correction = sigmoid(input(token, channels + head)) * (value - dot(column, &key));
                column.iter_mut().zip(&key).for_each(|(x, key)| *x += key * correction);
                out.push(dot(column, &query) / (width as f64).sqrt());
            }
        }
    }
    out
}

/// Every other batch starts from a copy of the state.
fn run(rule: &DeltaRule, rows: &[f32], pool: &Pool, batch: usize) -> Vec<f32> {
    let cancel = CancelToken::default();
    let stride = rule.row_len();
    let out_len = rule.heads * rule.value_width;
    let lease = pool.lease(&cancel).unwrap();
    let mut state = vec![0.0; rule.state_len()];
    let mut convolved = vec![f32::NAN; batch * rule.channels()];
    let mut out = vec![f32::NAN; TOKENS * out_len];
    for (index, (values, out)) in rows.chunks(batch * stride).zip(out.chunks_mut(batch * out_len)).enumerate() {
        let before = (index % 2 == 1).then(|| std::mem::replace(&mut state, vec![f32::NAN; rule.state_len()]));
        rule.run(&lease, before.as_deref(), &mut state, Rows { values, stride }, &mut convolved, out);
    }
    out
}

#[test]
fn every_instruction_set_meets_the_reference() {
    for shape in SHAPES {
        let (rule, rows) = case(shape);
        let expected = reference(&rule, &rows);
        // No step enlarges an earlier error, and each adds a few roundings.
        let largest = expected.iter().fold(0.0, |largest, x| x.abs().max(largest));
        let tolerance = TOKENS as f64 * f64::from(f32::EPSILON) * largest;
        for isa in Isa::available() {
            let got = run(&rule, &rows, &Pool::for_tests(2, isa), TOKENS);
            let close = got.iter().zip(&expected).all(|(got, want)| (f64::from(*got) - want).abs() <= tolerance);
            assert!(close, "{isa:?} {shape:?}");
        }
    }
}

#[test]
fn batch_size_and_thread_count_do_not_change_a_bit() {
    for shape in SHAPES {
        let (rule, rows) = case(shape);
        for isa in Isa::available() {
            let whole = run(&rule, &rows, &Pool::for_tests(1, isa), TOKENS);
            for batch in [1, 2, 9] {
                assert!(whole == run(&rule, &rows, &Pool::for_tests(2, isa), batch), "{isa:?} {shape:?} {batch}");
            }
        }
    }
}
