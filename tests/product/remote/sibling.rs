//! A fallback that is another model of the daemon.

use promptd_fixtures::axera::{ANSWER, Tiny};
use promptd_fixtures::double::Double;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::daemon::{EVERYTHING, long_winded};

use super::*;

fn naming_chat(setup: Setup) -> Setup {
    setup.toml("fallback = \"Chat\"")
}

#[test]
fn it_goes_on_from_a_break_with_none_of_its_own_defaults_and_its_failure_shows() {
    let with_chat =
        |setup| naming_chat(setup).model("chat", &Scripted::says([SPARE])).toml("schema = '{\"const\": 7}'");
    let (mut served, mock, _port) = Served::by(with_chat, |call| call.text("It"));
    let reply = served.caller.ask(json!({ "prompt": "Hi", "stream": true }));
    assert_eq!([&reply["text"], &reply["model"], &reply["device"]], ["It may be on.", MODEL, "remote"]);
    drop(mock);
    assert_eq!(served.result_of(json!({ "prompt": "Hi" })), from_fallback());
    assert_eq!(served.setup.succeed(&["run", MODEL, "Hi"]).trim(), SPARE.trim());

    std::fs::write(served.setup.path("chat.gguf"), "not a model").unwrap();
    assert_eq!(served.result_of(json!({ "prompt": "Hi" })), "unavailable");
    assert!(served.wait_for_state("failed").contains("its fallback failed"));
}

#[test]
fn it_answers_on_its_own_npu() {
    let (port, double) = (Port::reserve(), Double::new("axcl", ""));
    let setup = naming_chat(with_server(Setup::default(), &port));
    Tiny::TALKER.write(&setup.path("chat"));
    let card = format!(
        "[[model]]\nname = \"chat\"\npath = \"chat\"\ndevice = \"axcl:0\"\n[axcl]\nlibrary = {:?}",
        double.library()
    );
    let mut served = Served::probed(setup.toml(&card));
    assert_eq!(served.result_of(json!({ "prompt": "Hi", "temperature": 0 })), json!([ANSWER.concat(), "axcl:0", true]));
    served.wait_for_state("degraded");
    assert_eq!(served.setup.status()["models"][0]["device"], "axcl:0");
}

#[test]
fn a_reload_of_both_waits_for_what_was_handed_over_and_for_what_is_queued_behind_it() {
    let port = Port::reserve();
    let setup = naming_chat(with_server(Setup::default(), &port)).toml("parallel = 1").model("chat", &long_winded());
    let mut served = Served::probed(setup);
    served.caller.request(json!({ "id": 1, "prompt": "Go on.", "stream": true, "max_tokens": EVERYTHING }));
    served.caller.request(json!({ "id": 2, "prompt": "Go on.", "max_tokens": 1 }));
    served.caller.json(REPLY);
    served.setup.drop_in("[[model]]\nname = \"big\"\nparallel = 2\n[[model]]\nname = \"chat\"\nparallel = 2");
    let mut reload = Process::spawn(&mut served.setup.command(&["reload"]), &served.setup.path("reload.log"));
    served.daemon.wait_for_log("unloading big, chat");
    served.caller.publish("promptd/test/cancel", "1");
    let reasons = [(); 2].map(|()| served.caller.final_message(REPLY)["finish_reason"].take());
    assert_eq!(reasons, ["cancelled", "length"]);
    assert!(reload.wait().success());
    assert_eq!(served.caller.ask(json!({ "prompt": "Go on.", "max_tokens": 1 }))["fallback"], true);
}
