//! Runs a request again on a model that was loaded anew under it.
//!
//! Streamed text cannot be taken back. With the same seed the same weights give the same text, so the second run must
//! first repeat what was sent. The caller then has exactly the new model's answer, or else an error.

pub struct Transcript {
    pub seed: u64,
    sent: String,
    /// How much of `sent` the present run has reached.
    position: usize,
}

impl Transcript {
    pub fn new() -> Self {
        Self { seed: fastrand::u64(..), sent: String::new(), position: 0 }
    }

    pub fn rewind(&mut self) {
        self.position = 0;
    }

    /// The part of `text` that is yet to be sent, or `None` if it contradicts what was.
    pub fn advance<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        let expected = &self.sent[self.position..];
        let new = if expected.starts_with(text) { "" } else { text.strip_prefix(expected)? };
        self.sent += new;
        self.position += text.len();
        Some(new)
    }

    pub fn has_caught_up(&self) -> bool {
        self.position == self.sent.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_run_sends_only_what_is_new_however_it_is_cut() {
        let mut transcript = Transcript::new();
        assert_eq!(["Th", "é l"].map(|text| transcript.advance(text)), [Some("Th"), Some("é l")]);
        transcript.rewind();
        assert_eq!(transcript.advance("Thé"), Some(""));
        assert!(!transcript.has_caught_up());
        assert_eq!([" lamp", "."].map(|text| transcript.advance(text)), [Some("amp"), Some(".")]);
        assert!(transcript.has_caught_up());
        transcript.rewind();
        assert_eq!(transcript.advance("The"), None);
    }
}
