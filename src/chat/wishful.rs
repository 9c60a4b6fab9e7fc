//! A decoder that tries to say a text, whatever tokens are forced on it, and templates for each way to call a tool.
#![allow(clippy::unwrap_used, reason = "only tests and fuzzers use it")]
#![cfg_attr(fuzzing, allow(dead_code, reason = "the fuzzers need only a part"))]

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::api::{Completion, Control, Error, Prompt, Request};
use crate::chat::Chat;
use crate::decoder::{Batch, DecodeError, Decoder, Limits, Usage, Wanted};
use crate::format::tokenizer::Kind;
use crate::format::tokenizer::fixture::{byte_level, show};

const TURN_END: usize = 257;
const TOKENS: [(&str, Kind); 11] = [
    ("<|im_start|>", Kind::Control),
    ("<|im_end|>", Kind::Control),
    ("<tool_call>", Kind::Added),
    ("</tool_call>", Kind::Added),
    ("<tool_response>", Kind::Added),
    ("</tool_response>", Kind::Added),
    ("<think>", Kind::Added),
    ("</think>", Kind::Added),
    ("<|tool_call>", Kind::Control),
    ("<tool_call|>", Kind::Control),
    ("<|\"|>", Kind::Control),
];

/// A template that lists tools with `hint`, and writes each call `c` of a message `m` as `call`.
fn template(hint: &str, call: &str) -> String {
    "{% for t in tools or [] %}{{ t.function | tojson }}HINT{% endfor %}{% for m in messages %}<|im_start|>{{ m.role }}:\
     {{ m.content }}{% for c in m.tool_calls | map(attribute='function') %}CALL{% endfor %}<|im_end|>{% endfor %}\
     <|im_start|>assistant:"
        .replace("HINT", hint)
        .replace("CALL", call)
}

pub fn qwen() -> String {
    template("", "<tool_call>\n{\"name\": \"{{ c.name }}\", \"arguments\": {{ c.arguments | tojson }}}\n</tool_call>")
}

pub fn qwen35() -> String {
    template("", "<tool_call>\n<function={{ c.name }}>{{ c.arguments }}</function></tool_call>")
}

pub fn llama() -> String {
    let single = "{{ raise_exception('One call only') if m.tool_calls[1] }}";
    template("", &[single, "\n\n{\"name\": \"{{ c.name }}\", \"parameters\": {{ c.arguments | tojson }}}"].concat())
}

pub fn gemma() -> String {
    template("", "<|tool_call>call:{{ c.name }}{{ c.arguments }}<tool_call|>")
}

/// Drops the calls from a history.
pub fn smollm3() -> String {
    template(" Put \"arguments\" in <tool_call>.", "")
}

/// Knows no tools, and only a user and an assistant who take turns.
pub fn plain() -> String {
    "{% for m in messages %}{{ raise_exception('Take turns') if m.role != loop.cycle('user', 'assistant') }}\
     <|im_start|>{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}<|im_start|>assistant:"
        .into()
}

#[derive(Default)]
pub struct State {
    held: Vec<u32>,
    /// It goes on with the first that starts with the reply so far. Failing that, it is random.
    wishes: Vec<String>,
    /// A byte that is always this far behind a byte that is wished for.
    pub runner_up: Option<(u8, f32)>,
    /// Replaces the certainty of a wish: any other token is only about this far behind.
    pub lead: Option<f32>,
    /// Takes the place of the wishes while the prompt has this text.
    pub swayed_by: Option<(&'static str, String)>,
    /// The length of each batch.
    pub batches: Vec<usize>,
}

struct Wishful {
    state: Arc<Mutex<State>>,
    words: Vec<Vec<u8>>,
    logits: Vec<f32>,
    rng: fastrand::Rng,
}

impl Decoder for Wishful {
    fn limits(&self) -> Limits {
        Limits { context: 4096, prompt: 4096, vocabulary: self.words.len() }
    }

