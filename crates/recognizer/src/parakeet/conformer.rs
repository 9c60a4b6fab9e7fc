//! A conformer layer: attention and a convolution between two halves of a feed-forward block, and then a LayerNorm.

use promptd_kernels::Cancelled;
use promptd_kernels::convolution::{Filters, glu};
use promptd_kernels::relative::{PositionKeys, RelativeAttention};
use promptd_kernels::vector::{Activation, LayerNorm};
use promptd_model::native::{LoadError, ModelFile};

use crate::pass::{Dense, EPSILON, FeedForward, Pass, Place, layer_norm};

const MAX_TAPS: usize = 255;
const SINUSOID_BASE: f32 = 10_000.0;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
}

pub struct Layer {
    first_half: FeedForward,
    attention: Attention,
    convolution: Convolution,
    second_half: FeedForward,
    norm: LayerNorm,
}

struct Attention {
    heads: usize,
    norm: LayerNorm,
    projections: [Dense; 3],
    output: Dense,
    content_bias: Vec<f32>,
    position_bias: Vec<f32>,
    position: Dense,
    /// They do not depend on the audio, and would otherwise be a twelfth of its work.
    position_keys: PositionKeys,
}

struct Convolution {
    norm: LayerNorm,
    gated: Dense,
    /// With the batch norm folded in.
    depthwise: Filters,
    output: Dense,
}

/// Each has a row for each frame.
pub struct Buffers {
    pub residual: Vec<f32>,
    narrow: [Vec<f32>; 2],
    double: Vec<f32>,
}

impl Buffers {
    pub fn new(residual: Vec<f32>) -> Self {
        let len = residual.len();
        Self { residual, narrow: [vec![0.0; len], vec![0.0; len]], double: vec![0.0; 2 * len] }
    }

    pub fn floats(frames: usize, width: usize) -> usize {
        5 * frames * width
    }
}

impl Layer {
    pub fn load(file: &mut ModelFile<'_>, sizes: Sizes, layer: usize) -> Result<Self, LoadError> {
        let name = &format!("encoder.layers.{layer}");
        let Sizes { width, hidden, heads } = sizes;
        let half = |file: &mut ModelFile<'_>, half: usize| {
            Ok::<_, LoadError>(FeedForward {
                norm: layer_norm(file, &format!("{name}.norm_feed_forward{half}"))?,
                up: Dense::load(file, &format!("{name}.feed_forward{half}.linear1"), [width, hidden], Place::Any)?,
                down: Dense::load(file, &format!("{name}.feed_forward{half}.linear2"), [hidden, width], Place::Any)?,
                activation: Activation::Silu,
                share: 0.5,
            })
        };
        Ok(Self {
            first_half: half(file, 1)?,
            attention: Attention::load(file, name, heads)?,
            convolution: Convolution::load(file, name)?,
            second_half: half(file, 2)?,
            norm: layer_norm(file, &format!("{name}.norm_out"))?,
        })
    }

    pub fn forward(&self, pass: &mut Pass<'_>, buffers: &mut Buffers) -> Result<(), Cancelled> {
        pass.feed_forward(&mut buffers.residual, &self.first_half)?;
        self.attention.forward(pass, buffers)?;
        self.convolution.forward(pass, buffers)?;
        pass.feed_forward(&mut buffers.residual, &self.second_half)?;
        pass.normalize(&mut buffers.residual, &self.norm, &mut buffers.narrow[0]);
        Ok(())
    }
}

/// Makes the position keys of every layer serve `reach` frames.
pub fn extend_positions(layers: &mut [Layer], pass: &mut Pass<'_>, reach: usize) -> Result<(), Cancelled> {
    let mut sinusoids = None;
    for Layer { attention, .. } in layers.iter_mut().filter(|layer| layer.attention.position_keys.reach() < reach) {
        let width = attention.position.rows();
        let keys = pass.projected(sinusoids.get_or_insert_with(|| distances(reach, width)), &attention.position)?;
        attention.position_keys = PositionKeys::new(&pass.lease, &keys, width);
    }
    Ok(())
}

