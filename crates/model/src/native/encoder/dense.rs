//! An encoder's projections, with their biases and clamps.

use promptd_gguf::quant::{DType, quantize};
use promptd_kernels::vector::for_each_row;
use promptd_kernels::{Input, Lease, Matrix};

use crate::linear::{Linear, Shape, Weight};
use crate::native::LoadError;
use crate::native::file::{ModelFile, Part};

/// The values in a Q8_0 block.
pub const BLOCK: usize = DType::Q8_0.block_len();

pub struct Dense {
    pub weight: Weight,
    /// It may be empty.
    pub bias: Vec<f32>,
    clamps: Option<Clamps>,
}

/// The least and the greatest value that quantisation-aware training allowed.
struct Clamps {
    input: [f32; 2],
    output: [f32; 2],
}

impl Dense {
    /// `{name}.weight` as the file has it.
    pub fn load(file: &mut ModelFile<'_>, name: &str, shape: Shape) -> Result<Self, LoadError> {
        let part = Part::whole(format!("{name}.weight"), shape.n);
        let weight = file.part(&part, shape.k)?;
        Self::around(file, &part, weight)
    }

    /// The same [`narrowed`], and with zeros around it up to the shape `target`.
    pub fn narrowed(file: &mut ModelFile<'_>, name: &str, stored: Shape, target: Shape) -> Result<Self, LoadError> {
        let part = Part::whole(format!("{name}.weight"), stored.n);
        let weight = narrowed(file, &part, stored.k, target)?;
        Self::around(file, &part, weight)
    }

    /// Adds whatever else the file has of the `weight` that was made from `part`.
    pub fn around(file: &mut ModelFile<'_>, part: &Part, weight: Weight) -> Result<Self, LoadError> {
        let name = |end: &str| format!("{}{end}", part.tensor.trim_end_matches("weight"));
        let mut bias = file.optional_part(&Part { tensor: name("bias"), rows: part.rows.clone(), of: part.of })?;
        if let Some(bias) = &mut bias {
            bias.resize(weight.rows(), 0.0);
        }
        let is_clamped = ["input_min", "input_max", "output_min", "output_max"].iter().any(|end| file.has(&name(end)));
        let mut bounds = |side: &str| {
            let mut bound = |end: &str, default: f32| {
                Ok::<_, LoadError>(
                    file.optional_vector(&name(&format!("{side}_{end}")), 1)?.map_or(default, |it| it[0]),
                )
            };
            let bounds = [bound("min", f32::NEG_INFINITY)?, bound("max", f32::INFINITY)?];
            let reversed = || LoadError::Unsupported(format!("a {} above its maximum", name(&format!("{side}_min"))));
            (bounds[0] <= bounds[1]).then_some(bounds).ok_or_else(reversed)
        };
        let clamps =
            if is_clamped { Some(Clamps { input: bounds("input")?, output: bounds("output")? }) } else { None };
        Ok(Self { weight, bias: bias.unwrap_or_default(), clamps })
    }

    /// For an architecture in which it always has one.
    pub fn require_bias(&self) -> Result<(), LoadError> {
        let missing = || LoadError::MissingTensor(self.weight.name().replace(".weight", ".bias"));
        (!self.bias.is_empty()).then_some(()).ok_or_else(missing)
    }

    pub fn is_clamped(&self) -> bool {
        self.clamps.is_some()
    }

    /// The matmuls of some that share an input, without their biases. `spare` has room for the input if any is clamped.
    pub fn apply<const N: usize>(
        lease: &Lease<'_>,
        linear: &mut Linear,
        input: Input<'_>,
        spare: &mut [f32],
        matmuls: [(&Self, &mut [f32]); N],
    ) {
        if !matmuls.iter().any(|(dense, _)| dense.is_clamped()) {
            return linear.apply(lease, input, &mut matmuls.map(|(dense, out)| (&dense.weight, out)));
        }
        let spare = &mut spare[..input.tokens() * input.width()];
        let clamp = |rows: &mut [f32], width: usize, bounds: Option<[f32; 2]>| {
            if let Some([least, most]) = bounds {
                for_each_row(lease, rows, width, |_, row| row.iter_mut().for_each(|it| *it = it.clamp(least, most)));
            }
        };
        for (Self { weight, clamps, .. }, out) in matmuls {
            input.write(lease, spare);
            clamp(spare, weight.columns(), clamps.as_ref().map(|clamps| clamps.input));
            linear.apply(lease, Input::plain(spare, weight.columns()), &mut [(weight, &mut *out)]);
            clamp(out, weight.rows(), clamps.as_ref().map(|clamps| clamps.output));
        }
    }
}

/// A vision encoder's weight. It meets a thousand patches at a time, so F16 and BF16 are quantised to Q8_0, whose matmuls
/// are several times as fast. A weight in F32 is used as it is.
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
