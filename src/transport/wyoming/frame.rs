//! Wyoming's framing: a line of JSON, then `data_length` bytes of JSON, then `payload_length` bytes of audio.
//!
//! There is no I/O here. A payload is handed on as it comes, so only a head is ever held whole.

use bytes::{Bytes, BytesMut};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::api::{Error, ErrorKind, check_size};

/// For the line, and again for the data.
const MAX_JSON_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 16 << 10;

#[derive(Debug, PartialEq)]
pub enum Piece {
    Head(Head),
    /// Some of the last head's.
    Payload(Bytes),
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Head {
    #[serde(rename = "type")]
    pub kind: String,
    pub data: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
struct Lengths {
    data_length: Option<usize>,
    payload_length: Option<usize>,
}

#[derive(Default)]
pub struct Decoder {
    buffer: BytesMut,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    /// With how much of the buffer is known to have no line's end.
    Line(usize),
    /// With the lengths of the three parts.
    Data { line: usize, data: usize, payload: usize },
    /// With how much is left.
    Payload(usize),
}

impl Default for State {
    fn default() -> Self {
        Self::Line(0)
    }
}

impl Decoder {
    /// Where to append what arrives, unless it holds more than any head already.
    pub fn room(&mut self) -> Option<&mut BytesMut> {
        (self.buffer.len() <= 2 * MAX_JSON_BYTES).then(|| {
            self.buffer.reserve(READ_BYTES);
            &mut self.buffer
        })
    }

    /// `None` until more has arrived. After an error the stream makes no more sense.
    pub fn next(&mut self) -> Result<Option<Piece>, Error> {
        loop {
            match self.state {
                State::Payload(0) => self.state = State::default(),
                _ if self.buffer.is_empty() => return Ok(None),
                State::Line(seen) => {
                    let head = &self.buffer[..self.buffer.len().min(MAX_JSON_BYTES)];
                    match head[seen..].iter().position(|byte| *byte == b'\n') {
                        Some(at) => self.state = self.after_line(seen + at + 1)?,
                        None if head.len() == MAX_JSON_BYTES => return Err(too_large("line")),
                        None => {
                            self.state = State::Line(head.len());
                            return Ok(None);
                        }
                    }
                }
                State::Data { line, data, .. } if self.buffer.len() < line + data => return Ok(None),
                State::Data { line, data, payload } => {
                    self.state = State::Payload(payload);
                    return head(&self.buffer.split_to(line), &self.buffer.split_to(data)).map(Piece::Head).map(Some);
                }
                State::Payload(left) => {
                    let piece = self.buffer.split_to(left.min(self.buffer.len()));
                    self.state = State::Payload(left - piece.len());
                    return Ok(Some(Piece::Payload(piece.freeze())));
                }
            }
        }
    }

    /// Only the lengths are kept of a line, since parsed JSON can be far larger than its text.
    fn after_line(&mut self, line: usize) -> Result<State, Error> {
        if self.buffer[..line].trim_ascii().is_empty() {
            drop(self.buffer.split_to(line));
            return Ok(State::default());
        }
        let lengths: Lengths = serde_json::from_slice(&self.buffer[..line]).map_err(|_| malformed())?;
        let [data, payload] = [lengths.data_length, lengths.payload_length].map(Option::unwrap_or_default);
        check_size(payload)?;
        if data > MAX_JSON_BYTES { Err(too_large("data")) } else { Ok(State::Data { line, data, payload }) }
    }
}

/// The members of the data override those in the line.
fn head(line: &[u8], data: &[u8]) -> Result<Head, Error> {
    let mut head: Head = serde_json::from_slice(line).map_err(|_| malformed())?;
    if !data.is_empty() {
        let data: Map<String, Value> = serde_json::from_slice(data).map_err(|_| malformed())?;
        head.data.get_or_insert_default().extend(data);
    }
    Ok(head)
}

/// Appends an event. Its data stands apart, since clients limit the length of a line.
pub fn write(out: &mut Vec<u8>, kind: &str, data: &Value, payload: &[u8]) {
    let data = data.to_string();
    let mut line = json!({ "type": kind, "data_length": data.len() });
    if !payload.is_empty() {
        line["payload_length"] = payload.len().into();
    }
    out.extend_from_slice(format!("{line}\n{data}").as_bytes());
    out.extend_from_slice(payload);
}

fn malformed() -> Error {
    let message =
        "This is no Wyoming event, which is a line of JSON with a type, and then the bytes that it announces.";
    Error::new(ErrorKind::BadRequest, message)
}

fn too_large(part: &str) -> Error {
    Error::new(ErrorKind::TooLarge, format!("An event's {part} is larger than the limit of {MAX_JSON_BYTES} bytes."))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8]) -> Result<Vec<Piece>, ErrorKind> {
        let mut decoder = Decoder::default();
        decoder.room().unwrap().extend_from_slice(bytes);
        std::iter::from_fn(|| decoder.next().map_err(|error| error.kind).transpose()).collect()
    }

    fn head(kind: &str, data: Value) -> Piece {
        Piece::Head(Head { kind: kind.into(), data: data.as_object().cloned() })
    }

    #[test]
    fn lengths_are_optional_and_the_data_overrides_the_line() {
        let bytes = b"{\"type\": \"a\", \"data_length\": null}\r\n\n\
            {\"type\": \"b\", \"data\": {\"x\": 1, \"y\": 1}, \"data_length\": 8, \"payload_length\": 3}\n{\"y\": 2}\n{\n\
            {\"type\": \"c\"";
        let expected = [head("a", Value::Null), head("b", json!({ "x": 1, "y": 2 })), Piece::Payload("\n{\n".into())];
        assert_eq!(decode(bytes).unwrap(), expected);
    }

    #[test]
    fn what_is_no_event_or_is_past_a_limit_is_refused_before_it_has_all_come() {
        let cases = [
            ("POST / HTTP/1.1\r\n", ErrorKind::BadRequest),
            ("{\"data\": {}}\n", ErrorKind::BadRequest),
            ("{\"type\": \"a\", \"data_length\": -1}\n", ErrorKind::BadRequest),
            ("{\"type\": \"a\", \"data_length\": 2}\n[]", ErrorKind::BadRequest),
            ("{\"type\": \"a\", \"data_length\": 65537}\n", ErrorKind::TooLarge),
            ("{\"type\": \"a\", \"payload_length\": 18446744073709551615}\n", ErrorKind::TooLarge),
            (&" ".repeat(MAX_JSON_BYTES), ErrorKind::TooLarge),
        ];
        for (bytes, kind) in cases {
            assert_eq!(decode(bytes.as_bytes()), Err(kind), "{bytes:.60}");
        }
    }

    #[test]
    fn damaged_streams_are_read_alike_however_they_are_cut() {
        let mut sound = Vec::new();
        write(&mut sound, "audio-chunk", &json!({ "rate": 16000, "width": 2, "channels": 1 }), b"\n\0{}");
        write(&mut sound, "synthesize", &json!({ "text": "É\n", "voice": { "name": "a" } }), &[]);
        assert!(super::super::events_in(&sound));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut damaged = sound.repeat(2);
            for _ in 0..random.usize(..3) {
                let at = random.usize(..damaged.len());
                damaged.splice(at..=at, (0..random.usize(..3)).map(|_| sound[random.usize(..sound.len())]));
            }
            super::super::events_in(&damaged);
        }
    }
}
