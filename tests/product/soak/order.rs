//! One request, and what it may come to.

use std::time::Duration;

use serde_json::{Value, json};

use super::fault::Fault;
use super::fleet::{CARD, NODES};
use crate::support::axera::ANSWER;

/// A round's requests are sent within this time.
pub const SPREAD_MS: u64 = 40;
/// ChatML's, around a user's text.
const FRAME_TOKENS: usize = 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Mqtt,
    Fleet,
    Dbus,
    Ollama,
    OpenAi,
    Control,
}

impl Route {
    const ALL: [Self; 6] = [Self::Mqtt, Self::Fleet, Self::Dbus, Self::Ollama, Self::OpenAi, Self::Control];

    pub fn is_mqtt(self) -> bool {
        matches!(self, Self::Mqtt | Self::Fleet)
    }
}

/// Every model gives the same answer. The lengths of the prompt and of the answer tell whose reply it is.
#[derive(Clone, Debug)]
pub struct Order {
    pub id: usize,
    pub fault: Fault,
    pub route: Route,
    /// Means nothing on the fleet's route.
    pub board: usize,
    pub prompt: String,
    pub max_tokens: usize,
    pub stream: bool,
    /// An MQTT caller sends it twice.
    pub is_doubled: bool,
    pub delay: Duration,
}

impl Order {
    pub fn draw(id: usize, fault: Fault, rng: &mut fastrand::Rng) -> Self {
        let route = rng.choice(Route::ALL).unwrap();
        // The card's faults strike at one position, which is in mid-answer for the shortest prompt.
        let length = if rng.bool() { 2 } else { rng.usize(3..100) };
        Self {
            id,
            fault,
            route,
            board: rng.usize(..NODES.len()),
            prompt: (0..length).map(|_| rng.lowercase()).collect(),
            max_tokens: rng.usize(1..=2 * ANSWER.len()),
            stream: rng.bool() && route != Route::Dbus,
            is_doubled: rng.u8(..8) == 0 && route == Route::Mqtt,
            delay: Duration::from_millis(rng.u64(..SPREAD_MS)),
        }
    }

    pub fn fields(&self) -> Value {
        json!({ "id": self.id, "prompt": self.prompt, "max_tokens": self.max_tokens, "stream": self.stream })
    }

    /// Judges a final message that has the fields of MQTT's.
    pub fn admits(&self, result: &Value) -> bool {
        let node = result["node"].as_str().unwrap_or(NODES[self.board]);
        let is_interrupted = self.stream && node == NODES[CARD] && self.fault.harms_card();
        let is_from_its_board = self.route == Route::Fleet || node == NODES[self.board];
        is_from_its_board
            && match result["error"].as_str() {
                Some("incomplete") => is_interrupted && matches!(self.fault, Fault::Card("nan_at=22" | "stuck_at=22")),
                Some(NO_BUS) => self.route == Route::Dbus && self.fault == Fault::BusRestart,
                Some(_) => false,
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
