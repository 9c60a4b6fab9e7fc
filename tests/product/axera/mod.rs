//! Axera models, on the doubles of a card and of the chip.

mod commands;
mod embeddings;
mod real;
mod sharing;
mod ways;

use std::fs;

use nix::sched::sched_getaffinity;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use promptd_fixtures::axera::{ANSWER, Tiny, plug_in, soc_double};
use promptd_fixtures::double::Double;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::wait_for;
use serde_json::{Value, json};

use crate::loading::touch;

use crate::served::Served;

/// What the fallback says, whatever came before.
pub const SPARE: &str = " may be on.";

/// The prompt `Hi` has 21 tokens, so decoding this position follows the second token of the answer.
const MID_ANSWER: usize = 22;

fn with_card(setup: Setup, double: &Double) -> Setup {
    setup.toml(&format!("[axcl]\nlibrary = {:?}", double.library()))
}

fn with_model(setup: Setup, name: &str, tiny: &Tiny, device: &str) -> Setup {
    tiny.write(&setup.path(name));
    setup.toml(&format!("[[model]]\nname = {name:?}\npath = {name:?}\ndevice = {device:?}"))
}

pub fn with_fallback(setup: Setup) -> Setup {
    Scripted::says([SPARE]).write(setup.path("spare.gguf"));
    setup.toml("fallback = \"spare.gguf\"")
}

/// A machine with cards on these buses, and nothing else that is known.
fn with_buses(setup: Setup, buses: &[u8]) -> Setup {
    let sysroot = setup.path("sysroot");
    fs::create_dir_all(&sysroot).unwrap();
    plug_in(&sysroot, buses);
    setup.toml(&format!("[board]\nsysroot = {sysroot:?}"))
}

impl Served {
    /// One model on a card that follows `script`.
    fn on_card(script: &str, has_fallback: bool) -> (Self, Double) {
        let double = Double::new("axcl", script);
        let setup = with_model(with_card(Setup::default(), &double), "chat", &Tiny::TALKER, "axcl:0");
        (if has_fallback { Self::settled(with_fallback(setup)) } else { Self::start(setup) }, double)
    }

    /// Returns the reason.
    #[track_caller]
    fn wait_until(&self, model: usize, state: &str, device: &str) -> String {
        wait_for(&format!("{state} on {device}"), || {
            let model = &self.setup.status()["models"][model];
            (model["state"] == state && model["device"] == device).then(|| model["reason"].as_str().unwrap().to_owned())
        })
    }

    fn ask(&mut self, more: Value) -> Value {
        let mut request = json!({"prompt": "Hi", "temperature": 0});
        request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.caller.ask(request)
    }

    /// The text, the device and whether it fell back.
    fn outcome(&mut self, more: Value) -> Value {
        let reply = self.ask(more);
        if reply["error"].is_null() { json!([reply["text"], reply["device"], reply["fallback"]]) } else { reply }
    }
}

fn from_npu(device: &str) -> Value {
    json!([ANSWER.concat(), device, false])
}

pub fn from_fallback() -> Value {
    json!([SPARE, "cpu", true])
}

/// The latest helper to take the card on `bus`.
fn helper(double: &Double, bus: u8) -> Pid {
    let latest =
        || double.journal("owner").iter().rev().find_map(|line| line.strip_prefix(&format!("{bus} "))?.parse().ok());
    Pid::from_raw(wait_for("a helper", latest))
}

#[track_caller]
fn assert_released(double: &Double, helper: Pid) {
    wait_for("an orderly exit", || double.journal("exit").contains(&helper.to_string()).then_some(()));
    assert_eq!(double.journal("violation"), [""; 0]);
}

