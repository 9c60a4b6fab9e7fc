//! Several boards behind one shared subscription.

use nix::sys::signal::Signal;
use promptd_test_support::broker::{Broker, Caller};
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::{Process, wait_for};
use serde_json::{Value, json};

use super::{PROTOCOLS, endless_request};

const REQUEST: &str = "promptd/fleet/request";
const ANSWERS: &str = "promptd/robot/answers";

fn board(broker: &Broker, node: &str, protocol: &str, has_model: bool) -> (Process, Setup) {
    let setup = Setup::default();
    let setup = if has_model { setup.one_long_winded_slot().toml("max_queue = 1") } else { setup };
    let url = format!("mqtt://127.0.0.1:{}", broker.port());
    let setup = setup.toml(&format!("[mqtt]\nurl = {url:?}\nnode = {node:?}\nprotocol = {protocol:?}\nfleet = true"));
    let (daemon, availability) = (setup.spawn(), format!("promptd/{node}/availability"));
    assert_eq!(broker.client(&[&availability]).text(&availability), "online");
    (daemon, setup)
}

/// The boards that answer the next four requests.
fn takers(caller: &mut Caller) -> Vec<Value> {
    let mut ask = |_| {
        caller.publish(REQUEST, json!({ "prompt": "Hi", "max_tokens": 1, "reply_to": ANSWERS }).to_string());
        let reply = caller.json(ANSWERS);
        assert_eq!(reply["text"], "w0 ", "{reply}");
        reply["node"].clone()
    };
    let mut nodes: Vec<_> = (0..4).map(&mut ask).collect();
    nodes.sort_by_key(Value::to_string);
    nodes.dedup();
    nodes
}

#[test]
fn only_boards_that_are_ready_and_have_room_take_requests() {
    for protocol in PROTOCOLS {
        let mut broker = Broker::stopped();
        broker.start("log_type subscribe\nlog_type unsubscribe");
        let [a, _b, _empty] = [("a", true), ("b", true), ("c", false)].map(|(n, has)| board(&broker, n, protocol, has));
        let wait_for_log = |line: &str, times: usize| {
            wait_for(line, || (broker.process().log().matches(line).count() >= times).then_some(()));
        };
        let mut caller = broker.client(&[ANSWERS, "promptd/a/reply"]);
        ["promptd-a 1 $share", "promptd-b 1 $share"].into_iter().for_each(|line| wait_for_log(line, 1));
        assert_eq!(takers(&mut caller), ["a", "b"]);

        (1..=2).for_each(|id| caller.publish("promptd/a/request", endless_request(id).to_string()));
        wait_for_log("promptd-a $share", 1);
        caller.publish("promptd/fleet/cancel", "1");
        assert_eq!(takers(&mut caller), ["b"]);
        ["2", "1"].into_iter().for_each(|id| caller.publish("promptd/a/cancel", id));
        assert_eq!([(); 2].map(|()| caller.final_message("promptd/a/reply")["id"].clone()), [2, 1]);
        wait_for_log("promptd-a 1 $share", 2);
        assert_eq!(takers(&mut caller), ["a", "b"]);

        caller.subscribe("promptd/a/availability");
        a.0.signal(Signal::SIGKILL);
        while caller.text("promptd/a/availability") != "offline" {}
        assert_eq!(takers(&mut caller), ["b"]);

        caller.publish(REQUEST, json!({ "prompt": "Hi", "session": "s", "reply_to": ANSWERS }).to_string());
        assert_eq!(caller.json(ANSWERS)["error"], "bad_request");
        let mut endless = endless_request(3);
        endless["reply_to"] = ANSWERS.into();
        caller.publish(REQUEST, endless.to_string());
        assert_eq!(caller.json(ANSWERS)["seq"], 0);
        caller.publish("promptd/fleet/cancel", "3");
        assert_eq!(caller.final_message(ANSWERS)["finish_reason"], "cancelled");
    }
}
