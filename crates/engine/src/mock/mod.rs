//! A mock decoder that follows a scripted reply, whatever tokens are forced on it, and a template for each tool-call
//! format.
#![allow(clippy::unwrap_used, reason = "only tests and fuzzers use it")]

mod request;

use std::sync::{Arc, Mutex};

use promptd_model::{DecodeError, Decoder, KvState, Limits, SequenceInput};
use promptd_tokenizer::Kind;
use promptd_tokenizer::fixture::{byte_level, show};
use promptd_util::CancelToken;
use serde_json::{Value, json};

pub use self::request::prompt;
use crate::{ChatModel, Completion, Engine, Error, Prompt, Task, Work};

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

/// A vocabulary has these only if its template does.
const RARE_TAGS: [&str; 13] = [
    "[TOOL_CALLS]",
    "[ARGS]",
    "[THINK]",
    "[/THINK]",
    "<|tool_call_start|>",
    "<|tool_call_end|>",
    "<|start|>",
    "<|channel|>",
    "<|constrain|>",
    "<|message|>",
    "<|end|>",
    "<|call|>",
    "<|return|>",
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

pub fn mistral() -> String {
    template("{# [THINK][/THINK] #}", "[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments | tojson }}")
}

/// Drops the calls from a history, and never names their tags.
pub fn lfm2() -> String {
    template("List of tools: {# <|tool_call_start|><|tool_call_end|> #}", "")
}

pub fn gpt_oss() -> String {
    let call = " to=functions.{{ c.name }}<|channel|>commentary json<|message|>{{ c.arguments | tojson }}<|call|>";
    template("{{ t.function.description + '.' }}{# <|constrain|><|end|> #}", call) + "<|start|>assistant"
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
    /// The scripted replies. It goes on with the first that starts with the reply so far. Failing that, it is random.
    replies: Vec<String>,
    /// A byte that is always this far behind a scripted byte.
    pub runner_up: Option<(u8, f32)>,
    /// Replaces the certainty of the script: any other token is only about this far behind.
    pub lead: Option<f32>,
    /// Takes the place of the scripted replies while the prompt has this text.
    pub swayed_by: Option<(&'static str, String)>,
    /// The length of each batch.
    pub batches: Vec<usize>,
}

/// The state of a decoder that looks only at the tokens.
#[derive(Default)]
pub struct TokenList(pub Vec<u32>);

impl KvState for TokenList {
    fn n_past(&self) -> usize {
        self.0.len()
    }

    fn rollback(&mut self, keep: usize) -> usize {
        self.0.truncate(keep);
        self.0.len()
    }
}

struct MockDecoder {
    state: Arc<Mutex<State>>,
    words: Vec<Vec<u8>>,
    rng: fastrand::Rng,
}

impl Decoder for MockDecoder {
    fn limits(&self) -> Limits {
        Limits { context: 4096, prompt: 4096, vocabulary: self.words.len() }
    }

    fn new_kv_state(&self) -> Box<dyn KvState> {
        Box::<TokenList>::default()
    }

    fn forward_one(&mut self, input: &mut SequenceInput<'_>) -> Result<(), DecodeError> {
        let (tokens, TokenList(past)) = (input.batch.ids(), input.state.kv.downcast());
        let state = &mut *self.state.lock().unwrap();
        past.extend(tokens);
        input.state.logits.resize(self.words.len(), 0.0);
        state.batches.push(tokens.len());
        let turn = past.rsplit(|&id| id == 256).next().unwrap();
        let turn: Vec<u8> = turn.iter().flat_map(|&id| self.words[id as usize].clone()).collect();
        // A random token can have started another turn.
        let context = || Vec::from_iter(past.iter().flat_map(|&id| &self.words[id as usize]).copied());
        let swayed = state.swayed_by.iter().filter(|(text, _)| String::from_utf8_lossy(&context()).contains(text));
        let mut replies = swayed.map(|(_, reply)| reply).chain(&state.replies);
        let reply = replies.find_map(|reply| reply.as_bytes().strip_prefix(turn.strip_prefix(b"assistant:")?));
        for (id, (logit, word)) in input.state.logits.iter_mut().zip(&self.words).enumerate() {
            *logit = match reply {
                Some([]) if id == TURN_END => state.lead.unwrap_or(1000.0),
                Some(reply) if reply.starts_with(word) => state.lead.unwrap_or(100.0) * word.len() as f32,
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
        Ok(())
    }
}

/// Steps one prompt to its end, going on from any text that is `begun`.
pub fn generate(
    chat: &mut ChatModel,
    prompt: &Prompt,
    begun: &str,
    cancel: &Arc<CancelToken>,
    on_chunk: &mut dyn FnMut(&str),
) -> Result<Completion, Error> {
    let task = Arc::new(Task::Chat(Prompt { begun: begun.to_owned(), ..prompt.clone() }));
    let outcome = chat.run(Work { task, cancel: cancel.clone(), is_streamed: true }, &mut |chunk| {
        if !chunk.text.is_empty() {
            on_chunk(&chunk.text);
        }
    });
    assert_ne!(outcome.as_ref().err(), Some(&Error::fault()), "a step panicked");
    let completion = outcome?.output.into_completion();
    Ok(completion)
}

pub struct Model {
    pub chat: ChatModel,
    pub state: Arc<Mutex<State>>,
    /// Of the last reply.
    pub chunks: Vec<String>,
}

impl Model {
    pub fn new(template: &str) -> Self {
        let rare = RARE_TAGS.into_iter().filter(|tag| template.contains(tag)).map(|tag| (tag, Kind::Control));
        Self::with_tokens(template, &Vec::from_iter(TOKENS.into_iter().chain(rare)))
    }

    /// Has only the tokens of ChatML, and these pieces of text.
    pub fn without_tags(template: &str, pieces: &[&str]) -> Self {
        let pieces = pieces.iter().map(|&piece| (piece, Kind::Normal));
        Self::with_tokens(template, &TOKENS[..2].iter().copied().chain(pieces).collect::<Vec<_>>())
    }

    fn with_tokens(template: &str, tokens: &[(&str, Kind)]) -> Self {
        let tokenizer = byte_level(tokens, template);
        let words: Vec<_> = (0..tokenizer.size() as u32).map(|id| tokenizer.bytes(id).to_vec()).collect();
        let state = Arc::<Mutex<State>>::default();
        let rng = fastrand::Rng::with_seed(1);
        let decoder = MockDecoder { state: state.clone(), words, rng };
        Self { chat: ChatModel::new(tokenizer, Some(template), Box::new(decoder)).unwrap(), state, chunks: Vec::new() }
    }

    /// `request` needs no prompt.
    pub fn ask(&mut self, replies: &[&str], mut request: Value) -> Result<Completion, Error> {
        if request["messages"].is_null() {
            request["prompt"] = json!("hi");
        }
        self.script(replies);
        self.answer(&prompt(request))
    }

    pub fn answer(&mut self, prompt: &Prompt) -> Result<Completion, Error> {
        let mut chunks = Vec::new();
        let outcome = generate(&mut self.chat, prompt, "", &Arc::default(), &mut |chunk| chunks.push(chunk.to_owned()));
        if let Ok(completion) = &outcome {
            assert_eq!(chunks.concat(), completion.text);
        }
        self.chunks = chunks;
        outcome
    }

    pub fn script(&self, replies: &[&str]) {
        let state = &mut *self.state.lock().unwrap();
        state.replies = replies.iter().map(|&reply| reply.into()).collect();
        state.batches.clear();
    }

    /// The tokens in the KV cache, as text.
    pub fn context_text(&self) -> String {
        show(&self.chat.tokenizer, self.chat.idle.as_ref().map_or(&[], |context| context.tokens()))
    }
}
