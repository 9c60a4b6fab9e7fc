//! A root that is read-only, and a disk that is full.

use std::fs::{self, File};
use std::path::Path;

use nix::sys::signal::Signal;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::Broker;
use promptd_test_support::daemon::Setup;
use promptd_test_support::hub::{Fault, Hub};
use promptd_test_support::namespace::Namespace;
use promptd_test_support::process::{Process, wait_for};
use serde_json::json;

use super::{agreeable, assert_fails, pull};

/// The setup's folder and /tmp may be mounts of their own.
const FREEZE_ROOT: &str = "mount -o remount,bind,ro /; mount --rbind /tmp /tmp; mount -o remount,bind,ro /tmp
    mount --rbind \"$PWD\" \"$PWD\"; mount -o remount,bind,ro \"$PWD\"";
const SMALL_DISK: &str = "mkdir state; mount -t tmpfs -o size=16m none state";

fn hub() -> Hub {
    Hub::start([("Tiny-Q4_0.gguf", Scripted::says(["Pulled."]).builder().to_bytes())])
}

fn fill(disk: &Path) {
    let error = std::io::copy(&mut std::io::repeat(1), &mut File::create(disk.join("filler")).unwrap()).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
}

fn serve(setup: &Setup, inside: &Namespace) -> Process {
    Process::spawn(&mut inside.enter(&setup.command(&["serve"])), &setup.path("promptd.log"))
}

#[test]
#[ignore = "needs user namespaces; scripts/test runs it"]
fn with_nothing_writable_the_daemon_serves_and_says_what_it_lacks() {
    let (broker, inside) = (Broker::running(), Namespace::with_own_mounts());
    let setup = agreeable().mqtt(&broker);
    inside.shell(&setup.path(""), FREEZE_ROOT);
    let mut daemon = serve(&setup, &inside);

    assert_eq!(broker.caller().ask(json!({ "prompt": "Hi" }))["text"], "Yes.");
    daemon.signal(Signal::SIGTERM);
    assert!(daemon.wait().success());
    for warning in ["Read-only file system", "writable runtime_dir", "state is not writable"] {
        assert!(daemon.log().contains(warning), "{warning}");
    }
}

#[test]
#[ignore = "needs user namespaces; scripts/test runs it"]
fn a_pull_to_a_read_only_store_names_the_key_that_moves_it() {
    let (setup, hub, inside) = (Setup::default(), hub(), Namespace::with_own_mounts());
    inside.shell(&setup.path(""), FREEZE_ROOT);
    assert_fails(&mut inside.enter(&pull(&setup, &hub.endpoint)), &["read-only", "state_dir"]);
    assert!(hub.take_downloads().is_empty());
}

#[test]
#[ignore = "needs user namespaces; scripts/test runs it"]
fn the_daemon_starts_and_serves_with_its_folders_and_its_log_on_a_full_disk() {
    let (broker, inside) = (Broker::running(), Namespace::with_own_mounts());
    let setup = agreeable().mqtt(&broker);
    inside.shell(&setup.path(""), &format!("{SMALL_DISK}; mkdir run; mount --bind state run"));
    let disk = inside.reach(&setup.path("state"));
    fill(&disk);
    let mut daemon = Process::spawn(&mut inside.enter(&setup.command(&["serve"])), &disk.join("promptd.log"));

    assert_eq!(broker.caller().ask(json!({ "prompt": "Hi" }))["text"], "Yes.");
    assert_eq!(inside.enter(&setup.command(&["ask", "Hi"])).output().unwrap().stdout, b"Yes.\n");
    daemon.signal(Signal::SIGTERM);
    assert!(daemon.wait().success());
    assert_eq!(daemon.log(), "", "the disk had room");
}

#[test]
#[ignore = "needs user namespaces; scripts/test runs it"]
fn a_pull_that_finds_or_leaves_the_disk_full_shows_no_model_and_is_resumed() {
    let (setup, hub, inside) = (Setup::default(), hub(), Namespace::with_own_mounts());
    inside.shell(&setup.path(""), SMALL_DISK);
    let disk = inside.reach(&setup.path("state"));
    let pull = || inside.enter(&pull(&setup, &hub.endpoint));
    let stored = disk.join("models/tiny-q4_0.gguf");

    hub.state().faults.push_back(Fault::Stall(1000));
    let mut first = Process::spawn(&mut pull(), &setup.path("pull.log"));
    let part = || fs::read_dir(disk.join("models/.tiny-q4_0.pull")).ok()?.next()?.ok()?.metadata().ok();
    wait_for("the first bytes", || part().filter(|part| part.len() == 1000));
    fill(&disk);
    hub.hang_up();
    assert!(first.wait().code() == Some(1) && first.log().contains("No space left") && !stored.exists());

    hub.take_downloads();
    assert_fails(&mut pull(), &["not enough disk space", "0 B is free"]);
    assert!(hub.take_downloads().is_empty() && !stored.exists());

    fs::remove_file(disk.join("filler")).unwrap();
    assert!(pull().output().unwrap().status.success());
    assert!(matches!(hub.take_downloads()[..], [offset] if offset >= 1000));
    assert!(fs::read(stored).unwrap() == hub.state().files["Tiny-Q4_0.gguf"]);
}
