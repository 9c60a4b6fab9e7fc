//! Files that cannot serve.

use serde_json::json;

use super::*;

#[test]
fn a_file_that_is_no_sound_recogniser_is_refused_by_its_fault() {
    let model = || hears("yes");
    let cases = [
        (model().set("general.architecture", "llama"), "\"llama\" is not a speech recogniser's"),
        (model().set("general.architecture", "whisper"), "another program converted"),
        (model().without("encoder.layers.1.norm_out.bias"), "lacks the tensor encoder.layers.1.norm_out.bias"),
        (model().floats("ctc_head.bias", &[1], &[0.0]), "a tensor \"ctc_head.bias\""),
        (model().set("parakeet.attention.head_count", 8u32), "head's width is a multiple of 16"),
        (model().set("parakeet.mel_count", 30u32), "mel_count is 30, but must be a multiple of 8"),
        (model().set("parakeet.conv_kernel", 8u32), "must be odd"),
        (model().set("parakeet.blank_token_id", 2u32), "must be one of the tokens"),
        (model().without("parakeet.durations"), "durations is empty"),
        (model().set("tokenizer.ggml.tokens", vec!["a", "b", "c"]), "decoder.embedding.weight has the shape"),
    ];
    for (builder, expected) in cases {
        let message = load(&builder).err().map(|error| error.to_string()).unwrap_or_default();
        assert!(message.contains(expected), "wanted {expected:?}, got {message:?}");
    }
}

#[test]
fn a_checkpoint_that_would_compute_something_else_is_not_imported() {
    let [(_, parakeet), ..] = seeded();
    for (checkpoint, expected) in [
        (parakeet.set("config.json", "encoder_config.subsampling_factor", json!(4)), "subsampling_factor is 4"),
        (whisper().set("config.json", "activation_function", json!("relu")), "only \"gelu\" is supported"),
        (whisper().set("config.json", "decoder_layers", json!(0)), "the decoder's layers is 0"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        checkpoint.write(folder.path());
        let message = Import::plan(folder.path(), "tiny", Quant::Q8_0).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_weight_that_is_not_finite_is_an_error_wherever_it_lies() {
    for (name, len) in [
        ("encoder.subsampling.layers.0.bias", 32),
        ("encoder.layers.1.conv.norm.running_var", 64),
        ("decoder.lstm.bias_hh_l0", 128),
        ("encoder_projector.bias", 32),
    ] {
        let model = load(&hears("yes").floats(name, &[len], &vec![f32::NAN; len])).unwrap();
        assert_eq!(model.start(pool()).warm(&CancelToken::default()), Err(TranscribeError::NotFinite), "{name}");
    }
}

#[test]
fn a_file_that_is_cut_while_in_use_gives_no_words() {
    let file = tempfile::NamedTempFile::new().unwrap();
    hears("yes").write(file.path());
    let mut recognizer = Model::load(&Gguf::open(file.path()).unwrap()).unwrap().start(pool());
    file.as_file().set_len(8192).unwrap();
    let result = recognizer.transcribe(&babble(1.0), Hints::default(), &CancelToken::default());
    assert_eq!(result, Err(TranscribeError::FileChanged));
}
