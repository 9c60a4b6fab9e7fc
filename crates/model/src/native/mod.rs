//! The decoder for GGUF models, which runs every layer itself.
//!
//! A [`Model`] is weights and nothing else. A [`NativeDecoder`] adds the buffers of a forward pass.

mod arch;
mod blocks;
mod decoder;
pub mod embedder;
mod encoder;
mod error;
mod file;
mod layer;
mod member;
mod pass;
mod predictor;
mod state;
#[cfg(test)]
mod tests;
mod transformer;
mod vision;
mod workspace;

use std::sync::Arc;

use promptd_gguf::{Bytes, Gguf};
use promptd_kernels::Pool;
pub use promptd_kernels::attention::KvType;

use crate::linear::Catalogue;
pub use arch::is_supported;
pub use decoder::NativeDecoder;
pub use error::LoadError;
pub use file::ModelFile;
use pass::Needs;
pub use state::Snapshot;
use transformer::Transformer;
use vision::Projector;

pub struct Model {
    network: Transformer,
    needs: Needs,
    trained_context: usize,
    weight_bytes: u64,
    files: Vec<Bytes>,
    projector: Option<Projector>,
}

impl Model {
    /// Checks the whole file against its architecture, but reads none of the large tensors.
    pub fn load(gguf: &Gguf) -> Result<Self, LoadError> {
        let (name, load) = arch::identify(gguf)?;
        let mut file = ModelFile::new(gguf, name)?;
        let trained_context = file.size("context_length", file::MAX_CONTEXT)?;
        let network = load(&mut file)?;
        let (needs, weight_bytes) = file.finish()?;
        Ok(Self { network, trained_context, needs, weight_bytes, files: gguf.files().to_vec(), projector: None })
    }

    /// The prediction layer of the model, which was loaded from `own`, if it has one. The model's passes then leave the
    /// [hidden states](crate::KvState::hidden) that it needs.
    pub fn predictor(&mut self, own: &Gguf) -> Result<Option<Self>, LoadError> {
        let (name, _) = arch::identify(own)?;
        let mut file = ModelFile::new(own, name)?;
        let Some(blocks) = arch::prediction_blocks(name).filter(|_| file.has_predictor()) else { return Ok(None) };
        let mut network = predictor::load(&mut file, blocks)?;
        network.keeps_hidden = true;
        self.network.keeps_hidden = true;
        let (needs, weight_bytes) = file.finish_predictor();
        let trained_context = self.trained_context;
        Ok(Some(Self { network, trained_context, needs, weight_bytes, files: own.files().to_vec(), projector: None }))
    }

    /// Adds vision to the model, which was loaded from `own`. An image may cost `most_tokens`.
    pub fn add_projector(&mut self, own: &Gguf, projector: &Gguf, most_tokens: Option<usize>) -> Result<(), LoadError> {
        self.files.extend_from_slice(projector.files());
        let projector = Projector::load(projector, own, most_tokens)?;
        self.needs.weights.include(projector.catalogue());
        self.needs.widest_input = self.needs.widest_input.max(projector.widest_input());
        self.projector = Some(projector);
        Ok(())
    }

    pub fn trained_context(&self) -> usize {
        self.trained_context
    }

    /// The mapped bytes that decoding reads over and over.
    pub fn weight_bytes(&self) -> u64 {
        self.weight_bytes
    }

    /// All that the projector takes, if there is one: its weights, its buffers and the embeddings of one image.
    pub fn projector_bytes(&self) -> Option<u64> {
        self.projector.as_ref().map(Projector::bytes)
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.needs.weights
    }

    /// The KV cache and the buffers, once a context of that size is full.
    pub fn working_bytes(&self, context: usize, kv_type: KvType) -> u64 {
        // The rows that verify a draft, and the caller's copy of them.
        let logits = 2 * state::MAX_DRAFT * self.network.vocabulary() * size_of::<f32>();
        self.state_bytes(context, kv_type).saturating_add(self.needs.buffer_bytes() + logits as u64)
    }

    /// The KV cache alone.
    pub fn state_bytes(&self, context: usize, kv_type: KvType) -> u64 {
        self.needs.layout.with_type(kv_type).bytes(context)
    }

    pub fn start(self, context: usize, kv_type: KvType, pool: Arc<Pool>) -> NativeDecoder {
        NativeDecoder::new(self, context, kv_type, pool)
    }
}
