//! Long prompts that stay warm.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use promptd_fixtures::scripted::{CHATML, Scripted};
use promptd_test_support::broker::Broker;
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::Process;
use serde_json::json;

fn dated() -> Scripted {
    Scripted::says(["Done."]).template(&format!("Home\nToday: {{{{ strftime_now('%F') }}}}\n{CHATML}"))
}

/// Runs the daemon in a time zone, and gives the percentage of each room's prompt that was cached.
fn run(setup: &Setup, broker: &Broker, zone: &str, rooms: &[&str]) -> Vec<u64> {
    let mut daemon = Process::spawn(setup.command(&["serve"]).env("TZ", zone), &setup.path("promptd.log"));
    let mut caller = broker.caller();
    let ask = |room| {
        let system = format!("You are in the {room}. {}", "There is a lamp. ".repeat(235));
        let reply = caller.ask(json!({ "system": system, "prompt": format!("Lamp {}", fastrand::u32(..)) }));
        100 * reply["cached_tokens"].as_u64().unwrap() / reply["prompt_tokens"].as_u64().unwrap()
    };
    let shares = rooms.iter().map(ask).collect();
    daemon.signal(Signal::SIGTERM);
    assert!(daemon.wait().success());
    shares
}

#[test]
fn two_rooms_stay_warm_through_turns_a_restart_and_a_new_day_but_not_a_new_model() {
    let broker = Broker::running();
    let setup = Setup::default().model("chat", &dated()).mqtt(&broker);
    let warm = |zone, rooms: &[&str]| run(&setup, &broker, zone, rooms).iter().map(|&n| n > 95).collect::<Vec<_>>();
    assert_eq!(warm("WEST+12", &["hall", "porch", "hall", "porch", "attic"]), [false, false, true, true, false]);
    assert_eq!(setup.path("state/prompts").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    // These two zones never have the same date.
    assert_eq!(warm("EAST-14", &["porch", "attic", "hall"]), [true; 3]);

    dated().write(setup.path("next.gguf"));
    fs::rename(setup.path("next.gguf"), setup.path("chat.gguf")).unwrap();
    assert_eq!(warm("EAST-14", &["porch"]), [false]);
    setup.drop_in("prompt_cache_mb = 0");
    assert_eq!([warm("EAST-14", &["porch"]), warm("EAST-14", &["porch"])], [[false]; 2]);
}

#[test]
fn one_caller_learns_nothing_of_anothers_words_and_a_prompt_sent_once_is_not_saved() {
    let broker = Broker::running();
    let setup = Setup::default().model("chat", &Scripted::says(["Done."])).mqtt(&broker);
    let (system, words) = ("There is a lamp. ".repeat(20), "Listen. ".repeat(40) + "The door code is ");
    for has_restarted in [false, true] {
        let (mut daemon, mut caller) = (setup.start(), broker.caller());
        let mut cached = |sender: &str, code: &str| {
            let topic = format!("promptd/{sender}/answers");
            caller.subscribe(&topic);
            caller.request(json!({ "system": system, "prompt": format!("{words}{code}"), "reply_to": topic }));
            caller.final_message(&topic)["cached_tokens"].as_u64().unwrap()
        };
        // After the restart, the owner finds only the system text again.
        assert_eq!(cached("owner", "4711") / 64, if has_restarted { 5 } else { 0 });
        let guesses = ["4711", "9000"].map(|code| cached(&format!("stranger-{}", fastrand::u32(..)), code));
        assert_eq!(guesses, [320; 2]);
        if has_restarted {
            assert!(cached("owner", "4712") > (system.len() + words.len()) as u64);
        }
        daemon.signal(Signal::SIGTERM);
        assert!(daemon.wait().success());
    }
}
