//! Requests that share a model: their order, and preemption.

use promptd_test_support::broker::{CANCEL, REPLY};
use promptd_test_support::daemon::long_winded;

use super::*;

fn short_request(id: &str, priority: i64) -> Value {
    json!({ "id": id, "prompt": "Hi", "max_tokens": 2, "priority": priority, "stream": true })
}

#[test]
fn requests_run_together_and_end_on_their_topic_in_the_order_that_they_came() {
    const HALL: &str = "promptd/hall/answers";
    let Rig { caller, .. } = &mut Rig::new(&long_winded(), "5");
    caller.subscribe(HALL);
    caller.request(endless_request("forward"));
    caller.request(short_request("stop", 0));
    let mut chunks = std::iter::repeat_with(|| caller.json(REPLY));
    assert_eq!(chunks.find(|chunk| chunk["id"] == "stop" && chunk["seq"] == 1).unwrap()["done"], false);

    caller.request(json!({ "prompt": "Hi", "max_tokens": 3, "reply_to": HALL }));
    assert_eq!(caller.json(HALL)["text"], "w0 w1 w2 ");
    assert_eq!(caller.ask(short_request("urgent", 1))["id"], "urgent");
    caller.publish(CANCEL, "forward");
    let [forward, stop] = [(); 2].map(|()| caller.final_message(REPLY));
    assert_eq!([&forward["id"], &stop["text"]], ["forward", "w0 w1 "]);
}

#[test]
fn an_urgent_request_overtakes_a_long_prompt_in_the_only_slot() {
    let setup = Setup::default().model("chat", &Scripted::says(["Yes."]).slow(64)).toml("parallel = 1");
    let rig = &mut Rig::on(Broker::running(), setup, "5");
    // Its prefill is 800 billion multiply-adds.
    rig.caller.request(json!({ "id": "long", "prompt": "a".repeat(4000) }));
    rig.sync();
    assert_eq!(rig.caller.ask(short_request("urgent", 1))["id"], "urgent");
    rig.caller.publish(CANCEL, "long");
    assert_eq!(rig.caller.final_message(REPLY)["finish_reason"], "cancelled");
}
