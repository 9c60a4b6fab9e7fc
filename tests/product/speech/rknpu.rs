//! A recogniser beside a chat model on Rockchip's NPU, which the double plays.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use promptd_fixtures::double::Double;
use promptd_fixtures::images::base64;
use promptd_fixtures::rockchip::Rockchip;
use promptd_test_support::broker::{Broker, Caller};
use promptd_test_support::process::wait_for;
use serde_json::{Value, json};

use super::*;
use crate::rknpu::{rknpu_table, wait_until};

/// The models `ears` and `chat`, both on `auto`.
fn pair(board: &Rockchip, double: &Double) -> Setup {
    let setup = Setup::default().toml(&board.table()).toml(&rknpu_table(double, "prefill"));
    setup.recognizer("ears", HEARD).model("chat", &Scripted::spells("Yes."))
}

/// The `device` and `fallback` of a transcription and of an answer to a new prompt.
fn ask_both(caller: &mut Caller, answer: &str) -> Value {
    let heard = caller.ask(json!({ "model": "ears", "audio": base64(&question()) }));
    let said = caller.ask(json!({ "prompt": format!("Is {} even?", fastrand::u64(..)) }));
    assert_eq!([&heard["text"], &said["text"]], [HEARD, answer], "{heard} {said}");
    json!([heard["device"], heard["fallback"], said["device"], said["fallback"]])
}

#[test]
fn both_share_one_helper_fall_back_together_and_come_back_after_either_is_loaded_again() {
    let (double, board, broker) = (Double::new("rknn", ""), Rockchip::new(16_000).with_npu(), Broker::running());
    let setup = pair(&board, &double).mqtt(&broker);
    let _daemon = setup.start();
    let caller = &mut broker.caller();
    let wait_for_both = |state, device| [0, 1].map(|model| wait_until(&setup, model, state, device));
    let on_npu = json!(["rknpu", false, "rknpu", false]);
    // A second helper could not have had the NPU's lock.
    wait_for_both("ready", "rknpu");
    assert_eq!(ask_both(caller, "Yes."), on_npu);

    double.rewrite("fail_run=1..");
    kill(Pid::from_raw(double.journal("loaded").last().unwrap().parse().unwrap()), Signal::SIGKILL).unwrap();
    wait_for_both("degraded", "cpu");
    assert_eq!(ask_both(caller, "Yes."), json!(["cpu", true, "cpu", true]));

    // The chat model's successor joins the recogniser, which stays loaded.
    double.rewrite("");
    Scripted::spells("No.").builder().write(setup.path("next.gguf"));
    fs::rename(setup.path("next.gguf"), setup.path("chat.gguf")).unwrap();
    setup.succeed(&["reload"]);
    wait_for("the new model", || (caller.ask(json!({ "prompt": "Hi" }))["text"] == "No.").then_some(()));
    wait_for("both on the NPU", || (ask_both(caller, "No.") == on_npu).then_some(()));
    wait_for_both("ready", "rknpu");
    assert_eq!(double.journal("violation"), [""; 0]);
}

#[test]
fn a_recogniser_gets_what_the_chat_model_leaves_of_one_budget_and_on_auto_only_if_that_is_enough() {
    let double = Double::new("rknn", "");
    let examine = |setup: &Setup| {
        let report: Value = serde_json::from_slice(&setup.run(&["doctor", "--json"]).stdout).unwrap();
        [0, 1].map(|model| report["models"][model].clone())
    };
    let ample = Rockchip::new(16_000).with_npu();
    let [ears, chat] = examine(&pair(&ample, &double));
    assert_eq!([&ears["device"], &chat["device"]], ["rknpu"; 2]);
    let bytes = |value: &Value| value.as_u64().unwrap();
    let (budget, placed) = (bytes(&chat["rknpu"]["ram_limit_bytes"]), &chat["rknpu"]);
    let left = budget - bytes(&placed["host_bytes"]) - bytes(&placed["domain_bytes"][0]);
    assert_eq!(ears["rknpu"]["ram_limit_bytes"], left);

    let tight = Rockchip::new(16_000 - (budget >> 20) + 80).with_npu();
    let setup = pair(&tight, &double);
    assert_eq!(examine(&setup).map(|model| model["device"].clone()), ["cpu", "rknpu"]);
    let _daemon = setup.start();
    assert_eq!([wait_until(&setup, 0, "ready", "cpu"), wait_until(&setup, 1, "ready", "rknpu")], [""; 2]);
}

#[test]
fn transcribe_places_weights_only_if_the_npu_is_named() {
    let board = Rockchip::new(16_000).with_npu();
    for (device, helpers) in [("auto", 0), ("rknpu", 1)] {
        let double = Double::new("rknn", "");
        let setup = Setup::default().toml(&board.table()).toml(&rknpu_table(&double, "prefill"));
        let setup = setup.recognizer("ears", HEARD).toml(&format!("device = {device:?}"));
        fs::write(setup.path("q.wav"), question()).unwrap();
        assert_eq!(setup.succeed(&["transcribe", "ears", setup.path("q.wav").to_str().unwrap()]).trim(), HEARD);
        assert_eq!(double.journal("loaded").len(), helpers);
    }
}
