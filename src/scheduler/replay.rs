//! Runs a request again, after its model was loaded anew under it or a step that it shared panicked.
//!
//! Streamed text cannot be taken back. With the same seed the same weights give the same text, so the second run must
//! first repeat what was sent. The caller then has exactly the new model's answer, or else an error.

use crate::api::Chunk;

pub struct Transcript {
    pub seed: u64,
    text: Track,
    thinking: Track,
    /// How many log-probabilities were sent, and how many the present run has made.
    logprobs_sent: usize,
    logprobs_made: usize,
}

#[derive(Default)]
struct Track {
    sent: String,
    /// How much of `sent` the present run has reached.
    position: usize,
}

impl Transcript {
    pub fn new() -> Self {
        let seed = fastrand::u64(..);
        Self { seed, text: Track::default(), thinking: Track::default(), logprobs_sent: 0, logprobs_made: 0 }
    }

    pub fn rewind(&mut self) {
        self.text.position = 0;
        self.thinking.position = 0;
        self.logprobs_made = 0;
    }

    /// The part of a chunk that is yet to be sent, or `None` if it contradicts what was.
    pub fn advance(&mut self, Chunk { text, thinking, logprobs }: Chunk) -> Option<Chunk> {
        let repeated = self.logprobs_sent - self.logprobs_made;
        self.logprobs_made += logprobs.len();
        self.logprobs_sent = self.logprobs_sent.max(self.logprobs_made);
        Some(Chunk {
            text: self.text.advance(&text)?.to_owned(),
            thinking: self.thinking.advance(&thinking)?.to_owned(),
            logprobs: logprobs.into_iter().skip(repeated).collect(),
        })
    }

    pub fn has_caught_up(&self) -> bool {
        self.text.position == self.text.sent.len()
    }
}

impl Track {
    fn advance<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        let expected = &self.sent[self.position..];
        let new = if expected.starts_with(text) { "" } else { text.strip_prefix(expected)? };
        self.sent += new;
        self.position += text.len();
        Some(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Logprob;

    #[test]
    fn a_second_run_sends_only_what_is_new_however_it_is_cut() {
        let mut transcript = Transcript::new();
        let advance = |transcript: &mut Transcript, text, expected: Option<&str>| {
            assert_eq!(transcript.advance(Chunk::text(text)), expected.map(Chunk::text));
        };
        advance(&mut transcript, "Th", Some("Th"));
        advance(&mut transcript, "é l", Some("é l"));
        transcript.rewind();
        advance(&mut transcript, "Thé", Some(""));
        assert!(!transcript.has_caught_up());
        advance(&mut transcript, " lamp", Some("amp"));
        advance(&mut transcript, ".", Some("."));
        assert!(transcript.has_caught_up());
        transcript.rewind();
        advance(&mut transcript, "The", None);
    }

    #[test]
    fn reasoning_and_log_probabilities_are_not_sent_twice_either() {
        let logprob =
            |id| Logprob { id: Some(id), token: String::new(), logprob: 0.0, bytes: Vec::new(), top_logprobs: None };
        let chunk = |thinking: &str, ids: &[u32]| Chunk {
            text: String::new(),
            thinking: thinking.into(),
            logprobs: ids.iter().copied().map(logprob).collect(),
        };
        let mut transcript = Transcript::new();
        transcript.advance(chunk("Hm", &[1, 2]));
        transcript.rewind();
        assert_eq!(transcript.advance(chunk("Hm, no", &[1, 2, 3])), Some(chunk(", no", &[3])));
    }
}
