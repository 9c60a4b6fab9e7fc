//! Embedding models and rerankers: an encoder, pooling, and a head.

mod bert;
mod blocks;
mod head;
mod pooled;
mod runner;

use std::sync::Arc;

use promptd_gguf::{Bytes, Gguf};
use promptd_kernels::vector::{LayerNorm, RmsNorm, add, add_layer_norm, rms_norm};
use promptd_kernels::{Cancelled, MAX_BATCH, Matrix, Pool};

use self::head::Head;
pub use self::runner::NativeEncoder;
use super::LoadError;
use super::encoder::{BufferSizes, EncoderPass, Layer, span};
use super::file::{MAX_CONTEXT, ModelFile};
use super::pass::Needs;
use crate::Text;
use crate::linear::{Catalogue, Linear};

type Loader = fn(&mut ModelFile<'_>) -> Result<Network, LoadError>;

const ARCHITECTURES: [(&str, Loader); 4] = [
    ("bert", bert::load),
    ("nomic-bert", bert::load_nomic),
    ("gemma-embedding", pooled::gemma),
    ("qwen3", pooled::qwen3),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Embedding,
    Reranking,
}

impl Purpose {
    /// `None` for a chat model. Many others have a chat model's architecture, and only their keys tell them apart.
    pub fn of(gguf: &Gguf) -> Option<Self> {
        let name: &str = gguf.get("general.architecture").ok()??;
        let pooling = gguf.get::<i32>(&format!("{name}.pooling_type")).ok().flatten().unwrap_or(0);
        let looks_ahead = gguf.get(&format!("{name}.attention.causal")).ok() == Some(Some(false));
        if pooling == head::RANK || gguf.tensor(head::CLASSIFIER).is_some() {
            Some(Self::Reranking)
        } else {
            (pooling > 0 || looks_ahead || name.contains("bert") || name.contains("embed")).then_some(Self::Embedding)
        }
    }
}

pub fn supported() -> String {
    ARCHITECTURES.map(|(name, _)| name).join(", ")
}

pub fn is_supported(name: &str) -> bool {
    ARCHITECTURES.iter().any(|(known, _)| *known == name)
}

/// All that comes before the pooling.
struct Network {
    tokens: Matrix,
    token_scale: f32,
    /// Learned embeddings of each position, and of the first and the second text of a pair.
    positions: Option<Matrix>,
    types: Option<Matrix>,
    first_norm: Option<LayerNorm>,
    layers: Vec<Layer>,
    last_norm: Option<RmsNorm>,
    /// Whether only the last token has seen the whole text.
    is_causal: bool,
}

pub struct Model {
    network: Network,
    head: Head,
    needs: Needs,
    trained_context: usize,
    weight_bytes: u64,
    files: Vec<Bytes>,
}

impl Model {
    /// Checks the whole file against its architecture, but reads none of the large tensors.
    pub fn load(gguf: &Gguf) -> Result<Self, LoadError> {
        let name: &str = gguf.require("general.architecture")?;
        let known = ARCHITECTURES.into_iter().find(|(known, _)| *known == name);
        let (name, load) = known.ok_or_else(|| LoadError::UnknownEmbedder(name.to_owned()))?;
        if gguf.tensor_names().len() == 0 {
            return Err(LoadError::NoWeights);
        }
        let mut file = ModelFile::new(gguf, name)?;
        let trained_context = file.size("context_length", MAX_CONTEXT)?;
        let network = load(&mut file)?;
        if network.layers.windows(2).any(|pair| pair[0].attention.heads != pair[1].attention.heads) {
            return Err(LoadError::Unsupported("layers whose heads differ".into()));
        }
        let head = Head::load(&mut file, Purpose::of(gguf).unwrap_or(Purpose::Embedding), network.is_causal)?;
        let (needs, weight_bytes) = file.finish()?;
        Ok(Self { network, head, needs, trained_context, weight_bytes, files: gguf.files().to_vec() })
    }

    pub fn trained_context(&self) -> usize {
        self.trained_context
    }

    pub fn vocabulary(&self) -> usize {
        self.network.tokens.rows()
    }

    pub fn weight_bytes(&self) -> u64 {
        self.weight_bytes
    }

    /// The buffers for a text that fills a context of that size.
    pub fn working_bytes(&self, context: usize) -> u64 {
        (self.buffer_sizes(context).bytes() + Linear::working_bytes(self.needs.widest_input)) as u64
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.needs.weights
    }

    pub fn start(self, context: usize, pool: Arc<Pool>) -> NativeEncoder {
        NativeEncoder::new(context.min(self.trained_context), self, pool)
    }

    fn buffer_sizes(&self, context: usize) -> BufferSizes {
        BufferSizes::new(context.max(MAX_BATCH), self.needs.width, 0, self.network.layers.iter(), self.needs.ropes())
    }
}

impl Network {
    /// Leaves a row for each token of the pass's `texts` in its residual.
    fn forward(&self, pass: &mut EncoderPass<'_>, texts: &[Text]) -> Result<(), Cancelled> {
        let width = self.tokens.columns();
        pass.in_batches(pass.rows(), |EncoderPass { lease, buffers, inputs, .. }, batch| {
            let rows = &mut buffers.residual[span(&batch, width)];
            lease.for_each_chunk(rows, width, |row, out, scratch| {
                let (text, position) = runner::place(inputs, batch.start + row);
                self.embed(&texts[text], position, out, &mut scratch[..width]);
            });
            if let Some(norm) = &self.first_norm {
                add_layer_norm(lease, rows, &[], &[], norm);
            }
        })?;
        self.layers.iter().try_for_each(|layer| layer.forward(pass))?;
        let Some(norm) = &self.last_norm else { return Ok(()) };
        pass.in_batches(pass.rows(), |pass, batch| {
            rms_norm(&pass.lease, &mut pass.buffers.residual[span(&batch, width)], norm);
        })
    }

    fn embed(&self, text: &Text, position: usize, out: &mut [f32], spare: &mut [f32]) {
        self.tokens.read_row(text.ids[position] as usize, out);
        out.iter_mut().for_each(|value| *value *= self.token_scale);
        let is_second = text.second.is_some_and(|second| position >= second);
        let kind = self.types.as_ref().map(|types| (types, usize::from(is_second && types.rows() > 1)));
        for (table, row) in kind.into_iter().chain(self.positions.as_ref().map(|positions| (positions, position))) {
            table.read_row(row, spare);
            add(out, spare);
        }
    }
}
