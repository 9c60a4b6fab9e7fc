//! Server-sent events.

use std::fmt::Display;

pub const CONTENT_TYPE: &str = "text/event-stream";
/// A comment, which every client passes over.
pub const HEARTBEAT: &str = ": waiting\n\n";

/// `data` has no line break.
pub fn event(data: impl Display) -> String {
    format!("data: {data}\n\n")
}

pub fn named_event(name: &str, data: impl Display) -> String {
    format!("event: {name}\n{}", event(data))
}
