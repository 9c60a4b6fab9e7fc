//! Folders that are embedding models.

use super::*;
use crate::embeddings::floats;

fn served(tiny: &Tiny, script: &str) -> (Served, Double) {
    let double = Double::new("axcl", script);
    (Served::settled(with_model(with_card(Setup::default(), &double), "vectors", tiny, "axcl:0")), double)
}

#[test]
fn a_vector_is_the_normed_state_of_the_end_token() {
    let (mut served, double) = served(&Tiny::EMBEDDER, "");
    let texts = ["Hi", &"Longer than a chunk; ".repeat(5)];
    let reply = served.caller.ask(json!({ "input": texts }));
    assert_eq!(reply["device"], "axcl:0", "{reply}");
    for (text, vector) in texts.into_iter().zip(reply["embeddings"].as_array().unwrap()) {
        let ids = Vec::from_iter(text.bytes().map(u32::from).chain([257]));
        let expected = Tiny::EMBEDDER.hidden_states(&ids).pop().unwrap();
        let length = expected.iter().map(|value| value * value).sum::<f64>().sqrt();
        let cosine: f64 = expected.iter().zip(floats(vector)).map(|(a, b)| a * f64::from(b) / length).sum();
        assert!(cosine > 0.999, "{cosine}");
    }
    assert_eq!(served.caller.ask(json!({ "prompt": "Hi", "model": "vectors" }))["error"], "unsupported");

    kill(helper(&double, 3), Signal::SIGKILL).unwrap();
    served.wait_until(0, "failed", "axcl:0");
    served.wait_until(0, "ready", "axcl:0");
    assert_eq!(served.caller.ask(json!({ "input": texts }))["embeddings"], reply["embeddings"]);
}

#[test]
fn it_needs_a_head_that_gives_that_state_and_can_have_no_fallback() {
    let (logits_only, _double) = served(&Tiny { words: "", ..Tiny::EMBEDDER }, "");
    assert!(logits_only.wait_until(0, "failed", "axcl:0").contains("output_norm"));
    let setup = with_fallback(with_model(Setup::default(), "vectors", &Tiny::EMBEDDER, "axcl:0"));
    assert!(setup.fail(&["embed", "vectors", "Hi"]).contains("can have no fallback"));
    assert!(setup.fail(&["check", "--models"]).contains("can have no fallback"));
}
