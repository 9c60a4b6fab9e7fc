//! Whisper's encoder: two convolutions, which halve the frames, and layers of bidirectional attention.

use promptd_kernels::bidirectional::KvBuffer;
use promptd_kernels::convolution::activate;
use promptd_kernels::npu_attention::HeadShape;
use promptd_kernels::vector::{Activation, LayerNorm, add, for_each_row};
use promptd_kernels::{Cancelled, MAX_BATCH, Matrix};
use promptd_model::linear::{AttentionKind, KvStore};
use promptd_model::native::{LoadError, ModelFile};

use crate::pass::{Dense, FeedForward, MAX_WIDTH, Pass, Place, heads, layer_norm};

const TAPS: usize = 3;
/// Windows of 2 to 60 seconds.
const LEAST_POSITIONS: usize = 100;
const MOST_POSITIONS: usize = 3000;
pub const MAX_HEAD_WIDTH: usize = 256;

pub struct Encoder {
    convolutions: [Dense; 2],
    positions: Matrix,
    heads: usize,
    layers: Vec<(SelfAttention, FeedForward)>,
    norm: LayerNorm,
}

/// The decoder has the same, and the same feed-forward block.
pub struct SelfAttention {
    pub norm: LayerNorm,
    pub projections: [Dense; 3],
    pub output: Dense,
}

impl SelfAttention {
    pub fn load(file: &mut ModelFile<'_>, layer: &str, place: Place) -> Result<Self, LoadError> {
        Ok(Self {
            norm: layer_norm(file, &format!("{layer}.self_attn_layer_norm"))?,
            projections: Dense::projections(file, &format!("{layer}.self_attn"), ['q', 'k', 'v'], place)?,
            output: Dense::load(file, &format!("{layer}.self_attn.out_proj"), [file.needs.width; 2], place)?,
        })
    }
}

pub fn mlp(file: &mut ModelFile<'_>, layer: &str, hidden: usize, place: Place) -> Result<FeedForward, LoadError> {
    let width = file.needs.width;
    Ok(FeedForward {
        norm: layer_norm(file, &format!("{layer}.final_layer_norm"))?,
        up: Dense::load(file, &format!("{layer}.fc1"), [width, hidden], place)?,
        down: Dense::load(file, &format!("{layer}.fc2"), [hidden, width], place)?,
        activation: Activation::ExactGelu,
        share: 1.0,
    })
}

impl Encoder {
    pub fn load(file: &mut ModelFile<'_>, bands: usize) -> Result<Self, LoadError> {
        let width = file.size("embedding_length", MAX_WIDTH)?;
        let hidden = file.size("feed_forward_length", MAX_WIDTH)?;
        let heads = heads(file, "attention.head_count", 1, MAX_HEAD_WIDTH)?;
        let positions = file.size("context_length", MOST_POSITIONS)?;
        if positions < LEAST_POSITIONS {
            return Err(file.bad_value("context_length", positions, format!("at least {LEAST_POSITIONS}")));
        }
        let convolutions = [
            Dense::load(file, "encoder.conv1", [TAPS * bands, width], Place::Cpu)?,
            Dense::load(file, "encoder.conv2", [TAPS * width, width], Place::Any)?,
        ];
        let count = file.layers();
        let layer = |layer| {
            let name = format!("encoder.layers.{layer}");
            Ok((SelfAttention::load(file, &name, Place::Any)?, mlp(file, &name, hidden, Place::Any)?))
        };
        let layers = (0..count).map(layer).collect::<Result<_, LoadError>>()?;
        let shape = HeadShape { heads, kv_heads: heads, key_width: width / heads, value_width: width / heads };
        file.needs.weights.add_attention(AttentionKind { shape, store: KvStore::Bidirectional });
        Ok(Self {
            convolutions,
            positions: file.matrix("encoder.embed_positions.weight", &[width, positions], 0..positions)?,
            heads,
            layers,
            norm: layer_norm(file, "encoder.layer_norm")?,
        })
    }

    /// Those of the spectrogram.
    pub fn frames(&self) -> usize {
        2 * self.positions.rows()
    }

    pub fn floats(&self) -> usize {
        let (positions, width) = (self.positions.rows(), self.positions.columns());
        let hidden = self.layers[0].1.up.rows();
        // The first convolution's results, the residual and the queries.
        let whole = 4 * positions * width + KvBuffer::floats(width, positions);
        whole + MAX_BATCH * (TAPS + 2) * width + Pass::floats(width, hidden)
    }

    pub fn forward(&self, pass: &mut Pass<'_>, features: &[f32]) -> Result<Vec<f32>, Cancelled> {
        let (positions, width) = (self.positions.rows(), self.positions.columns());
        let mut residual = convolve(pass, features, &self.convolutions[0], 1)?;
        residual = convolve(pass, &residual, &self.convolutions[1], 2)?;
        pass.lease.for_each_chunk(&mut residual, width, |position, row, scratch| {
            self.positions.read_row(position, &mut scratch[..width]);
            add(row, scratch);
        });

        let batch = MAX_BATCH * width;
        let mut kv = KvBuffer::new(self.heads, width / self.heads, positions);
        let mut queries = vec![0.0; residual.len()];
        let (mut keys, mut values) = (vec![0.0; batch], vec![0.0; batch]);
        for (SelfAttention { norm, projections: [query, key, value], output }, mlp) in &self.layers {
            for (index, (rows, queries)) in residual.chunks(batch).zip(queries.chunks_mut(batch)).enumerate() {
                let (keys, values) = (&mut keys[..rows.len()], &mut values[..rows.len()]);
                pass.project(rows, Some(norm), [(query, queries), (key, keys), (value, values)])?;
                kv.write(&pass.lease, index * MAX_BATCH, keys, values);
            }
            for (rows, queries) in residual.chunks_mut(batch).zip(queries.chunks(batch)) {
                let mixed = &mut values[..rows.len()];
                if !pass.linear.offload_attention(&pass.lease, &kv.op(queries), mixed) {
                    kv.op(queries).run(&pass.lease, mixed);
                }
                pass.add_projected(rows, mixed, output)?;
                pass.feed_forward(rows, mlp)?;
            }
        }
        pass.normalize(&mut residual, &self.norm, &mut queries);
        Ok(residual)
    }
}

/// A convolution along the `frames` as a matmul (im2col), and then GELU.
fn convolve(pass: &mut Pass<'_>, frames: &[f32], dense: &Dense, stride: usize) -> Result<Vec<f32>, Cancelled> {
    let (columns, width) = (dense.weight.columns(), dense.rows());
    let channels = columns / TAPS;
    let mut out = vec![0.0; frames.len() / channels / stride * width];
    let mut gathered = vec![0.0; MAX_BATCH * columns];
    let padding = vec![0.0; channels];
    for (batch, out) in out.chunks_mut(MAX_BATCH * width).enumerate() {
        let gathered = &mut gathered[..out.len() / width * columns];
        for_each_row(&pass.lease, gathered, columns, |row, gathered| {
            let centre = (batch * MAX_BATCH + row) * stride;
            let frame = |tap: usize| frames.chunks_exact(channels).nth((centre + tap).checked_sub(1)?);
            let [before, at, after] = [0, 1, 2].map(|tap| frame(tap).unwrap_or(&padding));
            for (channel, taps) in gathered.as_chunks_mut::<TAPS>().0.iter_mut().enumerate() {
                *taps = [before[channel], at[channel], after[channel]];
            }
        });
        pass.project(gathered, None, [(dense, out)])?;
        activate(&pass.lease, out, width, Activation::ExactGelu);
    }
    Ok(out)
}
