//! `status`, `top`, the status page's routes, and each request's line in the log.

use std::fs;

use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::Broker;
use promptd_test_support::bus::Bus;
use promptd_test_support::daemon::Setup;
use promptd_test_support::port::Port;
use promptd_test_support::process::{Process, wait_for};
use promptd_test_support::terminal::Terminal;
use serde_json::{Value, json};

use crate::speech::{assistant, question};

/// The cells of each line of `text` that starts with `first`.
fn rows<'a>(text: &'a str, first: &str) -> Vec<Vec<&'a str>> {
    text.lines()
        .map(|line| Vec::from_iter(line.split_whitespace()))
        .filter(|cells| cells.first() == Some(&first))
        .collect()
}

fn logged(daemon: &Process) -> Vec<String> {
    daemon.log().lines().filter_map(|line| Some(line.split_once("INFO request ")?.1.to_owned())).collect()
}

#[test]
fn running_and_waiting_requests_show_their_stage_progress_and_speed() {
    let setup = Setup::default().one_long_winded_slot();
    let _daemon = setup.start();
    let occupant = setup.occupy();
    let long = "A secret. ".repeat(400);
    let _waiter = Process::spawn(&mut setup.command(&["ask", &long]), &setup.path("waiter.log"));
    let requests = |is_awaited: &dyn Fn(&Value) -> bool| {
        wait_for("a stage", || {
            Some(setup.status()["requests"].take())
                .filter(|it| it[0]["tokens_per_second"].is_number() && is_awaited(it))
        })
    };
    let both = requests(&|all| all[1].is_object());
    assert!(both[0]["stage"] == "decode" && both[0]["done"].as_u64() > Some(0), "{both}");
    assert_eq!(
        [&both[1]["number"], &both[1]["stage"], &both[1]["model"]],
        [&json!(2), &json!("waiting"), &json!("chat")]
    );
    for command in ["status", "top"] {
        let shown = setup.succeed(&[command]);
        let [running, waiting] = ["1", "2"].map(|number| rows(&shown, number).remove(0));
        assert!(running.contains(&"decode") && running.len() == 9 && waiting.ends_with(&["waiting"]), "{shown}");
    }

    drop(occupant);
    let reading = requests(&|all| all[0]["stage"] == "prefill");
    assert!(reading[0]["done"].as_u64() < reading[0]["total"].as_u64() && reading[0]["total"].as_u64() > Some(4000));
    let shown = setup.succeed(&["top"]);
    assert!(rows(&shown, "1")[0].contains(&"cancelled") && !shown.contains("secret"), "{shown}");
}

#[test]
fn top_draws_within_its_terminal_and_outlasts_the_daemon() {
    let setup = Setup::default().model("chat", &Scripted::says(["Hi."]));
    assert!(setup.fail(&["top"]).contains("not running"));
    let daemon = setup.start();
    let mut top = Terminal::start(setup.command(&["top"]));
    top.expect("no request is running");
    setup.succeed(&["ask", "Hello"]);
    top.expect("stop");
    drop(daemon);
    top.expect("the daemon is not running");
}

#[test]
fn the_status_has_each_address_and_each_models_memory() {
    let (broker, bus, port) = (Broker::running(), Bus::running(), Port::reserve());
    let setup = Setup::default()
        .model("chat", &Scripted::says(["Hi."]))
        .toml("[[model]]\nname = \"twin\"\npath = \"chat.gguf\"");
    let setup = port.add_to(setup.mqtt(&broker).dbus(&bus));
    let _daemon = setup.start();
    let shown = setup.succeed(&["status"]);
    for address in [format!("127.0.0.1:{}", broker.port()), bus.address(), port.address().to_string()] {
        assert!(shown.contains(&format!("[{address}]")), "{shown}");
    }
    let memory = &setup.status()["memory"];
    let planned: Value = serde_json::from_str(&setup.succeed(&["doctor", "--json"])).unwrap();
    for part in ["mapped_bytes", "working_bytes"] {
        assert_eq!(memory["models"][0][part], planned["models"][0][part]);
    }
    assert_eq!(memory["models"][1]["mapped_bytes"], 0);
    assert!(memory["anonymous_bytes"].as_u64() > Some(0) && memory["budget_bytes"].is_u64(), "{memory}");
    assert_eq!(rows(&shown, "twin")[0].len(), 6, "{shown}");
}

