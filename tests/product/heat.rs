//! Shedding load on a made-up board that gets hot.

use std::fs;

use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::Broker;
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::wait_for;
use serde_json::json;

#[test]
fn the_less_urgent_requests_are_refused_as_the_board_heats_up() {
    let broker = Broker::running();
    let setup = Setup::default().toml("[board]\nsysroot = \"root\"").model("chat", &Scripted::says(["Yes."]));
    let setup = setup.mqtt(&broker);
    let zone = setup.path("root/sys/class/thermal/thermal_zone0");
    fs::create_dir_all(&zone).unwrap();
    let set = |file: &str, value: &str| {
        fs::write(zone.join("next"), format!("{value}\n")).unwrap();
        fs::rename(zone.join("next"), zone.join(file)).unwrap();
    };
    set("type", "soc-thermal");
    for (n, (kind, at)) in [("active", "50000"), ("passive", "85000"), ("critical", "115000")].iter().enumerate() {
        set(&format!("trip_point_{n}_type"), kind);
        set(&format!("trip_point_{n}_temp"), at);
    }
    let (daemon, mut caller) = (setup.start(), broker.caller());

    for (temperature, level, least) in [("86000", "warm", 0), ("106000", "hot", 1), ("60000", "normal", -1)] {
        set("temp", temperature);
        let mut ask = |priority: i64| caller.ask(json!({ "prompt": "Hi", "priority": priority }));
        wait_for(level, || (ask(1)["text"] == "Yes." && setup.status()["thermal"] == level).then_some(()));
        for priority in -1..=1 {
            assert_eq!(
                ask(priority)["error"].as_str(),
                (priority < least).then_some("busy"),
                "{priority} when {level}"
            );
        }
    }
    assert!(daemon.log().contains("soc-thermal is at 106 °C"));
}
