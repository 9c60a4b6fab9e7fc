//! Reloads, a stalled broker and a killed daemon leave no request unanswered.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use nix::sys::signal::Signal;
use promptd_test_support::broker::{AVAILABILITY, Broker, NODE, REPLY, REQUEST};
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::wait_for;
use rumqttc_v5::PublishProperties;
use serde_json::{Value, json};

use super::{PROTOCOLS, Rig, greeter};

fn correlated(data: Vec<u8>) -> PublishProperties {
    PublishProperties { correlation_data: Some(data.into()), ..PublishProperties::default() }
}

#[test]
fn a_reload_that_needs_a_new_connection_neither_loses_nor_repeats_a_request() {
    const IN_FLIGHT: usize = 8;
    let mut rig = Rig::new(&greeter(), "5");
    let alias = format!("url = \"mqtt://localhost:{}\"", rig.broker.port());
    let changes = [
        ("", REQUEST),
        ("protocol = \"3.1.1\"", REQUEST),
        ("protocol = \"3.1.1\"\nclient_id = \"other\"", REQUEST),
        (&alias, REQUEST),
        ("fleet = true", REQUEST),
        ("fleet = true", "promptd/fleet/request"),
    ];
    for (keepalive, (keys, topic)) in (40..).zip(changes) {
        let Rig { caller, setup, broker, .. } = &mut rig;
        setup.drop_in(&format!("[mqtt]\nkeepalive_s = {keepalive}\n{keys}"));
        // These have no ids, and are all alike.
        (0..IN_FLIGHT).for_each(|_| caller.publish(topic, "Hi"));
        let mut exchange = || {
            assert_eq!(caller.json(REPLY)["text"], "Hello there.");
            caller.publish(topic, "Hi");
        };
        thread::scope(|scope| {
            scope.spawn(|| setup.succeed(&["reload"]));
            while !has_taken_over(broker, keepalive) {
                exchange();
            }
        });
        (0..IN_FLIGHT).for_each(|_| assert_eq!(caller.json(REPLY)["text"], "Hello there."));
        assert_eq!(caller.ask(json!({ "id": keepalive, "prompt": "Hi" }))["id"], keepalive, "one was answered twice");
    }
    assert!(!rig.caller.has_unread(AVAILABILITY), "the daemon went offline");
}

/// Whether the daemon has connected under its own id with this keepalive, and its other connection has ended since.
fn has_taken_over(broker: &Broker, keepalive: u32) -> bool {
    let log = broker.process().log();
    let is_own = |line: &str| line.contains(" as promptd-test ") || line.contains(" as other ");
    let mut since = log.lines().skip_while(|line| !(is_own(line) && line.contains(&format!(", k{keepalive})"))));
    since.any(|line| line.ends_with("disconnected."))
}

/// Stands between one client and the broker, and can hold back all that the client sends.
struct Stall {
    port: u16,
    gate: Arc<Mutex<()>>,
    bytes_to_client: Arc<AtomicUsize>,
}

impl Stall {
    fn before(broker: &Broker) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let stall = Self { port, gate: Arc::default(), bytes_to_client: Arc::default() };
        let (gate, count, broker_port) = (stall.gate.clone(), stall.bytes_to_client.clone(), broker.port());
        thread::spawn(move || {
            let client = listener.accept().unwrap().0;
            let broker = TcpStream::connect((Ipv4Addr::LOCALHOST, broker_port)).unwrap();
            let (hold, held) = mpsc::channel::<Vec<u8>>();
            thread::scope(|scope| {
                scope.spawn(|| pieces(&client).try_for_each(move |piece| hold.send(piece)));
                scope.spawn(|| {
                    pieces(&broker).try_for_each(|piece| {
                        count.fetch_add(piece.len(), Ordering::Relaxed);
                        (&client).write_all(&piece)
                    })
                });
                for piece in held {
                    let _open = gate.lock();
                    let _ = (&broker).write_all(&piece);
                }
            });
        });
        stall
    }
}

