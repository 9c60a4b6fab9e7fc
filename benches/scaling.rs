//! A benchmark of the daemon's own time and memory, at a usual size of each input and at ten times that.
//!
//! The model is tiny and has the prompt in its cache, so nearly all that is left is promptd's.
#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

use std::thread;
use std::time::Duration;

use nix::time::clock_getcpuclockid;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::{Broker, Caller, REPLY};
use promptd_test_support::daemon::Setup;
use promptd_test_support::port::Port;
use promptd_test_support::process::Process;
use serde_json::{Map, Value, json};

const ROUNDS: usize = 20;
const PAIRS: usize = 7;

/// Sends one round of this size, and checks the answers.
type Load = fn(usize, &mut Caller, &Port);

fn main() {
    let loads: [(&str, usize, Load); 5] = [
        ("Tokens in a prompt", 4000, prompt),
        ("Tools", 30, tools),
        ("Properties in a schema", 10, schema),
        ("Requests in the queue", 32, queue),
        ("HTTP clients", 12, clients),
    ];
    println!("| Input | Usual | CPU time, ms | At ten times | Memory, MB | At ten times |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, usual, load) in loads {
        // The sizes take turns, since a shared machine's speed drifts.
        let pairs = [(); PAIRS].map(|()| {
            let [(time, memory), (more_time, more_memory)] = [usual, 10 * usual].map(|size| measure(size, load));
            [time, more_time / time, memory, more_memory / memory]
        });
        let [time, time_growth, memory, memory_growth] = std::array::from_fn(|at| median(pairs.map(|pair| pair[at])));
        println!("| {name} | {usual} | {time:.1} | {time_growth:.1}× | {memory:.1} | {memory_growth:.1}× |");
    }
}

fn median(mut values: [f64; PAIRS]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[PAIRS / 2]
}

/// The milliseconds of a round, and how many megabytes the peak lies above that of an idle daemon.
fn measure(size: usize, load: Load) -> (f64, f64) {
    let (broker, port) = (Broker::running(), Port::reserve());
    let setup = Setup::default().toml("prompt_cache_mb = 0\n[board]\ncpus = [0]");
    let setup =
        setup.model("chat", &Scripted::says(["Yes."]).context(1 << 17)).toml("context = 131072\nmax_queue = 400");
    let daemon = port.add_to(setup.mqtt(&broker).toml("dedup_s = 0"));
    let (daemon, _setup) = (daemon.start(), daemon);
    let (mut caller, idle) = (broker.caller(), daemon.kib("VmHWM"));
    load(size, &mut caller, &port);
    let before = cpu_time(&daemon);
    (0..ROUNDS).for_each(|_| load(size, &mut caller, &port));
    let milliseconds = (cpu_time(&daemon) - before).as_secs_f64() * 1e3;
    (milliseconds / ROUNDS as f64, (daemon.kib("VmHWM") - idle) as f64 * 1024e-6)
}

/// The process's clock also counts the threads that have ended.
fn cpu_time(daemon: &Process) -> Duration {
    clock_getcpuclockid(daemon.pid()).unwrap().now().unwrap().into()
}

fn prompt(tokens: usize, caller: &mut Caller, _: &Port) {
    let turn = |number: usize| {
        let role = ["user", "assistant"][number % 2];
        json!({ "role": role, "content": "Is the lamp on? ".repeat(12) })
    };
    assert_eq!(caller.ask(json!({ "messages": Value::from_iter((0..=tokens / 200).map(turn)) }))["text"], "Yes.");
}

/// A new bound each time defeats the cache of grammars.
fn properties(count: usize) -> Value {
    let property = |number| (format!("p{number}"), json!({ "type": "string", "maxLength": fastrand::u32(100..999) }));
    let properties: Map<_, _> = (0..count).map(property).collect();
    json!({ "type": "object", "required": Vec::from_iter(properties.keys()), "properties": properties })
}

fn tools(count: usize, caller: &mut Caller, _: &Port) {
    let parameters = json!({ "properties": { "name": { "type": "string" }, "level": { "type": "integer" } } });
    let tool = |number| json!({ "name": format!("tool{number}"), "parameters": parameters });
    let mut tools: Vec<_> = (0..count).map(tool).collect();
    tools.push(json!({ "name": "last", "parameters": properties(1) }));
    let reply = caller.ask(json!({ "prompt": "Hi", "tools": tools }));
    assert_eq!(reply["text"], "Yes.", "{reply}");
}

fn schema(count: usize, caller: &mut Caller, _: &Port) {
    let mut schema = properties(count);
    schema["properties"].as_object_mut().unwrap().values_mut().for_each(|it| it["enum"] = json!(["on", "off"]));
    let reply = caller.ask(json!({ "prompt": "Hi", "schema": schema, "max_tokens": 9999 }));
    assert_eq!(serde_json::from_str::<Map<_, _>>(reply["text"].as_str().unwrap()).unwrap().len(), count);
}

fn queue(count: usize, caller: &mut Caller, _: &Port) {
    (0..count).for_each(|id| caller.request(json!({ "id": id, "prompt": "Hi", "priority": id % 7 })));
    (0..count).for_each(|_| assert_eq!(caller.final_message(REPLY)["text"], "Yes."));
}

fn clients(count: usize, _: &mut Caller, port: &Port) {
    let ask = || port.post("/api/generate", json!({ "prompt": "Hi", "stream": false })).json(200);
    thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(|| assert_eq!(ask()["response"], "Yes.")))));
}
