use promptd_fixtures::packed::{LINEAR, SIDE, exl2, gptq};

use super::*;

const NAME: &str = "blk.0.attn_output.weight";

fn in_f16(weights: &[f32]) -> Vec<f32> {
    weights.iter().map(|&weight| f16::from_f32(weight).to_f32()).collect()
}

#[test]
fn exl2_is_read_at_every_width_and_through_its_permutation() {
    for widths in [[8, 6], [5, 4], [3, 2]] {
        let (checkpoint, weights) = exl2(widths);
        assert_eq!(values(&import(&checkpoint), NAME), in_f16(&weights), "{widths:?}");
    }
}

#[test]
fn exl2s_own_file_wins_over_the_originals_index() {
    let (checkpoint, weights) = exl2([4, 3]);
    let as_converted = |folder: &Path| {
        fs::rename(folder.join(WEIGHTS), folder.join("output.safetensors")).unwrap();
        fs::write(folder.join("cal_data.safetensors"), "other").unwrap();
        fs::write(folder.join(WEIGHTS_INDEX), r#"{"weight_map": {"a": "model-1.safetensors"}}"#).unwrap();
    };
    assert_eq!(values(&import_with(&checkpoint, Quant::F16, as_converted).unwrap(), NAME), in_f16(&weights));
}

#[test]
fn gptq_is_read_at_every_width_with_its_groups_in_any_order() {
    for bits in [2, 3, 4, 8] {
        let (checkpoint, weights) = gptq(bits, |input| input % 3 % 2, |at| at as u32 % (1 << bits));
        assert_eq!(values(&import(&checkpoint), NAME), in_f16(&weights), "{bits}");
    }
}

#[test]
fn gptqs_second_format_stores_its_zeros_as_they_are() {
    let (checkpoint, _) = gptq(4, |input| input / 32, |_| 9);
    let checkpoint = checkpoint.set(CONFIG, "quantization_config.checkpoint_format", json!("gptq_v2"));
    assert_eq!(values(&import(&checkpoint), NAME), gptq(4, |input| input / 32, |_| 8).1);
}

#[test]
fn an_old_symmetric_gptq_folder_becomes_q4_0_exactly() {
    let (checkpoint, weights) = gptq(4, |input| input / 32, |_| 8);
    let checkpoint = checkpoint.set(CONFIG, "quantization_config", Value::Null);
    let mut checkpoint = checkpoint.set(QUANTIZE_CONFIG, "group_size", json!(32));
    checkpoint.tensors.remove(&format!("{LINEAR}g_idx"));
    checkpoint.tensors.insert(format!("{LINEAR}bias"), vec![SIDE]);
    checkpoint.contents.insert(format!("{LINEAR}bias"), vec![0.0; SIDE]);
    let rename = |folder: &Path| fs::rename(folder.join(WEIGHTS), folder.join("gptq-4bit.safetensors")).unwrap();
    let gguf = import_with(&checkpoint, Quant::Q4_0, rename).unwrap();
    assert_eq!((gguf.tensor(NAME).unwrap().dtype, values(&gguf, NAME)), (DType::Q4_0, weights));
    checkpoint.contents.clear();
    assert_refused(&checkpoint, |_| (), "o_proj.bias\" has no place");
}

#[test]
fn a_damaged_table_is_refused_and_never_read_past() {
    let exl2 = || exl2([4, 3]).0;
    let gptq = || gptq(4, |input| input / 32, |_| 8).0;
    for (mut checkpoint, part, at, value, cause) in [
        (exl2(), "q_groups", 0, 7, "a group of 7 bits"),
        (exl2(), "q_groups", 3, 99, "from row 0 to 99"),
        (exl2(), "q_invperm", 5, 64, "has no place for some"),
        (gptq(), "g_idx", 5, 2, "does not hold all"),
    ] {
        checkpoint.integers.get_mut(&format!("{LINEAR}{part}")).unwrap()[at] = value;
        assert_refused(&checkpoint, |_| (), cause);
    }
    assert_refused(&gptq().set(CONFIG, "quantization_config.checkpoint_format", json!("marlin")), |_| (), "marlin");
}
