//! One request, and what it may come to.

use std::time::Duration;

use promptd_fixtures::axera::ANSWER;
use promptd_test_support::process::unix_ms;
use serde_json::{Value, json};

use super::fault::Fault;
use super::fleet::{CARD, NODES, VICTIM};
use super::kinds::{Answers, Kind, VARIANTS};

/// A round's requests are sent within this time.
pub const SPREAD_MS: u64 = 40;
/// ChatML's, around a user's text.
const FRAME_TOKENS: usize = 19;
/// The most time that a request with a deadline gets.
const MAX_TIMEOUT_MS: u64 = 200;
/// For an answer's way from its daemon to its caller on a loaded machine. One that a daemon held for a restarted broker
/// is later than this.
const TRANSIT_MS: u64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Mqtt,
    Fleet,
    Dbus,
    Ollama,
    OpenAi,
    Control,
    Wyoming,
}

impl Route {
    const FOR_CHAT: [Self; 6] = [Self::Mqtt, Self::Fleet, Self::Dbus, Self::Ollama, Self::OpenAi, Self::Control];

    pub fn is_mqtt(self) -> bool {
        matches!(self, Self::Mqtt | Self::Fleet)
    }
}

/// Every model gives a plain chat the same answer. The lengths of the prompt and of the answer tell whose reply it is.
#[derive(Clone, Debug)]
pub struct Order {
    pub id: usize,
    pub fault: Fault,
    pub route: Route,
    /// With its variant, unless it is a plain chat.
    pub kind: Option<(Kind, usize)>,
    /// Means nothing on the fleet's route.
    pub board: usize,
    pub prompt: String,
    pub max_tokens: usize,
    pub stream: bool,
    pub priority: u64,
    /// An MQTT caller sends it twice.
    pub is_doubled: bool,
    pub delay: Duration,
    /// The field that gives its deadline, and that field's value.
    pub deadline: Option<(&'static str, u64)>,
}

impl Order {
    pub fn draw(id: usize, fault: Fault, rng: &mut fastrand::Rng) -> Self {
        let kind = (rng.u8(..4) == 0).then(|| (rng.choice(Kind::ALL).unwrap(), rng.usize(..VARIANTS)));
        let route = *rng.choice(kind.map_or(&Route::FOR_CHAT[..], |(kind, _)| kind.routes())).unwrap();
        // The card's faults strike at one position, which is in mid-answer for the shortest prompt.
        let length = if rng.bool() { 2 } else { rng.usize(3..100) };
        let is_for_victim = fault == Fault::KilledDaemon && route == Route::Mqtt && kind.is_none();
        let is_plain = matches!(route, Route::Ollama | Route::OpenAi | Route::Wyoming);
        let may_expire = !is_for_victim && !is_plain;
        let timeout_ms = rng.u64(1..=MAX_TIMEOUT_MS);
        let deadline = match rng.u8(..8) {
            0 if may_expire => Some(("timeout_ms", timeout_ms)),
            1 if may_expire => Some((DEADLINE, unix_ms() + SPREAD_MS + timeout_ms)),
            _ => None,
        };
        Self {
            id,
            fault,
            route,
            kind,
            board: if is_for_victim { VICTIM } else { rng.usize(..VICTIM) },
            prompt: (0..length).map(|_| rng.lowercase()).collect(),
            max_tokens: rng.usize(1..=2 * ANSWER.len()),
            stream: rng.bool() && route != Route::Dbus && kind.is_none(),
            priority: if is_plain || rng.u8(..4) > 0 { 0 } else { rng.u64(1..=2) },
            is_doubled: rng.u8(..8) == 0 && route == Route::Mqtt,
            delay: Duration::from_millis(rng.u64(..SPREAD_MS)),
            deadline,
        }
    }

    pub fn fields(&self) -> Value {
        let mut fields = match self.kind {
            Some((kind, variant)) => kind.fields(variant),
            None => json!({ "prompt": self.prompt, "max_tokens": self.max_tokens, "stream": self.stream }),
        };
        fields["id"] = self.id.into();
        fields["priority"] = self.priority.into();
        if let Some((name, value)) = self.deadline {
            fields[name] = value.into();
        }
        fields
    }

    /// Whether a result that arrived at this time has kept to the deadline, and a `timeout` had cause.
    pub fn is_timely(&self, result: &Value, arrived_unix_ms: u64) -> bool {
        let echo = result[DEADLINE].as_u64();
        let is_echo_true = |echo| match self.deadline {
            Some((DEADLINE, deadline)) => echo == deadline,
            Some((_, timeout_ms)) => echo <= arrived_unix_ms + timeout_ms,
            None => false,
        };
        match (result["error"].as_str(), echo) {
            (_, Some(echo)) if !is_echo_true(echo) => false,
            (None, Some(echo)) => arrived_unix_ms <= echo + TRANSIT_MS,
            (None, None) => self.deadline.is_none(),
            (Some("timeout"), Some(echo)) => echo <= arrived_unix_ms,
            // An error of `Ask` has no details.
            (Some("timeout"), None) => self.deadline.is_some() && self.route == Route::Dbus,
            (Some(_), _) => true,
        }
    }

    /// Judges a final message that has the fields of MQTT's.
    pub fn admits(&self, result: &Value, answers: &Answers) -> bool {
        let node = result["node"].as_str().unwrap_or(NODES[self.board]);
        let is_interrupted = self.stream && node == NODES[CARD] && self.fault.harms_card();
        let is_from_its_board = self.route == Route::Fleet || node == NODES[self.board];
        is_from_its_board
            && match result["error"].as_str() {
                // A reply that the limit cut is trusted only after a self-test, which a killed helper cannot pass.
                Some("incomplete") if self.fault == Fault::KilledHelpers => {
                    is_interrupted && (2..=ANSWER.len()).contains(&self.max_tokens)
                }
                Some("incomplete") => is_interrupted && matches!(self.fault, Fault::Card("nan_at=22" | "stuck_at=22")),
                Some(NO_BUS) => self.route == Route::Dbus && self.fault == Fault::BusRestart,
                Some(NO_NAME) => {
                    self.route == Route::Dbus && matches!(self.fault, Fault::BusRestart | Fault::DbusReload)
                }
                Some("unavailable") => {
                    self.board == VICTIM || (self.route, self.fault) == (Route::Dbus, Fault::DbusReload)
                }
                Some("timeout") => self.deadline.is_some(),
                Some(_) => false,
                None if self.kind.is_some() => self.kind.is_some_and(|key| key.0.essence(result) == answers[&key]),
                None => {
                    // The fallback does not know the card's pieces, so after those that were sent it starts anew.
                    let mut sent = 0..=if is_interrupted { ANSWER.len().min(self.max_tokens) } else { 0 };
                    result["prompt_tokens"] == FRAME_TOKENS + self.prompt.len()
                        && sent.any(|pieces| result["text"] == self.text_after(pieces))
                }
            }
    }

    fn text_after(&self, pieces: usize) -> String {
        let sent = ANSWER[..pieces].concat();
        let left = self.max_tokens.saturating_sub(sent.len());
        sent + &ANSWER[..left.min(ANSWER.len())].concat()
    }
}

/// The error of a D-Bus call that the bus itself failed.
pub const NO_BUS: &str = "no_bus";
/// The same, since nobody had the daemon's name.
pub const NO_NAME: &str = "no_name";
pub const DEADLINE: &str = "deadline_unix_ms";
