//! The linear op: an architecture hands over an input and weights, and never learns where they ran.

mod catalogue;
mod offload;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

pub use catalogue::Catalogue;
pub use offload::{Offload, Tally, Target};

use crate::cpu::matmul::{Staging, multiply, multiply_rows};
use crate::cpu::{Input, Lease, Matrix};
use crate::npu::rknn::{MAX_PARTS, Shape};

/// A matrix that inputs are multiplied by. The CPU can always do so from the mapped file.
#[derive(Clone)]
pub struct Weight {
    /// Shared only with its clones.
    id: u64,
    name: Arc<str>,
    shape: Shape,
    matrix: Arc<LazyLock<Matrix, Box<dyn FnOnce() -> Matrix + Send>>>,
}

impl Weight {
    pub fn new(name: &str, matrix: Matrix) -> Self {
        Self::deferred(name, Shape { depth: matrix.columns(), width: matrix.rows() }, || matrix)
    }

    /// A weight that is not used as its file has it. It is made when first needed, so that planning reads no weights.
    pub fn deferred(name: &str, shape: Shape, make: impl FnOnce() -> Matrix + Send + 'static) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let (id, matrix) = (IDS.fetch_add(1, Ordering::Relaxed), Arc::new(LazyLock::new(Box::new(make) as Box<_>)));
        Self { id, name: name.into(), shape, matrix }
    }

    /// Makes a deferred weight now.
    pub fn prepare(&self) {
        self.matrix();
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The width of a result.
    pub fn rows(&self) -> usize {
        self.shape.width
    }

    /// The width of an input.
    pub fn columns(&self) -> usize {
        self.shape.depth
    }

    fn matrix(&self) -> &Matrix {
        &self.matrix
    }
}

/// One decoder's means of running products.
pub struct Linear {
    staging: Staging,
    offload: Option<Offload>,
}

impl Linear {
    pub fn new(widest_input: usize) -> Self {
        Self { staging: Staging::new(widest_input), offload: None }
    }

    pub fn working_bytes(widest_input: usize) -> usize {
        Staging::bytes(widest_input)
    }

    /// From now on, products go to the NPU whenever it is ready for them.
    pub fn offload(&mut self, offload: Offload) {
        self.offload = Some(offload);
    }

    /// An NPU comes into service only here, between batches.
    pub fn begin_batch(&mut self) {
        self.offload.iter_mut().for_each(Offload::begin_batch);
    }

    pub fn take_tally(&mut self) -> Tally {
        self.offload.as_mut().map(Offload::take_tally).unwrap_or_default()
    }

    /// Whether a batch of this size is too small for the NPU, if there is one.
    pub fn stays_on_cpu(&self, tokens: usize) -> bool {
        self.offload.as_ref().is_none_or(|offload| !offload.takes(tokens))
    }

    /// As [`apply`](Self::apply) for one token, when only some rising `rows` of the weight matter.
    pub fn apply_rows(&mut self, lease: &Lease<'_>, input: Input<'_>, weight: &Weight, rows: &[u32], out: &mut [f32]) {
        if self.stays_on_cpu(1) {
            multiply_rows(lease, &mut self.staging, &input, weight.matrix(), rows, out);
        } else {
            self.apply(lease, input, &mut [(weight, out)]);
        }
    }

    /// Multiplies `input` by each weight. The slice beside a weight gets a row of results for each token.
    ///
    /// The outputs cannot overlap the input, so a result that turns out wrong can always be made again.
    pub fn apply(&mut self, lease: &Lease<'_>, input: Input<'_>, products: &mut [(&Weight, &mut [f32])]) {
        for products in products.chunks_mut(MAX_PARTS) {
            let done = self.offload.as_mut().map_or(0, |offload| offload.apply(lease, &input, products));
            let rest = products.iter_mut().enumerate().filter(|(index, _)| done >> index & 1 == 0);
            multiply(lease, &mut self.staging, &input, rest.map(|(_, (weight, out))| (weight.matrix(), &mut **out)));
        }
    }
}
