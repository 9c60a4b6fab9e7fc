//! The state of a connection to a broker or a bus, and reconnection by exponential back-off with jitter.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{info, warn};

/// From the start of an attempt until requests can arrive.
pub const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(4);
/// A shorter connection counts as a failed attempt, so that two daemons with one client id do not fight at full speed.
const STABLE_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkStatus {
    pub name: String,
    /// Of the broker, the bus or the port. A daemon of an earlier release does not tell.
    #[serde(default)]
    pub address: String,
    pub state: LinkState,
    /// Why it is disconnected, or what is wrong although it is connected; else empty.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    /// The first attempt is still under way.
    Connecting,
    Connected,
    Disconnected,
}

impl fmt::Display for LinkStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.state {
            LinkState::Connecting => write!(f, "{}: connecting", self.name),
            LinkState::Connected if self.reason.is_empty() => write!(f, "{}: connected", self.name),
            LinkState::Connected => write!(f, "{}: connected, but {}", self.name, self.reason),
            LinkState::Disconnected => write!(f, "{}: not connected ({})", self.name, self.reason),
        }
    }
}

/// A transport's own entry in the list of links.
pub struct Link {
    name: &'static str,
    address: String,
    all: watch::Sender<Vec<LinkStatus>>,
    delay: Duration,
    up_since: Option<Instant>,
    /// Outlasts connections, since it can be why they end.
    problem: Option<String>,
}

impl Link {
    pub fn new(name: &'static str, address: String, all: &watch::Sender<Vec<LinkStatus>>) -> Self {
        let link = Self { name, address, all: all.clone(), delay: FIRST_DELAY, up_since: None, problem: None };
        link.set(LinkState::Connecting, String::new());
        link
    }

    pub fn remove(name: &str, all: &watch::Sender<Vec<LinkStatus>>) {
        all.send_modify(|all| all.retain(|link| link.name != name));
    }

    /// Waits for the first attempt of the link `name`, if there is such a link, and returns why it failed.
    pub async fn first_failure(name: &str, all: &watch::Sender<Vec<LinkStatus>>) -> Option<String> {
        let is_in = |link: &LinkStatus, state| link.name == name && link.state == state;
        let mut all = all.subscribe();
        let all = all.wait_for(|all| !all.iter().any(|link| is_in(link, LinkState::Connecting))).await.ok()?;
        all.iter().find(|link| is_in(link, LinkState::Disconnected)).map(|link| link.reason.clone())
    }

    /// Takes this one off the list.
    pub fn leave(self) {
        Self::remove(self.name, &self.all);
    }

    /// Begins anew, as with another broker.
    pub fn restart(&mut self) {
        *self = Self::new(self.name, self.address.clone(), &self.all);
    }

    pub fn move_to(&mut self, address: String) {
        self.address = address;
        self.all.send_modify(|all| {
            all.iter_mut()
                .filter(|link| link.name == self.name)
                .for_each(|link| link.address.clone_from(&self.address));
        });
    }

    /// The list that it is in.
    pub fn watch_all(&self) -> watch::Receiver<Vec<LinkStatus>> {
        self.all.subscribe()
    }

    pub fn up(&mut self) {
        self.up_since = Some(Instant::now());
        self.set(LinkState::Connected, self.problem.clone().unwrap_or_default());
        info!("{}: connected", self.name);
    }

    /// Logs a problem, and shows it in the status until it is cleared.
    pub fn set_problem(&mut self, problem: Option<String>) {
        if let Some(problem) = &problem {
            warn!("{}: {problem}", self.name);
        }
        if self.up_since.is_some() {
            self.set(LinkState::Connected, problem.clone().unwrap_or_default());
        }
        self.problem = problem;
    }

    /// Records a failure, logs it unless it repeats the last one, and says when to try again.
    pub fn down(&mut self, mut reason: String) -> Instant {
        if let Some(problem) = &self.problem {
            reason = format!("{reason}; {problem}");
        }
        if self.set(LinkState::Disconnected, reason.clone()) {
            warn!("{}: not connected, and will keep trying: {reason}", self.name);
        }
        if self.up_since.take().is_some_and(|since| since.elapsed() >= STABLE_AFTER) {
            self.delay = FIRST_DELAY;
        }
        // Jitter keeps many boards from returning to their broker in step.
        let wait = self.delay.mul_f32(1.0 - fastrand::f32() / 4.0);
        self.delay = (self.delay * 2).min(MAX_DELAY);
        Instant::now() + wait
    }

    /// Returns whether anything changed.
    fn set(&self, state: LinkState, reason: String) -> bool {
        let status = LinkStatus { name: self.name.to_owned(), address: self.address.clone(), state, reason };
        self.all.send_if_modified(|all| {
            match all.iter_mut().find(|link| link.name == status.name) {
                Some(link) if *link == status => return false,
                Some(link) => *link = status,
                None => all.push(status),
            }
            true
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_next_wait(link: &mut Link, expected: Duration) {
        let wait = link.down("refused".into()) - Instant::now();
        assert!(wait >= expected.mul_f32(0.74) && wait <= expected.mul_f32(1.01), "{wait:?} for {expected:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn waits_grow_to_a_cap_and_only_a_lasting_connection_resets_them() {
        let mut link = Link::new("mqtt", String::new(), &watch::Sender::new(Vec::new()));
        for millis in [100, 200, 400, 800, 1600, 3200, 4000, 4000] {
            assert_next_wait(&mut link, Duration::from_millis(millis));
        }
        link.up();
        assert_next_wait(&mut link, MAX_DELAY);
        link.up();
        tokio::time::advance(STABLE_AFTER).await;
        assert_next_wait(&mut link, FIRST_DELAY);
    }

    #[test]
    fn a_repeated_failure_wakes_no_watcher() {
        let (all, mut watcher) = watch::channel(Vec::new());
        let mut link = Link::new("mqtt", String::new(), &all);
        link.down("refused".into());
        assert_eq!(watcher.borrow_and_update()[0].to_string(), "mqtt: not connected (refused)");
        link.down("refused".into());
        assert!(!watcher.has_changed().unwrap());
    }
}