#[test]
fn each_request_logs_one_line_however_many_stages_it_has_and_none_of_its_text() {
    let (broker, port) = (Broker::running(), Port::reserve());
    let setup = port.add_to(assistant().mqtt(&broker));
    let daemon = setup.start();
    let audio = promptd_fixtures::images::base64(&question());
    let mut caller = broker.caller();
    caller.ask(json!({ "id": "secret", "session": "secret", "audio": audio, "speak": true }));
    caller.ask(json!({ "model": "secret", "prompt": "secret" }));
    caller.ask(json!({ "model": "secret", "audio": audio }));
    assert_eq!(port.post("/v1/audio/speech", json!({ "input": "A secret. Another secret." })).status, 200);

    let lines = wait_for("four lines", || Some(logged(&daemon)).filter(|lines| lines.len() >= 4));
    let starts = [
        "1 from mqtt: chat by chat on cpu, stop after ",
        "2 from mqtt: chat, model_not_found after ",
        "3 from mqtt: chat, model_not_found after ",
        "4 from http: voice by mouth on cpu, stop after ",
    ];
    assert!(lines.len() == 4 && lines.iter().zip(starts).all(|(line, start)| line.starts_with(start)), "{lines:#?}");
    assert!(lines[0].contains(" prompt tokens, 0 cached; 6 new at "), "{lines:#?}");
    let told = daemon.log() + &setup.status().to_string();
    assert!(["secret", "sesame", "Come in"].iter().all(|text| !told.contains(text)), "{told}");
}

#[test]
fn the_page_loads_without_the_key_and_its_data_does_not() {
    let port = Port::reserve();
    let setup = port
        .add_to(assistant().toml("[[model]]\nname = \"gone\"\npath = \"gone.gguf\""))
        .toml("api_key_file = \"key\"");
    fs::write(setup.path("key"), "sesame").unwrap();
    let _daemon = setup.start();
    let page = port.get("/ui/");
    assert!(
        page.status == 200
            && page.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'self'")
    );
    for file in fs::read_dir("src/transport/http/ui/page").unwrap().map(|entry| entry.unwrap()) {
        let path = format!("/ui/{}", file.file_name().display()).replace("/index.html", "");
        assert_eq!(port.get(&path).bytes, fs::read(file.path()).unwrap(), "{path}");
    }

    let routes = [("GET", "/ui/status", ""), ("GET", "/ui/findings", ""), ("POST", "/ui/ask", r#"{"prompt": "Hi"}"#)];
    let [status, findings, answer] = routes.map(|(method, path, body)| {
        assert_eq!(port.call(method, path, &[], body).status, 401, "{path}");
        port.call(method, path, &[("authorization", "Bearer sesame")], body)
    });
    assert_eq!(status.json(200)["models"], setup.status()["models"]);
    assert!(findings.json(200).to_string().contains("gone would not load"));
    let events = answer.lines();
    assert!(events[0]["text"] == "It is" && events.last().unwrap()["text"] == "It is open. Come in.", "{events:?}");
}

#[test]
fn without_a_key_only_the_page_itself_may_ask() {
    let port = Port::reserve();
    let setup = port.add_to(Setup::default().model("chat", &Scripted::says(["Hi."])));
    let _daemon = setup.start();
    let ask = |headers: &[(&str, &str)]| port.call("POST", "/ui/ask", headers, r#"{"prompt": "Hi"}"#).status;
    assert_eq!(ask(&[("origin", &format!("http://{}", port.address()))]), 200);
    assert_eq!(ask(&[("origin", "http://127.0.0.1:1")]), 403);
    assert_eq!(ask(&[("origin", "http://rebound.test"), ("host", "rebound.test")]), 403);
    assert_eq!(port.call("GET", "/ui/status", &[("host", "rebound.test")], "").status, 403);
}
