//! Requests, replies and where they go.

use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::{Broker, CANCEL, REPLY, REQUEST, TEXT};
use promptd_test_support::daemon::Setup;
use rumqttc_v5::PublishProperties;
use rumqttc_v5::QoS;
use serde_json::{Value, json};

use super::{PROTOCOLS, Rig, endless_request, greeter};

#[test]
fn json_and_plain_text_are_answered_in_both_protocols() {
    for protocol in PROTOCOLS {
        let Rig { caller, .. } = &mut Rig::new(&greeter(), protocol);
        caller.request(json!({ "id": 1, "prompt": "Hi" }));
        let message = caller.next(REPLY);
        assert_eq!(message.qos, QoS::AtLeastOnce);
        let reply: Value = serde_json::from_slice(&message.payload).unwrap();
        let expected = json!({
            "id": 1, "done": true, "text": "Hello there.", "finish_reason": "stop", "model": "chat", "node": "test",
            "device": "cpu", "fallback": false, "prompt_tokens": 21, "cached_tokens": reply["cached_tokens"].as_u64().unwrap(),
            "completion_tokens": reply["completion_tokens"].as_u64().unwrap(), "ttft_ms": reply["ttft_ms"].as_u64().unwrap(),
            "tokens_per_second": reply["tokens_per_second"].as_f64().unwrap(),
        });
        assert_eq!(reply, expected);

        caller.publish(REQUEST, " \n");
        assert_eq!(caller.json(REPLY)["error"], "bad_request");
        caller.publish(REQUEST, "Hi");
        let reply = caller.json(REPLY);
        assert!(reply["id"].is_string() && reply["text"] == "Hello there.", "{reply}");
        assert!(!caller.has_unread(TEXT), "an error or a JSON request reached the text topic");
        assert_eq!(caller.text(TEXT), "Hello there.");
    }
}

#[test]
fn chunks_never_split_a_character_and_join_to_the_whole_text() {
    let Rig { caller, .. } = &mut Rig::new(&Scripted::spells("Küche 🫠 龜"), "5");
    for (max_tokens, expected) in [(100, "Küche 🫠 龜"), (9, "Küche ")] {
        caller.request(json!({ "id": max_tokens, "prompt": "Hi", "stream": true, "max_tokens": max_tokens }));
        let mut joined = String::new();
        let last = (0..).find_map(|seq| {
            let message = caller.json(REPLY);
            if message["done"] == true {
                return Some(message);
            }
            assert_eq!(message, json!({ "id": max_tokens, "seq": seq, "text": message["text"], "done": false }));
            joined += message["text"].as_str().unwrap();
            None
        });
        assert_eq!((joined.as_str(), &last.unwrap()["text"]), (expected, &json!(expected)));
    }
}

#[test]
fn the_response_topic_and_binary_correlation_data_are_used_for_chunks_and_errors_too() {
    let Rig { caller, .. } = &mut Rig::new(&greeter(), "5");
    caller.subscribe("promptd/me");
    let properties = PublishProperties {
        response_topic: Some("promptd/me".into()),
        correlation_data: Some(vec![0, 0xff, 7].into()),
        ..PublishProperties::default()
    };
    for (payload, last) in [(r#"{"prompt": "Hi", "stream": true}"#, "finish_reason"), ("{", "error")] {
        caller.publish_with(REQUEST, payload, properties.clone());
        loop {
            let message = caller.next("promptd/me");
            assert_eq!(message.properties.unwrap().correlation_data, properties.correlation_data);
            if serde_json::from_slice::<Value>(&message.payload).unwrap()[last].is_string() {
                break;
            }
        }
    }
    assert!(!caller.has_unread(REPLY));
}

#[test]
fn replies_stay_under_the_configured_prefixes() {
    let broker = Broker::running();
    let setup =
        Setup::default().model("chat", &greeter()).mqtt(&broker).toml(r#"reply_prefixes = ["robot/", "promptd/"]"#);
    let _daemon = setup.start();
    let mut caller = broker.caller();
    caller.subscribe("robot/#");
    caller.subscribe("door/#");
    for topic in ["door/unlock", REQUEST, CANCEL, "robot/#", "robot/\0", &"robot/".repeat(250)] {
        let reply = caller.ask(json!({ "id": 1, "prompt": "Hi", "reply_to": topic }));
        assert_eq!((&reply["id"], &reply["error"]), (&json!(1), &json!("bad_request")), "{topic:?}");
    }
    caller.request(json!({ "prompt": "Hi", "reply_to": "robot/arm" }));
    assert_eq!(caller.json("robot/arm")["text"], "Hello there.");
    assert!(!caller.has_unread("door/unlock") && !caller.has_unread(REPLY));
}

#[test]
fn a_cancellation_can_spare_another_caller_with_the_same_id() {
    for protocol in PROTOCOLS {
        let Rig { caller, .. } = &mut Rig::with_one_slot(protocol);
        caller.subscribe("promptd/other");
        caller.request(endless_request(1));
        caller.request(json!({ "id": 1, "prompt": "Hi", "max_tokens": 2, "reply_to": "promptd/other" }));
        assert_eq!(caller.json(REPLY)["seq"], 0);

        caller.publish(CANCEL, json!({ "id": 1, "reply_to": REPLY }).to_string());
        let reply = caller.final_message(REPLY);
        assert!(reply["finish_reason"] == "cancelled" && reply["text"].as_str().unwrap().starts_with("w0 "), "{reply}");
        assert_eq!(caller.json("promptd/other")["text"], "w0 w1 ");
    }
}

#[test]
fn a_retained_request_is_dropped() {
    for protocol in PROTOCOLS {
        let broker = Broker::running();
        let mut early = broker.client(&[REPLY]);
        early.retain(REQUEST, r#"{"id": "old", "prompt": "Unlock the door."}"#);
        let rig = Rig::on(broker, Setup::default().model("chat", &greeter()), protocol);
        assert_eq!(early.ask(json!({ "id": "new", "prompt": "Hi" }))["id"], "new");
        rig.daemon.wait_for_log("ignored the retained message");
    }
}

#[test]
fn a_stale_or_expired_request_times_out_without_reaching_the_model() {
    let Rig { caller, setup, .. } = &mut Rig::with_one_slot("5");
    let _occupant = setup.occupy();
    assert_eq!(caller.ask(json!({ "prompt": "Hi", "deadline_unix_ms": 1_000_000_000_000_u64 }))["error"], "timeout");
    // The broker counts whole seconds, and leaves the property out if none is left.
    caller.publish_with(REQUEST, "Hi", PublishProperties { message_expiry_interval: Some(3), ..Default::default() });
    assert_eq!(caller.json(REPLY)["error"], "timeout");
}

#[test]
fn chunks_have_only_text_and_the_final_message_has_the_rest() {
    let Rig { caller, .. } = &mut Rig::new(&Scripted::says(["<think>", "Hm.", "</think>", "Yes."]), "5");
    caller.request(json!({ "id": 1, "prompt": "Hi", "stream": "True", "top_logprobs": "1" }));
    assert_eq!(caller.json(REPLY), json!({ "id": 1, "seq": 0, "text": "Yes.", "done": false }));
    let reply = caller.json(REPLY);
    assert!(reply["thinking"] == "Hm." && reply["logprobs"][3]["top_logprobs"][0]["token"] == "Yes.", "{reply}");
}
