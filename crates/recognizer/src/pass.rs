//! The layers that both architectures are made of, and the pass that runs them on any number of rows.

use promptd_kernels::vector::{Activation, LayerNorm, add, add_biased, for_each_row, mean_layer_norm};
use promptd_kernels::{Cancelled, Input, Lease, MAX_BATCH};
use promptd_model::linear::{HiddenLayer, Linear, Mlp, Weight};
use promptd_model::native::{LoadError, ModelFile};

/// PyTorch's, for LayerNorm and batch norm alike.
pub const EPSILON: f32 = 1e-5;

pub const MAX_WIDTH: usize = 1 << 14;
pub const MAX_VOCABULARY: usize = 1 << 20;

/// Whether an NPU is offered a weight. Only those that meet many rows at once gain from it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Any,
    Cpu,
}

pub struct Dense {
    pub weight: Weight,
    /// Zeros, if the file has none.
    pub bias: Vec<f32>,
    has_bias: bool,
}

impl Dense {
    /// `{name}.weight`, which takes `columns` values to `rows`, and any `{name}.bias`.
    pub fn load(
        file: &mut ModelFile<'_>,
        name: &str,
        [columns, rows]: [usize; 2],
        place: Place,
    ) -> Result<Self, LoadError> {
        Self::named(file, [&format!("{name}.weight"), &format!("{name}.bias")], [columns, rows], place)
    }

    pub fn named(
        file: &mut ModelFile<'_>,
        [weight, bias]: [&str; 2],
        [columns, rows]: [usize; 2],
        place: Place,
    ) -> Result<Self, LoadError> {
        let weight = file.weight(weight, rows, columns)?;
        if place == Place::Cpu {
            file.needs.weights.keep_on_cpu(&[&weight]);
        }
        let bias = file.optional_vector(bias, rows)?;
        Ok(Self { weight, has_bias: bias.is_some(), bias: bias.unwrap_or_else(|| vec![0.0; rows]) })
    }

    /// Square ones that share an input, by their letters: `{name}.q_proj` and so on.
    pub fn projections<const N: usize>(
        file: &mut ModelFile<'_>,
        name: &str,
        letters: [char; N],
        place: Place,
    ) -> Result<[Self; N], LoadError> {
        let square = [file.needs.width; 2];
        let all = letters.iter().map(|letter| Self::load(file, &format!("{name}.{letter}_proj"), square, place));
        let all = all.collect::<Result<Vec<_>, _>>()?;
        if place == Place::Any {
            file.needs.weights.share_input(&Vec::from_iter(all.iter().map(|dense| &dense.weight)));
        }
        Ok(all.try_into().unwrap_or_else(|_| unreachable!("there is one for each letter")))
    }

    /// The width of a result.
    pub fn rows(&self) -> usize {
        self.weight.rows()
    }
}

pub fn layer_norm(file: &mut ModelFile<'_>, name: &str) -> Result<LayerNorm, LoadError> {
    let width = file.needs.width;
    let weight = file.vector(&format!("{name}.weight"), width)?;
    Ok(LayerNorm { weight, bias: file.vector(&format!("{name}.bias"), width)?, epsilon: EPSILON })
}

/// The count of heads under `key`, each of a width that is a multiple of `step` and at most `widest`.
pub fn heads(file: &ModelFile<'_>, key: &str, step: usize, widest: usize) -> Result<usize, LoadError> {
    let (width, heads) = (file.needs.width, file.size(key, promptd_kernels::attention::MAX_HEADS)?);
    if width.is_multiple_of(heads * step) && width / heads <= widest {
        return Ok(heads);
    }
    Err(file.bad_value(key, heads, format!("such that a head's width is a multiple of {step} up to {widest}")))
}

/// A pre-normed residual MLP.
pub struct FeedForward {
    pub norm: LayerNorm,
    pub up: Dense,
    pub down: Dense,
    pub activation: Activation,
    /// The factor on its result.
    pub share: f32,
}

pub struct Pass<'a> {
    pub lease: Lease<'a>,
    pub linear: &'a mut Linear,
    /// These two have a row for each of a batch.
    update: Vec<f32>,
    hidden: Vec<f32>,
}

