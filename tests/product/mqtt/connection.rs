//! Presence, passwords, and brokers that are missing, restart or refuse.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use nix::sys::signal::Signal;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::{AVAILABILITY, Broker, CANCEL, REPLY, STATUS};
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::wait_for;
use serde_json::json;

use super::{PROTOCOLS, Rig, endless_request, greeter};

fn wait_for_failure(setup: &Setup, reason: &str) {
    wait_for(reason, || setup.status()["transports"][0]["reason"].as_str()?.contains(reason).then_some(()));
}

#[test]
fn status_and_availability_are_retained_and_any_exit_is_announced() {
    for (protocol, signal) in PROTOCOLS.into_iter().flat_map(|p| [(p, Signal::SIGKILL), (p, Signal::SIGTERM)]) {
        let mut rig = Rig::new(&greeter(), protocol);
        rig.sync();
        let mut late = rig.broker.client(&[STATUS, AVAILABILITY]);
        let model = &late.json(STATUS)["models"][0];
        assert_eq!([&model["name"], &model["state"], &model["device"], &model["reason"]], ["chat", "ready", "cpu", ""]);
        assert_eq!(late.text(AVAILABILITY), "online");

        rig.daemon.signal(signal);
        assert_eq!(late.text(AVAILABILITY), "offline");
        assert_eq!(rig.broker.client(&[AVAILABILITY]).text(AVAILABILITY), "offline");
    }
}

#[test]
fn the_daemon_serves_with_no_broker_and_joins_one_that_comes_later() {
    let mut broker = Broker::stopped();
    let setup = Setup::default().model("chat", &greeter()).mqtt(&broker);
    let _daemon = setup.start();
    wait_for_failure(&setup, "Connection refused");
    assert_eq!(setup.succeed(&["ask", "Hi"]), "Hello there.\n");

    broker.start("");
    assert_eq!(broker.caller().ask(json!({ "prompt": "Hi" }))["text"], "Hello there.");
}

#[test]
fn a_reply_that_spans_a_broker_restart_ends_with_its_whole_text() {
    let Rig { caller, broker, .. } = &mut Rig::with_one_slot("5");
    caller.request(endless_request("a"));
    assert_eq!(caller.json(REPLY)["seq"], 0);
    broker.kill();
    broker.start("");

    let mut caller = broker.caller();
    caller.publish(CANCEL, "a");
    let reply = caller.final_message(REPLY);
    assert!(reply["id"] == "a" && reply["text"].as_str().unwrap().starts_with("w0 "), "{reply}");
    assert_eq!(caller.ask(json!({ "prompt": "Hi", "max_tokens": 1 }))["text"], "w0 ");
}

#[test]
fn a_final_message_that_a_dying_broker_never_acknowledged_is_sent_again() {
    for protocol in PROTOCOLS {
        let mut rig = Rig::with_one_slot(protocol);
        let occupant = rig.setup.occupy();
        rig.caller.request(json!({ "id": "a", "prompt": "Hi", "max_tokens": 2 }));
        rig.sync();
        rig.broker.process().signal(Signal::SIGSTOP);
        drop(occupant);
        // This waits in the queue behind "a", whose final message is then in the frozen broker's socket.
        rig.setup.succeed(&["ask", "Hi", "--max-tokens", "1"]);

        rig.daemon.signal(Signal::SIGSTOP);
        rig.broker.kill();
        rig.broker.start("");
        let mut caller = rig.broker.client(&[REPLY]);
        rig.daemon.signal(Signal::SIGCONT);
        let reply = wait_for("the reply", || Some(caller.json(REPLY)).filter(|reply| reply["id"] != "sync"));
        assert_eq!([&reply["id"], &reply["text"]], ["a", "w0 w1 "]);
    }
}

#[test]
fn the_password_is_used_and_a_wrong_one_is_reported_without_showing_it() {
    let mut broker = Broker::stopped();
    let passwords = broker.write("passwords", "");
    let added = Command::new("mosquitto_passwd").arg("-b").arg(&passwords).args(["board", "open sesame"]).output();
    assert!(added.unwrap().status.success());
    // Only the board may read requests, so an answer proves that it logged in.
    let rules = "topic write promptd/test/request\ntopic read promptd/test/reply\nuser board\ntopic promptd/#\n";
    let rules = broker.write("rules", rules);
    broker.start(&format!("password_file {}\nacl_file {}", passwords.display(), rules.display()));

    for protocol in PROTOCOLS {
        let login = format!("protocol = {protocol:?}\nusername = \"board\"\npassword_file = \"password\"");
        let setup = Setup::default().model("chat", &greeter()).mqtt(&broker).toml(&login);
        assert!(setup.fail(&["serve"]).contains("password_file"));

        fs::write(setup.path("password"), "open barley").unwrap();
        let daemon = setup.start();
        wait_for_failure(&setup, "refused the login");
        assert!(!daemon.log().contains("barley"));
        drop(daemon);

        fs::write(setup.path("password"), "open sesame\r\n").unwrap();
        let daemon = setup.start();
        daemon.wait_for_log("mqtt: connected");
        assert_eq!(broker.client(&[REPLY]).ask(json!({ "prompt": "Hi" }))["text"], "Hello there.");
    }
}