#[test]
fn two_cards_and_an_rk3588_serve_three_models_and_a_killed_helper_disturbs_only_its_own() {
    let (cards, rknn) = (Double::new("axcl", "buses=3,129"), Double::new("rknn", ""));
    let setup = with_buses(with_card(Setup::default(), &cards), &[3, 129]);
    let setup = with_fallback(with_model(setup, "first", &Tiny::TALKER, "auto"));
    let setup = with_model(setup, "second", &Tiny { layers: "lfl", shared: 0, per_layer: 0, ..Tiny::TALKER }, "auto");
    let setup = setup.model("third", &Scripted::spells("Yes.")).toml("device = \"rknpu\"");
    let mut served =
        Served::start(setup.toml(&format!("[rknpu]\nlibrary = {:?}\noffload = \"always\"", rknn.library())));
    let models =
        [("first", from_npu("axcl:0")), ("second", from_npu("axcl:1")), ("third", json!(["Yes.", "rknpu", false]))];
    for (index, (name, expected)) in models.iter().enumerate() {
        assert_eq!(served.wait_until(index, "ready", expected[1].as_str().unwrap()), "");
        assert_eq!(&served.outcome(json!({"model": name})), expected);
    }

    // While the first card's helper stands still in the middle of a request, the other two models answer.
    cards.rewrite("buses=");
    let (victim, survivor) = (helper(&cards, 3), helper(&cards, 129));
    kill(victim, Signal::SIGSTOP).unwrap();
    served.caller.request(json!({"model": "first", "prompt": "Hi", "reply_to": "promptd/held"}));
    models[1..].iter().for_each(|(name, expected)| assert_eq!(&served.outcome(json!({"model": name})), expected));
    kill(victim, Signal::SIGKILL).unwrap();

    assert!(served.wait_until(0, "degraded", "cpu").starts_with("axcl:0: "));
    assert_eq!(served.outcome(json!({"model": "first"})), from_fallback());
    models[1..].iter().for_each(|(name, expected)| assert_eq!(&served.outcome(json!({"model": name})), expected));
    assert_eq!((helper(&cards, 129), rknn.journal("loaded").len()), (survivor, 1));

    cards.rewrite("buses=3,129");
    served.wait_until(0, "ready", "axcl:0");
    assert_eq!(served.outcome(json!({"model": "first"})), from_npu("axcl:0"));
    served.daemon.signal(Signal::SIGTERM);
    assert!(served.daemon.wait().success());
    [helper(&cards, 3), survivor].into_iter().for_each(|helper| assert_released(&cards, helper));
}

#[test]
fn the_chips_own_npu_is_found_and_reuses_a_prefix() {
    let double = soc_double("");
    let setup = with_buses(Setup::default(), &[]).toml("profile = \"ax8850\"");
    let setup = setup.toml(&format!("[axera_soc]\nlibrary_dir = {:?}", double.library().parent().unwrap()));
    let mut served = Served::start(with_model(setup, "chat", &Tiny::TALKER, "auto").toml("context = 100"));
    assert_eq!(served.outcome(json!({})), from_npu("axera-soc"));
    assert_eq!(served.ask(json!({}))["cached_tokens"], 20);
    assert_eq!(served.setup.status()["models"][0]["context"], 100);
    assert_eq!(double.journal("violation"), [""; 0]);
}

#[test]
fn with_no_card_no_library_or_a_refused_folder_the_fallback_answers_and_status_says_why() {
    let double = Double::new("axcl", "buses=");
    let model = |setup, device| with_fallback(with_model(setup, "chat", &Tiny::TALKER, device));
    let without = |file: &str| {
        let setup = model(with_card(Setup::default(), &double), "axcl:0");
        fs::rename(setup.path(file), setup.path("moved")).unwrap();
        setup
    };
    let cases = [
        (model(with_buses(Setup::default(), &[]), "auto"), "no Axera card or chip was found"),
        (model(with_card(Setup::default(), &double), "axcl@3"), "axcl@3: there is no such card"),
        (
            model(Setup::default().toml("[axcl]\nlibrary = \"/nowhere/libaxcl_rt.so\""), "axcl:0"),
            "/nowhere/libaxcl_rt.so",
        ),
        (without("chat/tiny_l4.axmodel"), "chat: tiny_l4.axmodel: the file is missing"),
        (without("chat"), "chat: config.json: the file is missing"),
    ];
    for (setup, expected) in cases {
        let mut served = Served::start(setup);
        let reason = served.wait_until(0, "degraded", "cpu");
        assert!(reason.contains(expected), "{reason}");
        assert_eq!(served.outcome(json!({})), from_fallback());
        assert_eq!(served.setup.status()["ready"], true);
    }
}

