//! Three daemons around one broker: one on each NPU's double, and one on the CPU with a small disk. A fourth is there
//! to be killed, so that the others run long enough to show a leak.

use std::path::PathBuf;
use std::sync::Arc;

use nix::sys::signal::Signal;
use promptd_fixtures::axera::{ANSWER, Tiny};
use promptd_fixtures::double::Double;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::Broker;
use promptd_test_support::bus::Bus;
use promptd_test_support::daemon::Setup;
use promptd_test_support::freeze::Frozen;
use promptd_test_support::namespace::Namespace;
use promptd_test_support::port::Port;
use promptd_test_support::process::{Process, wait_for};
use serde_json::Value;

use super::callers::Doors;
use super::kinds;
use crate::speech::wyoming::with_wyoming;

pub const NODES: [&str; 4] = ["rknpu", "card", "cpu", "victim"];
const DEVICES: [&str; 4] = ["rknpu", "axcl:0", "cpu", "cpu"];
pub const RKNPU: usize = 0;
pub const CARD: usize = 1;
pub const CPU: usize = 2;
/// It is the last, and is not in the fleet.
pub const VICTIM: usize = 3;
/// Of the CPU's second model. As chunks, they are more than a socket holds.
pub const LONG_WORDS: usize = 4000;

pub struct Fleet {
    pub boards: [Board; 4],
    pub broker: Broker,
    pub rknn: Double,
    pub card: Double,
    mounts: Namespace,
}

pub struct Board {
    daemon: Process,
    pub setup: Setup,
    pub bus: Bus,
    pub doors: Arc<Doors>,
    drop_in: DropIn,
    frozen: Option<Frozen>,
}

/// What reloads change.
struct DropIn {
    loads: usize,
    reconnections: usize,
    bus: Option<String>,
}

#[derive(Debug)]
pub struct Footprint {
    pub kib: u64,
    pub descriptors: usize,
    pub threads: usize,
}

impl Fleet {
    pub fn start() -> Self {
        let (rknn, card) = (Double::new("rknn", ""), Double::new("axcl", ""));
        let (broker, mounts, model) = (Broker::stopped(), Namespace::with_own_mounts(), Scripted::says(ANSWER));
        let on_rknpu = (Setup::default().model("chat", &model.clone().inverted()))
            .toml(&format!("device = \"rknpu\"\n[rknpu]\nlibrary = {:?}\noffload = \"always\"", rknn.library()));
        let on_card = Setup::default().toml(&format!(
            "[[model]]\nname = \"chat\"\npath = \"chat\"\ndevice = \"axcl:0\"\nfallback = \"spare.gguf\"\n\
             [axcl]\nlibrary = {:?}",
            card.library()
        ));
        Tiny::TALKER.write(&on_card.path("chat"));
        model.write(on_card.path("spare.gguf"));
        let on_cpu = Setup::default().model("chat", &model).model("long", &Scripted::rambles(LONG_WORDS));
        mounts.shell(&on_cpu.path(""), "mkdir state; mount -t tmpfs -o size=96m none state");

        let victim = Setup::default().model("chat", &model);

        let boards = [(RKNPU, on_rknpu), (CARD, on_card), (CPU, on_cpu), (VICTIM, victim)].map(|(index, setup)| {
            let (bus, port, protocol) = (Bus::running(), Port::reserve(), if index == CPU { "3.1.1" } else { "5" });
            let (setup, wyoming) = (kinds::with_models(setup), Port::reserve());
            let setup = port.add_to(with_wyoming(setup, &wyoming)).toml(&format!(
                "[mqtt]\nurl = \"mqtt://127.0.0.1:{}\"\nnode = {:?}\nprotocol = {protocol:?}\nfleet = {}\ndedup_s = 60",
                broker.port(),
                NODES[index],
                index != VICTIM
            ));
            let drop_in = DropIn { loads: 0, reconnections: 0, bus: Some(bus.address()) };
            setup.drop_in(&drop_in.toml());
            let serve = setup.command(&["serve"]);
            let mut serve = if index == CPU { mounts.enter(&serve) } else { serve };
            let doors = Arc::new(Doors { port, wyoming, bus: bus.address(), socket: setup.path("run/control.sock") });
            Board {
                daemon: Process::spawn(&mut serve, &setup.path("promptd.log")),
                setup,
                bus,
                doors,
                drop_in,
                frozen: None,
            }
        });
        let mut fleet = Self { boards, broker, rknn, card, mounts };
        fleet.start_broker();
        fleet.wait_until_whole();
        fleet
    }

