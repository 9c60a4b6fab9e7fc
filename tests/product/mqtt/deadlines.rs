//! No answer is published after its deadline.

use promptd_test_support::broker::{REPLY, REQUEST, TEXT};
use promptd_test_support::process::unix_ms;
use rumqttc_v5::{Publish, PublishProperties};
use serde_json::{Value, json};

use super::{Rig, greeter};

fn expiring_in(seconds: u32) -> PublishProperties {
    PublishProperties { message_expiry_interval: Some(seconds), ..PublishProperties::default() }
}

fn expiry(message: &Publish) -> Option<u32> {
    message.properties.as_ref()?.message_expiry_interval
}

#[test]
fn answers_that_waited_for_the_broker_past_their_deadlines_become_timeouts() {
    let mut rig = Rig::with_one_slot("5");
    rig.setup.drop_in("[[model]]\nname = \"chat\"\nmax_tokens = 1");
    rig.setup.succeed(&["reload"]);
    let occupant = rig.setup.occupy();
    rig.caller.subscribe("promptd/robot");
    // After a new connection, replies wait three seconds for their callers.
    let reply_to = Some("promptd/robot".to_owned());
    rig.caller.request(json!({ "prompt": "Go", "timeout_ms": 3000, "reply_to": reply_to }));
    rig.caller.request(json!({ "prompt": "Go", "deadline_unix_ms": unix_ms() + 3000, "reply_to": reply_to }));
    rig.caller.publish_with(REQUEST, "Go", PublishProperties { response_topic: reply_to.clone(), ..expiring_in(3) });
    rig.caller.request(json!({ "id": "patient", "prompt": "Go", "reply_to": reply_to }));
    rig.sync();
    rig.broker.kill();
    drop(occupant);
    rig.setup.succeed(&["ask", "Hi"]);

    rig.broker.start("");
    let mut caller = rig.broker.client(&["promptd/robot", TEXT]);
    loop {
        let reply = caller.json("promptd/robot");
        if reply["id"] == "patient" {
            assert_eq!(reply["text"], "w0 ");
            break;
        }
        assert!(reply["error"] == "timeout" && reply["deadline_unix_ms"].as_u64().unwrap() <= unix_ms(), "{reply}");
    }
    assert!(!caller.has_unread(TEXT));
}

#[test]
fn an_answer_echoes_its_deadline_and_carries_the_time_left() {
    let Rig { caller, .. } = &mut Rig::new(&greeter(), "5");
    let before = unix_ms();
    caller.request(json!({ "prompt": "Hi", "timeout_ms": 600_000 }));
    caller.request(json!({ "prompt": "Hi", "deadline_unix_ms": before + 600_000 }));
    caller.publish_with(REQUEST, "Hi", expiring_in(600));
    for _ in 0..3 {
        let message = caller.next(REPLY);
        let reply: Value = serde_json::from_slice(&message.payload).unwrap();
        let deadline = reply["deadline_unix_ms"].as_u64().unwrap();
        assert!((before + 500_000..=unix_ms() + 600_000).contains(&deadline), "{reply}");
        assert!((500..=600).contains(&expiry(&message).unwrap()));
    }
    assert!((500..=600).contains(&expiry(&caller.next(TEXT)).unwrap()));

    // An error is as true later.
    caller.request(json!({ "prompt": "Hi", "timeout_ms": 600_000, "model": "nope" }));
    assert_eq!(expiry(&caller.next(REPLY)), None);
}

#[test]
fn a_replay_is_held_to_the_deadline_of_the_copy_that_asks_for_it() {
    let Rig { caller, .. } = &mut Rig::new(&greeter(), "5");
    let mut ask = |deadline: u64| {
        let reply = caller.ask(json!({ "id": 1, "prompt": "Hi", "deadline_unix_ms": deadline }));
        assert_eq!(reply["deadline_unix_ms"], deadline);
        reply
    };
    assert_eq!(ask(unix_ms() + 600_000)["text"], "Hello there.");
    assert_eq!(ask(unix_ms() - 1)["error"], "timeout");
    assert_eq!(ask(unix_ms() + 900_000)["replayed"], true);
}
