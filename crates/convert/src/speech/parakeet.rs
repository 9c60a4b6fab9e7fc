//! Parakeet TDT.

use promptd_gguf::quant::DType;
use serde::Deserialize;

use super::{CONFIG, Folder, ImportError, MAX_BANDS, MAX_HEADS, MAX_LAYERS, MAX_WIDTH, Plan, require, size};
use crate::config::MAX_VOCABULARY;
use crate::tokenizer_files::TokenizerFile;
use crate::{TOKENIZER, vocabulary};

/// No file that describes the model names its languages. These are from the card of v3, which alone has this token.
const MULTILINGUAL_TOKEN: &str = "<|predict_lang|>";
const LANGUAGES: [&str; 25] = [
    "bg", "cs", "da", "de", "el", "en", "es", "et", "fi", "fr", "hr", "hu", "it", "lt", "lv", "mt", "nl", "pl", "pt",
    "ro", "ru", "sk", "sl", "sv", "uk",
];

const MAX_DURATIONS: u32 = 64;

#[derive(Deserialize)]
struct Keys {
    encoder_config: Encoder,
    vocab_size: u32,
    blank_token_id: u32,
    decoder_hidden_size: u32,
    num_decoder_layers: u32,
    durations: Vec<u32>,
    max_symbols_per_step: u32,
    hidden_act: String,
}

#[derive(Deserialize)]
struct Encoder {
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u32,
    num_attention_heads: u32,
    num_mel_bins: u32,
    conv_kernel_size: u32,
    subsampling_conv_channels: u32,
    subsampling_conv_kernel_size: u32,
    subsampling_conv_stride: u32,
    subsampling_factor: u32,
    attention_bias: bool,
    convolution_bias: bool,
    scale_input: bool,
    hidden_act: String,
}

pub(super) fn describe(folder: &Folder, plan: &mut Plan) -> Result<(), ImportError> {
    let keys: Keys = folder.required_json(CONFIG)?;
    describe_encoder(&keys.encoder_config, plan)?;
    require("hidden_act", &*keys.hidden_act, "relu")?;
    let width = plan.size("decoder.embedding_length", "decoder_hidden_size", keys.decoder_hidden_size, MAX_WIDTH)?;
    let layers = plan.size("decoder.block_count", "num_decoder_layers", keys.num_decoder_layers, 16)?;
    plan.size("max_symbols_per_step", "max_symbols_per_step", keys.max_symbols_per_step, 64)?;
    let vocabulary = size("vocab_size", keys.vocab_size, MAX_VOCABULARY)?;
    let durations = size("the count of durations", keys.durations.len() as u32, MAX_DURATIONS)?;
    plan.header.set("parakeet.blank_token_id", keys.blank_token_id);
    plan.header.set_array("parakeet.durations", keys.durations.into_iter());

    let dtype = plan.quant.careful();
    plan.layer("encoder_projector", &[width, keys.encoder_config.hidden_size], true, dtype);
    plan.layer("decoder.embedding", &[vocabulary, width], false, dtype);
    for (layer, kind) in (0..layers).flat_map(|layer| [(layer, "ih"), (layer, "hh")]) {
        plan.tensor(&format!("decoder.lstm.weight_{kind}_l{layer}"), &[4 * width, width], dtype);
        plan.exact(&format!("decoder.lstm.bias_{kind}_l{layer}"), &[4 * width]);
    }
    plan.layer("decoder.decoder_projector", &[width, width], true, dtype);
    plan.layer("joint.head", &[vocabulary + durations, width], true, dtype);

    // Nothing is ever tokenised, so the pieces are enough.
    let TokenizerFile { model, added_tokens, .. } = folder.required_json(TOKENIZER)?;
    let languages = if model.vocab.contains_key(MULTILINGUAL_TOKEN) { &LANGUAGES[..] } else { &["en"] };
    plan.header.set_array("general.languages", languages.iter().copied());
    let added = added_tokens.into_iter().filter_map(|token| Some((token.id?, token)));
    vocabulary::list(&vocabulary::tokens(vocabulary, model.vocab, added)?, &mut plan.header);
    Ok(())
}

fn describe_encoder(keys: &Encoder, plan: &mut Plan) -> Result<(), ImportError> {
    require("the encoder's hidden_act", &*keys.hidden_act, "silu")?;
    require("subsampling_conv_kernel_size", keys.subsampling_conv_kernel_size, 3)?;
    require("subsampling_conv_stride", keys.subsampling_conv_stride, 2)?;
    require("subsampling_factor", keys.subsampling_factor, 8)?;
    let width = plan.size("embedding_length", "hidden_size", keys.hidden_size, MAX_WIDTH)?;
    let hidden = plan.size("feed_forward_length", "intermediate_size", keys.intermediate_size, MAX_WIDTH)?;
    let layers = plan.size("block_count", "num_hidden_layers", keys.num_hidden_layers, MAX_LAYERS)?;
    let heads =
        plan.size("attention.head_count", "num_attention_heads", keys.num_attention_heads, width.min(MAX_HEADS))?;
    let bands = plan.size("mel_count", "num_mel_bins", keys.num_mel_bins, MAX_BANDS)?;
    let taps = plan.size("conv_kernel", "conv_kernel_size", keys.conv_kernel_size, 255)?;
    let channels =
        plan.size("subsampling.channel_count", "subsampling_conv_channels", keys.subsampling_conv_channels, 1024)?;
    plan.header.set("parakeet.scale_input", keys.scale_input);

    let (dtype, careful) = (plan.quant.dtype(), plan.quant.careful());
    for index in [0, 2, 5] {
        plan.layer(&format!("encoder.subsampling.layers.{index}"), &[channels, 1, 3, 3], true, DType::F32);
    }
    for index in [3, 6] {
        plan.layer(&format!("encoder.subsampling.layers.{index}"), &[channels, channels, 1, 1], true, careful);
    }
    plan.layer("encoder.subsampling.linear", &[width, channels * bands.div_ceil(8)], true, careful);
    for layer in 0..layers {
        let name = |part: &str| format!("encoder.layers.{layer}.{part}");
        for norm in ["norm_feed_forward1", "norm_self_att", "norm_conv", "conv.norm", "norm_feed_forward2", "norm_out"]
        {
            plan.norm(&name(norm), width);
        }
        for half in ["feed_forward1", "feed_forward2"] {
            plan.layer(&name(&format!("{half}.linear1")), &[hidden, width], keys.attention_bias, dtype);
            plan.layer(&name(&format!("{half}.linear2")), &[width, hidden], keys.attention_bias, dtype);
        }
        for part in ["q", "k", "v", "o"] {
            plan.layer(&name(&format!("self_attn.{part}_proj")), &[width, width], keys.attention_bias, dtype);
        }
        plan.layer(&name("self_attn.relative_k_proj"), &[width, width], false, careful);
        plan.exact(&name("self_attn.bias_u"), &[heads, width / heads]);
        plan.exact(&name("self_attn.bias_v"), &[heads, width / heads]);
        plan.layer(&name("conv.pointwise_conv1"), &[2 * width, width, 1], keys.convolution_bias, dtype);
        plan.layer(&name("conv.depthwise_conv"), &[width, 1, taps], keys.convolution_bias, DType::F32);
        plan.exact(&name("conv.norm.running_mean"), &[width]);
        plan.exact(&name("conv.norm.running_var"), &[width]);
        plan.layer(&name("conv.pointwise_conv2"), &[width, width, 1], keys.convolution_bias, dtype);
    }
    Ok(())
}
