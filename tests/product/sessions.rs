//! Conversations that the daemon keeps.

use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::{Broker, REPLY};
use promptd_test_support::daemon::Setup;
use serde_json::json;

#[test]
fn a_session_is_the_conversation_of_its_successful_turns() {
    let broker = Broker::running();
    let setup = Setup::default().model("chat", &Scripted::says(["Yes."]).context(256)).mqtt(&broker);
    let (_daemon, mut caller) = (setup.start(), broker.caller());
    caller.request(json!({ "session": "hall", "system": "Be brief.", "prompt": "One?" }));
    caller.request(json!({ "session": "hall", "prompt": "a".repeat(300) }));
    caller.request(json!({ "session": "porch", "prompt": "Other?" }));
    caller.request(json!({ "session": "hall", "prompt": "Two?" }));
    let [first, failed, other, second] = [(); 4].map(|()| caller.final_message(REPLY));
    assert_eq!([&first["turn"], &other["turn"], &second["turn"]], [1, 1, 2]);
    assert_eq!(failed["error"], "context_overflow");

    let turns = [("system", "Be brief."), ("user", "One?"), ("assistant", "Yes."), ("user", "Two?")];
    let messages = turns.map(|(role, content)| json!({ "role": role, "content": content }));
    let spelt_out = caller.ask(json!({ "messages": messages }));
    assert_eq!((&spelt_out["prompt_tokens"], spelt_out.get("turn")), (&second["prompt_tokens"], None));
    assert_eq!(caller.ask(json!({ "session": "hall", "messages": messages }))["error"], "bad_request");

    let last = (0..20).map(|_| caller.ask(json!({ "session": "hall", "prompt": "More?" }))).last().unwrap();
    assert!(last["turn"] == 22 && last["dropped_turns"].as_u64() > Some(10), "{last}");
}

#[test]
fn turns_that_one_request_has_no_room_for_stay_in_the_session() {
    let broker = Broker::running();
    let [large, small] = [1024, 128].map(|context| Scripted::says(["Yes."]).context(context));
    let setup = Setup::default().model("large", &large).model("small", &small).mqtt(&broker);
    let (_daemon, mut caller) = (setup.start(), broker.caller());
    for _ in 0..10 {
        caller.ask(json!({ "session": "hall", "prompt": "Is the porch light still on, or is it off?" }));
    }
    for (field, value) in [("max_tokens", json!(4096)), ("model", json!("small"))] {
        let cramped = caller.ask(json!({ "session": "hall", "prompt": "Hi", field: value }));
        assert!(cramped["dropped_turns"].as_u64() > Some(0), "{cramped}");
        let roomy = caller.ask(json!({ "session": "hall", "prompt": "Hi", "max_tokens": 8 }));
        assert_eq!(roomy.get("dropped_turns"), None, "{roomy}");
    }
}