#[test]
fn with_no_fallback_the_answer_is_unavailable_until_the_card_is_back() {
    let (mut served, double) = Served::on_card("no_driver", false);
    assert!(served.wait_until(0, "failed", "axcl:0").contains("driver is not loaded"));
    let reply = served.ask(json!({}));
    assert!(
        reply["error"] == "unavailable" && reply["message"].as_str().unwrap().contains("driver is not loaded"),
        "{reply}"
    );
    assert_eq!(served.setup.status()["ready"], false);

    double.rewrite("");
    served.wait_until(0, "ready", "axcl:0");
    assert_eq!(served.outcome(json!({})), from_npu("axcl:0"));
}

#[test]
fn a_fallback_that_cannot_load_is_reported_while_the_card_serves() {
    let double = Double::new("axcl", "");
    let setup = with_model(with_card(Setup::default(), &double), "chat", &Tiny::TALKER, "axcl:0");
    let mut served = Served::start(setup.toml("fallback = \"absent.gguf\""));
    assert!(served.wait_until(0, "degraded", "axcl:0").contains("absent.gguf"));
    assert_eq!(served.outcome(json!({})), from_npu("axcl:0"));
}

#[test]
fn a_fallback_that_fails_in_service_is_shown_as_failed_until_its_file_is_whole() {
    let (mut served, _double) = Served::on_card("buses=", true);
    assert_eq!(served.outcome(json!({})), from_fallback());
    fs::write(served.setup.path("spare.gguf"), "GGUF").unwrap();
    assert_eq!(served.ask(json!({}))["error"], "unavailable");
    assert!(served.wait_until(0, "failed", "axcl:0").contains("its fallback failed"));
    assert_eq!(served.setup.status()["ready"], false);

    Scripted::says([SPARE]).write(served.setup.path("spare.gguf"));
    served.wait_until(0, "degraded", "cpu");
    assert_eq!(served.outcome(json!({})), from_fallback());
}

#[test]
fn a_folder_that_is_touched_loads_again_on_its_own_card_with_an_unpinned_helper() {
    let cards = Double::new("axcl", "buses=3,129");
    let setup = with_buses(with_card(Setup::default(), &cards), &[3, 129]);
    let setup = with_model(setup, "first", &Tiny::TALKER, "auto");
    let mut served = Served::settled(with_fallback(with_model(setup, "second", &Tiny::TALKER, "auto")));
    assert_eq!(served.outcome(json!({"model": "second"})), from_npu("axcl:1"));
    let (first, second) = (helper(&cards, 3), helper(&cards, 129));
    touch(&served.setup.path("second/embed.bin"));
    served.ask(json!({"model": "second"}));
    served.settle();
    assert_eq!(served.outcome(json!({"model": "second"})), from_npu("axcl:1"));
    assert_released(&cards, second);
    assert_eq!(helper(&cards, 3), first);
    // Its thread had leased the cores before it started this helper.
    assert_eq!(sched_getaffinity(helper(&cards, 129)), sched_getaffinity(served.daemon.pid()));
}

#[test]
fn the_fallback_answers_while_the_card_is_still_loading() {
    let double = Double::new("axcl", "load_ms=1000");
    let setup = with_model(with_card(Setup::default(), &double), "chat", &Tiny::TALKER, "axcl:0");
    let mut served = Served::start(with_fallback(setup));
    let loader = helper(&double, 3);
    kill(loader, Signal::SIGSTOP).unwrap();
    assert_eq!(served.outcome(json!({})), from_fallback());
    assert_eq!(served.wait_until(0, "loading", "cpu"), "axcl:0: the model is still loading");
    let status = served.setup.status();
    assert_eq!([&status["ready"], &status["models"][0]["fallback_answers"]], [true, true]);
    assert!(served.setup.fail(&["status", "--wait-ready", "0.1"]).contains("loading, and its fallback answers"));

    double.rewrite("");
    kill(loader, Signal::SIGKILL).unwrap();
    served.wait_until(0, "ready", "axcl:0");
    assert_eq!(served.outcome(json!({})), from_npu("axcl:0"));
}