    pub fn start_broker(&mut self) {
        self.broker.start("log_type subscribe\nlog_type unsubscribe");
    }

    pub fn disk(&self) -> PathBuf {
        self.mounts.reach(&self.boards[CPU].setup.path("state"))
    }

    /// Each board is on its own device, on its bus, and in the fleet.
    pub fn wait_until_whole(&self) {
        for ((board, node), device) in self.boards.iter().zip(NODES).zip(DEVICES) {
            wait_for(&format!("{node} to recover"), || {
                let (status, log) = (board.setup.status(), self.broker.process().log());
                let [joined, left] = ["1 $share", "$share"].map(|line| log.rfind(&format!("promptd-{node} {line}")));
                let is_connected = |link: &Value| link["state"] == "connected";
                let (model, links) = (&status["models"][0], status["transports"].as_array()?);
                (model["state"] == "ready"
                    && model["device"] == device
                    && links.iter().all(is_connected)
                    && (joined > left || node == NODES[VICTIM]))
                    .then_some(())
            });
        }
    }

    pub fn footprints(&self) -> [Footprint; 4] {
        self.boards.each_ref().map(|Board { daemon, .. }| Footprint {
            kib: daemon.kib("RssAnon"),
            descriptors: daemon.count("fd"),
            threads: daemon.count("task"),
        })
    }

    pub fn assert_faults_were_felt(&self) {
        let injected = [self.rknn.journal("injected"), self.card.journal("injected")].concat();
        for kind in ["wrong", "zeros", "stale", "abort", "fail_at", "abort_at", "nan_at", "stuck_at"] {
            assert!(injected.iter().any(|line| line == kind), "{kind} never struck");
        }
        for (board, line) in [(RKNPU, "out of memory"), (CARD, "MiB of CMM"), (CPU, "cannot save a prompt")] {
            assert!(self.boards[board].daemon.log().contains(line), "{line}");
        }
    }

    pub fn stop(mut self) {
        for Board { daemon, .. } in &mut self.boards {
            daemon.signal(Signal::SIGTERM);
            assert!(daemon.wait().success() && !daemon.log().contains("panic"));
        }
        assert_eq!([self.rknn.journal("violation"), self.card.journal("violation")].concat(), [""; 0]);
    }
}

impl Board {
    /// Reloads with a change that makes it free its models and load them again.
    pub fn load_again(&mut self) {
        self.drop_in.loads += 1;
        self.reload();
    }

    /// Reloads with a change that needs a new connection to the broker.
    pub fn connect_again(&mut self) {
        self.drop_in.reconnections += 1;
        self.reload();
    }

    pub fn leave_and_rejoin_bus(&mut self) {
        let bus = self.drop_in.bus.take();
        self.reload();
        self.drop_in.bus = bus;
        self.reload();
    }

    fn reload(&self) {
        self.setup.drop_in(&self.drop_in.toml());
        self.setup.succeed(&["reload"]);
    }

    /// From now on it answers nothing, and its requests pile up.
    pub fn freeze(&mut self) {
        self.frozen = Some(Frozen::workers_of(&self.daemon));
    }

    pub fn kill_and_restart(&mut self) {
        self.daemon.signal(Signal::SIGKILL);
        self.frozen = None;
        self.daemon.wait();
        self.daemon = self.setup.start();
        self.daemon.wait_for_log("mqtt: connected");
    }

    /// Until then the CPU answers for the NPU, whose faults would go unfelt.
    pub fn wait_until_placed(&self) {
        let is_placed = || {
            let reason = self.setup.status()["models"][0]["reason"].to_string();
            !reason.contains("being placed") && !reason.contains("still loading")
        };
        wait_for("the weights to be placed", || is_placed().then_some(()));
    }
}

impl DropIn {
    fn toml(&self) -> String {
        let context = 1024 + self.loads % 2;
        let keepalive = 30 + self.reconnections % 2;
        let dbus = self.bus.as_ref().map(|address| format!("[dbus]\nbus = {address:?}")).unwrap_or_default();
        let others = kinds::RELOADED.map(|name| format!("[[model]]\nname = {name:?}\ncontext = {context}\n")).concat();
        format!(
            "[[model]]\nname = \"chat\"\nparallel = 4\nmax_queue = 64\ncontext = {context}\n{others}[mqtt]\nkeepalive_s = {keepalive}\n{dbus}"
        )
    }
}
