//! Requests that are sent twice.

use serde_json::json;

use super::{PROTOCOLS, Rig, endless_request, greeter};
use crate::support::broker::{CANCEL, REPLY};
use crate::support::daemon::long_winded;

#[test]
fn a_repeated_request_runs_once_and_is_replayed() {
    for protocol in PROTOCOLS {
        let mut rig = Rig::new(&long_winded(), protocol);
        rig.caller.request(endless_request(1));
        assert_eq!(rig.caller.json(REPLY)["seq"], 0);
        rig.caller.request(endless_request(1));
        assert_eq!(rig.caller.ask(json!({ "id": 1, "prompt": "Stop." }))["error"], "id_conflict");
        rig.caller.publish(CANCEL, "1");
        let mut result = rig.caller.final_message(REPLY);
        assert_eq!((&result["finish_reason"], result.get("replayed")), (&json!("cancelled"), None));
        rig.sync();

        rig.caller.request(endless_request(1));
        result["replayed"] = true.into();
        assert_eq!(rig.caller.json(REPLY), result);
    }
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