fn pieces(mut stream: &TcpStream) -> impl Iterator<Item = Vec<u8>> {
    let mut buffer = vec![0; 64 << 10];
    std::iter::from_fn(move || stream.read(&mut buffer).ok().filter(|read| *read > 0).map(|read| buffer[..read].into()))
}

#[test]
fn a_broker_that_stalls_past_the_backlog_costs_no_request_its_final_message() {
    // Each reply repeats the Correlation Data, so even the refusals come to more than the backlog.
    const REQUESTS: u64 = 600;
    const CORRELATION_BYTES: usize = 60_000;
    let mut broker = Broker::stopped();
    broker.start("max_inflight_messages 1000");
    let stall = Stall::before(&broker);
    let table = format!("[mqtt]\nurl = \"mqtt://127.0.0.1:{}\"\nnode = {NODE:?}", stall.port);
    let setup = Setup::default().model("chat", &greeter()).toml("max_queue = 1000").toml(&table);
    let _daemon = setup.start();
    let mut caller = broker.caller();

    let closed = stall.gate.lock().unwrap();
    for batch in [0..350, 350..REQUESTS] {
        let bytes = batch.end as usize * CORRELATION_BYTES;
        for id in batch {
            let request = json!({ "id": id, "prompt": "Hi" }).to_string();
            caller.publish_with(REQUEST, request, correlated(vec![7; CORRELATION_BYTES]));
        }
        wait_for("the requests to pass", || (stall.bytes_to_client.load(Ordering::Relaxed) >= bytes).then_some(()));
        // This waits in the queue behind them, so their answers are then in the backlog.
        setup.succeed(&["ask", "Hi"]);
    }
    drop(closed);

    let replies: Vec<_> = (0..REQUESTS).map(|_| caller.json(REPLY)).collect();
    assert!(replies.iter().all(|reply| reply["text"] == "Hello there." || reply["error"] == "busy"));
    assert!(replies.iter().any(|reply| reply["error"] == "busy"), "the backlog never filled");
    let ids: BTreeSet<_> = replies.iter().map(|reply| reply["id"].as_u64().unwrap()).collect();
    assert!(ids.into_iter().eq(0..REQUESTS));
    assert_eq!(caller.ask(json!({ "id": "next", "prompt": "Hi" }))["text"], "Hello there.");
}

#[test]
fn after_a_kill_the_next_daemon_tells_each_caller_that_was_waiting() {
    for protocol in PROTOCOLS {
        let mut rig = Rig::with_one_slot(protocol);
        let folder = rig.setup.path("run/open-requests");
        let records = || fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path());
        let wait_for_no_records = || wait_for("the records to go", || records().next().is_none().then_some(()));
        rig.caller.subscribe("promptd/robot");
        assert_eq!(rig.caller.ask(json!({ "prompt": "Hi", "max_tokens": 1 }))["text"], "w0 ");
        wait_for_no_records();

        let _occupant = rig.setup.occupy();
        for id in 0..20 {
            let request = json!({ "id": id, "prompt": "Aardvark", "system": "Aardvark", "reply_to": "promptd/robot" });
            rig.caller.publish_with(REQUEST, request.to_string(), correlated(vec![0xff, id]));
        }
        rig.sync();
        rig.daemon.signal(Signal::SIGKILL);
        rig.daemon.wait();
        assert_eq!(records().filter(|path| !fs::read_to_string(path).unwrap().contains("Aardvark")).count(), 20);
        fs::write(folder.join("1"), "{\"id\": 1, \"to").unwrap();

        let _daemon = rig.setup.start();
        let mut ids = BTreeSet::new();
        for _ in 0..20 {
            let message = rig.caller.next("promptd/robot");
            let reply: Value = serde_json::from_slice(&message.payload).unwrap();
            let id = reply["id"].as_u64().unwrap() as u8;
            assert_eq!(reply["error"], "unavailable");
            let correlation = message.properties.and_then(|all| all.correlation_data);
            assert_eq!(correlation, (protocol == "5").then(|| vec![0xff, id].into()));
            ids.insert(id);
        }
        assert!(ids.into_iter().eq(0..20));
        wait_for_no_records();
    }
}
