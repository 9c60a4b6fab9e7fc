//! Which model gets a request, and what the status says of each.

use std::fs;

use promptd_fixtures::images::base64;
use promptd_test_support::process::Process;
use serde_json::{Value, json};

use super::*;

fn ask(setup: &Setup, request: Value) -> Value {
    setup.exchange(format!("ask {request}\n").as_bytes())
}

#[test]
fn each_kind_has_its_default_and_a_request_to_the_wrong_kind_names_the_right_model() {
    let setup = assistant().recognizer("other", "good morning");
    let _daemon = setup.start();
    let status = setup.status();
    let kinds = Vec::from_iter(status["models"].as_array().unwrap().iter().map(|model| &model["kind"]));
    assert_eq!(kinds, ["voice", "transcription", "chat", "transcription"]);
    assert!(setup.succeed(&["status"]).contains("model mouth: ready on cpu, voice model\n"));

    assert_eq!(ask(&setup, json!({ "prompt": "Hi" }))["model"], "chat");
    for (model, kind) in [("mouth", "voice"), ("EARS", "transcription")] {
        let refusal = ask(&setup, json!({ "prompt": "Hi", "model": model }));
        let model = model.to_lowercase();
        let message = format!("The model {model} is a {kind} model, and cannot answer a prompt; use the model chat.");
        assert_eq!([&refusal["error"], &refusal["message"]], ["unsupported", &message]);
    }
    let refusal = ask(&setup, json!({ "prompt": "Hi", "speak": true, "voice": "chat" }));
    assert!(refusal["message"].as_str().unwrap().ends_with("cannot speak; use the model mouth."), "{refusal}");

    let spoken = json!({ "audio": base64(&question()) });
    assert_eq!(ask(&setup, spoken.clone())["transcript"], HEARD);
    setup.drop_in("default_transcription_model = \"other\"");
    setup.succeed(&["reload"]);
    assert_eq!(ask(&setup, spoken)["transcript"], "good morning");
    assert!(setup.succeed(&["check"]).contains("other.gguf on auto, the default transcription model\n"));
}

#[test]
fn a_kind_that_is_missing_is_refused_with_what_to_pull_and_a_reload_adds_it() {
    let setup = Setup::default().model("chat", &Scripted::says(["Hi."]));
    let _daemon = setup.start();
    let requests = [
        (json!({ "audio": base64(&question()) }), "nvidia/parakeet-tdt-0.6b-v3."),
        (json!({ "prompt": "Hi", "speak": true }), "rhasspy/piper-voices:en_US-ljspeech-medium."),
    ];
    for (request, advice) in &requests {
        let refusal = ask(&setup, request.clone());
        assert!(
            refusal["error"] == "unsupported" && refusal["message"].as_str().unwrap().ends_with(advice),
            "{refusal}"
        );
    }
    TinyVoice::default().write(setup.path("late.onnx"));
    setup.drop_in(&format!("[[model]]\nname = \"late\"\npath = {:?}", setup.path("late.onnx")));
    setup.succeed(&["reload"]);
    assert_eq!(ask(&setup, requests[1].0.clone())["audio_seq"], 0);
}

#[test]
fn a_voice_without_espeak_fails_alone_with_the_remedy_and_one_that_is_mended_comes_back() {
    let setup = assistant();
    TinyVoice::default().with("phoneme_type", json!("espeak")).write(setup.path("mouth.onnx"));
    let _daemon = Process::spawn(setup.command(&["serve"]).env("PATH", "/none"), &setup.path("promptd.log"));
    setup.wait_until_ready();
    let request = json!({ "prompt": "Hi", "speak": true });
    let refusal = ask(&setup, request.clone());
    let message = refusal["message"].as_str().unwrap();
    assert!(refusal["error"] == "unavailable" && message.contains("espeak-ng, which is not installed"), "{refusal}");
    let doctor = setup.command(&["doctor"]).env("PATH", "/none").output().unwrap();
    assert!(String::from_utf8(doctor.stdout).unwrap().contains("fix: sudo apt install espeak-ng"));

    fs::write(setup.path("mouth.onnx.json"), TinyVoice::default().config.to_string()).unwrap();
    promptd_test_support::process::wait_for("the voice", || ask(&setup, request.clone()).get("audio").cloned());
}

#[test]
fn a_voice_that_does_not_fit_the_budget_is_refused_with_the_numbers() {
    let setup = assistant().toml("[board]\nsysroot = \".\"\nreserve_mb = 200");
    fs::create_dir(setup.path("proc")).unwrap();
    fs::write(setup.path("proc/meminfo"), "MemTotal: 358400 kB\n").unwrap();
    let doctor: Value = serde_json::from_str(&setup.succeed(&["doctor", "--json"])).unwrap();
    let error = doctor["models"][0]["error"].as_str().unwrap();
    assert!(error.contains("mouth.onnx: it does not fit in memory: it needs 129 MiB"), "{error}");
}
