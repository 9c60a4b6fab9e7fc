//! Whisper, in all its sizes and distillations.

use serde::Deserialize;

use super::{CONFIG, Folder, ImportError, MAX_BANDS, MAX_HEADS, MAX_LAYERS, MAX_WIDTH, Plan, require, size};
use crate::config::MAX_VOCABULARY;
use crate::{GENERATION_CONFIG, vocabulary};

/// The English-only models have one token less.
const MULTILINGUAL_VOCABULARY: u32 = 51_865;
const MAX_POSITIONS: u32 = 3000;

#[derive(Deserialize)]
struct Keys {
    d_model: u32,
    encoder_layers: u32,
    encoder_attention_heads: u32,
    encoder_ffn_dim: u32,
    decoder_layers: u32,
    decoder_attention_heads: u32,
    decoder_ffn_dim: u32,
    max_source_positions: u32,
    max_target_positions: u32,
    num_mel_bins: u32,
    vocab_size: u32,
    activation_function: Option<String>,
    scale_embedding: Option<bool>,
    tie_word_embeddings: Option<bool>,
}

/// From `generation_config.json`. Older models have them in `config.json`.
#[derive(Default, Deserialize)]
struct Generation {
    is_multilingual: Option<bool>,
    suppress_tokens: Option<Vec<u32>>,
    begin_suppress_tokens: Option<Vec<u32>>,
}

pub(super) fn describe(folder: &Folder, plan: &mut Plan) -> Result<(), ImportError> {
    let keys: Keys = folder.required_json(CONFIG)?;
    require("activation_function", keys.activation_function.as_deref().unwrap_or("gelu"), "gelu")?;
    require("scale_embedding", keys.scale_embedding.unwrap_or(false), false)?;
    require("tie_word_embeddings", keys.tie_word_embeddings.unwrap_or(true), true)?;
    let width = plan.size("embedding_length", "d_model", keys.d_model, MAX_WIDTH)?;
    let bands = plan.size("mel_count", "num_mel_bins", keys.num_mel_bins, MAX_BANDS)?;
    let vocabulary = size("vocab_size", keys.vocab_size, MAX_VOCABULARY)?;

    let (dtype, careful) = (plan.quant.dtype(), plan.quant.careful());
    plan.layer("model.encoder.conv1", &[width, bands, 3], true, careful);
    plan.layer("model.encoder.conv2", &[width, width, 3], true, careful);
    plan.layer("model.decoder.embed_tokens", &[vocabulary, width], false, careful);
    let encoder = [keys.encoder_layers, keys.encoder_attention_heads, keys.encoder_ffn_dim, keys.max_source_positions];
    let decoder = [keys.decoder_layers, keys.decoder_attention_heads, keys.decoder_ffn_dim, keys.max_target_positions];
    for (stack, prefix, [layers, heads, hidden, positions], attentions) in
        [("encoder", "", encoder, &["self_attn"][..]), ("decoder", "decoder.", decoder, &["self_attn", "encoder_attn"])]
    {
        for (key, what, value, limit) in [
            ("block_count", "layers", layers, MAX_LAYERS),
            ("attention.head_count", "heads", heads, MAX_HEADS),
            ("feed_forward_length", "ffn_dim", hidden, MAX_WIDTH),
            ("context_length", "positions", positions, MAX_POSITIONS),
        ] {
            plan.size(&format!("{prefix}{key}"), &format!("the count of the {stack}'s {what}"), value, limit)?;
        }
        plan.exact(&format!("model.{stack}.embed_positions.weight"), &[positions, width]);
        for layer in 0..layers {
            let name = |part: &str| format!("model.{stack}.layers.{layer}.{part}");
            for attention in attentions {
                plan.norm(&name(&format!("{attention}_layer_norm")), width);
                for part in ["q", "k", "v", "out"] {
                    plan.layer(&name(&format!("{attention}.{part}_proj")), &[width, width], part != "k", dtype);
                }
            }
            plan.norm(&name("final_layer_norm"), width);
            plan.layer(&name("fc1"), &[hidden, width], true, dtype);
            plan.layer(&name("fc2"), &[width, hidden], true, dtype);
        }
        plan.norm(&format!("model.{stack}.layer_norm"), width);
    }

    let new: Generation = folder.json(GENERATION_CONFIG)?.unwrap_or_default();
    let old: Generation = folder.required_json(CONFIG)?;
    let header = &mut plan.header;
    header.set("whisper.is_multilingual", new.is_multilingual.unwrap_or(vocabulary >= MULTILINGUAL_VOCABULARY));
    for (key, tokens) in [
        ("whisper.suppress_tokens", new.suppress_tokens.or(old.suppress_tokens)),
        ("whisper.begin_suppress_tokens", new.begin_suppress_tokens.or(old.begin_suppress_tokens)),
    ] {
        header.set_array(key, tokens.unwrap_or_default().into_iter());
    }
    vocabulary::describe(folder, vocabulary, header)
}