#[test]
fn a_fault_in_mid_answer_starts_again_continues_or_ends_it_by_what_was_sent() {
    let continued = json!([format!("The light{SPARE}"), "axcl:0", true]);
    let cases = [
        ("fail_at", false, true, from_fallback()),
        ("fail_at", true, true, continued.clone()),
        ("abort_at", true, true, continued),
        ("fail_at", true, false, json!("unavailable")),
        ("stuck_at", false, true, from_fallback()),
        ("stuck_at", true, true, json!("incomplete")),
        ("nan_at", true, true, json!("incomplete")),
    ];
    for (fault, stream, has_fallback, expected) in cases {
        let (mut served, double) = Served::on_card(&format!("{fault}={MID_ANSWER}"), has_fallback);
        served.wait_until(0, "ready", "axcl:0");
        double.rewrite("buses=");
        let outcome = served.outcome(json!({"stream": stream}));
        assert_eq!(outcome.get("error").unwrap_or(&outcome), &expected, "{fault}, {stream}: {outcome}");
        assert_eq!(served.setup.status()["models"][0]["state"], if has_fallback { "degraded" } else { "failed" });
        assert_eq!(double.journal("violation"), [""; 0]);
    }
}

#[test]
fn a_card_that_sticks_is_caught_although_a_limit_or_a_schema_hides_the_loop() {
    let schema = json!({"type": "string", "maxLength": 30});
    for request in [json!({"max_tokens": 6}), json!({"schema": schema, "max_tokens": 99})] {
        let (mut served, _double) = Served::on_card("", true);
        let reply = served.ask(request.clone());
        assert_eq!(json!([reply["device"], reply["fallback"]]), json!(["axcl:0", false]), "{reply}");
        assert!(served.ask(json!({}))["cached_tokens"].as_u64() > Some(0), "the whole load test was run");

        let (mut served, double) = Served::on_card(&format!("stuck_at={MID_ANSWER}"), true);
        let reply = served.ask(request);
        assert_eq!(json!([reply["device"], reply["fallback"]]), json!(["cpu", true]), "{reply}");
        assert_eq!(double.journal("violation"), [""; 0]);
    }
}

#[test]
fn a_model_that_loops_by_itself_ends_as_repetition_and_keeps_its_card() {
    let double = Double::new("axcl", "");
    let setup =
        with_model(with_card(Setup::default(), &double), "chat", &Tiny { loops: true, ..Tiny::TALKER }, "axcl:0");
    let mut served = Served::settled(with_fallback(setup));
    let reply = served.ask(json!({"stream": true}));
    assert_eq!(
        json!([reply["finish_reason"], reply["device"], reply["fallback"]]),
        json!(["repetition", "axcl:0", false])
    );
    assert_eq!((served.wait_until(0, "ready", "axcl:0"), double.journal("owner").len()), (String::new(), 1));
}

#[test]
fn a_prompt_too_long_for_the_graphs_goes_to_the_fallback() {
    let long = json!({"prompt": "x".repeat(280)});
    let (mut served, _double) = Served::on_card("", true);
    assert_eq!(served.outcome(long.clone()), from_fallback());
    assert_eq!(served.outcome(json!({})), from_npu("axcl:0"));

    let (mut served, _double) = Served::on_card("", false);
    assert_eq!(served.ask(long)["message"], "The prompt has 299 tokens, and this model takes at most 256.");
}

#[test]
fn a_daemon_killed_during_a_load_leaves_the_card_in_order_and_the_next_one_loads() {
    let (mut served, double) = Served::on_card("load_ms=1500", false);
    let orphan = helper(&double, 3);
    wait_for("a load", || double.journal("graph").pop());
    served.daemon.signal(Signal::SIGKILL);
    served.daemon.wait();

    double.rewrite("");
    served.daemon = served.setup.start();
    assert_released(&double, orphan);
    assert_eq!(served.setup.succeed(&["ask", "Hi"]), ANSWER.concat() + "\n");
    assert!(served.setup.fail(&["run", "chat", "Hi"]).contains("another promptd process owns the NPU"));
}
