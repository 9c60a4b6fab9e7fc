//! Attention on every instruction set against plain loops in f64.

use promptd_util::CancelToken;

use super::*;
use crate::Pool;
use crate::simd::Isa;

#[derive(Clone, Copy, Debug)]
struct Case {
    heads: usize,
    kv_heads: usize,
    key_width: usize,
    value_width: usize,
    past: usize,
    tokens: usize,
    window: usize,
    /// The size of the values.
    magnitude: f32,
    sinks: &'static [f32],
}

const PLAIN: Case = Case {
    heads: 4,
    kv_heads: 2,
    key_width: 32,
    value_width: 32,
    past: 0,
    tokens: 1,
    window: 9999,
    magnitude: 1.0,
    sinks: &[],
};

const CASES: [Case; 9] = [
    PLAIN,
    Case { tokens: 70, ..PLAIN },
    Case { past: 530, tokens: 3, heads: 3, kv_heads: 1, key_width: 64, value_width: 128, ..PLAIN },
    Case { past: 240, tokens: 53, heads: 2, ..PLAIN },
    Case { past: 250, tokens: 40, window: 9, ..PLAIN },
    Case { past: 500, tokens: 20, window: 300, heads: 5, kv_heads: 1, ..PLAIN },
    Case { past: 60, tokens: 7, key_width: 72, value_width: 40, ..PLAIN },
    Case { past: 10, tokens: 2, magnitude: 1e6, ..PLAIN },
    Case { past: 250, tokens: 9, sinks: &[-3.0, 7.0, 9.0, 200.0], ..PLAIN },
];

struct Data {
    queries: Vec<f32>,
    keys: Vec<f32>,
    values: Vec<f32>,
}

impl Case {
    fn data(&self) -> Data {
        let mut rng = fastrand::Rng::with_seed(7);
        let mut random = |len: usize, size: f32| (0..len).map(|_| (rng.f32() * 2.0 - 1.0) * size).collect();
        let cached = (self.past + self.tokens) * self.kv_heads;
        Data {
            queries: random(self.tokens * self.heads * self.key_width, 8.0 / self.magnitude),
            keys: random(cached * self.key_width, self.magnitude),
            values: random(cached * self.value_width, self.magnitude),
        }
    }

    fn visible(&self, token: usize) -> Range<usize> {
        (self.past + token + 1).saturating_sub(self.window)..self.past + token + 1
    }

    fn scale(&self) -> f32 {
        (self.key_width as f32).sqrt().recip()
    }

    fn reference(&self, data: &Data) -> Vec<f64> {
        let mut out = Vec::new();
        for (row, query) in data.queries.chunks(self.key_width).enumerate() {
            let cached = |slot: usize| slot * self.kv_heads + row % self.heads / (self.heads / self.kv_heads);
            let weight = |slot: usize| {
                let key = &data.keys[cached(slot) * self.key_width..];
                query.iter().zip(key).map(|(q, k)| f64::from(q * k * self.scale())).sum::<f64>().exp()
            };
            let weights: Vec<_> = self.visible(row / self.heads).map(|slot| (slot, weight(slot))).collect();
            let sink = self.sinks.get(row % self.heads).map_or(0.0, |sink| f64::from(*sink).exp());
            let total = sink + weights.iter().map(|(_, weight)| weight).sum::<f64>();
            out.extend((0..self.value_width).map(|d| {
                let value = |slot: usize| f64::from(data.values[cached(slot) * self.value_width + d]);
                weights.iter().map(|(slot, weight)| weight * value(*slot)).sum::<f64>() / total
            }));
        }
        out
    }

    fn run(&self, data: &Data, pool: &Pool, kv_type: KvType, batch: usize) -> Vec<f32> {
        let cancel = CancelToken::default();
        let lease = pool.lease(&cancel).unwrap();
        let shape =
            PageShape { kv_type, heads: self.kv_heads, key_width: self.key_width, value_width: self.value_width };
        let (key_row, value_row) = (self.kv_heads * self.key_width, self.kv_heads * self.value_width);
        let rows = data.keys.chunks(PAGE * key_row).zip(data.values.chunks(PAGE * value_row));
        let first_page = self.visible(0).start / PAGE;
        let pages: Vec<_> = rows
            .skip(first_page)
            .map(|(keys, values)| {
                let mut page = shape.new_page();
                // What an earlier request left in the unused slots must not matter.
                shape.write(&lease, &mut page, 0, &vec![f32::NAN; PAGE * key_row], &vec![f32::NAN; PAGE * value_row]);
                shape.write(&lease, &mut page, 0, &keys[..key_row], &values[..value_row]);
                shape.write(&lease, &mut page, 1, &keys[key_row..], &values[value_row..]);
                Arc::new(page)
            })
            .collect();
        let mut out = vec![f32::NAN; self.tokens * self.heads * self.value_width];
        let mut partials = Partials::default();
        let batches = data.queries.chunks(batch * self.heads * self.key_width);
        for (index, (queries, out)) in batches.zip(out.chunks_mut(batch * self.heads * self.value_width)).enumerate() {
            let visible = &|token| self.visible(index * batch + token);
            Attention { shape, pages: &pages, first_page, heads: self.heads, scale: self.scale(), visible, queries }
                .run_with_sinks(&lease, &mut partials, self.sinks, out);
        }
        out
    }
}

