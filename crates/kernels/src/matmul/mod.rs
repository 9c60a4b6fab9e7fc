//! Matmuls of a batch of inputs with weight matrices in any of the file's types.
#![allow(unsafe_code, reason = "tasks write different columns of the same output rows")]

mod float;
mod formats;
mod gemm;
mod gemv;
mod matrix;
mod rows;
mod staging;

use std::ops::Range;

use promptd_gguf::quant::DType;

use super::pool::Columns;
use super::simd::{Simd, with_simd};
use super::{Input, Lease, MAX_BATCH};
use formats::with_format;
use gemv::Lanes;
use matrix::BAND;
pub use matrix::{MAX_COLUMNS, Matrix};
use staging::Form;
pub use staging::Staging;

/// The most matmuls that share one job, and so one barrier.
const MAX_MATMULS: usize = 4;

/// Multiplies `input` by each matrix, and writes a row of results for each token to the slice beside it.
pub fn matmul<'a>(
    lease: &Lease<'_>,
    staging: &mut Staging,
    input: &Input<'_>,
    matmuls: impl IntoIterator<Item = (&'a Matrix, &'a mut [f32])>,
) {
    assert!((1..=MAX_BATCH).contains(&input.tokens()));
    let matmuls = &mut matmuls.into_iter();
    with_simd!(lease.isa(), |s| matmul_with(s, lease, staging, input, matmuls));
}

/// For one token, computes only the bands that hold some rising `rows`. The other results are zero.
pub fn matmul_rows(
    lease: &Lease<'_>,
    staging: &mut Staging,
    input: &Input<'_>,
    matrix: &Matrix,
    rows: &[u32],
    out: &mut [f32],
) {
    assert!(input.tokens() == 1 && matrix.columns() == input.width() && out.len() == matrix.rows());
    assert!(rows.is_sorted(), "two tasks would share a band");
    out.fill(0.0);
    let matmul = Matmul { matrix, out: Columns::new(out), tasks: 0..rows.len() };
    with_simd!(lease.isa(), |s| matmul.run_rows(s, lease, staging, input, rows));
}

fn matmul_with<'a, S: Simd>(
    s: S,
    lease: &Lease<'_>,
    staging: &mut Staging,
    input: &Input<'_>,
    matmuls: &mut dyn Iterator<Item = (&'a Matrix, &'a mut [f32])>,
) {
    let mut matmuls = matmuls.peekable();
    let mut staged = None;
    // Enough bands for whole tiles. More would share the inputs further, but leave fewer tasks to balance.
    let bands_per_task = if input.tokens() <= gemv::MAX_TOKENS { 1 } else { S::TILE_VECTORS };
    while let Some(form) = matmuls.peek().map(|(matrix, _)| Form::of::<S>(matrix.dtype())) {
        if staged.replace(form) != Some(form) {
            staging.fill(s, lease, input, form);
        }
        let mut tasks = 0;
        let job: [_; MAX_MATMULS] = std::array::from_fn(|_| {
            let (matrix, out) = matmuls.next_if(|(matrix, _)| Form::of::<S>(matrix.dtype()) == form)?;
            assert!(matrix.columns() == input.width() && out.len() == input.tokens() * matrix.rows());
            let first_task = tasks;
            tasks += matrix.bands().div_ceil(bands_per_task);
            Some(Matmul { matrix, out: Columns::new(out), tasks: first_task..tasks })
        });
        let staging = &*staging;
        lease.run(tasks, |task, scratch| {
            for matmul in job.iter().flatten().filter(|matmul| matmul.tasks.contains(&task)) {
                let first = (task - matmul.tasks.start) * bands_per_task;
                let bands = first..matmul.matrix.bands().min(first + bands_per_task);
                matmul.run(s, bands, &|vector| Lanes::streaming(s, matmul.matrix, vector), staging, scratch);
            }
        });
    }
}

struct Matmul<'a> {
    matrix: &'a Matrix,
    out: Columns<'a, f32>,
    tasks: Range<usize>,
}

impl Matmul<'_> {
    fn run_rows<S: Simd>(&self, s: S, lease: &Lease<'_>, staging: &mut Staging, input: &Input<'_>, rows: &[u32]) {
        staging.fill(s, lease, input, Form::of::<S>(self.matrix.dtype()));
        let staging = &*staging;
        let band = |task: usize| rows[task] as usize / BAND;
        lease.run(self.tasks.len(), |task, scratch| {
            if band(task) < self.matrix.bands() && (task == 0 || band(task - 1) < band(task)) {
                self.run(s, band(task)..band(task) + 1, &Lanes::adjacent::<S>, staging, scratch);
            }
        });
    }

    /// For a few tokens, `order` says which rows the vectors of the bands stand for.
    fn run<S: Simd>(
        &self,
        s: S,
        bands: Range<usize>,
        order: &dyn Fn(usize) -> Lanes,
        staging: &Staging,
        scratch: &mut [f32],
    ) {
        let dtype = self.matrix.dtype();
        let tokens = staging.tokens();
        if Form::of::<S>(dtype) == Form::Floats {
            let (results, scratch) = scratch.split_at_mut(tokens * BAND);
            for index in bands {
                float::band(s, dtype, self.matrix.band(index), staging.floats(), scratch, results);
                for (token, results) in results.chunks_exact(BAND).enumerate() {
                    self.write(token, index * BAND, results);
                }
            }
        } else if tokens > gemv::MAX_TOKENS {
            let task = gemm::Task { matrix: self.matrix, bands, tokens };
            let emit = |token, row, results: &[f32]| self.write(token, row, results);
            with_format!(dtype, |format| task.run(s, format, staging.groups(), scratch, emit), ());
        } else {
            let results = &mut scratch[..tokens * S::LANES];
            for lanes in (bands.start * BAND / S::LANES..bands.end * BAND / S::LANES).map(order) {
                let sums = bytemuck::cast_slice_mut(results);
                with_format!(dtype, |format| gemv::vector(s, format, self.matrix, lanes, staging.groups(), sums), ());
                for (token, results) in results.chunks_exact(S::LANES).enumerate() {
                    for (lane, result) in results.iter().enumerate() {
                        self.write(token, lanes.first + lane * lanes.step, &[*result]);
                    }
                }
            }
        }
    }

    /// Drops the results of the rows that only pad the last band.
    #[inline(always)]
    fn write(&self, token: usize, row: usize, results: &[f32]) {
        let rows = self.matrix.rows();
        // SAFETY: each row of the matrix, and so each column of the output, belongs to one task.
        let out = |len: usize| unsafe { self.out.part(token * rows + row, len) };
        // This length is a constant, so the usual copy needs no call.
        if row + results.len() <= rows {
            out(results.len()).copy_from_slice(results);
        } else if row < rows {
            out(rows - row).copy_from_slice(&results[..rows - row]);
        }
    }
}
