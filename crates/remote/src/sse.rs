//! Splits a stream of server-sent events, wherever the network has cut it.

use std::mem::take;

use crate::fault::Fault;

/// Some servers send all of a reply's calls as one event.
pub const MAX_EVENT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Splitter {
    line: Vec<u8>,
    /// The `data` of the event under way.
    data: Vec<u8>,
    /// The last line ended in a carriage return, to which a line feed may belong.
    after_return: bool,
}

impl Splitter {
    /// Consumes `bytes` up to the end of the next event, and returns its data.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        while !bytes.is_empty() {
            if take(&mut self.after_return) && bytes[0] == b'\n' {
                *bytes = &bytes[1..];
                continue;
            }
            let end = bytes.iter().position(|byte| b"\r\n".contains(byte));
            let (part, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
            if self.line.len() + self.data.len() + part.len() > MAX_EVENT_BYTES {
                return Err(too_large());
            }
            self.line.extend(part);
            let Some((&ending, rest)) = rest.split_first() else {
                *bytes = rest;
                break;
            };
            self.after_return = ending == b'\r';
            *bytes = rest;
            if let Some(data) = self.end_line() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    /// Comments and the other fields say nothing that is needed.
    fn end_line(&mut self) -> Option<Vec<u8>> {
        let line = take(&mut self.line);
        if line.is_empty() {
            return Some(take(&mut self.data)).filter(|data| !data.trim_ascii().is_empty());
        }
        if let Some(data) = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).strip_prefix(b"data:") {
            self.data.extend(data);
            self.data.push(b'\n');
        }
        None
    }
}

pub fn too_large() -> Fault {
    Fault::Garbled(format!("sent an event larger than the limit of {MAX_EVENT_BYTES} bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_for_any_line_ending_and_any_cut() {
        let stream = "\u{feff}data: a\n\n: ping\n\nevent: x\ndata:b\ndata: ü\nid: 1\n\n\ndata: cut off";
        let mut random = fastrand::Rng::with_seed(1);
        for ending in ["\n", "\r\n", "\r"].repeat(20) {
            let mut splitter = Splitter::default();
            let mut events = Vec::new();
            for mut part in stream.replace('\n', ending).as_bytes().chunks(random.usize(1..30)) {
                events.extend(std::iter::from_fn(|| splitter.next(&mut part).unwrap()));
            }
            assert_eq!(events, [" a\n".as_bytes(), "b\n ü\n".as_bytes()]);
        }
    }

    #[test]
    fn neither_a_line_nor_an_event_grows_without_end() {
        for part in ["x".repeat(1000), format!("data: {}\n", "x".repeat(1000))] {
            let mut splitter = Splitter::default();
            assert!((0..2000).any(|_| splitter.next(&mut part.as_bytes()) == Err(too_large())));
        }
    }
}