#[test]
fn every_instruction_set_meets_the_reference() {
    for case in CASES {
        let data = case.data();
        let expected = case.reference(&data);
        // Half a step of the stored type, relative to the largest value.
        for (kv_type, rounding) in [(KvType::F16, 1.0 / 2048.0), (KvType::Q8_0, 1.0 / 254.0)] {
            // A score's error has a deviation below 3 roundings, and moves a result by at most twice as much.
            let tolerance = 8.0 * rounding * f64::from(case.magnitude);
            for isa in Isa::available() {
                let got = case.run(&data, &Pool::for_tests(2, isa), kv_type, case.tokens);
                let close = got.iter().zip(&expected).all(|(got, want)| (f64::from(*got) - want).abs() <= tolerance);
                assert!(close, "{isa:?} {kv_type:?} {case:?}");
            }
        }
    }
}

#[test]
fn batch_size_and_thread_count_do_not_change_a_bit() {
    for case in CASES {
        let data = case.data();
        for isa in Isa::available() {
            for kv_type in [KvType::F16, KvType::Q8_0] {
                let whole = case.run(&data, &Pool::for_tests(1, isa), kv_type, case.tokens);
                for batch in [1, 5] {
                    let apart = case.run(&data, &Pool::for_tests(2, isa), kv_type, batch);
                    assert!(whole == apart, "{isa:?} {kv_type:?} {case:?}");
                }
            }
        }
    }
}

#[test]
fn bytes_keep_the_small_channels_of_a_key_that_has_an_outlier() {
    let case = Case { past: 100, tokens: 4, key_width: 128, ..PLAIN };
    let mut data = case.data();
    // With a scale for this channel, the others would round to a few steps.
    data.keys.iter_mut().step_by(case.key_width).for_each(|value| *value = 30.0);
    data.queries.iter_mut().step_by(case.key_width).for_each(|value| *value = 0.0);
    let expected = case.reference(&data);
    for isa in Isa::available() {
        let got = case.run(&data, &Pool::for_tests(1, isa), KvType::Q8_0, case.tokens);
        let worst = got.iter().zip(&expected).map(|(got, want)| (f64::from(*got) - want).abs()).fold(0.0, f64::max);
        assert!(worst < 0.05, "{isa:?}: {worst}");
    }
}

#[test]
fn a_nan_reaches_the_queries_that_see_it() {
    let case = Case { past: 70, heads: 1, kv_heads: 1, ..PLAIN };
    let parts: [fn(&mut Data) -> &mut Vec<f32>; 3] =
        [|data| &mut data.queries, |data| &mut data.keys, |data| &mut data.values];
    for (index, part) in parts.into_iter().enumerate() {
        let mut data = case.data();
        part(&mut data)[5] = f32::NAN;
        for isa in Isa::available() {
            for kv_type in [KvType::F16, KvType::Q8_0] {
                let got = case.run(&data, &Pool::for_tests(1, isa), kv_type, 1);
                assert!(got.iter().all(|value| value.is_nan()), "{isa:?} {kv_type:?} in part {index}");
            }
        }
    }
}

#[test]
fn an_erased_slot_is_as_if_never_written() {
    let pool = Pool::for_tests(1, Isa::best());
    let cancel = CancelToken::default();
    let lease = pool.lease(&cancel).unwrap();
    let data = Case { tokens: PAGE, ..PLAIN }.data();
    for kv_type in [KvType::F16, KvType::Q8_0] {
        let shape = PageShape { kv_type, heads: 2, key_width: 32, value_width: 32 };
        let (mut erased, mut short) = (shape.new_page(), shape.new_page());
        shape.write(&lease, &mut erased, 0, &data.keys, &data.values);
        shape.erase_from(&mut erased, 5);
        shape.write(&lease, &mut short, 0, &data.keys[..5 * 64], &data.values[..5 * 64]);
        assert!(erased.bytes() == short.bytes(), "{kv_type:?}");
    }
}
