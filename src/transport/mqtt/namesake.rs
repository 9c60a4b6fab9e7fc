//! Detects a name collision: notices another daemon with this one's node name, from the statuses on the topic that the
//! two then share.
//!
//! Each status is stamped with its process and a count. A retained one may be an earlier run's, so it proves a
//! namesake only once that count has been seen to grow. There is no I/O here.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use super::message::Received;
use crate::api::Status;

/// While there is a namesake the status is published this often, so that each keeps hearing the other.
const REPEAT_INTERVAL: Duration = Duration::from_secs(10);
/// After this long with no sign of it, it has gone.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// Anything longer is no status, and is not parsed.
const MAX_STATUS_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Stamp {
    instance: String,
    sequence: u64,
}

pub struct Namesake {
    own: Stamp,
    last_other: Option<Stamp>,
    present: Option<Presence>,
}

struct Presence {
    heard_at: Instant,
    repeat_at: Instant,
}

impl Namesake {
    pub fn new() -> Self {
        let own = Stamp { instance: format!("{:016x}", fastrand::u64(..)), sequence: 0 };
        Self { own, last_other: None, present: None }
    }

    /// The payload for the status topic.
    pub fn stamp(&mut self, status: &Status) -> String {
        self.own.sequence += 1;
        let mut json = serde_json::json!(status);
        json["instance"] = self.own.instance.as_str().into();
        json["sequence"] = self.own.sequence.into();
        json.to_string()
    }

    /// Takes a message from the status topic, and returns whether it is the first sign of a namesake.
    pub fn observe(&mut self, message: &Received, now: Instant) -> bool {
        let payload = Some(&message.payload).filter(|payload| payload.len() <= MAX_STATUS_BYTES);
        let stamp = payload.and_then(|payload| serde_json::from_slice::<Stamp>(payload).ok());
        let Some(stamp) = stamp.filter(|stamp| stamp.instance != self.own.instance) else { return false };
        let has_grown = |last: &Stamp| last.instance == stamp.instance && last.sequence < stamp.sequence;
        let is_alive = !message.retained || self.last_other.as_ref().is_some_and(has_grown);
        self.last_other = Some(stamp);
        let is_news = is_alive && self.present.is_none();
        if is_alive {
            self.present.get_or_insert(Presence { heard_at: now, repeat_at: now }).heard_at = now;
        }
        is_news
    }

    /// When to publish the status again, and call [`Self::is_still_there`].
    pub fn repeat_at(&self) -> Option<Instant> {
        self.present.as_ref().map(|presence| presence.repeat_at)
    }

    pub fn is_still_there(&mut self, now: Instant) -> bool {
        let present = self.present.take().filter(|presence| now < presence.heard_at + SILENCE_LIMIT);
        self.present = present.map(|presence| Presence { repeat_at: now + REPEAT_INTERVAL, ..presence });
        self.present.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(instance: &str, sequence: u64, retained: bool) -> Received {
        let payload = serde_json::json!({ "instance": instance, "sequence": sequence }).to_string().into();
        Received { payload, retained, ..Received::default() }
    }

    #[test]
    fn an_earlier_run_is_no_namesake_even_from_a_broker_that_restores_an_old_store() {
        let mut namesake = Namesake::new();
        let own = status(&namesake.own.instance, 1, false);
        for message in [status("a", 5, true), own, status("a", 5, true), status("a", 3, true), status("b", 9, true)] {
            assert!(!namesake.observe(&message, Instant::now()));
        }
    }

    #[test]
    fn a_namesake_is_reported_once_and_forgotten_when_it_falls_silent() {
        let mut namesake = Namesake::new();
        let now = Instant::now();
        let signs = [status("a", 1, true), status("a", 2, true), status("a", 3, false)];
        assert_eq!(signs.map(|message| namesake.observe(&message, now)), [false, true, false]);
        assert!(namesake.is_still_there(now + REPEAT_INTERVAL));
        assert!(!namesake.is_still_there(now + SILENCE_LIMIT));
        assert_eq!(namesake.repeat_at(), None);
        assert!(namesake.observe(&status("b", 1, false), now));
    }
}
