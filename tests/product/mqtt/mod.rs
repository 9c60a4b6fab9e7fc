//! The daemon behind a real Mosquitto.

mod batching;
mod connection;
mod deadlines;
mod fleet;
mod load;
mod losses;
mod repeats;
mod requests;
pub mod tls;

use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::{Broker, Caller};
use promptd_test_support::daemon::{EVERYTHING, Setup};
use promptd_test_support::process::Process;
use serde_json::{Value, json};

const PROTOCOLS: [&str; 2] = ["5", "3.1.1"];

/// A daemon that is ready and online, and a caller.
struct Rig {
    caller: Caller,
    daemon: Process,
    setup: Setup,
    broker: Broker,
}

impl Rig {
    fn new(model: &Scripted, protocol: &str) -> Self {
        Self::on(Broker::running(), Setup::default().model("chat", model), protocol)
    }

    fn with_one_slot(protocol: &str) -> Self {
        Self::on(Broker::running(), Setup::default().one_long_winded_slot(), protocol)
    }

    fn on(broker: Broker, setup: Setup, protocol: &str) -> Self {
        let setup = setup.mqtt(&broker).toml(&format!("protocol = {protocol:?}"));
        let daemon = setup.start();
        Self { caller: broker.caller(), daemon, setup, broker }
    }

    /// Returns when the daemon has dealt with all that the caller has sent, none of which may have been answered.
    fn sync(&mut self) {
        assert_eq!(self.caller.ask(json!({ "id": "sync" }))["id"], "sync");
    }
}

fn greeter() -> Scripted {
    Scripted::says(["Hello", " there."])
}

fn endless_request(id: impl Into<Value>) -> Value {
    json!({ "id": id.into(), "prompt": "Go on.", "max_tokens": EVERYTHING, "stream": true })
}
