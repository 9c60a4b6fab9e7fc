use promptd_util::CancelToken;

use super::*;
use crate::Pool;

#[test]
fn every_instruction_set_matches_plain_loops() {
    let window = Reach { before: 20, after: 20 };
    for (tokens, heads, kv_heads, width, reach) in [
        (1, 1, 1, 8, Reach::ALL),
        (64, 2, 2, 64, Reach::ALL),
        (300, 3, 3, 18, Reach::ALL),
        (270, 4, 2, 8, Reach::CAUSAL),
        (290, 3, 1, 8, window),
    ] {
        let (row, kv_row) = (heads * width, kv_heads * width);
        let mut random = fastrand::Rng::with_seed(1);
        let [queries, keys, values] = [(6.0, row), (3.0, kv_row), (1.0, kv_row)]
            .map(|(size, row)| Vec::from_iter((0..tokens * row).map(|_| size * (random.f32() - 0.5))));
        let exact = |(at, query): (usize, &[f32])| {
            let own = at / heads;
            let start = |token: usize| token * kv_row + at % heads / (heads / kv_heads) * width;
            let score = |token| keys[start(token)..].iter().zip(query).map(|(k, q)| f64::from(k * q)).sum::<f64>();
            let is_seen = |&token: &usize| own.abs_diff(token) <= if token < own { reach.before } else { reach.after };
            let weights = Vec::from_iter(
                (0..tokens).filter(is_seen).map(|token| (token, (score(token) / (width as f64).sqrt()).exp())),
            );
            let total = weights.iter().map(|(_, weight)| weight).sum::<f64>();
            let mut sums = vec![0.0; width];
            for (token, weight) in weights {
                sums.iter_mut().zip(&values[start(token)..]).for_each(|(sum, v)| *sum += weight / total * *v as f64);
            }
            sums
        };
        let expected: Vec<f64> = queries.chunks(width).enumerate().flat_map(exact).collect();
        for isa in Isa::available() {
            let pool = Pool::for_tests(2, isa);
            let cancel = CancelToken::default();
            let lease = pool.lease(&cancel).unwrap();
            let mut kv = KvBuffer::new(kv_heads, width, 400);
            for (batch, (keys, values)) in keys.chunks(256 * kv_row).zip(values.chunks(256 * kv_row)).enumerate() {
                kv.write(&lease, 256 * batch, keys, values);
            }
            let mut out = vec![f32::NAN; queries.len()];
            for (batch, (queries, out)) in queries.chunks(200 * row).zip(out.chunks_mut(200 * row)).enumerate() {
                EncoderAttention { heads, first: 200 * batch, reach, ..kv.op(queries) }.run(&lease, out);
            }
            // A result is a mean of values below 1, and each term of either matmul rounds once.
            let tolerance = (tokens + width) as f64 * f64::from(f32::EPSILON);
            let is_close = |(got, exact): (&f32, &f64)| (f64::from(*got) - exact).abs() < tolerance;
            assert!(out.iter().zip(&expected).all(is_close), "{isa:?} with {tokens} tokens");
        }
    }
}
