//! The daemon's life: signals, systemd's protocol and the log.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::{AVAILABILITY, Broker, REPLY, REQUEST};
use promptd_test_support::bus::Bus;
use promptd_test_support::daemon::{EVERYTHING, Setup};
use promptd_test_support::freeze::Frozen;
use promptd_test_support::process::{PATIENCE, Process, wait_for};
use serde_json::json;

/// Plays systemd's part of the notification protocol.
struct Manager(UnixDatagram);

impl Manager {
    /// `address` is spelt as in `NOTIFY_SOCKET`.
    fn start(setup: &Setup, address: &str) -> (Self, Process) {
        let parsed =
            address.strip_prefix('@').map_or(SocketAddr::from_pathname(address), SocketAddr::from_abstract_name);
        let socket = UnixDatagram::bind_addr(&parsed.unwrap()).unwrap();
        let mut serve = setup.command(&["serve"]);
        serve.env("NOTIFY_SOCKET", address).env("WATCHDOG_USEC", "800000");
        (Self(socket), Process::spawn(&mut serve, &setup.path("promptd.log")))
    }

    fn receive(&self, patience: Duration) -> Option<String> {
        let mut buffer = [0; 4096];
        self.0.set_read_timeout(Some(patience)).unwrap();
        self.0.recv(&mut buffer).ok().map(|length| String::from_utf8_lossy(&buffer[..length]).into_owned())
    }

    fn expect(&self, parts: &[&str]) {
        let matches = |message: &String| parts.iter().all(|part| message.contains(part));
        wait_for(&format!("{parts:?}"), || self.receive(PATIENCE).filter(matches));
    }
}

#[test]
fn either_signal_gives_every_accepted_request_its_final_message() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let broker = Broker::running();
        let setup = Setup::default().one_long_winded_slot().mqtt(&broker);
        let mut daemon = setup.start();
        let mut caller = broker.caller();
        (0..25).for_each(|id| caller.request(json!({ "id": id, "prompt": "Go on.", "max_tokens": EVERYTHING })));
        assert_eq!(caller.ask(json!({ "id": "sync" }))["id"], "sync");

        daemon.signal(signal);
        let mut ids: Vec<_> = (0..25).map(|_| caller.json(REPLY)["id"].as_u64().unwrap()).collect();
        assert!(!caller.has_unread(AVAILABILITY), "the daemon went offline before it had answered");
        assert_eq!(caller.text(AVAILABILITY), "offline");
        ids.sort_unstable();
        assert!(ids.into_iter().eq(0..25) && !caller.has_unread(REPLY));
        assert!(daemon.wait().success() && !daemon.log().contains("may be lost"));
        assert!(!setup.path("run/control.sock").exists());
    }
}

#[test]
fn a_frozen_broker_does_not_hold_up_the_exit_or_a_local_caller() {
    let broker = Broker::running();
    let setup = Setup::default().one_long_winded_slot().mqtt(&broker);
    let mut daemon = setup.start();
    let mut caller = broker.caller();
    let mut local = setup.occupy();
    caller.request(json!({ "prompt": "Hi" }));
    assert_eq!(caller.ask(json!({ "id": "sync" }))["id"], "sync");

    broker.process().signal(Signal::SIGSTOP);
    daemon.signal(Signal::SIGTERM);
    assert_eq!(local.wait().code(), Some(1));
    assert!(!local.log().contains("closed the connection"));
    assert!(daemon.wait().success() && daemon.log().contains("may be lost"));
}

#[test]
fn a_stuck_worker_holds_up_neither_a_timeout_nor_the_exit() {
    let broker = Broker::running();
    let setup = Setup::default().model("chat", &Scripted::says(["Yes."])).mqtt(&broker);
    let mut daemon = setup.start();
    let mut caller = broker.caller();
    let frozen = Frozen::workers_of(&daemon);
    caller.request(json!({ "id": "stuck", "prompt": "Hi" }));
    assert_eq!(caller.ask(json!({ "prompt": "Hi", "timeout_ms": 100 }))["error"], "timeout");

    daemon.signal(Signal::SIGTERM);
    let reply = caller.json(REPLY);
    assert_eq!([&reply["id"], &reply["error"]], ["stuck", "unavailable"]);
    frozen.until_exit_of(&daemon);
    assert!(daemon.wait().success());
}

