//! A daemon, and a client of it over MQTT.

use promptd_test_support::broker::{Broker, Caller};
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::{Process, wait_for};

pub struct Served {
    pub daemon: Process,
    pub caller: Caller,
    pub setup: Setup,
    _broker: Broker,
}

impl Served {
    pub fn start(setup: Setup) -> Self {
        let broker = Broker::running();
        let setup = setup.mqtt(&broker);
        Self { daemon: setup.spawn(), caller: broker.caller(), setup, _broker: broker }
    }

    /// Returns once the first attempt at each NPU has ended.
    pub fn settled(setup: Setup) -> Self {
        let served = Self::start(setup);
        served.settle();
        served
    }

    pub fn settle(&self) {
        wait_for("the loads", || (!self.setup.status()["models"].to_string().contains("loading")).then_some(()));
    }
}
