//! What goes wrong in a round.

use std::fs::{self, File};
use std::io;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::fleet::{Board, CARD, CPU, Fleet, RKNPU, VICTIM};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    BrokerRestart,
    BusRestart,
    Reload,
    MqttReload,
    DbusReload,
    KilledDaemon,
    SlowReaders,
    FullDisk,
    KilledHelpers,
    /// A script of the double, in which `N` stands for a run soon after the self-test.
    Rknn(&'static str),
    Card(&'static str),
}

impl Fault {
    pub const ALL: [Self; 19] = [
        Self::BrokerRestart,
        Self::BusRestart,
        Self::Reload,
        Self::MqttReload,
        Self::DbusReload,
        Self::KilledDaemon,
        Self::SlowReaders,
        Self::FullDisk,
        Self::KilledHelpers,
        Self::Rknn("ram=0"),
        Self::Rknn("wrong=N"),
        Self::Rknn("zeros=N.."),
        Self::Rknn("stale=N.."),
        Self::Rknn("abort=N"),
        Self::Card("cmm=100000000"),
        Self::Card("fail_at=22"),
        Self::Card("abort_at=22"),
        Self::Card("nan_at=22"),
        Self::Card("stuck_at=22"),
    ];

    /// Whether a request may never reach a daemon, so that its caller has to send it again.
    pub fn loses_requests(self) -> bool {
        self == Self::BrokerRestart
    }

    pub fn harms_card(self) -> bool {
        matches!(self, Self::Card(_) | Self::KilledHelpers)
    }

    /// Before the round. A double reads its script when a helper starts.
    pub fn prepare(self, fleet: &mut Fleet, rng: &mut fastrand::Rng) {
        match self {
            Self::Rknn(script) => {
                fleet.rknn.rewrite(&script.replace('N', &rng.usize(44..104).to_string()));
                fleet.boards[RKNPU].load_again();
                fleet.boards[RKNPU].wait_until_placed();
            }
            Self::Card(script) => {
                fleet.card.rewrite(script);
                fleet.boards[CARD].load_again();
                fleet.boards[CARD].wait_until_placed();
            }
            Self::FullDisk => {
                let full = io::copy(&mut io::repeat(1), &mut File::create(fleet.disk().join("filler")).unwrap());
                assert_eq!(full.unwrap_err().kind(), io::ErrorKind::StorageFull);
            }
            Self::KilledDaemon => fleet.boards[VICTIM].freeze(),
            _ => {}
        }
    }

    /// In the middle of it.
    pub fn strike(self, fleet: &mut Fleet, rng: &mut fastrand::Rng) {
        let board = &mut fleet.boards[rng.usize(..VICTIM)];
        match self {
            Self::BrokerRestart => {
                fleet.broker.kill();
                fleet.start_broker();
            }
            Self::BusRestart => {
                board.bus.kill();
                board.bus.start();
            }
            Self::Reload => board.load_again(),
            Self::MqttReload => fleet.boards[..VICTIM].iter_mut().for_each(Board::connect_again),
            Self::DbusReload => board.leave_and_rejoin_bus(),
            Self::KilledDaemon => fleet.boards[VICTIM].kill_and_restart(),
            Self::SlowReaders => {
                // It preempts their streams.
                let request = json!({ "model": "long", "prompt": "Hi", "max_tokens": 2, "priority": 1 });
                assert_eq!(fleet.boards[CPU].setup.exchange(format!("ask {request}\n").as_bytes())["text"], "w0 w1 ");
                fleet.broker.process().signal(Signal::SIGSTOP);
                sleep(Duration::from_millis(300));
                fleet.broker.process().signal(Signal::SIGCONT);
            }
            Self::FullDisk => {
                // A system text this long is saved before a reload.
                let request = json!({ "system": format!("{} ", rng.u64(..)).repeat(30), "prompt": "Hi" });
                assert!(fleet.boards[CPU].setup.exchange(format!("ask {request}\n").as_bytes())["text"].is_string());
                fleet.boards[CPU].load_again();
            }
            Self::KilledHelpers => {
                for line in [fleet.rknn.journal("loaded").pop(), fleet.card.journal("owner").pop()] {
                    let pid = line.unwrap().rsplit(' ').next().unwrap().parse().unwrap();
                    kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
                }
            }
            Self::Rknn(_) | Self::Card(_) => {}
        }
    }

    /// After it. What needs no mending has to come back by itself.
    pub fn heal(self, fleet: &mut Fleet) {
        match self {
            Self::Rknn(_) => {
                fleet.rknn.rewrite("");
                fleet.boards[RKNPU].load_again();
            }
            Self::Card(_) => {
                fleet.card.rewrite("");
                fleet.boards[CARD].load_again();
            }
            Self::FullDisk => fs::remove_file(fleet.disk().join("filler")).unwrap(),
            _ => {}
        }
        fleet.wait_until_whole();
    }
}
