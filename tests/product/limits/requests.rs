//! The largest requests, on all transports at once.

use std::sync::Mutex;
use std::thread;

use promptd_fixtures::images::{base64, jpeg, pattern};
use promptd_fixtures::seeded::VisionModel;
use promptd_test_support::broker::{Broker, REPLY, REQUEST};
use promptd_test_support::bus::{Bus, BusClient};
use promptd_test_support::daemon::Setup;
use promptd_test_support::freeze::Frozen;
use promptd_test_support::port::Port;
use promptd_test_support::process::{Process, wait_for};
use serde_json::{Value, json};
use zbus::Variant;

use super::{MIB, capped_at};

const TRANSPORTS: usize = 4;
/// Of each kind of request, on each transport.
const COPIES: usize = 2;
/// What the budget keeps from the models.
const SET_ASIDE_KIB: u64 = 192 << 10;

/// `messages` with nearly all the images or all the numbers that a request may have, or both. The numbers are in an
/// old tool call, which is left out to fit the context.
fn largest_conversations() -> [String; 3] {
    let file = |base64_bytes: usize| [jpeg(pattern(64, 64, 0)), vec![0; base64_bytes / 4 * 3 - (16 << 10)]].concat();
    let question = |images: &[String]| json!({ "role": "user", "content": "Who?", "images": images });
    let numbers = format!("[{}0]", "0,".repeat(MIB / 2 - 1000));
    let history = format!(
        r#"{{"role": "user", "content": "Plot"}},
        {{"role": "assistant", "tool_calls": [{{"function": {{"name": "plot", "arguments": {{"y": {numbers}}}}}}}]}},
        {{"role": "tool", "content": "Done"}}, {{"role": "assistant", "content": "Done"}}"#
    )
    .replace('\n', "");
    [
        format!("[{}]", question(&[base64(&file(16 * MIB))])),
        format!("[{history}, {}]", question(&[])),
        format!("[{history}, {}]", question(&[base64(&file(15 * MIB))])),
    ]
}

/// The name of its error, or `answer`.
fn outcome(reply: &Value) -> String {
    let error = &reply["error"];
    if error.is_null() { "answer".into() } else { error.get("code").unwrap_or(error).as_str().unwrap().into() }
}

fn ask_over_dbus(address: &str, messages: &str) -> String {
    let options = [("messages", Variant::from(messages)), ("max_tokens", 1.into())];
    let call = async { BusClient::connect(address).await?.ask("", &options).await };
    match tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(call) {
        Err(zbus::Error::MethodError(name, ..)) if name == "org.promptd.Error.Busy" => "busy".into(),
        other => outcome(&other.unwrap()),
    }
}

#[test]
fn under_a_cap_of_512_mib_the_largest_requests_on_all_transports_get_answers_or_busy() {
    let (broker, bus, port) = (Broker::running(), Bus::running(), Port::reserve());
    let setup =
        Setup::default().toml("[board]\ncpus = [0]").vision("eye", &VisionModel::gemma3()).toml("max_queue = 99");
    let setup = port.add_to(setup.mqtt(&broker).dbus(&bus));
    let daemon = Process::spawn(&mut capped_at(512, &setup, &["serve"]), &setup.path("promptd.log"));
    setup.wait_until_ready();
    daemon.wait_for_log("dbus: connected");
    let mut caller = broker.caller();
    let idle_kib = daemon.kib("VmRSS");

    let conversations = largest_conversations();
    let bodies = conversations.each_ref().map(|messages| format!(r#"{{"max_tokens": 1, "messages": {messages}}}"#));
    let lines = bodies.each_ref().map(|body| format!("ask {body}\n"));
    let outcomes = Mutex::new(Vec::new());
    let note = |outcome: String| outcomes.lock().unwrap().push(outcome);
    let total = TRANSPORTS * COPIES * bodies.len();
    let address = bus.address();
    thread::scope(|scope| {
        let frozen = Frozen::workers_of(&daemon);
        for ((messages, body), line) in conversations.iter().zip(&bodies).zip(&lines).cycle().take(total / TRANSPORTS) {
            scope.spawn(|| note(ask_over_dbus(&address, messages)));
            scope.spawn(|| note(outcome(&setup.exchange(line.as_bytes()))));
            scope.spawn(|| {
                let answer = port.call("POST", "/v1/chat/completions", &[], body.as_str());
                note(outcome(&answer.json(answer.status)));
            });
            caller.publish(REQUEST, body.clone());
        }
        scope.spawn(|| (0..total / TRANSPORTS).for_each(|_| note(outcome(&caller.json(REPLY)))));
        wait_for("each request to wait or be refused", || {
            let metrics = port.get("/metrics").body;
            let active = metrics.lines().find_map(|line| line.strip_prefix("promptd_requests_active{model=\"eye\"} "));
            (active?.parse::<usize>().unwrap() + outcomes.lock().unwrap().len() == total).then_some(())
        });
        let peak_kib = daemon.kib("VmHWM");
        drop(frozen);
        assert!(peak_kib < idle_kib + SET_ASIDE_KIB, "from {idle_kib} to {peak_kib} KiB");
    });

    let mut outcomes = outcomes.into_inner().unwrap();
    outcomes.sort();
    outcomes.dedup();
    assert_eq!(outcomes, ["answer", "busy"]);
    // With no other in its way, each is taken.
    lines.iter().for_each(|line| assert_eq!(outcome(&setup.exchange(line.as_bytes())), "answer"));
}

#[test]
fn json_that_would_outgrow_the_memory_for_parsing_is_refused_unparsed() {
    let setup = Setup::default();
    let daemon = setup.spawn();
    wait_for("the daemon", || setup.status().as_object().map(drop));
    let idle_kib = daemon.kib("VmHWM");
    let nests = format!("[{}0]", format!("{}0{},", "[".repeat(50), "]".repeat(50)).repeat(MIB / 103));
    let calls = json!([{ "name": "plot", "arguments": format!(r#"{{"y": {nests}}}"#) }]);
    let in_a_string = json!({ "id": 7, "messages": [{ "role": "assistant", "tool_calls": calls }] });
    for request in [format!(r#"{{"id": 7, "stop": {nests}}}"#), in_a_string.to_string()] {
        let reply = setup.exchange(format!("ask {request}\n").as_bytes());
        assert!(reply["id"] == 7 && reply["message"].to_string().contains("too many lists"), "{reply}");
    }
    assert!(daemon.kib("VmHWM") < idle_kib + (16 << 10));
}