impl<'a> Pass<'a> {
    pub fn new(lease: Lease<'a>, linear: &'a mut Linear) -> Self {
        Self { lease, linear, update: Vec::new(), hidden: Vec::new() }
    }

    /// The floats of its own buffers, for feed-forward blocks of these sizes.
    pub fn floats(width: usize, hidden: usize) -> usize {
        MAX_BATCH * (width + hidden)
    }

    pub fn begin_window(&mut self) {
        self.linear.begin_batch();
    }

    /// Takes `rows` through any `norm`, and then through each layer into the slice beside it.
    pub fn project<const N: usize>(
        &mut self,
        rows: &[f32],
        norm: Option<&LayerNorm>,
        mut layers: [(&Dense, &mut [f32]); N],
    ) -> Result<(), Cancelled> {
        let width = layers[0].0.weight.columns();
        for (batch, rows) in rows.chunks(MAX_BATCH * width).enumerate() {
            self.lease.yield_point()?;
            let input = norm.map_or(Input::plain(rows, width), |norm| Input::layer_norm(rows, norm, width));
            let biases = layers.each_ref().map(|(dense, _)| *dense).map(|dense| dense.has_bias.then_some(&dense.bias));
            let mut matmuls = layers.each_mut().map(|(dense, out)| {
                (&dense.weight, &mut out[batch * MAX_BATCH * dense.rows()..][..input.tokens() * dense.rows()])
            });
            self.linear.apply(&self.lease, input, &mut matmuls);
            for (out, bias) in matmuls.into_iter().zip(biases).filter_map(|((_, out), bias)| Some((out, bias?))) {
                for_each_row(&self.lease, out, bias.len(), |_, row| add(row, bias));
            }
        }
        Ok(())
    }

    /// The same for one layer and no norm, into a new buffer.
    pub fn projected(&mut self, rows: &[f32], dense: &Dense) -> Result<Vec<f32>, Cancelled> {
        let mut out = vec![0.0; rows.len() / dense.weight.columns() * dense.rows()];
        self.project(rows, None, [(dense, &mut out)]).map(|()| out)
    }

    /// Adds what a square layer makes of `rows` into the `residual`.
    pub fn add_projected(&mut self, residual: &mut [f32], rows: &[f32], dense: &Dense) -> Result<(), Cancelled> {
        let width = dense.rows();
        for (residual, rows) in residual.chunks_mut(MAX_BATCH * width).zip(rows.chunks(MAX_BATCH * width)) {
            self.lease.yield_point()?;
            let update = room(&mut self.update, rows.len());
            self.linear.apply(&self.lease, Input::plain(rows, width), &mut [(&dense.weight, update)]);
            add_biased(&self.lease, residual, update, &dense.bias);
        }
        Ok(())
    }

    pub fn feed_forward(&mut self, residual: &mut [f32], block: &FeedForward) -> Result<(), Cancelled> {
        let FeedForward { norm, up, down, activation, share } = block;
        let width = down.rows();
        let hidden = HiddenLayer::Biased { up: &up.weight, bias: &up.bias };
        let mlp = Mlp { activation: *activation, hidden, down: &down.weight };
        for rows in residual.chunks_mut(MAX_BATCH * width) {
            self.lease.yield_point()?;
            let update = room(&mut self.update, rows.len());
            let hidden = room(&mut self.hidden, rows.len() / width * up.rows());
            self.linear.feed_forward(
                &self.lease,
                Input::layer_norm(rows, norm, width),
                &mlp,
                [hidden, &mut []],
                update,
            );
            for_each_row(&self.lease, rows, width, |index, row| {
                for ((sum, value), bias) in row.iter_mut().zip(&update[index * width..]).zip(&down.bias) {
                    *sum += share * (value + bias);
                }
            });
        }
        Ok(())
    }

    /// In place. `spare` has the same length, and is overwritten.
    pub fn normalize(&self, rows: &mut Vec<f32>, norm: &LayerNorm, spare: &mut Vec<f32>) {
        mean_layer_norm(&self.lease, rows, norm, spare);
        std::mem::swap(rows, spare);
    }
}

/// The first `len` values of a buffer that only grows.
fn room(buffer: &mut Vec<f32>, len: usize) -> &mut [f32] {
    buffer.resize(len.max(buffer.len()), 0.0);
    &mut buffer[..len]
}
