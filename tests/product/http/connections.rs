//! Connections from their start to their end, their limits, and the metrics.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use nix::sys::signal::Signal;
use promptd_test_support::daemon::{Setup, long_winded};
use promptd_test_support::process::wait_for;
use serde_json::json;

use super::{Port, begin, greeter, hello, read_to_end, serve, wait_for_metric};

#[test]
fn a_client_that_hangs_up_cancels_its_request() {
    let (port, _daemon, _setup) = serve(&long_winded());
    for (stream, count) in [(false, 1), (true, 2)] {
        let mut socket = begin(&port, "/api/chat", stream);
        wait_for_metric(&port, r#"requests_active{model="chat"} 1"#);
        if stream {
            socket.read_exact(&mut [0]).unwrap();
        }
        drop(socket);
        wait_for_metric(&port, &format!(r#"requests_total{{model="chat",outcome="cancelled"}} {count}"#));
    }
}

#[test]
fn a_shutdown_ends_a_stream_with_an_error_and_gives_waiting_requests_a_status() {
    for (path, error) in [("/api/chat", "\n{\"error\":\"The service"), ("/v1/chat/completions", "data: {\"error\":{")] {
        let port = Port::reserve();
        let setup = port.add_to(Setup::default().one_long_winded_slot());
        let mut daemon = setup.start();
        let (_idle, mut running) = (port.connect(), begin(&port, path, true));
        running.read_exact(&mut [0]).unwrap();
        let waiting = [true, false].map(|stream| begin(&port, path, stream));
        wait_for_metric(&port, r#"requests_active{model="chat"} 3"#);

        daemon.signal(Signal::SIGTERM);
        let stream = read_to_end(running);
        assert!(stream.contains(error) && stream.ends_with("0\r\n\r\n") && !stream.contains("[DONE]"), "{stream}");
        for response in waiting.map(read_to_end) {
            assert!(response.starts_with("HTTP/1.1 503") && response.contains("shutting down"), "{response}");
        }
        assert!(daemon.wait().success() && !daemon.log().contains("may be lost"));
    }
}

#[test]
fn a_port_that_is_taken_is_reported_and_tried_again() {
    let port = Port::reserve();
    let squatter = TcpListener::bind(port.address()).unwrap();
    let setup = port.add_to(Setup::default().model("chat", &greeter()));
    let daemon = setup.start();
    let link = &setup.status()["transports"][0];
    assert!(link["name"] == "http" && link["state"] == "disconnected", "{link}");
    assert!(link["reason"].as_str().unwrap().contains(&format!("{}: Address already in use", port.address())));
    drop(squatter);
    daemon.wait_for_log("http: connected");
    assert_eq!(port.get("/health").status, 200);
}

#[test]
fn a_reload_to_a_port_that_is_taken_fails_with_the_cause_and_the_old_one_serves_on() {
    let (port, _daemon, setup) = serve(&greeter());
    let other = Port::reserve();
    let beside = SocketAddr::from(([127, 0, 0, 2], port.address().port()));
    // In the second case the daemon's own socket could be the one in the way, so it has to try.
    for (taken, outcome) in [(other.address(), "was not reloaded"), (beside, "stays as it was")] {
        let squatter = TcpListener::bind(taken).unwrap();
        setup.drop_in(&format!("[http]\nlisten = \"{taken}\""));
        let message = setup.fail(&["reload"]);
        assert!(
            message.contains(outcome) && message.contains(&format!("{taken}: Address already in use")),
            "{message}"
        );
        assert_eq!(port.get("/health").status, 200);
        drop(squatter);
    }
    setup.succeed(&["reload"]);
    TcpStream::connect(beside).unwrap();
}

#[test]
fn stalled_uploads_make_way_for_another_request() {
    let (port, _daemon, _setup) = serve(&greeter());
    // Only a string that starts as an image does may be this long.
    let large = |bytes: usize| hello(json!({ "stream": false, "ignored": format!("data:{}", "x".repeat(bytes)) }));
    let body = large(15 << 20).to_string();
    let (head, last) = body.split_at(body.len() - 1);
    let stall = |_| {
        let mut socket = port.connect();
        write!(socket, "POST /api/chat HTTP/1.0\r\ncontent-length: {}\r\n\r\n{head}", body.len()).unwrap();
        socket
    };
    let stalled: Vec<_> = (0..6).map(stall).collect();
    assert_eq!(port.post("/api/chat", large(15 << 20)).json(200)["message"]["content"], "Good day.");

    // Had that request waited for them to time out, they would have 408.
    let resume = |mut socket: TcpStream| {
        socket.write_all(last.as_bytes()).unwrap();
        read_to_end(socket).split(' ').nth(1).unwrap().to_owned()
    };
    let statuses: BTreeSet<_> = stalled.into_iter().map(resume).collect();
    assert_eq!(Vec::from_iter(statuses), ["200", "503"]);
}

#[test]
fn both_apis_say_when_turns_were_dropped() {
    let (port, _daemon, _setup) = serve(&greeter().context(256));
    let turns = [("user", "a".repeat(300)), ("assistant", "Yes.".into()), ("user", "Hi".into())];
    let messages = turns.map(|(role, content)| json!({ "role": role, "content": content }));
    let post = |path, stream: bool| port.post(path, hello(json!({ "messages": messages, "stream": stream })));
    let finals = [
        post("/api/chat", false).json(200),
        post("/api/chat", true).lines().pop().unwrap(),
        post("/v1/chat/completions", false).json(200),
        post("/v1/chat/completions", true).events().pop().unwrap(),
    ];
    finals.iter().for_each(|object| assert_eq!(object["dropped_turns"], 1, "{object}"));
}

#[test]
fn too_much_of_anything_is_refused_and_the_daemon_carries_on() {
    let (port, _daemon, _setup) = serve(&greeter());
    let huge = hello(json!({ "padding": "x".repeat(8 << 20) }));
    assert!(port.post("/api/chat", huge).json(413)["error"].as_str().unwrap().contains("1048576 bytes"));

    let mut socket = port.connect();
    write!(socket, "GET /health HTTP/1.1\r\nhost: localhost\r\ncookie: {}\r\n\r\n", "x".repeat(40_000)).unwrap();
    assert!(read_to_end(socket).starts_with("HTTP/1.1 431"));

    let crowd: Vec<_> = (0..140).map(|_| port.connect()).collect();
    assert!(port.get("/health").json(503)["error"].as_str().unwrap().contains("too many connections"));
    drop(crowd);
    wait_for("room for a client", || (port.get("/health").status == 200).then_some(()));
}

#[test]
fn metrics_count_the_requests_of_every_transport() {
    let (port, _daemon, setup) = serve(&greeter());
    setup.succeed(&["ask", "Hi"]);
    setup.fail(&["ask", "Hi", "--model", "other"]);
    port.post("/v1/chat/completions", hello(json!({}))).json(200);
    let metrics = port.get("/metrics").body;
    for line in [
        r#"promptd_model_ready{model="chat"} 1"#,
        r#"promptd_requests_active{model="chat"} 0"#,
        r#"promptd_requests_total{model="chat",outcome="stop"} 2"#,
        r#"promptd_requests_total{model="",outcome="model_not_found"} 1"#,
        r#"promptd_tokens_total{model="chat",kind="prompt"} 42"#,
        r#"promptd_first_token_seconds_count{model="chat"} 2"#,
        "# EOF",
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in {metrics}");
    }
}
