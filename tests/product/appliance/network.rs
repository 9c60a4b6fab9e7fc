//! A boot at which the network comes after the daemon.

use std::fs;
use std::process::Command;

use promptd_test_support::namespace::Namespace;
use promptd_test_support::process::{Process, wait_for};

use super::{agreeable, assert_fails, pull};

/// Names come from the setup's `hosts`, or from a server that nothing inside can reach.
const OWN_NAMES: &str = "touch hosts; mount --bind hosts /etc/hosts
    echo 'hosts: files dns' > nsswitch.conf; mount --bind nsswitch.conf /etc/nsswitch.conf";

#[test]
#[ignore = "needs user namespaces; scripts/test runs it"]
fn the_daemon_serves_at_once_and_takes_up_each_address_and_name_when_it_comes() {
    let inside = Namespace::with_no_network();
    let setup = agreeable()
        .toml("[mqtt]\nurl = \"mqtt://broker.test\"\n[http]\nlisten = \"192.0.2.1:11434\"\nallow_anonymous = true");
    // While no address at all is set, the kernel lets a socket bind to any.
    inside.shell(&setup.path(""), &format!("{OWN_NAMES}; ip link set lo up"));
    let daemon = Process::spawn(&mut inside.enter(&setup.command(&["serve"])), &setup.path("promptd.log"));
    let wait_for_status = |text: &str| wait_for(text, || setup.succeed(&["status"]).contains(text).then_some(()));

    setup.wait_until_ready();
    assert_eq!(setup.succeed(&["ask", "Hi"]), "Yes.\n");
    wait_for_status("cannot listen on 192.0.2.1:11434");
    wait_for_status("failed to lookup address");
    assert_fails(&mut inside.enter(&pull(&setup, "http://hub.test")), &["cannot reach hub.test"]);

    inside.shell(&setup.path(""), "ip address add 192.0.2.1/32 dev lo; echo '192.0.2.1 broker.test' >> hosts");
    fs::write(setup.path("mosquitto.conf"), "user root\nlistener 1883 192.0.2.1\nallow_anonymous true\n").unwrap();
    let mut mosquitto = inside.enter(Command::new("mosquitto").arg("-c").arg(setup.path("mosquitto.conf")));
    let _broker = Process::spawn(&mut mosquitto, &setup.path("mosquitto.log"));
    wait_for_status("http: connected");
    wait_for_status("mqtt: connected");
    assert_eq!(daemon.log().matches("cannot listen").count(), 1, "each attempt was logged");
}
