//! The linear op: an architecture hands over an input and weights, and never learns where they ran.

use crate::cpu::matmul::{Staging, multiply};
use crate::cpu::{Input, Lease, Matrix};

/// A matrix that inputs are multiplied by. The CPU can always do so from the mapped file.
#[derive(Clone)]
pub struct Weight {
    matrix: Matrix,
}

impl Weight {
    pub fn new(matrix: Matrix) -> Self {
        Self { matrix }
    }

    /// The width of a result.
    pub fn rows(&self) -> usize {
        self.matrix.rows()
    }

    /// The width of an input.
    pub fn columns(&self) -> usize {
        self.matrix.columns()
    }
}

/// One decoder's means of running products.
pub struct Linear {
    staging: Staging,
}

impl Linear {
    pub fn new(widest_input: usize) -> Self {
        Self { staging: Staging::new(widest_input) }
    }

    pub fn working_bytes(widest_input: usize) -> usize {
        Staging::bytes(widest_input)
    }

    /// Multiplies `input` by each weight. The slice beside a weight gets a row of results for each token.
    ///
    /// The outputs cannot overlap the input, so a result that turns out wrong can always be made again.
    pub fn apply(&mut self, lease: &Lease<'_>, input: Input<'_>, products: &mut [(&Weight, &mut [f32])]) {
        multiply(
            lease,
            &mut self.staging,
            &input,
            products.iter_mut().map(|(weight, out)| (&weight.matrix, &mut **out)),
        );
    }
}
