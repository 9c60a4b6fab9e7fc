//! Which tokens are structure rather than text, and which end a turn.
//!
//! Files say too little about either. `eos_token_id` is often not the token that ends a turn, and converters mark
//! tags such as `<tool_call>` just as they mark an added word or a run of spaces.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Reached by merging.
    Normal,
    /// One byte of a character that has no token.
    Byte,
    /// Text that is matched whole, before merging.
    Added,
    /// A tag that only the template may write, and that shows in a reply.
    Markup,
    /// A tag that only the template may write, and that never shows.
    Control,
    /// Padding, which stands for nothing.
    Unused,
}

/// What a model's files say about its special tokens.
#[derive(Clone, Debug, Default)]
pub struct Roles<'a> {
    pub bos: Option<u32>,
    pub eos: Option<u32>,
    pub unknown: Option<u32>,
    /// Tokens besides `eos` that end a turn.
    pub ends: Vec<u32>,
    /// The chat template. An added token that it mentions is markup.
    pub template: &'a str,
}

const TURN_ENDS: [&str; 12] = [
    "<|im_end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<turn|>",
    // Gemma 4 writes this after a tool call, and waits.
    "<|tool_response>",
];

/// These end a turn only as control tokens: in Gemma's vocabulary `</s>` is HTML.
const CONTROL_TURN_ENDS: [&str; 2] = ["</s>", "<eos>"];

/// Markup even where the template does not write it.
const TAGS: [&str; 13] = [
    "[THINK]",
    "[/THINK]",
    "<|im_start|>",
    "<start_of_turn>",
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
    "<start_of_image>",
    "<image_soft_token>",
    "<end_of_image>",
];

impl Roles<'_> {
    /// The kind of a token that its file gives as `declared`, leaving aside what the template mentions.
    pub fn kind(&self, id: u32, text: &[u8], declared: Kind) -> Kind {
        if text.is_empty() {
            return Kind::Unused;
        }
        if !matches!(text, [b'<' | b'[', _, ..]) || !matches!(declared, Kind::Normal | Kind::Added) {
            return declared;
        }
        let Ok(name) = str::from_utf8(text) else { return declared };
        // Some files call their template's tags ordinary text. Any other such token was learnt from text.
        let is = |names: &[&str]| names.contains(&name) && (declared == Kind::Added || self.template.contains(name));
        if self.bos == Some(id) || self.is_listed_end(id) || is(&TURN_ENDS) {
            Kind::Control
        } else if is(&TAGS) || (declared == Kind::Added && name.contains(['|', '｜'])) {
            Kind::Markup
        } else {
            declared
        }
    }

    pub fn ends_turn(&self, id: u32, text: &[u8], kind: Kind) -> bool {
        // In gpt-oss's Harmony format a turn has several messages, and this ends each.
        if text == b"<|end|>" && self.template.contains("<|channel|>") {
            return false;
        }
        let mut names = TURN_ENDS.iter().chain(&CONTROL_TURN_ENDS);
        self.is_listed_end(id) || (kind == Kind::Control && names.any(|name| name.as_bytes() == text))
    }

    fn is_listed_end(&self, id: u32) -> bool {
        self.eos == Some(id) || self.ends.contains(&id)
    }
}

/// Whether an added token could be a tag. Templates also hold newlines and words, which some vocabularies add whole.
pub fn could_be_tag(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_whitespace() && !first.is_alphanumeric()) && text.chars().count() > 2
}
