//! The ways in which a server fails, and how its own errors are read.

use std::fmt;

use hyper::StatusCode;
use serde_json::Value;

/// The message may be spoken.
const MAX_QUOTED_CHARS: usize = 200;
/// How llama.cpp, TabbyAPI, vLLM and OpenAI say that a prompt is too long.
const OVERFLOW_SIGNS: [&str; 5] = [
    "exceed_context_size_error",
    "context_length_exceeded",
    "maximum context length",
    "longer than the maximum model length",
    "exceeds the available context size",
];

/// Each text completes a sentence that begins with the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No request can get through. The text has none of the server's words, so it may be logged.
    Down(String),
    /// It answered with an error.
    Refused(Refusal),
    /// It sent what the protocol has no place for.
    Garbled(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Unless it came inside a stream.
    pub status: Option<StatusCode>,
    /// It can quote the prompt.
    pub message: String,
    pub is_overflow: bool,
}

impl Refusal {
    /// OpenAI's form has an object, Ollama's a string, and FastAPI's a `detail`. A proxy's page is not quoted.
    ///
    /// Some servers repeat the `key` that they were given.
    pub fn read(status: Option<StatusCode>, body: &[u8], key: Option<&str>) -> Self {
        let text = String::from_utf8_lossy(body);
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let places = ["/error/message", "/error", "/message", "/detail", "/detail/0/msg"];
        let plain = Some(&*text).filter(|text| json.is_null() && !text.contains('<'));
        let message = places.iter().find_map(|place| json.pointer(place)?.as_str()).or(plain).unwrap_or_default();
        let message = quotable(&key.map_or_else(|| message.to_owned(), |key| message.replace(key, "***")));
        Self { status, message, is_overflow: OVERFLOW_SIGNS.iter().any(|sign| text.contains(sign)) }
    }
}

/// A server's words, as one short line.
pub fn quotable(text: &str) -> String {
    let words = Vec::from_iter(text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty()));
    String::from_iter(words.join(" ").chars().take(MAX_QUOTED_CHARS)).trim_end_matches('.').to_owned()
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Down(deed) | Self::Garbled(deed) => f.write_str(deed),
            Self::Refused(Refusal { status, message, .. }) => {
                match status {
                    Some(status) => write!(f, "answered {status}")?,
                    None => f.write_str("gave up its reply")?,
                }
                if message.is_empty() { Ok(()) } else { write!(f, ": {message}") }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_servers_form_of_an_error_is_read() {
        let cases = [
            (r#"{"error":{"code":400,"message":"too\nlong.","type":"exceed_context_size_error"}}"#, "too long", true),
            (
                r#"{"error":{"message":"This model's maximum context length is 9"}}"#,
                "This model's maximum context length is 9",
                true,
            ),
            (r#"{"error":{"message":"No room","code":"context_length_exceeded"}}"#, "No room", true),
            (r#"{"error":"model is required"}"#, "model is required", false),
            (r#"{"detail":[{"msg":"Field required"}]}"#, "Field required", false),
            ("404 page not found", "404 page not found", false),
            ("<html>Bad Gateway</html>", "", false),
        ];
        for (body, message, is_overflow) in cases {
            let expected = Refusal { status: None, message: message.into(), is_overflow };
            assert_eq!(Refusal::read(None, body.as_bytes(), None), expected);
        }
    }
}
