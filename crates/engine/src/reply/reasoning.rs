//! The reasoning parser: keeps a model's thinking apart from its answer.
//!
//! A tag that is spelled out opens a block only before the answer has begun: later, the model is talking about the
//! tag. One that comes as its own markup token counts anywhere.

use crate::harmony;

struct Form {
    open: &'static str,
    /// Follows `open`, and is no part of the reasoning.
    label: &'static str,
    close: &'static str,
}

const FORMS: [Form; 4] = [
    Form { open: "<think>", label: "", close: "</think>" },
    // Gemma 4
    Form { open: "<|channel>", label: "thought", close: "<channel|>" },
    // Mistral
    Form { open: "[THINK]", label: "", close: "[/THINK]" },
    Form { open: harmony::REASONING, label: "", close: harmony::END },
];

const BLOCK_GAP: &str = "\n\n";

impl Form {
    /// A whole block without its label and the white space around it.
    fn body<'a>(&self, block: &'a str) -> &'a str {
        let labelled = block.strip_prefix(self.label).filter(|rest| rest.is_empty() || rest.starts_with('\n'));
        labelled.unwrap_or(block).trim()
    }

    /// What the body of an open block starts with, however it goes on.
    fn sure_body<'a>(&self, block: &'a str) -> &'a str {
        let before_tag = (1..self.close.len()).rev().find_map(|length| block.strip_suffix(&self.close[..length]));
        let block = before_tag.unwrap_or(block);
        if self.label.starts_with(block) { "" } else { self.body(block) }
    }
}

pub fn opening_tags() -> impl Iterator<Item = &'static str> {
    FORMS.iter().map(|form| form.open)
}

#[derive(Clone, Copy)]
enum Place {
    Before,
    Inside(&'static Form),
    Answer,
}

pub struct Reasoning {
    place: Place,
    /// Before the answer, white space and the start of a tag. Inside a block, all of it so far.
    held: String,
    /// Whether white space before the answer only sets it off from what came earlier.
    trim: bool,
    answered: bool,
    /// The blocks that have closed.
    thinking: String,
    /// How much of the reasoning has been streamed, in bytes.
    taken: usize,
    /// Tags are text like any other.
    is_off: bool,
}

impl Reasoning {
    /// `prompt` is the end of the prompt, in which the template may have opened a block, or closed an empty one.
    pub fn new(prompt: &str, trim: bool) -> Self {
        let prompt = prompt.trim_end();
        let opened = FORMS.iter().find(|form| prompt.strip_suffix(form.label).unwrap_or(prompt).ends_with(form.open));
        Self {
            place: opened.map_or(Place::Before, Place::Inside),
            held: String::new(),
            trim: trim || FORMS.iter().any(|form| prompt.ends_with(form.close)),
            answered: false,
            thinking: String::new(),
            taken: 0,
            is_off: false,
        }
    }

    /// Lets all text through.
    pub fn off() -> Self {
        Self { place: Place::Answer, answered: true, is_off: true, ..Self::new("", false) }
    }

    /// The reasoning that has become sure since the last call. Until `is_over`, more text could still follow.
    pub fn take_thinking(&mut self, is_over: bool) -> String {
        let block = match self.place {
            Place::Inside(form) if is_over => form.body(&self.held),
            Place::Inside(form) => form.sure_body(&self.held),
            Place::Before | Place::Answer => "",
        };
        let gap = if block.is_empty() || self.thinking.is_empty() { "" } else { BLOCK_GAP };
        let mut new = String::new();
        let mut skipped = self.taken;
        for piece in [&self.thinking, gap, block] {
            new += piece.get(skipped..).unwrap_or_default();
            skipped = skipped.saturating_sub(piece.len());
        }
        self.taken += new.len();
        new
    }

    pub fn closing_tag(&self) -> Option<&'static str> {
        match self.place {
            Place::Inside(form) => Some(form.close),
            Place::Before | Place::Answer => None,
        }
    }

    pub fn open_block(&self) -> Option<&str> {
        matches!(self.place, Place::Inside(_)).then_some(&self.held)
    }

    /// The answer has begun elsewhere.
    pub fn skip_to_answer(&mut self) {
        self.place = Place::Answer;
        self.answered = true;
    }

    /// Acts on a markup token if it is a tag of reasoning, and says whether it was.
    pub fn take_tag(&mut self, token: &[u8]) -> bool {
        if self.is_off {
            return false;
        }
        let opens = FORMS.iter().find(|form| form.open.as_bytes() == token);
        let closes = FORMS.iter().any(|form| form.close.as_bytes() == token);
        match (self.place, opens) {
            (Place::Before | Place::Answer, Some(form)) => self.open(form, self.held.len()),
            (Place::Inside(form), None) if closes => self.close(form, self.held.len()),
            (Place::Before, None) => self.trim |= closes,
            _ => {}
        }
        opens.is_some() || closes
    }

    /// Appends to `answer` what is now sure to belong to it.
    pub fn push(&mut self, text: &str, answer: &mut String) {
        let mut searched = self.held.len();
        self.held.push_str(text);
        loop {
            match self.place {
                Place::Before => {
                    let start = self.held.trim_start();
                    if let Some(form) = FORMS.iter().find(|form| start.starts_with(form.open)) {
                        self.open(form, self.held.len() - start.len() + form.open.len());
                        searched = 0;
                    } else if FORMS.iter().any(|form| form.open.starts_with(start)) {
                        return;
                    } else {
                        return self.flush(answer);
                    }
                }
                Place::Inside(form) => {
                    let from = self.held.floor_char_boundary(searched.saturating_sub(form.close.len()));
                    let Some(at) = self.held[from..].find(form.close) else { return };
                    self.held.replace_range(from + at..from + at + form.close.len(), "");
                    self.close(form, from + at);
                }
                Place::Answer => return self.flush(answer),
            }
        }
    }

    /// Gives up waiting for a tag to open a block.
    pub fn flush(&mut self, answer: &mut String) {
        match self.place {
            Place::Inside(_) => return,
            Place::Before if self.trim => answer.push_str(self.held.trim_start()),
            Place::Before | Place::Answer => answer.push_str(&self.held),
        }
        self.held.clear();
        self.place = Place::Answer;
        self.answered = true;
    }

    /// All blocks, with one that never closed.
    pub fn into_thinking(mut self) -> Option<String> {
        if let Place::Inside(form) = self.place {
            self.close(form, self.held.len());
        }
        (!self.thinking.is_empty()).then_some(self.thinking)
    }

    /// Starts a block at byte `start` of the held text.
    fn open(&mut self, form: &'static Form, start: usize) {
        self.held.drain(..start);
        self.place = Place::Inside(form);
    }

    /// Ends the block at byte `end` of the held text.
    fn close(&mut self, form: &Form, end: usize) {
        let block = form.body(&self.held[..end]);
        if !block.is_empty() && !self.thinking.is_empty() {
            self.thinking.push_str(BLOCK_GAP);
        }
        self.thinking.push_str(block);
        self.held.drain(..end);
        self.place = if self.answered { Place::Answer } else { Place::Before };
        self.trim = true;
    }
}
