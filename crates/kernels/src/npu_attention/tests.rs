//! Every instruction set against plain loops, with an NPU that is played by more of them.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use promptd_util::CancelToken;

use super::*;
use crate::attention::{Attention, KvType, PAGE, PageShape};
use crate::bidirectional::KvBuffer;
use crate::{Lease, Pool};

fn with_each_isa(test: impl Fn(&Lease<'_>)) {
    for isa in Isa::available() {
        println!("{}", isa.name());
        test(&Pool::for_tests(2, isa).lease(&CancelToken::default()).unwrap());
    }
}

/// The first `rows` of C, from the layouts as the vendor documents them. The others are NaN.
fn multiply(a: &[f16], b: &[f16], rows: usize, k: usize, n: usize) -> Vec<f32> {
    let line =
        |matrix: &[f16], index: &dyn Fn(usize) -> usize| Vec::from_iter((0..k).map(|i| matrix[index(i)].to_f32()));
    let a = Vec::from_iter((0..rows).map(|row| line(a, &|i| (i / 8 * BLOCK_ROWS + row) * 8 + i % 8)));
    let mut c = vec![f32::NAN; BLOCK_ROWS * n];
    for column in 0..n {
        let b = line(b, &|i| ((column / 16 * (k / 32) + i / 32) * 16 + column % 16) * 32 + i % 32);
        for (row, a) in a.iter().enumerate() {
            c[(column / 4 * BLOCK_ROWS + row) * 4 + column % 4] = a.iter().zip(&b).map(|(a, b)| a * b).sum();
        }
    }
    c
}

#[derive(Debug, PartialEq)]
enum Stop {
    NotFinite,
    Scores,
    Values,
}

/// `spoil` gets the number of each matmul in a block, and its result.
fn attend(lease: &Lease<'_>, op: &dyn AttentionOp, spoil: impl Fn(usize, &mut [f32])) -> Result<Vec<f32>, Stop> {
    let shape = op.shape();
    let (key_stride, value_stride) = (shape.key_stride(), shape.value_stride());
    let [mut queries, mut keys, mut weights, mut values] =
        [BLOCK_ROWS * key_stride, key_stride * BLOCK_KEYS, BLOCK_ROWS * BLOCK_KEYS, BLOCK_KEYS * value_stride]
            .map(|len| vec![f32::from_bits(0x7e00_7e00); len / 2]);
    let (mut kv, mut rows, mut totals) = (KvBlock::new(&shape), QueryBlock::default(), Totals::default());
    let mut out = vec![f32::NAN; op.tokens() * shape.heads * shape.value_width];
    totals.begin(op);
    for block in blocks(op) {
        kv.pack(lease, op, &block, cast_slice_mut(&mut keys), cast_slice_mut(&mut values)).or(Err(Stop::NotFinite))?;
        rows.pack(lease, op, &block, &kv, cast_slice_mut(&mut queries)).or(Err(Stop::NotFinite))?;
        let mut scores = multiply(cast_slice(&queries), cast_slice(&keys), block.rows.len(), key_stride, BLOCK_KEYS);
        spoil(0, &mut scores);
        rows.softmax(lease, &kv, cast_slice(&scores), cast_slice_mut(&mut weights)).or(Err(Stop::Scores))?;
        let mut mixed = multiply(cast_slice(&weights), cast_slice(&values), block.rows.len(), BLOCK_KEYS, value_stride);
        spoil(1, &mut mixed);
        totals.merge(lease, &rows, &kv, cast_slice(&mixed), &mut out).or(Err(Stop::Values))?;
    }
    Ok(out)
}

/// The last tokens of a sequence.
#[derive(Clone)]
struct Case {
    shape: HeadShape,
    slots: usize,
    window: usize,
    queries: Vec<f32>,
    keys: Vec<f32>,
    values: Vec<f32>,
}

impl Case {
    /// Keys are `size` times, and values `size` squared times, as large as usual. The scores stay the same.
    fn new(
        [heads, kv_heads, key_width, value_width]: [usize; 4],
        [tokens, slots, window]: [usize; 3],
        size: f32,
    ) -> Self {
        let mut rng = fastrand::Rng::with_seed(slots as u64);
        let mut noise = |len, size| Vec::from_iter((0..len).map(|_| size * (4.0 * rng.f32() - 2.0)));
        Self {
            shape: HeadShape { heads, kv_heads, key_width, value_width },
            slots,
            window,
            queries: noise(tokens * heads * key_width, 1.0 / size),
            keys: noise(slots * kv_heads * key_width, size),
            values: noise(slots * kv_heads * value_width, size * size),
        }
    }

    fn visible(&self, token: usize) -> Range<usize> {
        let end = self.slots - self.queries.len() / (self.shape.heads * self.shape.key_width) + token + 1;
        end.saturating_sub(self.window)..end
    }

    fn paged(&self, lease: &Lease<'_>, kv_type: KvType, spoil: impl Fn(usize, &mut [f32])) -> Result<Vec<f32>, Stop> {
        let HeadShape { heads, kv_heads, key_width, value_width } = self.shape;
        let shape = PageShape { kv_type, heads: kv_heads, key_width, value_width };
        let first_page = self.visible(0).start / PAGE;
        let page = |(keys, values)| {
            let mut page = shape.new_page();
            shape.write(lease, &mut page, 0, keys, values);
            Arc::new(page)
        };
        let rows = self.keys.chunks(PAGE * kv_heads * key_width).zip(self.values.chunks(PAGE * kv_heads * value_width));
        let pages = &Vec::from_iter(rows.skip(first_page).map(page));
        let (scale, visible) = ((key_width as f32).sqrt().recip(), &|token| self.visible(token));
        attend(lease, &Attention { shape, pages, first_page, heads, scale, visible, queries: &self.queries }, spoil)
    }

    /// The largest error of any row, as a share of the row's length.
    fn error(&self, found: &[f32], visible: impl Fn(usize) -> Range<usize>) -> f64 {
        let HeadShape { heads, kv_heads, key_width, value_width } = self.shape;
        let row = |(place, (query, found)): (usize, (&[f32], &[f32]))| {
            let mut exact = vec![0.0; value_width];
            let mut total = 0.0;
            for slot in visible(place / heads) {
                let at = slot * kv_heads + place % heads / self.shape.group();
                let score: f64 = query.iter().zip(&self.keys[at * key_width..]).map(|(q, k)| f64::from(q * k)).sum();
                let weight = (score / (key_width as f64).sqrt()).exp();
                total += weight;
                exact.iter_mut().zip(&self.values[at * value_width..]).for_each(|(sum, v)| *sum += weight * *v as f64);
            }
            let squares: f64 =
                exact.iter().zip(found).map(|(exact, found)| (exact - total * *found as f64).powi(2)).sum();
            (squares / exact.iter().map(|exact| exact * exact).sum::<f64>()).sqrt()
        };
        let errors = self.queries.chunks(key_width).zip(found.chunks(value_width)).enumerate().map(row);
        errors.max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap()
    }
}

/// Queries, keys, weights and values are each rounded to 11 bits, and a score's error counts as often as the score is large.
const HALF_ERROR: f64 = 8.0 / 2048.0;

#[test]
fn causal_and_windowed_attention_is_as_close_as_halves_allow_at_any_size_of_operand() {
    let cases = [
        ([1, 1, 32, 32], [1, 1, usize::MAX], 1.0),
        ([6, 2, 40, 24], [7, 530, usize::MAX], 1.0),
        ([3, 1, 16, 16], [90, 90, usize::MAX], 300_000.0),
        ([1, 1, 16, 16], [21, 700, 450], 0.05),
        ([2, 2, 16, 16], [19, 590, 5], 1.0),
    ];
    with_each_isa(|lease| {
        for (shape, sizes, size) in cases {
            let case = Case::new(shape, sizes, size);
            let error = case.error(&case.paged(lease, KvType::F16, |_, _| {}).unwrap(), |token| case.visible(token));
            assert!(error < HALF_ERROR, "{shape:?} {sizes:?}: {error}");
        }
    });
}

#[test]
fn pages_of_bytes_and_an_encoders_buffer_are_read_rightly() {
    with_each_isa(|lease| {
        for width in [24, 64] {
            let case = Case::new([2, 2, width, width], [5, 130, usize::MAX], 1.0);
            // The same, for keys and values of 8 bits.
            let error = case.error(&case.paged(lease, KvType::Q8_0, |_, _| {}).unwrap(), |token| case.visible(token));
            assert!(error < 8.0 / 256.0, "{error}");

            let mut kv = KvBuffer::new(2, width, 200);
            kv.write(lease, 0, &case.keys, &case.values);
            let error = case.error(&attend(lease, &kv.op(&case.queries), |_, _| {}).unwrap(), |_| 0..130);
            assert!(error < HALF_ERROR, "{error}");
        }
    });
}

#[test]
fn one_result_that_is_a_hundredth_of_the_largest_off_is_caught_and_so_are_the_realistic_faults() {
    type Fault<'a> = &'a dyn Fn(&mut [f32]);
    let case = Case::new([2, 1, 32, 32], [3, 512, usize::MAX], 1.0);
    let nudge =
        |at: usize| move |c: &mut [f32]| c[at] += 0.01 * c.iter().fold(0.0, |peak, value| value.abs().max(peak));
    let faults: [(&str, Fault<'_>); 7] = [
        ("the first", &nudge(0)),
        ("one in the last row", &nudge((7 * BLOCK_ROWS + 5) * 4 + 3)),
        ("all zeros", &|c| c.fill(0.0)),
        ("a NaN", &|c| c[9] = f32::NAN),
        ("an infinity", &|c| c[9] = f32::NEG_INFINITY),
        ("two columns exchanged", &|c| c.swap(1, 2)),
        ("two rows exchanged", &|c| c.chunks_mut(4 * BLOCK_ROWS).for_each(|rows| rows[..8].rotate_left(4))),
    ];
    with_each_isa(|lease| {
        for (name, fault) in faults {
            for (spoilt, stop) in [(0, Stop::Scores), (1, Stop::Values)] {
                let spoil = |matmul, c: &mut [f32]| {
                    if matmul == spoilt {
                        fault(c)
                    }
                };
                assert_eq!(case.paged(lease, KvType::F16, spoil), Err(stop), "{name}");
            }
        }
    });
}

#[test]
fn an_operand_that_is_not_finite_is_declined_unless_no_token_sees_it() {
    let clean = Case::new([1, 1, 16, 16], [2, 40, 10], 1.0);
    let operands: [fn(&mut Case) -> &mut Vec<f32>; 3] = [|it| &mut it.queries, |it| &mut it.keys, |it| &mut it.values];
    with_each_isa(|lease| {
        let run = |case: &Case| case.paged(lease, KvType::F16, |_, _| {});
        for (index, operand) in operands.iter().enumerate() {
            let mut case = clean.clone();
            *operand(&mut case).last_mut().unwrap() = f32::NAN;
            assert_eq!(run(&case), Err(Stop::NotFinite), "{index}");
        }
        let mut case = clean.clone();
        (case.keys[0], case.values[20]) = (f32::NAN, f32::INFINITY);
        assert_eq!(run(&case), run(&clean));
    });
}
