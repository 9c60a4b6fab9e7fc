//! Changes the connection after a reload, and ends it at exit.
//!
//! On the same broker and under the same node name, the change is make-before-break: a second connection subscribes
//! before the first one leaves, so no request finds nobody there. A broker allows one connection for each client id,
//! so keeping the id takes two such handovers, by way of a temporary one.

use std::mem;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::client::{Connection, Settings};
use super::message::{Delivery, Message};
use super::outbox::NO_SERIAL;
use super::overlap::Side;
use super::setup::Setup;
use super::topics::Channel;
use super::{Mqtt, OFFLINE, ONLINE};
use crate::transport::link::CONNECT_LIMIT;

/// How long leaving a connection waits for a moment with no request. After that, replies take the new one.
const LEAVE_LIMIT: Duration = Duration::from_secs(30);
/// How long another address has to show that it leads to the same broker.
const PROBE_LIMIT: Duration = Duration::from_secs(2);

/// What the latest setup asks of the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    Stay,
    HandOver,
    /// Break-before-make, by this time at the latest.
    Leave(Instant),
}

impl Mqtt {
    pub(super) fn on_setup(&mut self) {
        let setup = self.setups.borrow_and_update().clone();
        let node = self.scheduler.status().borrow().node.clone();
        let announced = setup.as_ref().and_then(|setup| self.announcement(setup, &setup.topics(&node)));
        if let Some((topic, _)) = self.announcement(&self.setup, &self.outbox.topics)
            && announced.is_none_or(|(new, _)| new != topic)
        {
            // This removes the device from Home Assistant.
            self.outbox.push_retained(topic, String::new());
        }
        match setup {
            Some(setup) if setup.settings(&node) == self.settings => {
                self.adopt(setup);
                self.push_discovery();
            }
            Some(_) if node == self.outbox.topics.node() => self.switch = Switch::HandOver,
            _ if self.is_leaving() => {}
            _ => self.switch = Switch::Leave(Instant::now() + LEAVE_LIMIT),
        }
    }

    pub(super) fn adopt(&mut self, setup: Setup) {
        self.link.move_to(setup.address());
        let node = self.scheduler.status().borrow().node.clone();
        self.requests.keep_results_for(Duration::from_secs(setup.config.dedup_s.into()));
        self.settings = setup.settings(&node);
        self.outbox.topics = setup.topics(&node);
        self.setup = setup;
        self.switch = Switch::Stay;
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.switch, Switch::Leave(_))
    }

    /// Serves, through any handovers, until the connection has to end before another is made.
    pub(super) async fn serve_until_break(&mut self) {
        loop {
            let has_next = self.setups.borrow().is_some();
            match self.switch {
                Switch::HandOver | Switch::Leave(_) if !self.is_online() => return,
                Switch::Leave(limit) if self.is_idle() || (has_next && Instant::now() >= limit) => return,
                Switch::Stay | Switch::Leave(_) => self.turn().await,
                Switch::HandOver => {
                    if self.hand_over().await {
                        self.on_setup();
                    } else if self.switch == Switch::HandOver {
                        self.switch = Switch::Leave(Instant::now() + LEAVE_LIMIT);
                    }
                }
            }
        }
    }

    /// Returns whether a new connection has taken over. If not, the old one serves on.
    async fn hand_over(&mut self) -> bool {
        let Some(next) = self.next_settings() else { return false };
        let is_same_address = next.host == self.settings.host && next.port == self.settings.port;
        let limit = if is_same_address { CONNECT_LIMIT } else { PROBE_LIMIT };
        self.spare = Connection::new(&next).ok();
        let is_prepared = matches!(timeout(limit, self.prepare_spare()).await, Ok(Some(())));
        self.is_paused = false;
        if is_prepared {
            mem::swap(&mut self.connection, &mut self.spare);
            self.overlap.swap();
            self.settings = next;
            if !matches!(timeout(CONNECT_LIMIT, self.retire_spare()).await, Ok(Some(()))) {
                // It has ended with no goodbye, so the broker publishes its will.
                self.outbox.push_state(Channel::Availability, ONLINE.into());
            }
        }
        self.drop_spare();
        is_prepared
    }

    fn next_settings(&self) -> Option<Settings> {
        let mut next = self.setups.borrow().as_ref()?.settings(self.outbox.topics.node());
        if next.client_id == self.settings.client_id {
            next.client_id += &format!("-{:04x}", fastrand::u16(..));
            // The broker would send it if this attempt were given up.
            next.will = None;
        }
        Some(next)
    }

    /// Returns when the spare connection gets every request, and the main one has nothing in flight.
    async fn prepare_spare(&mut self) -> Option<()> {
        // On the cancel topic the marker is an unknown id, which does nothing.
        let topic = self.outbox.topics.own(Channel::Cancel);
        let marker = Message::new(topic, self.overlap.begin(), Delivery::Acknowledged);
        self.serve_until(|mqtt| mqtt.spare.as_ref().is_some_and(Connection::is_ready)).await?;
        self.connection.as_mut()?.publish(NO_SERIAL, marker.clone()).ok()?;
        self.serve_until(|mqtt| mqtt.overlap.are_both_past_marker()).await?;
        // Its acknowledgement shows that the broker has read every chunk before it, so none can be overtaken.
        self.is_paused = true;
        self.connection.as_mut()?.publish(NO_SERIAL, marker).ok()?;
        self.serve_until(|mqtt| mqtt.connection.as_ref().is_some_and(Connection::is_settled)).await
    }

    /// Closes the old connection, which leaves the fleet only after the new one has joined it.
    async fn retire_spare(&mut self) -> Option<()> {
        self.publish().ok()?;
        self.serve_until(|mqtt| mqtt.connection.as_ref().is_some_and(Connection::is_share_confirmed)).await?;
        self.spare.as_mut()?.share(false).ok()?;
        self.serve_until(|mqtt| mqtt.spare.as_ref().is_some_and(Connection::is_share_confirmed)).await?;
        self.spare.as_ref()?.disconnect().ok()?;
        self.serve_until(|mqtt| mqtt.spare.is_none()).await
    }

    /// `None` if either connection ends first.
    async fn serve_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Option<()> {
        while !is_done(self) {
            if !self.is_online() || self.spare.is_none() {
                return None;
            }
            self.turn().await;
        }
        Some(())
    }

    pub(super) fn drop_spare(&mut self) {
        self.spare = None;
        self.overlap.end();
    }

    /// Says goodbye, so that the broker discards the will, and waits for it to hang up.
    pub(super) async fn sign_off(&mut self) {
        self.switch = Switch::Leave(Instant::now());
        self.outbox.push_state(Channel::Availability, OFFLINE.into());
        while self.is_online() && !self.outbox.is_empty() {
            self.turn().await;
        }
        let Some(mut connection) = self.connection.take().filter(Connection::is_ready) else { return };
        if connection.disconnect().is_ok() {
            while let Ok(notice) = connection.next().await {
                self.on_notice(Side::Main, notice);
            }
        }
    }
}
