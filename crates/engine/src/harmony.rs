//! The headers of gpt-oss's Harmony format, in which a reply is several messages: reasoning, then an answer or a call.
//!
//! A header is one of a few sequences of tokens, so it needs no grammar. Those that the request rules out are not offered.

use promptd_tokenizer::Tokenizer;

use crate::raw;

/// Ends the prompt, and starts each later message.
pub const START: &str = "<|start|>assistant";
pub const REASONING: &str = "<|channel|>analysis<|message|>";
pub const ANSWER: &str = "<|channel|>final<|message|>";
/// Stands before the name of a tool that is called.
pub const RECIPIENT: &str = " to=functions";
/// Ends a message, but not the turn.
pub const END: &str = "<|end|>";

/// What follows a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Reasoning,
    /// Words for the user before a call.
    Commentary,
    Answer,
    /// The name of a tool.
    Call,
}

const HEADERS: [(&str, Channel); 6] = [
    (REASONING, Channel::Reasoning),
    (ANSWER, Channel::Answer),
    ("<|channel|>commentary<|message|>", Channel::Commentary),
    ("<|channel|>commentary to=functions", Channel::Call),
    ("<|channel|>analysis to=functions", Channel::Call),
    (RECIPIENT, Channel::Call),
];

/// The headers that the tokens so far can still become, each without those tokens.
pub struct Header(Vec<(Vec<u32>, Channel)>);

impl Header {
    /// Whether a `prompt` leaves its model to write one.
    pub fn is_due(tokenizer: &Tokenizer, prompt: &[u32]) -> bool {
        tokenizer.tag("<|channel|>").is_some() && prompt.ends_with(&raw::encode_without_bos(tokenizer, START))
    }

    pub fn new(tokenizer: &Tokenizer, is_first: bool, is_allowed: impl Fn(Channel) -> bool) -> Self {
        let start = if is_first { "" } else { START };
        let ids = |text| [start, text].into_iter().flat_map(|text| raw::encode_without_bos(tokenizer, text)).collect();
        Self(
            HEADERS.into_iter().filter(|&(_, channel)| is_allowed(channel)).map(|(text, it)| (ids(text), it)).collect(),
        )
    }

    /// The tokens that may come next, in rising order.
    pub fn allowed(&self) -> Vec<u32> {
        let mut next = Vec::from_iter(self.0.iter().map(|(ids, _)| ids[0]));
        next.sort_unstable();
        next.dedup();
        next
    }

    pub fn forced(&self) -> Option<u32> {
        if let [only] = self.allowed()[..] { Some(only) } else { None }
    }

    /// Takes an allowed token, and tells the channel if it was the last.
    pub fn push(&mut self, token: u32) -> Option<Channel> {
        self.0.retain_mut(|(ids, _)| ids.remove(0) == token);
        self.0.iter().find(|(ids, _)| ids.is_empty()).map(|&(_, channel)| channel)
    }
}
