//! The load test, and the vendor's plain way behind the shortcuts.

use super::*;

fn on_chip(double: &Double, more: &str) -> Setup {
    let setup = with_buses(Setup::default(), &[]).toml("profile = \"ax8850\"");
    let setup = setup.toml(&format!("[axera_soc]\nlibrary_dir = {:?}\n{more}", double.library().parent().unwrap()));
    with_model(setup, "chat", &Tiny::TALKER, "auto")
}

#[test]
fn a_card_that_rejects_or_drops_outputs_at_an_offset_serves_in_the_plain_way() {
    for (script, cause) in [("offsets=reject", "axclrtEngineExecute failed"), ("offsets=drop", "bound at an offset")] {
        let (mut served, double) = Served::on_card(script, true);
        let reason = served.wait_until(0, "ready", "axcl:0");
        assert!(reason.starts_with("axcl:0: it runs in the vendor's plain way") && reason.contains(cause), "{reason}");
        assert_eq!(served.outcome(json!({})), from_npu("axcl:0"));
        assert_eq!((double.journal("owner").len(), double.journal("violation").len()), (2, 0));
    }
}

#[test]
fn after_a_run_fails_the_model_comes_back_in_the_plain_way() {
    let (mut served, double) = Served::on_card(&format!("fail_at={MID_ANSWER}"), true);
    double.rewrite("plain");
    assert_eq!(served.outcome(json!({})), from_fallback());
    let reason = served.wait_until(0, "ready", "axcl:0");
    assert!(reason.contains("plain way, since with shortcuts axclrtEngineExecute failed"), "{reason}");
    assert_eq!(served.outcome(json!({})), from_npu("axcl:0"));
    assert_eq!(double.journal("violation"), [""; 0]);
}

#[test]
fn the_chip_takes_shortcuts_only_if_asked_and_a_card_unless_told_not_to() {
    let double = soc_double("plain");
    assert_eq!(on_chip(&double, "").succeed(&["run", "chat", "Hi"]), ANSWER.concat() + "\n");
    assert_eq!(double.journal("violation"), [""; 0]);
    on_chip(&double, "shortcuts = true").succeed(&["run", "chat", "Hi"]);
    assert!(!double.journal("violation").is_empty());

    let double = Double::new("axcl", "plain");
    let setup = with_card(Setup::default(), &double).toml("shortcuts = false");
    with_model(setup, "chat", &Tiny::TALKER, "axcl:0").succeed(&["run", "chat", "Hi"]);
    assert_eq!(double.journal("violation"), [""; 0]);
}

#[test]
fn an_npu_whose_first_token_is_right_and_whose_later_ones_cycle_never_serves_in_either_way() {
    let cycle = "the load test failed, as the answer falls into a cycle";
    let (mut served, double) = Served::on_card("stuck", true);
    let reason = served.wait_until(0, "degraded", "cpu");
    assert!(reason.contains(cycle) && reason.ends_with("also in the vendor's plain way"), "{reason}");
    assert_eq!(served.outcome(json!({})), from_fallback());

    // The shortcuts were not to blame.
    double.rewrite("");
    served.wait_until(0, "ready", "axcl:0");

    assert!(on_chip(&soc_double("stuck"), "").fail(&["run", "chat", "Hi"]).contains(cycle));
}

#[test]
fn a_fault_in_the_last_prefill_group_fails_the_load_test() {
    let double = Double::new("axcl", "bad_group=256");
    let tiny = Tiny { words: "histories=0,64,192,256", ..Tiny::TALKER };
    let log = with_model(with_card(Setup::default(), &double), "chat", &tiny, "axcl:0").fail(&["run", "chat", "Hi"]);
    assert!(log.contains("decoding and prefill disagree after 320 tokens"), "{log}");
}
