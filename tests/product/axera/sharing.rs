//! Several callers on one card, one model on several cards, and pictures.

use promptd_fixtures::images::{base64, pattern, png};
use promptd_fixtures::seeded::VisionModel;
use promptd_test_support::broker::REPLY;

use super::*;

#[test]
fn rooms_that_take_turns_each_keep_their_prompt() {
    let (mut served, _double) = Served::on_card("", false);
    let system = "s".repeat(70);
    let mut ask = |room: &str| {
        let reply = served.ask(json!({"session": room, "system": system, "prompt": room.repeat(4)}));
        assert_eq!(reply["text"], ANSWER.concat(), "{reply}");
        [&reply["cached_tokens"], &reply["prompt_tokens"]].map(|count| count.as_u64().unwrap())
    };
    let first = ["hall", "kitchen", "attic"].map(&mut ask);
    // Callers share whole blocks of the system text.
    assert_eq!(first.map(|[cached, _]| cached), [0, 64, 64]);
    for ([cached, _], [_, earlier]) in ["hall", "kitchen", "attic"].map(ask).into_iter().zip(first) {
        assert!(cached >= earlier, "{cached} of {earlier}");
    }
}

#[test]
fn an_answer_gives_way_between_tokens_and_goes_on_with_its_own_cache() {
    // A token is eight runs.
    let (mut served, double) = Served::on_card("run_ms=8", false);
    served.caller.request(json!({"id": "chat", "prompt": "Hi", "temperature": 0, "stream": true}));
    assert_eq!(served.caller.json(REPLY)["seq"], 0);
    let urgent = served.ask(json!({"id": "urgent", "prompt": "Stop!", "priority": 1}));
    let chat = served.caller.final_message(REPLY);
    for (reply, id) in [(urgent, "urgent"), (chat, "chat")] {
        assert_eq!(json!([reply["id"], reply["text"], reply["device"]]), json!([id, ANSWER.concat(), "axcl:0"]));
    }
    assert_eq!(double.journal("violation"), [""; 0]);
}

#[test]
fn one_model_runs_over_two_cards_and_lets_go_of_both_if_one_is_lost() {
    let double = Double::new("axcl", "buses=3,129");
    let setup = with_model(with_card(Setup::default(), &double), "chat", &Tiny::TALKER, "axcl:0,1");
    let mut served = Served::settled(with_fallback(setup));
    assert_eq!(served.outcome(json!({})), from_npu("axcl:0,1"));
    // Seven layers and the head, each loaded once.
    assert_eq!(double.journal("graph").len(), 8);

    let first = helper(&double, 3);
    double.rewrite("buses=3");
    kill(helper(&double, 129), Signal::SIGKILL).unwrap();
    served.wait_until(0, "degraded", "cpu");
    assert_eq!(served.outcome(json!({})), from_fallback());
    assert_released(&double, first);
}

#[test]
fn a_picture_is_answered_on_the_card_and_is_not_encoded_again() {
    let double = Double::new("axcl", "");
    let tiny = Tiny { layers: "lfl", shared: 0, per_layer: 0, words: "axes=3", sees: true, ..Tiny::TALKER };
    let setup = with_model(with_card(Setup::default(), &double), "chat", &tiny, "axcl:0");
    let mut served = Served::settled(with_fallback(setup));
    // Any size is stretched to the encoder's 72 tokens. The limit has the last step checked.
    let request = json!({"images": [base64(&png(pattern(200, 50, 0)))], "max_tokens": 3});
    let reply = served.ask(request.clone());
    assert_eq!(json!([reply["text"], reply["device"]]), json!([ANSWER[..3].concat(), "axcl:0"]), "{reply}");
    assert_eq!(reply["prompt_tokens"], 21 + 72 + 2);
    assert!(served.ask(request)["cached_tokens"].as_u64() > Some(72));
    assert_eq!(double.journal("violation"), [""; 0]);
}

#[test]
fn without_its_card_a_picture_goes_to_a_fallback_that_has_a_projector_and_is_else_unavailable() {
    let tiny = Tiny { layers: "f", shared: 0, per_layer: 0, sees: true, ..Tiny::TALKER };
    let double = Double::new("axcl", "buses=");
    let model = || with_model(with_card(Setup::default(), &double), "chat", &tiny, "axcl:0");
    let request = json!({"images": [base64(&png(pattern(40, 40, 0)))], "max_tokens": 1});
    assert_eq!(Served::settled(with_fallback(model())).ask(request.clone())["error"], "unavailable");

    let setup = model().toml("fallback = \"spare.gguf\"");
    VisionModel::qwen3vl().write(&setup.path(""), "spare");
    let reply = Served::settled(setup).ask(request);
    assert_eq!(json!([reply["device"], reply["fallback"]]), json!(["cpu", true]), "{reply}");
}
