//! A new configuration under a running daemon.

use std::fs;

use nix::sys::signal::Signal;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::{AVAILABILITY, Broker, CANCEL, REPLY};
use promptd_test_support::bus::{Bus, NAME, PATH};
use promptd_test_support::daemon::{EVERYTHING, Setup, long_winded};
use promptd_test_support::hub::Hub;
use promptd_test_support::process::{Process, wait_for};
use serde_json::json;

use crate::updates::{split, with_projector};

/// Points the model `chat` at a new file that says `word`.
fn switch_to(setup: &Setup, word: &str) {
    Scripted::says([word]).write(setup.path(&format!("{word}.gguf")));
    setup.drop_in(&format!("[[model]]\nname = \"chat\"\npath = \"../{word}.gguf\""));
}

#[tokio::test]
async fn the_command_the_signal_and_the_bus_each_reload() {
    let bus = Bus::running();
    let setup = Setup::default().model("chat", &Scripted::says(["one"])).dbus(&bus);
    let daemon = setup.start();
    switch_to(&setup, "two");
    setup.succeed(&["reload"]);
    assert_eq!(setup.succeed(&["ask", "Hi"]), "two\n");

    switch_to(&setup, "three");
    daemon.signal(Signal::SIGHUP);
    wait_for("the third model", || (setup.succeed(&["ask", "Hi"]) == "three\n").then_some(()));

    daemon.wait_for_log("dbus: connected");
    let client = bus.client().await;
    let reload = async || client.connection.call_method(Some(NAME), PATH, Some(NAME), "Reload", &()).await;
    switch_to(&setup, "four");
    reload().await.unwrap();
    assert_eq!(client.ask("Hi", &[]).await.unwrap()["text"], "four");
    setup.drop_in("strikt = true");
    assert!(reload().await.unwrap_err().to_string().contains("did you mean"));
}

#[test]
fn the_old_model_finishes_and_is_freed_before_the_new_one_answers_what_came_meanwhile() {
    let broker = Broker::running();
    let setup = Setup::default().one_long_winded_slot().mqtt(&broker);
    let (daemon, mut caller) = (setup.start(), broker.caller());
    let is_mapped = |file: &str| fs::read_to_string(format!("/proc/{}/maps", daemon.pid())).unwrap().contains(file);
    caller.request(json!({ "id": "running", "prompt": "Go on.", "max_tokens": EVERYTHING, "stream": true }));
    caller.request(json!({ "id": "queued", "prompt": "Hi", "max_tokens": 1 }));
    assert_eq!(caller.ask(json!({ "id": "sync" }))["id"], "sync");

    switch_to(&setup, "new");
    let mut reload = Process::spawn(&mut setup.command(&["reload"]), &setup.path("reload.log"));
    daemon.wait_for_log("unloading");
    caller.request(json!({ "id": "meanwhile", "prompt": "Hi" }));
    assert_eq!((is_mapped("chat.gguf"), is_mapped("new.gguf")), (true, false));
    caller.publish(CANCEL, "running");
    let [running, queued, meanwhile] = [(); 3].map(|()| caller.final_message(REPLY));
    assert_eq!([&running["finish_reason"], &queued["text"], &meanwhile["text"]], ["cancelled", "w0 ", "new"]);
    assert!(reload.wait().success());
    assert_eq!((is_mapped("chat.gguf"), is_mapped("new.gguf")), (false, true));
    assert!(!caller.has_unread(AVAILABILITY));
}

#[test]
fn an_urgent_request_does_not_wait_for_a_reload_that_waits_for_a_chat() {
    let setup = Setup::default().one_long_winded_slot().model("other", &long_winded());
    let daemon = setup.start();
    let occupant = setup.occupy();
    setup.drop_in("prompt_cache_mb = 1");
    let mut reload = Process::spawn(&mut setup.command(&["reload"]), &setup.path("reload.log"));
    daemon.wait_for_log("unloading chat, other");
    for model in ["chat", "other"] {
        let request = json!({ "model": model, "prompt": "Hi", "max_tokens": 1, "priority": 1 });
        assert_eq!(setup.exchange(format!("ask {request}\n").as_bytes())["text"], "w0 ");
    }
    assert_eq!(daemon.log().matches("loaded in").count(), 2);
    drop(occupant);
    assert!(reload.wait().success());
}

#[test]
fn a_model_that_did_not_change_serves_on_while_others_come_change_fail_and_go() {
    let setup = Setup::default().one_long_winded_slot();
    let daemon = setup.start();
    let occupant = setup.occupy();
    let second = |file: &str| setup.drop_in(&format!("[[model]]\nname = \"second\"\npath = \"../{file}\""));
    let ask_second = || setup.succeed(&["ask", "Hi", "--model", "second"]);
    for word in ["one", "two"] {
        Scripted::says([word]).write(setup.path(word));
        second(word);
        setup.succeed(&["reload"]);
        assert_eq!(ask_second().trim(), word);
    }
    second("missing");
    assert!(setup.fail(&["reload"]).contains("the earlier configuration is back"));
    assert_eq!(ask_second(), "two\n");
    setup.drop_in("");
    setup.succeed(&["reload"]);

    let status = setup.status();
    assert_eq!((&status["ready"], status["models"].as_array().unwrap().len()), (&json!(true), 1));
    assert_eq!(daemon.log().matches("model chat loaded in").count(), 1);
    assert!(!occupant.log().contains("w7999"), "the reloads waited for it");
}

