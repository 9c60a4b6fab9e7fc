//! A released model, as `pull` imports it, against what transformers computes in f32.

use std::{env, fs};

use promptd_test_support::daemon::Setup;
use serde::Deserialize;

const REFERENCE: &str = include_str!("../logits/smollm2-135m.jsonl");

/// The relative error that a cache of halves is allowed in the seeded models too.
const TOLERANCE: f32 = 0.005;

#[derive(Deserialize)]
struct Input {
    text: String,
    ids: Vec<u32>,
}

/// The likeliest tokens after one position.
#[derive(Deserialize)]
struct Row {
    position: usize,
    ids: Vec<usize>,
    logits: Vec<f32>,
}

fn norm(values: impl Iterator<Item = f32>) -> f32 {
    values.map(|value| value * value).sum::<f32>().sqrt()
}

#[test]
#[ignore = "needs SmolLM2-135M-Instruct in F16 at REAL_MODEL; scripts/test pulls it"]
fn its_tokens_and_logits_match_those_of_transformers() {
    let model = env::var("REAL_MODEL").unwrap();
    let (input, rows) = REFERENCE.split_once('\n').unwrap();
    let input: Input = serde_json::from_str(input).unwrap();
    let rows: Vec<Row> = rows.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(rows.len() >= 8);

    let setup = Setup::default();
    let [text, out] = ["text", "logits"].map(|name| setup.path(name).to_str().unwrap().to_owned());
    fs::write(&text, &input.text).unwrap();
    let printed = setup.command(&["tokenize", &model]).stdin(fs::File::open(&text).unwrap()).output().unwrap().stdout;
    let ids: Vec<u32> = str::from_utf8(&printed).unwrap().split_whitespace().map(|id| id.parse().unwrap()).collect();
    assert_eq!(ids, input.ids);

    setup.succeed(&["eval", &model, "--text", &text, "--logits", &out]);
    let logits: Vec<f32> = bytemuck::pod_collect_to_vec(&fs::read(out).unwrap());
    let got: Vec<_> = logits.chunks(logits.len() / ids.len()).collect();
    for Row { position, ids, logits } in rows {
        let differences = ids.iter().zip(&logits).map(|(&id, expected)| got[position][id] - expected);
        let error = norm(differences) / norm(logits.iter().copied());
        assert!(error < TOLERANCE, "at {position}: relative error {error}");
    }
}
