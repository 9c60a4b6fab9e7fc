//! Real weights through the card's double, with the groups of the vendor's SmolLM2.
//!
//! `SMOLLM2=PATH cargo test --test product axera::real -- --ignored`, where `PATH` is a download of
//! `HuggingFaceTB/SmolLM2-135M-Instruct`. Each load takes about a minute.

use std::path::{Path, PathBuf};

use promptd_fixtures::axera::write_llama;

use super::*;

fn checkpoint() -> PathBuf {
    std::env::var_os("SMOLLM2").expect("SMOLLM2 names the checkpoint").into()
}

/// With the vendor's configuration and tokenizer file, and nothing else.
fn write_configured(folder: &Path) {
    let mut config = write_llama(&checkpoint(), folder);
    config["tokenizer_type"] = "SmolLM2".into();
    fs::write(folder.join("config.json"), config.to_string()).unwrap();

    let vocabulary: Value = serde_json::from_slice(&fs::read(checkpoint().join("vocab.json")).unwrap()).unwrap();
    let mut tokens = Vec::from_iter(vocabulary.as_object().unwrap().iter().map(|(token, id)| (id.as_u64(), token)));
    tokens.sort();
    let merges = fs::read_to_string(checkpoint().join("merges.txt")).unwrap();
    let header = format!("430 3\n3 1 0\n0 1 2 2 \n{} {}\n", tokens.len(), merges.lines().count());
    let tokens: String = tokens.into_iter().flat_map(|(_, token)| [token, "\n"]).collect();
    fs::write(folder.join("tokenizer.txt"), header + &tokens + &merges).unwrap();
}

/// With an empty configuration, the graphs in a subfolder, and only a `tokenizer.json`.
fn write_scripted(folder: &Path) {
    write_llama(&checkpoint(), &folder.join("smollm2-135m-ax650"));
    fs::write(folder.join("config.json"), "").unwrap();
    fs::create_dir(folder.join("smollm2_tokenizer")).unwrap();
    fs::copy(checkpoint().join("tokenizer.json"), folder.join("smollm2_tokenizer/tokenizer.json")).unwrap();
}

/// Returns what the command logged.
fn assert_answers(write: fn(&Path), device: &str, script: &str) -> String {
    let double = Double::new("axcl", &format!("buses=3,129 {script}"));
    let setup = with_card(Setup::default(), &double);
    write(&setup.path("chat"));
    let setup =
        setup.toml(&format!("[[model]]\nname = \"chat\"\npath = \"chat\"\ndevice = {device:?}\ntemperature = 0"));
    // The fact lies a chunk before the question.
    let filler = "The weather was mild that week, and the trains ran on time. ".repeat(10);
    let prompt = format!("My dog is called Biscuit. {filler}What is my dog called? Answer in one sentence.");
    let output = setup.command(&["run", "chat", &prompt, "--max-tokens", "24"]).output().unwrap();
    let [answer, log] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    println!("{device} {script}: {answer}{log}");
    assert!(output.status.success() && answer.contains("Biscuit"), "{answer}{log}");
    assert_eq!(double.journal("violation"), [""; 0]);
    log
}

#[test]
#[ignore = "it needs a download"]
fn a_configured_folder_answers_on_one_card_and_over_two() {
    for device in ["axcl:0", "axcl:0,1"] {
        assert!(!assert_answers(write_configured, device, "").contains("without shortcuts"));
    }
}

#[test]
#[ignore = "it needs a download"]
fn a_folder_for_scripts_answers_on_one_card_and_over_two() {
    for device in ["axcl:0", "axcl:0,1"] {
        assert!(!assert_answers(write_scripted, device, "").contains("without shortcuts"));
    }
}

#[test]
#[ignore = "it needs a download"]
fn it_stays_on_an_npu_that_rejects_outputs_at_an_offset() {
    assert!(assert_answers(write_configured, "axcl:0", "offsets=reject").contains("without shortcuts"));
}

#[test]
#[ignore = "it needs a download"]
fn it_stays_on_an_npu_that_drops_outputs_at_an_offset() {
    assert!(assert_answers(write_scripted, "axcl:0,1", "offsets=drop").contains("without shortcuts"));
}

#[test]
#[ignore = "it needs a download"]
fn repeating_tokens_are_caught_in_both_ways() {
    let double = Double::new("axcl", "stuck");
    let setup = with_card(Setup::default(), &double);
    write_configured(&setup.path("chat"));
    let log =
        setup.toml("[[model]]\nname = \"chat\"\npath = \"chat\"\ndevice = \"axcl:0\"").fail(&["run", "chat", "Hi"]);
    assert!(log.matches("falls into a cycle").count() >= 2 && log.contains("also in the vendor's plain way"), "{log}");
}