#[test]
fn a_wrong_configuration_or_a_broken_model_leaves_the_old_one_in_service() {
    let setup = Setup::default().model("chat", &Scripted::says(["old"]));
    let daemon = setup.start();
    fs::write(setup.path("page.gguf"), "<html>Not found</html>").unwrap();
    let cases = [
        ("[[model]]\nname = \"chat\"\ndevice = \"rknup\"", "did you mean \"rknpu\""),
        ("[[model]]\nname = \"chat\"\npath = \"../page.gguf\"", "the earlier configuration is back"),
        ("[mqtt]\nusername = \"a\"\npassword_file = \"/missing\"", "/missing"),
    ];
    for (lines, cause) in cases {
        setup.drop_in(lines);
        let message = setup.fail(&["reload"]);
        assert!(message.contains(cause), "{message}");
        daemon.signal(Signal::SIGHUP);
        daemon.wait_for_log(cause);
        assert_eq!(setup.succeed(&["ask", "Hi"]), "old\n");
    }
}

#[test]
fn defaults_change_without_a_load_and_a_replaced_file_is_loaded() {
    let setup = Setup::default().model("chat", &Scripted::says(["a", "b"]));
    let daemon = setup.start();
    setup.drop_in("[[model]]\nname = \"chat\"\nmax_tokens = 1");
    setup.succeed(&["reload"]);
    assert_eq!((setup.succeed(&["ask", "Hi"]).as_str(), daemon.log().matches("loaded in").count()), ("a\n", 1));

    Scripted::says(["c"]).write(setup.path("next.gguf"));
    fs::rename(setup.path("next.gguf"), setup.path("chat.gguf")).unwrap();
    setup.succeed(&["reload"]);
    assert_eq!(setup.succeed(&["ask", "Hi"]), "c\n");
}

#[test]
fn a_reload_finds_a_default_projector_or_a_later_shard_that_was_added_or_replaced() {
    let mut shards = split("Yes.", 2).into_iter();
    let mut vision = with_projector("1").into_iter();
    let projector = ("mmproj-Tiny-Q4_0.gguf".to_owned(), vision.next_back().unwrap().1);
    let cases = [(shards.next().unwrap(), shards.next().unwrap(), true), (vision.next().unwrap(), projector, false)];
    for ((first, model), (other, content), is_needed) in cases {
        let setup = Setup::default().toml(&format!("[[model]]\nname = \"chat\"\npath = {first:?}"));
        let put = || {
            fs::write(setup.path("new"), &content).unwrap();
            fs::rename(setup.path("new"), setup.path(&other)).unwrap();
        };
        fs::write(setup.path(&first), model).unwrap();
        if is_needed {
            put();
        }
        let daemon = setup.start();
        for loads in [2, 3] {
            put();
            // The second finds nothing new.
            (0..2).for_each(|_| drop(setup.succeed(&["reload"])));
            assert_eq!(daemon.log().matches("loaded in").count(), loads, "{other}");
        }
    }
}

#[test]
fn a_reload_that_leaves_the_only_model_failed_is_an_error_each_time() {
    let setup = Setup::default().model("chat", &Scripted::says(["old"]));
    let _daemon = setup.start();
    fs::remove_file(setup.path("chat.gguf")).unwrap();
    for _ in 0..2 {
        let message = setup.fail(&["reload"]);
        assert!(message.contains("chat.gguf: No such file") && !message.contains("is back"), "{message}");
    }
}

#[test]
fn a_transport_comes_moves_and_goes() {
    let (first, second) = (Broker::running(), Broker::running());
    let setup = Setup::default().model("chat", &Scripted::says(["Yes."]));
    let _daemon = setup.start();
    let join = |broker: &Broker| {
        setup.drop_in(&format!("[mqtt]\nurl = \"mqtt://127.0.0.1:{}\"\nnode = \"test\"", broker.port()));
        setup.succeed(&["reload"]);
        let mut caller = broker.caller();
        assert_eq!(caller.ask(json!({ "prompt": "Hi" }))["text"], "Yes.");
        caller
    };
    let (mut left, mut joined) = (join(&first), join(&second));
    assert_eq!(left.text(AVAILABILITY), "offline");
    setup.drop_in("");
    setup.succeed(&["reload"]);
    assert_eq!(joined.text(AVAILABILITY), "offline");
    wait_for("the transport to go", || (setup.status()["transports"] == json!([])).then_some(()));
}

#[test]
fn pull_with_use_puts_a_model_in_service_only_if_it_loads() {
    let good = Scripted::says(["Hello."]).builder().to_bytes();
    let broken = Scripted::says(["No."]).template("{% if %}").builder().to_bytes();
    let hub = Hub::start([("Tiny-Q4_0.gguf", good), ("Tiny-Q8_0.gguf", broken)]);
    let setup = Setup::default();
    let _daemon = setup.spawn();
    wait_for("the daemon", || setup.status().is_object().then_some(()));
    assert!(setup.fail(&["ask", "Hi"]).contains("pull"));
    let pull = |reference| hub.pull(&setup, &[reference, "--use"]).output().unwrap();

    let output = pull("Org/Tiny-GGUF:Q4_0");
    assert!(output.status.success() && output.stdout.ends_with(b"Hello.\n"), "{output:?}");
    let chosen = fs::read(setup.path("promptd.d/use.toml")).unwrap();
    let output = pull("Org/Tiny-GGUF:Q8_0");
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("template"), "{output:?}");
    assert_eq!(fs::read(setup.path("promptd.d/use.toml")).unwrap(), chosen);
    assert_eq!(setup.succeed(&["ask", "Hi"]), "Hello.\n");
}