    fn feed(&mut self, batch: Batch<'_>, _: Wanted, _: &Control) -> Result<&[f32], DecodeError> {
        let tokens = batch.ids();
        let state = &mut *self.state.lock().unwrap();
        state.held.extend(tokens);
        state.batches.push(tokens.len());
        let turn = state.held.rsplit(|&id| id == 256).next().unwrap();
        let turn: Vec<u8> = turn.iter().flat_map(|&id| self.words[id as usize].clone()).collect();
        // A random token can have started another turn.
        let held = || Vec::from_iter(state.held.iter().flat_map(|&id| &self.words[id as usize]).copied());
        let swayed = state.swayed_by.iter().filter(|(text, _)| String::from_utf8_lossy(&held()).contains(text));
        let mut wishes = swayed.map(|(_, wish)| wish).chain(&state.wishes);
        let wish = wishes.find_map(|wish| wish.as_bytes().strip_prefix(turn.strip_prefix(b"assistant:")?));
        for (id, (logit, word)) in self.logits.iter_mut().zip(&self.words).enumerate() {
            *logit = match wish {
                Some([]) if id == TURN_END => state.lead.unwrap_or(1000.0),
                Some(wish) if wish.starts_with(word) => state.lead.unwrap_or(100.0) * word.len() as f32,
                Some(_) if state.runner_up.is_some_and(|(byte, _)| *word == [byte]) => {
                    100.0 - state.runner_up.unwrap().1
                }
                // Leaning to what closes a value keeps random replies short.
                _ => {
                    self.rng.f32()
                        + if id == TURN_END || word.ends_with(b">") || b"\"]}<".contains(&word[0]) { 0.03 } else { 0.0 }
                }
            };
        }
        Ok(&self.logits)
    }

    fn rollback(&mut self, keep: usize) -> usize {
        let held = &mut self.state.lock().unwrap().held;
        held.truncate(keep);
        held.len()
    }

    fn take_usage(&mut self) -> Usage {
        Usage::default()
    }
}

pub struct Model {
    pub chat: Chat,
    pub state: Arc<Mutex<State>>,
    /// Of the last reply, without the empty ones.
    pub chunks: Vec<String>,
}

impl Model {
    pub fn new(template: &str) -> Self {
        Self::with_tokens(template, &TOKENS)
    }

    /// Has only the tokens of ChatML, and these pieces of text.
    pub fn without_tags(template: &str, pieces: &[&str]) -> Self {
        let pieces = pieces.iter().map(|&piece| (piece, Kind::Normal));
        Self::with_tokens(template, &TOKENS[..2].iter().copied().chain(pieces).collect::<Vec<_>>())
    }

    fn with_tokens(template: &str, tokens: &[(&str, Kind)]) -> Self {
        let tokenizer = byte_level(tokens, template);
        let words: Vec<_> = (0..tokenizer.size() as u32).map(|id| tokenizer.bytes(id).to_vec()).collect();
        let (state, rng) = (Arc::<Mutex<State>>::default(), fastrand::Rng::with_seed(1));
        let decoder = Wishful { state: state.clone(), logits: vec![0.0; words.len()], words, rng };
        Self { chat: Chat::new(tokenizer, Some(template), Box::new(decoder)).unwrap(), state, chunks: Vec::new() }
    }

    /// `request` needs no prompt.
    pub fn ask(&mut self, wishes: &[&str], mut request: Value) -> Result<Completion, Error> {
        if request["messages"].is_null() {
            request["prompt"] = json!("hi");
        }
        self.wish(wishes);
        self.answer(&Request::parse(request.to_string().as_bytes()).map_err(|refusal| refusal.error)?.prompt)
    }

    pub fn answer(&mut self, prompt: &Prompt) -> Result<Completion, Error> {
        let mut chunks = Vec::new();
        let outcome = self.chat.generate(prompt, &Control::default(), &mut |chunk| chunks.push(chunk.to_owned()));
        if let Ok(completion) = &outcome {
            assert_eq!((chunks.len(), &chunks.concat()), (completion.completion_tokens, &completion.text));
        }
        chunks.retain(|chunk| !chunk.is_empty());
        self.chunks = chunks;
        outcome
    }

    pub fn wish(&self, wishes: &[&str]) {
        let state = &mut *self.state.lock().unwrap();
        state.wishes = wishes.iter().map(|&wish| wish.into()).collect();
        state.batches.clear();
    }

    pub fn held(&self) -> String {
        show(&self.chat.tokenizer, &self.state.lock().unwrap().held)
    }
}
