//! An image that was flashed without a model.

use std::fs;

use promptd_test_support::broker::Broker;
use promptd_test_support::bus::Bus;
use promptd_test_support::daemon::Setup;
use serde_json::json;

use super::agreeable;

#[tokio::test]
async fn every_caller_is_told_how_to_get_a_model() {
    let (broker, bus) = (Broker::running(), Bus::running());
    let setup = Setup::default().mqtt(&broker).dbus(&bus);
    let daemon = setup.spawn();
    daemon.wait_for_log("dbus: connected");

    let reply = broker.caller().ask(json!({ "prompt": "Hi" }));
    assert_eq!(reply["error"], "unavailable");
    let refusal = bus.client().await.ask("Hi", &[]).await.unwrap_err().to_string();
    assert!(refusal.contains("org.promptd.Error.Unavailable"), "{refusal}");
    for message in [reply["message"].to_string(), refusal, setup.fail(&["ask", "Hi"]), daemon.log()] {
        assert!(message.contains("promptd pull"), "{message}");
    }
}

#[test]
fn a_model_whose_file_comes_later_is_served_after_a_reload() {
    let setup = agreeable();
    fs::rename(setup.path("chat.gguf"), setup.path("elsewhere")).unwrap();
    let _daemon = setup.spawn();
    assert!(setup.fail(&["status", "--wait-ready", "60"]).contains("chat.gguf"));

    fs::rename(setup.path("elsewhere"), setup.path("chat.gguf")).unwrap();
    setup.succeed(&["reload"]);
    assert_eq!(setup.succeed(&["ask", "Hi"]), "Yes.\n");
}
