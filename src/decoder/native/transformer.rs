//! The stack that most architectures are: embeddings, layers of attention and feed-forward, and an output head.

use super::LoadError;
use super::blocks::{Attention, AttentionSpec, FeedForward};
use super::file::{MAX_LAYERS, ModelFile};
use super::pass::Pass;
use crate::cpu::matmul::MAX_COLUMNS;
use crate::cpu::vector::{Norm, add_batch, for_each_row};
use crate::cpu::{Cancelled, Input, Matrix};
use crate::linear::Weight;

pub struct Transformer {
    embeddings: Matrix,
    layers: Vec<Layer>,
    output_norm: Norm,
    output: Weight,
}

struct Layer {
    attention: Attention,
    feed_forward: FeedForward,
}

impl Transformer {
    /// `attention` describes the layer of each number.
    pub fn load(file: &mut ModelFile<'_>, attention: impl Fn(usize) -> AttentionSpec) -> Result<Self, LoadError> {
        let width = file.size("embedding_length", MAX_COLUMNS)?;
        let hidden = file.size("feed_forward_length", MAX_COLUMNS)?;
        file.needs.width = width;
        let embeddings = file.embeddings("token_embd.weight", width)?;
        let layers = (0..file.size("block_count", MAX_LAYERS)?)
            .map(|layer| {
                Ok(Layer {
                    attention: Attention::load(file, layer, &attention(layer))?,
                    feed_forward: FeedForward::load(file, layer, hidden)?,
                })
            })
            .collect::<Result<_, LoadError>>()?;
        let output = if file.has("output.weight") { "output.weight" } else { "token_embd.weight" };
        Ok(Self {
            output: file.weight(output, embeddings.rows(), width)?,
            output_norm: file.norm("output_norm.weight", width)?,
            embeddings,
            layers,
        })
    }

    pub fn vocabulary(&self) -> usize {
        self.output.rows()
    }

    /// Fills `logits` with a row for each of as many of the last `tokens` as it has room for.
    pub fn forward(&self, pass: &mut Pass<'_>, tokens: &[u32], logits: &mut [f32]) -> Result<(), Cancelled> {
        let (wanted, len) = (logits.len() / self.vocabulary(), pass.stream_len());
        for_each_row(&pass.lease, &mut pass.space.residual[..len], self.embeddings.columns(), |index, row| {
            self.embeddings.read_row(tokens[index] as usize, row);
        });
        for (index, layer) in self.layers.iter().enumerate() {
            pass.lease.checkpoint()?;
            // In the last layer, a token without logits has only its key and value to give.
            layer.attention.forward(pass, if index + 1 == self.layers.len() { wanted } else { tokens.len() });
            if pass.tokens() == 0 {
                return Ok(());
            }
            add_update(pass);
            layer.feed_forward.forward(pass);
            add_update(pass);
        }
        let input = Input::normalised(&pass.space.residual[..wanted * self.output.columns()], &self.output_norm);
        pass.space.linear.apply(&pass.lease, input, &mut [(&self.output, logits)]);
        Ok(())
    }
}

fn add_update(pass: &mut Pass<'_>) {
    let len = pass.stream_len();
    add_batch(&pass.lease, &mut pass.space.residual[..len], &pass.space.update);
}
