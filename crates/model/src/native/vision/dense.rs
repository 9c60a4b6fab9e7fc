//! An encoder's weights. They meet a thousand patches at a time, so F16 and BF16 are quantised to Q8_0, whose matmuls
//! are several times as fast. Weights in F32 are used as they are.

use promptd_gguf::quant::{DType, quantize};
use promptd_kernels::Matrix;
use promptd_kernels::vector::LayerNorm;

use super::sizes::Sizes;
use crate::linear::{Shape, Weight};
use crate::native::LoadError;
use crate::native::file::{ModelFile, Part};

/// The values in a Q8_0 block.
pub const BLOCK: usize = DType::Q8_0.block_len();

pub struct Dense {
    pub weight: Weight,
    pub bias: Vec<f32>,
}

impl Dense {
    pub fn load(file: &mut ModelFile<'_>, name: &str, rows: usize, columns: usize) -> Result<Self, LoadError> {
        Self::padded(file, name, Shape { n: rows, k: columns }, Shape { n: rows, k: columns })
    }

    /// With zeros around it up to the shape `target`.
    pub fn padded(file: &mut ModelFile<'_>, name: &str, stored: Shape, target: Shape) -> Result<Self, LoadError> {
        let rows = stored.n;
        let [weight, bias] = ["weight", "bias"].map(|kind| Part::whole(format!("{name}.{kind}"), rows));
        Self::of_parts(file, [&weight, &bias], stored.k, target)
    }

    pub fn of_parts(
        file: &mut ModelFile<'_>,
        [weight, bias]: [&Part; 2],
        columns: usize,
        target: Shape,
    ) -> Result<Self, LoadError> {
        let weight = narrowed(file, weight, columns, target)?;
        let mut bias = file.vector(&bias.tensor, bias.of)?[bias.rows.clone()].to_vec();
        bias.resize(target.n, 0.0);
        Ok(Self { weight, bias })
    }
}

pub fn narrowed(file: &mut ModelFile<'_>, part: &Part, columns: usize, target: Shape) -> Result<Weight, LoadError> {
    let stored = file.matrix(&part.tensor, &[columns, part.of], part.rows.clone())?;
    let narrows = matches!(stored.dtype(), DType::F16 | DType::BF16) && columns.is_multiple_of(BLOCK);
    let grows = (stored.rows(), columns) != (target.n, target.k);
    if !grows && !narrows {
        return file.part(part, columns);
    }
    let dtype = if target.k.is_multiple_of(BLOCK) { DType::Q8_0 } else { DType::F32 };
    let weight = file.remade(&part.tensor, dtype, target, move |bytes| copy_rows(&stored, dtype, target, bytes));
    file.needs.weights.add(&weight);
    Ok(weight)
}

fn copy_rows(stored: &Matrix, dtype: DType, shape: Shape, bytes: &mut Vec<u8>) {
    let mut values = vec![0.0; shape.k];
    for row in 0..stored.rows() {
        stored.read_row(row, &mut values[..stored.columns()]);
        quantize(dtype, &values, bytes);
    }
    bytes.resize(shape.n * dtype.bytes(shape.k), 0);
}

pub fn layer_norm(file: &mut ModelFile<'_>, sizes: &Sizes, name: &str, len: usize) -> Result<LayerNorm, LoadError> {
    let weight = file.vector(&format!("{name}.weight"), len)?;
    Ok(LayerNorm { weight, bias: file.vector(&format!("{name}.bias"), len)?, epsilon: sizes.epsilon })
}