/// A row of interleaved sines and cosines for each distance, from `reach - 1` down to `1 - reach`.
fn distances(reach: usize, width: usize) -> Vec<f32> {
    let frequencies = Vec::from_iter((0..width).step_by(2).map(|at| SINUSOID_BASE.powf(-(at as f32) / width as f32)));
    let distances = (1..2 * reach).map(|row| reach as f32 - row as f32);
    let angles = distances.flat_map(|distance| frequencies.iter().map(move |frequency| distance * frequency));
    angles.flat_map(|angle| <[f32; 2]>::from(angle.sin_cos())).collect()
}

impl Attention {
    fn load(file: &mut ModelFile<'_>, layer: &str, heads: usize) -> Result<Self, LoadError> {
        let name = format!("{layer}.self_attn");
        let width = file.needs.width;
        Ok(Self {
            heads,
            norm: layer_norm(file, &format!("{layer}.norm_self_att"))?,
            projections: Dense::projections(file, &name, ['q', 'k', 'v'], Place::Any)?,
            output: Dense::load(file, &format!("{name}.o_proj"), [width; 2], Place::Any)?,
            content_bias: file.values(&format!("{name}.bias_u"), &[width / heads, heads])?,
            position_bias: file.values(&format!("{name}.bias_v"), &[width / heads, heads])?,
            position: Dense::load(file, &format!("{name}.relative_k_proj"), [width; 2], Place::Cpu)?,
            position_keys: PositionKeys::default(),
        })
    }

    fn forward(&self, pass: &mut Pass<'_>, buffers: &mut Buffers) -> Result<(), Cancelled> {
        let Buffers { residual, narrow: [queries, mixed], double } = buffers;
        let (keys, values) = double.split_at_mut(residual.len());
        let Self { heads, projections: [query, key, value], content_bias, position_bias, .. } = self;
        pass.project(residual, Some(&self.norm), [(query, queries), (key, keys), (value, values)])?;
        let positions = &self.position_keys;
        RelativeAttention { heads: *heads, queries, keys, values, positions, content_bias, position_bias }
            .run(&pass.lease, mixed);
        pass.add_projected(residual, mixed, &self.output)
    }
}

impl Convolution {
    fn load(file: &mut ModelFile<'_>, layer: &str) -> Result<Self, LoadError> {
        let name = |part: &str| format!("{layer}.conv.{part}");
        let width = file.needs.width;
        let taps = file.size("conv_kernel", MAX_TAPS)?;
        if taps.is_multiple_of(2) {
            return Err(file.bad_value("conv_kernel", taps, "odd"));
        }
        let mut weights = file.values(&name("depthwise_conv.weight"), &[taps, width])?;
        let mut bias = file.optional_vector(&name("depthwise_conv.bias"), width)?.unwrap_or_else(|| vec![0.0; width]);
        let mut statistic = |part: &str| file.vector(&name(&format!("norm.{part}")), width);
        let (gain, shift) = (statistic("weight")?, statistic("bias")?);
        let (mean, variance) = (statistic("running_mean")?, statistic("running_var")?);
        for (channel, (weights, bias)) in weights.chunks_exact_mut(taps).zip(&mut bias).enumerate() {
            let factor = gain[channel] / (variance[channel] + EPSILON).sqrt();
            weights.iter_mut().for_each(|weight| *weight *= factor);
            *bias = (*bias - mean[channel]) * factor + shift[channel];
        }
        Ok(Self {
            norm: layer_norm(file, &format!("{layer}.norm_conv"))?,
            gated: Dense::load(file, &name("pointwise_conv1"), [width, 2 * width], Place::Any)?,
            depthwise: Filters::new(&weights, bias),
            output: Dense::load(file, &name("pointwise_conv2"), [width; 2], Place::Any)?,
        })
    }

    fn forward(&self, pass: &mut Pass<'_>, buffers: &mut Buffers) -> Result<(), Cancelled> {
        let Buffers { residual, narrow: [gated, mixed], double } = buffers;
        pass.project(residual, Some(&self.norm), [(&self.gated, double)])?;
        glu(&pass.lease, double, self.depthwise.channels(), gated);
        self.depthwise.along_rows(&pass.lease, gated, mixed);
        pass.add_projected(residual, mixed, &self.output)
    }
}
