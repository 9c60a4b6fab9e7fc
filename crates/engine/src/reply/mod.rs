//! Incremental detokenization: turns sampled tokens into the text that may be sent.
//!
//! Text passes three stages, each of which holds back what the next token could still change: [`utf8`],
//! [`reasoning`] and [`stop`]. Reading takes it through the first two and releasing through the last, so that tool
//! calls can be taken out in between.

mod reasoning;
mod stop;
#[cfg(test)]
mod tests;
mod utf8;

use std::ops::ControlFlow;
use std::sync::Arc;

use promptd_tokenizer::{Kind, Tokenizer};

pub use self::reasoning::{Reasoning, opening_tags as reasoning_tags};
pub use self::stop::Stops;
use self::utf8::Utf8;

/// Enough of a prompt's last tokens to hold a tag that opens reasoning, even at a token a byte.
const PROMPT_TAIL: usize = 32;

pub struct Reply {
    tokenizer: Arc<Tokenizer>,
    utf8: Utf8,
    reasoning: Reasoning,
    stops: Stops,
    /// On its way from one stage to the next.
    decoded: String,
    /// All that has passed the last stage.
    text: String,
    taken: usize,
}

impl Reply {
    /// `after_label` says that the prompt ends in a label such as `Assistant:`, which a space will follow.
    pub fn new<'a>(
        tokenizer: Arc<Tokenizer>,
        prompt: &[u32],
        stops: impl Iterator<Item = &'a str>,
        after_label: bool,
    ) -> Self {
        let tail = &prompt[prompt.len().saturating_sub(PROMPT_TAIL)..];
        let tail: Vec<u8> = tail.iter().flat_map(|&id| tokenizer.bytes(id)).copied().collect();
        Self {
            utf8: Utf8::default(),
            reasoning: Reasoning::new(&String::from_utf8_lossy(&tail), after_label || tokenizer.has_space_prefix()),
            stops: Stops::new(stops),
            decoded: String::new(),
            text: String::new(),
            taken: 0,
            tokenizer,
        }
    }

    /// Leaves the reply as the model writes it, with its first space and any tags of reasoning.
    pub fn keep_verbatim(&mut self) {
        self.reasoning = Reasoning::off();
    }

    /// Starts in the answer, of which `begun` has been released already.
    pub fn take_over(&mut self, begun: &str) {
        self.reasoning.skip_to_answer();
        self.text = begun.to_owned();
        self.taken = begun.len();
    }

    /// The text outside the reasoning that `token` makes sure of.
    pub fn read(&mut self, token: u32) -> String {
        let tokenizer = self.tokenizer.clone();
        let kind = tokenizer.kind(token);
        let bytes = tokenizer.bytes(token);
        let was_tag = matches!(kind, Kind::Markup | Kind::Control) && self.reasoning.take_tag(bytes);
        if was_tag || matches!(kind, Kind::Control | Kind::Unused) { String::new() } else { self.read_bytes(bytes) }
    }

    /// The same for bytes that count as text, whatever their token.
    pub fn read_bytes(&mut self, bytes: &[u8]) -> String {
        let mut answer = String::new();
        self.decoded.clear();
        self.utf8.push(bytes, &mut self.decoded);
        self.reasoning.push(&self.decoded, &mut answer);
        answer
    }

    /// What was held back in case it began reasoning. Half a character is dropped.
    pub fn read_rest(&mut self) -> String {
        let mut answer = String::new();
        self.reasoning.flush(&mut answer);
        answer
    }

    /// While the model is reasoning, the tag that would end that.
    pub fn closing_tag(&self) -> Option<&'static str> {
        self.reasoning.closing_tag()
    }

    /// Breaks when a stop string is complete.
    pub fn release(&mut self, answer: &str) -> ControlFlow<()> {
        self.stops.push(answer, &mut self.text)
    }

    /// For JSON, which a stop string could only spoil.
    pub fn release_whole(&mut self, answer: &str) {
        self.text.push_str(answer);
    }

    /// Releases the last of the answer, and all that was held back.
    pub fn finish(&mut self, answer: &str) {
        self.stops.finish(answer, &mut self.text);
    }

    /// The text released since the last call.
    pub fn take_released(&mut self) -> &str {
        &self.text[std::mem::replace(&mut self.taken, self.text.len())..]
    }

    /// The reasoning since the last call. `is_over` says that no token will follow.
    pub fn take_thinking(&mut self, is_over: bool) -> String {
        self.reasoning.take_thinking(is_over)
    }

    /// While the model is reasoning, that block so far.
    pub fn open_reasoning(&self) -> Option<&str> {
        self.reasoning.open_block()
    }

    pub fn has_text(&self) -> bool {
        !self.text.trim_start().is_empty()
    }

    /// The released text, and the reasoning if there was any.
    pub fn into_parts(self) -> (String, Option<String>) {
        (self.text, self.reasoning.into_thinking())
    }
}
