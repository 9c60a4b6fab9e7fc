//! Gemma 3n: AltUp, LAuReL, activation sparsity, KV cache sharing and per-layer embeddings.

use promptd_kernels::altup::STREAMS;
use promptd_kernels::vector::RmsNorm;

use super::{Activation, Attention, FeedForward, LoadError, ModelFile, Transformer, gemma};
use crate::native::blocks::{AltUpExpand, AltUpMerge, AltUpStreams, Block, KeepEmbeddings, Laurel, PerLayerInput};
use crate::native::layer::Layer;
use crate::native::pass::Pass;

// What the released models have, for files that do not say.
const LAYERS_WITH_CACHE: usize = 20;
const SPARSE_LAYERS: usize = 10;
/// The deviations below which 95% of a normal distribution lies.
const SPARSITY: f32 = 1.644_853_6;
const LOGIT_SOFTCAP: f32 = 30.0;

const SHARING: &str = "attention.shared_kv_layers";

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    for (key, expected) in [("altup.num_inputs", STREAMS), ("altup.active_idx", 0)] {
        if let Some(value) = file.get::<usize>(key)?.filter(|value| *value != expected) {
            return Err(file.bad_value(key, value, expected.to_string()));
        }
    }
    // The files from the model's first weeks have this count as a float.
    let sharing =
        file.get::<f32>(SHARING).map(|count| count.map(|count| count as usize)).or_else(|_| file.get(SHARING))?;
    let sharing = sharing.unwrap_or(file.layers().saturating_sub(LAYERS_WITH_CACHE));

    let first: [Box<dyn Layer>; 2] = [Box::new(KeepEmbeddings::load(file)?), Box::new(AltUpExpand::load(file)?)];
    let mut network = Transformer::load(file, |file, layer| StreamLayer::load(file, layer, sharing))?;
    network.layers.splice(..0, first);
    network.layers.push(Box::new(AltUpMerge::load(file)?));
    network.logit_softcap = Some(LOGIT_SOFTCAP);
    gemma::finish(file, network)
}

/// Each block with the norm on its result.
struct StreamLayer {
    streams: AltUpStreams,
    attention: (Attention, RmsNorm),
    laurel: Laurel,
    feed_forward: (FeedForward, RmsNorm),
    per_layer: (PerLayerInput, RmsNorm),
}

impl StreamLayer {
    fn load(file: &mut ModelFile<'_>, layer: usize, sharing: usize) -> Result<Self, LoadError> {
        let attention = gemma::later_attention(file, layer, 5, sharing)?;
        let attention = Attention::load(file, layer, &attention)?;
        let laurel = Laurel::load(file, layer)?;
        let mut feed_forward = FeedForward::load(file, layer, "ffn_norm", Activation::Gelu)?;
        feed_forward.sparsity = match file.layer_value::<f32>("activation_sparsity_scale", layer)? {
            Some(deviations) => deviations.is_finite().then_some(deviations),
            None => (layer < SPARSE_LAYERS).then_some(SPARSITY),
        };
        Ok(Self {
            streams: AltUpStreams::load(file, layer)?,
            attention: (attention, file.block_norm(layer, "post_attention_norm")?),
            laurel,
            feed_forward: (feed_forward, file.block_norm(layer, "post_ffw_norm")?),
            per_layer: (PerLayerInput::load(file, layer)?, file.block_norm(layer, "post_norm")?),
        })
    }
}

impl Layer for StreamLayer {
    fn forward(&self, pass: &mut Pass<'_>) {
        self.streams.predict(pass);
        self.attention.0.forward(pass);
        if pass.tokens() == 0 {
            return;
        }
        self.laurel.join(pass, self.attention.0.norm(), &self.attention.1);
        self.feed_forward.0.forward(pass);
        pass.add_update(Some(&self.feed_forward.1));
        self.streams.correct(pass);
        self.per_layer.0.forward(pass);
        AltUpStreams::add_to_others(pass, &self.per_layer.1);
    }
}