#[test]
fn systemd_hears_of_readiness_at_once_and_then_of_status_and_stopping() {
    let broker = Broker::stopped();
    let setup = Setup::default().model("chat", &Scripted::says(["Yes."])).mqtt(&broker);
    for address in [setup.path("notify").display().to_string(), format!("@promptd-test-{}", fastrand::u64(..))] {
        let (manager, mut daemon) = Manager::start(&setup, &address);
        assert_eq!(manager.receive(PATIENCE).unwrap(), "READY=1\n");
        manager.expect(&["STATUS=", "chat: ready", "mqtt: not connected"]);
        manager.expect(&["WATCHDOG=1"]);
        daemon.signal(Signal::SIGTERM);
        manager.expect(&["STOPPING=1"]);
        assert!(daemon.wait().success());
    }
}

#[test]
#[ignore = "waits for the minute after which work counts as stuck; scripts/test runs it"]
fn the_watchdog_is_fed_unless_inference_is_stuck() {
    let setup = Setup::default().model("chat", &Scripted::says(["Yes."]));
    let (manager, daemon) = Manager::start(&setup, setup.path("notify").to_str().unwrap());
    manager.expect(&["chat: ready"]);
    let frozen = Frozen::workers_of(&daemon);
    let mut asking = Process::spawn(&mut setup.command(&["ask", "Hi"]), &setup.path("ask.log"));

    let start = Instant::now();
    while !daemon.log().contains("inference is stuck") {
        assert!(start.elapsed() < 2 * PATIENCE, "the daemon did not notice");
        manager.receive(Duration::from_secs(1));
    }
    // Two pings may have been on their way. After them, a second passes in which five were due.
    assert!((0..3).any(|_| manager.receive(Duration::from_secs(1)).is_none()));
    drop(frozen);
    manager.expect(&["WATCHDOG=1"]);
    assert!(asking.wait().success());
}

#[test]
fn nothing_wakes_an_idle_daemon() {
    let (broker, bus) = (Broker::running(), Bus::running());
    let setup = Setup::default().model("chat", &Scripted::says(["Yes."])).mqtt(&broker).dbus(&bus);
    let daemon = setup.start();
    assert_eq!(broker.caller().ask(json!({ "prompt": "Hi" }))["text"], "Yes.");
    // A thread's line holds its CPU time, so it changes if the thread spins, and its status counts each wake-up.
    let activity = || -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap().flatten();
        let files = threads.flat_map(|thread| ["stat", "status"].map(|name| thread.path().join(name)));
        let lines = |text: String| text.lines().filter(|line| line.contains(") ") || line.contains("ctxt")).collect();
        files.filter_map(|file| fs::read_to_string(file).ok()).map(lines).collect()
    };
    wait_for("a second of complete rest", || {
        let before = activity();
        std::thread::sleep(Duration::from_secs(1));
        (activity() == before).then_some(())
    });
}

#[tokio::test]
async fn the_log_holds_no_prompt_or_reply() {
    let (broker, bus) = (Broker::running(), Bus::running());
    let setup = Setup::default().model("chat", &Scripted::says(["Aardvark"]).context(64)).mqtt(&broker).dbus(&bus);
    broker.client(&[]).retain(REQUEST, "Aardvark");
    let mut daemon = setup.start();
    daemon.wait_for_log("dbus: connected");

    let mut caller = broker.caller();
    let payloads = [
        "Aardvark".to_owned(),
        "Aardvark".repeat(20),
        "{Aardvark".to_owned(),
        json!({ "Aardvark": 1 }).to_string(),
        json!({ "prompt": "Hi", "model": "Aardvark" }).to_string(),
        json!({ "prompt": "Aardvark", "system": "Aardvark", "stop": "Aardvark", "stream": true }).to_string(),
    ];
    for payload in payloads {
        caller.publish(REQUEST, payload);
        caller.final_message(REPLY);
    }
    assert_eq!(bus.client().await.ask("Aardvark", &[]).await.unwrap()["text"], "Aardvark");
    assert_eq!(setup.succeed(&["ask", "Aardvark"]), "Aardvark\n");
    daemon.signal(Signal::SIGTERM);
    daemon.wait();
    assert!(daemon.log().contains("stopping") && !daemon.log().contains("Aardvark"));
}
