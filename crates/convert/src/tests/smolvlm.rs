//! SmolVLM, which becomes two files.

use promptd_image::Family;

use super::*;

#[test]
fn the_encoder_goes_into_a_projector_beside_the_model() {
    let (folder, out) = (tempdir().unwrap(), tempdir().unwrap());
    Checkpoint::smolvlm().write(folder.path());
    let path = out.path().join("tiny.gguf");
    let mut progress = ProgressCounter::default();
    let beside =
        Import::plan(folder.path(), "tiny", Quant::Q4_0).unwrap().write(&path, &mut progress).unwrap().unwrap();
    assert_eq!(beside, out.path().join("mmproj-tiny.gguf"));
    let [model, projector] = [path, beside].map(|path| Gguf::open(&path).unwrap());
    assert_eq!([progress.0, progress.1], [model.size() + projector.size(); 2]);

    assert_eq!(Family::of(&model), Some(Family::SmolVlm));
    assert!(model.tensor_names().all(|name| !name.starts_with("v.")));
    let keys = ["image_size", "preproc_image_size", "projector.scale_factor", "projection_dim", "block_count"];
    assert_eq!(keys.map(|key| projector.require::<u32>(&format!("clip.vision.{key}")).unwrap()), [16, 48, 2, 64, 1]);
    for (name, dims, dtype) in [
        ("v.patch_embd.weight", [4, 4, 3, 32], DType::F32),
        ("v.position_embd.weight", [32, 16, 1, 1], DType::F32),
        ("v.blk.0.ffn_up.weight", [32, 40, 1, 1], DType::Q8_0),
        ("v.blk.0.ffn_down.weight", [40, 32, 1, 1], DType::F16),
        ("mm.model.fc.weight", [128, 64, 1, 1], DType::Q8_0),
    ] {
        let tensor = projector.tensor(name).unwrap();
        assert_eq!((tensor.dims, tensor.dtype), (dims, dtype), "{name}");
    }
}

#[test]
fn what_a_projector_cannot_hold_is_refused_and_neither_file_is_left() {
    let mut lacking = Checkpoint::smolvlm();
    lacking.tensors.remove("model.vision_model.post_layernorm.bias");
    let mut bare = Checkpoint::smolvlm();
    bare.json.remove(PREPROCESSOR_CONFIG);
    let with = |key, value| Checkpoint::smolvlm().set(CONFIG, key, value);
    for (checkpoint, cause) in [
        (lacking, "post_layernorm.bias\" is missing"),
        (bare, "preprocessor_config.json is missing"),
        (with("vision_config.hidden_act", json!("relu")), "the activation \"relu\""),
        (with("vision_config.patch_size", json!(0)), "patch_size is 0"),
        (with("text_config.model_type", json!("qwen2")), "text model is \"qwen2\""),
    ] {
        let error = import_with(&checkpoint, Quant::F16, |_| ()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
