//! Floods, bad input and competition between requests.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::{Broker, CANCEL, REPLY, REQUEST};
use promptd_test_support::daemon::{Setup, long_winded};
use serde_json::json;

use super::{PROTOCOLS, Rig, endless_request};

#[test]
fn a_flood_fills_the_queue_and_every_id_gets_one_final_message() {
    const FLOOD: u64 = 200;
    const QUEUE: u64 = 4;
    for protocol in PROTOCOLS {
        let setup = Setup::default().one_long_winded_slot().toml(&format!("max_queue = {QUEUE}"));
        let mut rig = Rig::on(Broker::running(), setup, protocol);
        rig.caller.request(endless_request(0));
        assert_eq!(rig.caller.json(REPLY)["seq"], 0);
        (1..FLOOD).for_each(|id| rig.caller.request(json!({ "id": id, "prompt": "Hi", "max_tokens": 1 })));
        rig.caller.publish(CANCEL, "0");

        let finals = (0..FLOOD).map(|_| rig.caller.final_message(REPLY));
        let finals: HashMap<_, _> = finals.map(|reply| (reply["id"].as_u64().unwrap(), reply)).collect();
        assert_eq!(finals[&0]["finish_reason"], "cancelled");
        (1..=QUEUE).for_each(|id| assert_eq!(finals[&id]["text"], "w0 "));
        (QUEUE + 1..FLOOD).for_each(|id| assert_eq!(finals[&id]["error"], "busy"));
        rig.sync();
    }
}

#[test]
fn bad_requests_get_errors_and_cost_a_waiting_request_nothing() {
    let nested = format!(r#"{{"id": 3, "stop": {}}}"#, "[".repeat(100_000));
    let cases: [(Vec<u8>, _, _); 6] = [
        (r#"{"id": 1, "promt": "Hi"}"#.into(), "bad_request", Some(1)),
        (json!({ "prompt": "a".repeat(4 << 20), "id": 2 }).to_string().into(), "too_large", Some(2)),
        (nested.into(), "bad_request", Some(3)),
        (r#"{"id": 4, "prompt": "Hi", "model": "nope"}"#.into(), "model_not_found", Some(4)),
        (b"\xff\xd8\xff\xe0".into(), "bad_request", None),
        (Vec::new(), "bad_request", None),
    ];
    for protocol in PROTOCOLS {
        let Rig { caller, setup, daemon, .. } = &mut Rig::with_one_slot(protocol);
        let occupant = setup.occupy();
        caller.request(json!({ "id": "good", "prompt": "Hi", "max_tokens": 3 }));
        for (payload, error, id) in &cases {
            caller.publish(REQUEST, payload.clone());
            let reply = caller.json(REPLY);
            assert_eq!((reply["error"].as_str(), reply["id"].as_u64()), (Some(*error), *id), "{reply}");
        }
        caller.publish(CANCEL, r#"{"id": "good", "oops": 1}"#);
        assert_eq!(caller.json(REPLY)["error"], "bad_request");
        drop(occupant);
        assert_eq!(caller.json(REPLY)["text"], "w0 w1 w2 ");
        assert!(!daemon.log().contains("not connected"));
    }
}

#[test]
fn a_timeout_ends_a_long_prefill_and_frees_the_model() {
    let Rig { caller, .. } = &mut Rig::new(&Scripted::says(["Yes."]).slow(64), "5");
    let start = Instant::now();
    assert_eq!(caller.ask(json!({ "prompt": "a".repeat(4000), "timeout_ms": 100 }))["error"], "timeout");
    // The margin is for a loaded machine. The whole prefill is 800 billion multiply-adds.
    assert!(start.elapsed() < Duration::from_secs(3), "{:?}", start.elapsed());
    assert_eq!(caller.ask(json!({ "prompt": "Hi" }))["text"], "Yes.");
}

#[test]
fn two_models_share_the_cores() {
    let setup = Setup::default().model("one", &long_winded()).model("two", &long_winded());
    let Rig { caller, .. } = &mut Rig::on(Broker::running(), setup, "5");
    for model in ["one", "two"] {
        let mut request = endless_request(model);
        request["model"] = model.into();
        caller.request(request);
    }
    // Neither is near its end, so each change of speaker means that one made way for the other.
    let (mut speaker, mut changes) = (json!("one"), 0);
    while changes < 10 {
        let chunk = caller.json(REPLY);
        assert_eq!(chunk["done"], false, "one model ran to its end while the other waited");
        changes += usize::from(chunk["id"] != speaker);
        speaker = chunk["id"].clone();
    }
}
