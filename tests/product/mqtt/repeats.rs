//! Requests that are sent twice.

use promptd_test_support::broker::{CANCEL, REPLY};
use serde_json::json;

use super::{PROTOCOLS, Rig, endless_request, greeter};

#[test]
fn a_repeated_request_runs_once_unless_it_was_cancelled() {
    for protocol in PROTOCOLS {
        let mut rig = Rig::with_one_slot(protocol);
        rig.caller.request(endless_request(1));
        assert_eq!(rig.caller.json(REPLY)["seq"], 0);
        rig.caller.request(endless_request(1));
        assert_eq!(rig.caller.ask(json!({ "id": 1, "prompt": "Stop." }))["error"], "id_conflict");
        rig.caller.publish(CANCEL, "1");
        let result = rig.caller.final_message(REPLY);
        assert_eq!((&result["finish_reason"], result.get("replayed")), (&json!("cancelled"), None));
        rig.sync();

        rig.caller.request(endless_request(1));
        assert_eq!(rig.caller.json(REPLY)["seq"], 0);
    }
}

#[test]
fn the_retry_after_incomplete_runs_and_its_answer_is_replayed() {
    let Rig { caller, .. } = &mut Rig::new(&greeter(), "5");
    let schema = json!({ "const": "a long way round" });
    let mut ask = |limit: u32| caller.ask(json!({ "id": 1, "prompt": "Hi", "schema": schema, "max_tokens": limit }));
    for reply in [ask(1), ask(1)] {
        assert!(reply["error"] == "incomplete" && reply.get("replayed").is_none(), "{reply}");
    }
    let mut answer = ask(99);
    assert_eq!(answer["text"], "\"a long way round\"");
    answer["replayed"] = true.into();
    assert_eq!(ask(99), answer);
}

#[test]
fn callers_with_their_own_reply_topics_may_use_the_same_id() {
    let Rig { caller, setup, .. } = &mut Rig::new(&greeter(), "5");
    caller.subscribe("promptd/robots/+");
    let mut ask = |topic: &str, prompt: &str| {
        caller.request(json!({ "id": 1, "prompt": prompt, "reply_to": topic }));
        let reply = caller.json(topic);
        assert_eq!(reply["text"], "Hello there.");
        reply["replayed"] == true
    };
    assert_eq!([ask("promptd/robots/a", "Left"), ask("promptd/robots/b", "Right")], [false, false]);
    assert!(ask("promptd/robots/a", "Left"));
    setup.drop_in("[mqtt]\ndedup_s = 0");
    setup.succeed(&["reload"]);
    assert!(!ask("promptd/robots/a", "Left"));
}
