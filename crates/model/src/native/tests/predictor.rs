//! A model's own prediction layer.

use promptd_gguf::quant::dequantize;

use super::*;

fn open(builder: &GgufBuilder) -> Gguf {
    let file = tempfile::NamedTempFile::new().unwrap();
    builder.write(file.path());
    Gguf::open(file.path()).unwrap()
}

fn running(model: Model) -> SingleSequence<NativeDecoder> {
    SingleSequence::new(Box::new(model.start(16, KvType::F16, Pool::for_tests(1, Isa::best()))))
}

fn values(gguf: &Gguf, name: &str) -> Vec<f32> {
    let tensor = gguf.tensor(name).unwrap();
    let mut values = vec![0.0; tensor.dims.iter().product()];
    dequantize(tensor.dtype, &tensor.data, &mut values);
    values
}

fn normed(gguf: &Gguf, name: &str, row: &[f32]) -> Vec<f32> {
    let rms = (row.iter().map(|x| x * x).sum::<f32>() / row.len() as f32).sqrt();
    row.iter().zip(values(gguf, name)).map(|(x, weight)| x / rms * weight).collect()
}

fn times(gguf: &Gguf, name: &str, row: &[f32]) -> Vec<f32> {
    values(gguf, name).chunks(row.len()).map(|weights| weights.iter().zip(row).map(|(w, x)| w * x).sum()).collect()
}

fn head(gguf: &Gguf, hidden: &[f32]) -> Vec<f32> {
    times(gguf, if gguf.tensor("output.weight").is_some() { "output.weight" } else { "token_embd.weight" }, hidden)
}

fn assert_close(got: &[f32], expected: &[f32]) {
    let squares = |values: &mut dyn Iterator<Item = f32>| values.map(|x| x * x).sum::<f32>();
    let error = squares(&mut got.iter().zip(expected).map(|(a, b)| a - b)) / squares(&mut expected.iter().copied());
    assert!(got.len() == expected.len() && error.sqrt() < 0.005, "relative error {}", error.sqrt());
}

#[test]
fn it_joins_a_token_with_the_hidden_state_that_chose_it() {
    // With nothing coming out of its blocks, what is left can be computed here.
    let mut model = Seeded::qwen35_fused().norm("blk.3.nextn.shared_head_norm.weight", WIDTH);
    for name in ["blk.3.attn_output.weight", "blk.3.ffn_down.weight"] {
        let dims = open(&model.builder).tensor(name).unwrap().dims;
        model = model.random(name, &dims[..2], 0.0, 0.0);
    }
    let gguf = open(&model.builder);
    let mut model = Model::load(&gguf).unwrap();
    let mut predictor = running(model.predictor(&gguf).unwrap().unwrap());
    let mut target = running(model);

    let ids = ids(4);
    let logits = forward(&mut target, &ids[..3], LogitsRequest::All);
    let hidden = [0, 1, 2].map(|slot| target.state.kv.hidden(slot).unwrap().to_vec());
    predictor.state.kv.set_hidden(WIDTH, &hidden.concat());
    let predicted = forward(&mut predictor, &ids[1..], LogitsRequest::All);
    for (slot, hidden) in hidden.iter().enumerate() {
        assert_close(&logits[slot * VOCABULARY..][..VOCABULARY], &head(&gguf, hidden));
        let embedding = &values(&gguf, "token_embd.weight")[ids[slot + 1] as usize * WIDTH..][..WIDTH];
        let joined =
            [normed(&gguf, "blk.3.nextn.enorm.weight", embedding), normed(&gguf, "blk.3.nextn.hnorm.weight", hidden)];
        let projected = times(&gguf, "blk.3.nextn.eh_proj.weight", &joined.concat());
        let next_hidden = normed(&gguf, "blk.3.nextn.shared_head_norm.weight", &projected);
        assert_close(predictor.state.kv.hidden(slot).unwrap(), &next_hidden);
        assert_close(&predicted[slot * VOCABULARY..][..VOCABULARY], &head(&gguf, &next_hidden));
    }
    target.rollback(2);
    assert!(target.state.kv.hidden(2).is_none());
}

#[test]
fn a_file_may_have_none_or_only_a_part_of_one() {
    let found = |model: Seeded| {
        let gguf = open(&model.builder);
        Model::load(&gguf).unwrap().predictor(&gguf).map(|found| found.is_some()).map_err(|error| error.to_string())
    };
    assert_eq!(found(Seeded::qwen35()), Ok(false));
    assert_eq!(found(Seeded::llama()), Ok(false));
    let partial = Seeded::qwen35_fused().without(&["blk.3.nextn.eh_proj.weight"]);
    assert!(found(partial).unwrap_err().contains("blk.3.nextn.eh_proj.weight"));
}