#[test]
fn a_reply_that_the_broker_forbids_becomes_an_error_on_the_default_topic() {
    let mut broker = Broker::stopped();
    let rules = broker.write("rules", "topic promptd/test/#\n");
    broker.start(&format!("acl_file {}", rules.display()));
    let Rig { caller, daemon, .. } = &mut Rig::on(broker, Setup::default().model("chat", &greeter()), "5");
    let reply = caller.ask(json!({ "id": "a", "prompt": "Hi", "reply_to": "promptd/forbidden" }));
    assert_eq!([&reply["id"], &reply["error"]], ["a", "unavailable"]);
    daemon.wait_for_log("promptd/forbidden");
}

#[test]
fn a_reply_too_large_for_the_broker_becomes_an_error() {
    // MQTT 3.1.1 cannot announce a limit, so there the daemon learns only that the broker hangs up.
    for (protocol, error) in [("5", "too_large"), ("3.1.1", "unavailable")] {
        let mut broker = Broker::stopped();
        broker.start("max_packet_size 1000");
        let Rig { caller, .. } =
            &mut Rig::on(broker, Setup::default().model("chat", &Scripted::rambles(300)), protocol);
        assert_eq!(caller.ask(json!({ "prompt": "Hi" }))["error"], error);
        assert_eq!(caller.ask(json!({ "prompt": "Hi", "max_tokens": 1 }))["text"], "w0 ");
    }
}

/// Mosquitto's access rules grant every subscription, so a few bytes stand in for a broker that does not.
#[test]
fn a_refused_subscription_is_reported() {
    let scripts: [(_, &[u8], &[u8]); 2] = [
        ("5", &[0x20, 3, 0, 0, 0], &[0x90, 6, 0, 1, 0, 1, 0x87, 1]),
        ("3.1.1", &[0x20, 2, 0, 0], &[0x90, 5, 0, 1, 1, 0x80, 1]),
    ];
    for (protocol, connack, suback) in scripts {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("mqtt://{}", listener.local_addr().unwrap());
        let setup = Setup::default().toml(&format!("[mqtt]\nurl = {url:?}\nprotocol = {protocol:?}"));
        let daemon = setup.spawn();
        let (mut stream, _) = wait_for("the daemon to connect", || listener.accept().ok());
        for answer in [connack, suback] {
            assert_ne!(stream.read(&mut [0; 1024]).unwrap(), 0);
            stream.write_all(answer).unwrap();
        }
        daemon.wait_for_log("refused the subscription");
    }
}

#[test]
fn a_broker_without_retain_or_qos_1_is_named_as_the_cause() {
    const RETAIN_AVAILABLE: u8 = 0x25;
    const MAXIMUM_QOS: u8 = 0x24;
    for (setting, property, cause) in
        [("retain_available false", RETAIN_AVAILABLE, "no retained messages"), ("max_qos 0", MAXIMUM_QOS, "no QoS 1")]
    {
        // Mosquitto refuses the will.
        let mut broker = Broker::stopped();
        broker.start(setting);
        let setup = Setup::default().mqtt(&broker);
        let _daemon = setup.spawn();
        wait_for_failure(&setup, cause);

        // These bytes accept it, and announce the lack.
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let setup = Setup::default().toml(&format!("[mqtt]\nurl = \"mqtt://{}\"", listener.local_addr().unwrap()));
        let daemon = setup.spawn();
        let (mut stream, _) = wait_for("the daemon to connect", || listener.accept().ok());
        assert_ne!(stream.read(&mut [0; 1024]).unwrap(), 0);
        stream.write_all(&[0x20, 5, 0, 0, 2, property, 0]).unwrap();
        daemon.wait_for_log(cause);
    }
}

#[test]
fn home_assistant_is_told_where_to_find_the_status_and_the_speed() {
    const CONFIG: &str = "homeassistant/device/promptd_test/config";
    let Rig { caller, setup, .. } = &mut Rig::new(&greeter(), "5");
    setup.drop_in("[mqtt]\ndiscovery_prefix = \"homeassistant\"");
    setup.succeed(&["reload"]);
    caller.subscribe(CONFIG);
    let sensors = &caller.json(CONFIG)["components"];
    assert_eq!(sensors["status"]["state_topic"], STATUS);
    let topic = sensors["speed"]["state_topic"].as_str().unwrap();
    caller.subscribe(topic);
    setup.succeed(&["ask", "Hi"]);
    assert!(caller.json(topic)["tokens_per_second"].as_f64() > Some(0.0));

    setup.drop_in("");
    setup.succeed(&["reload"]);
    while !caller.text(CONFIG).is_empty() {}
}

#[test]
fn two_daemons_with_one_node_name_both_say_so_and_a_successor_does_not() {
    const CAUSE: &str = "another daemon has the same node name \"test\"";
    for (protocol, client_id) in [("5", "promptd-test"), ("3.1.1", "promptd-test"), ("5", "other")] {
        let mut rig = Rig::new(&greeter(), protocol);
        rig.daemon.signal(Signal::SIGKILL);
        rig.daemon.wait();
        assert_eq!(rig.caller.text(AVAILABILITY), "offline");
        rig.daemon = rig.setup.start();
        assert_eq!(rig.caller.text(AVAILABILITY), "online");
        rig.sync();
        assert!(!rig.daemon.log().contains(CAUSE));

        let setup = Setup::default().mqtt(&rig.broker).toml(&format!("client_id = {client_id:?}"));
        let second = setup.spawn();
        for (setup, daemon) in [(&rig.setup, &rig.daemon), (&setup, &second)] {
            daemon.wait_for_log(CAUSE);
            wait_for_failure(setup, CAUSE);
        }
    }
}
