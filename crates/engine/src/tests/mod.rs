mod calls;
mod formats;
mod history;
mod sampling;
mod schemas;
mod sequences;
mod speculation;
mod values;
mod vision;

use std::sync::{Arc, Mutex};

use promptd_gguf::Gguf;
use promptd_model::{DecodeError, Decoder, KvState, Limits, LogitsRequest, SequenceInput};
use promptd_tokenizer::fixture::{byte_level, show};
use promptd_tokenizer::{Kind, Tokenizer};
use promptd_util::CancelToken;

use super::*;

const TURN_START: u32 = 256;
const TURN_END: u32 = 257;
const FIRST_PIECE: u32 = 258;
const CHATML: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}\
                      {{ '<|im_start|>assistant\n' }}";

/// What a [`Scripted`] decoder holds and how it behaves, shared with the test.
#[derive(Default)]
struct State {
    past: Vec<u32>,
    script: Vec<u32>,
    /// How much of the script this reply has said.
    said: usize,
    n_forwarded: usize,
    /// Rollback reaches only multiples of this, as with snapshots of recurrent state.
    stride: usize,
    /// Fails the next batch, having kept this many of its tokens.
    fault: Option<(usize, DecodeError)>,
}

/// Says its script after each prompt, and then ends its turn.
struct Scripted {
    state: Arc<Mutex<State>>,
    context: usize,
    vocabulary: usize,
}

struct ScriptedKv(Arc<Mutex<State>>);

impl Decoder for Scripted {
    fn limits(&self) -> Limits {
        Limits { context: self.context, prompt: self.context, vocabulary: self.vocabulary }
    }

    fn new_kv_state(&self) -> Box<dyn KvState> {
        Box::new(ScriptedKv(self.state.clone()))
    }

    fn forward_one(&mut self, input: &mut SequenceInput<'_>) -> Result<(), DecodeError> {
        let tokens = input.batch.ids();
        let state = &mut *self.state.lock().unwrap();
        if let Some((kept, error)) = state.fault.take() {
            state.past.extend(&tokens[..kept]);
            return Err(error);
        }
        state.past.extend(tokens);
        state.n_forwarded += tokens.len();
        assert!(!tokens.is_empty() && state.past.len() <= self.context);
        input.state.logits = vec![0.0; self.vocabulary];
        input.state.logits[*state.script.get(state.said).unwrap_or(&TURN_END) as usize] = 1000.0;
        state.said += 1;
        Ok(())
    }
}

impl KvState for ScriptedKv {
    fn n_past(&self) -> usize {
        self.0.lock().unwrap().past.len()
    }

    fn rollback(&mut self, keep: usize) -> usize {
        let state = &mut *self.0.lock().unwrap();
        if keep < state.past.len() {
            state.past.truncate(keep - keep % state.stride);
        }
        state.said = 0;
        state.past.len()
    }
}

struct Model {
    chat: ChatModel,
    state: Arc<Mutex<State>>,
}

impl Model {
    /// Says `pieces`, a token each.
    fn new(template: &str, context: usize, pieces: &[&str]) -> Self {
        let markers = [("<|im_start|>", Kind::Control), ("<|im_end|>", Kind::Control)];
        let tokens: Vec<_> = markers.into_iter().chain(pieces.iter().map(|&piece| (piece, Kind::Normal))).collect();
        let tokenizer = byte_level(&tokens, template);
        let script = (FIRST_PIECE..).take(pieces.len()).collect();
        let state = Arc::new(Mutex::new(State { script, stride: 1, ..State::default() }));
        let decoder = Scripted { state: state.clone(), context, vocabulary: tokenizer.size() };
        Self { chat: ChatModel::new(tokenizer, Some(template), Box::new(decoder)).unwrap(), state }
    }

    /// Says `text`, a byte per token.
    fn spelling(context: usize, text: &str) -> Self {
        let model = Self::new(CHATML, context, &[]);
        model.state().script = text.bytes().map(u32::from).collect();
        model
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn context_text(&self) -> String {
        show(&self.chat.tokenizer, &self.state().past)
    }

    fn ask(&mut self, text: &str, options: Options) -> Result<Completion, Error> {
        self.answer(vec![Message::new(Role::User, text)], options)
    }

    fn answer(&mut self, messages: Vec<Message>, options: Options) -> Result<Completion, Error> {
        let mut chunks = Vec::new();
        let mut collect = |chunk: &str| chunks.push(chunk.to_owned());
        let completion = mock::generate(
            &mut self.chat,
            &Prompt { messages, options, ..Prompt::default() },
            "",
            &Arc::default(),
            &mut collect,
        )?;
        assert_eq!(chunks.concat(), completion.text);
        Ok(completion)
    }
}

fn at_most(max_tokens: usize) -> Options {
    Options { max_tokens: Some(max_tokens), ..Options::default() }
}

fn outcome(completion: &Completion) -> (&str, FinishReason) {
    (&completion.text, completion.finish_reason)
}

#[test]
fn characters_split_across_tokens_arrive_whole() {
    let mut model = Model::spelling(512, "Küche 🫠 龜");
    assert_eq!(outcome(&model.ask("hi", Options::default()).unwrap()), ("Küche 🫠 龜", FinishReason::Stop));
    assert_eq!(outcome(&model.ask("hi", at_most(9)).unwrap()), ("Küche ", FinishReason::Length));
}

#[test]
fn reasoning_is_not_in_the_answer() {
    let opening = format!("{CHATML}<think>\n\n");
    for (template, pieces) in [
        (CHATML, &["<th", "ink>hall or porch?</thi", "nk>\n\nDone."][..]),
        (&opening, &["hall or porch?</thi", "nk>\n\nDone."]),
    ] {
        let completion = Model::new(template, 512, pieces).ask("hi", Options::default()).unwrap();
        assert_eq!((completion.text.as_str(), completion.thinking.as_deref()), ("Done.", Some("hall or porch?")));
    }
}

#[test]
fn reasoning_is_off_unless_asked() {
    let mut model = Model::new("{{ 'brief' if enable_thinking is false else 'ponder' }}", 512, &[]);
    for (think, expected) in [(None, "brief"), (Some(true), "ponder"), (Some(false), "brief")] {
        assert_eq!(model.ask("hi", Options { think, ..Options::default() }).unwrap().thinking, None);
        assert_eq!(model.context_text(), expected);
    }
}

#[test]
fn old_turns_go_and_the_system_text_stays() {
    let mut messages = vec![Message::new(Role::System, "The devices: attic fan.")];
    for turn in 1..=30 {
        messages.extend([Message::new(Role::User, format!("ask {turn}")), Message::new(Role::Assistant, "ok")]);
    }
    messages.pop();
    let mut model = Model::spelling(512, "");
    let completion = model.answer(messages.clone(), Options::default()).unwrap();
    let (dropped, held) = (completion.dropped_turns.unwrap(), model.context_text());
    let start = "⟦<|im_start|>⟧system\nThe devices: attic fan.⟦<|im_end|>⟧\n⟦<|im_start|>⟧user\n";
    assert!(held.starts_with(&format!("{start}ask {}⟦", dropped + 1)), "{held}");
    assert_eq!(held.matches("ask").count(), 30 - dropped);
    assert!((256..=384).contains(&completion.prompt_tokens));

    messages[0].content = "x".repeat(600);
    let error = model.answer(messages, Options::default()).unwrap_err();
    let message = "The prompt has 635 tokens, which leaves no room for a reply in a context of 512.";
    assert_eq!(error, Error::new(ErrorKind::ContextOverflow, message));
}

#[test]
fn a_prompt_past_the_context_is_refused_before_any_compute() {
    const FRAME: usize = 19;
    let endless: String = (0..100).map(|number| format!("{number} ")).collect();
    let mut model = Model::spelling(4096, &endless);
    let error = model.ask(&"x".repeat(4200 - FRAME), Options::default()).unwrap_err();
    assert!(
        error.kind == ErrorKind::ContextOverflow && error.message.contains("4200") && error.message.contains("4096")
    );
    assert_eq!(model.state().n_forwarded, 0);

    let completion = model.ask(&"x".repeat(4000 - FRAME), Options::default()).unwrap();
    assert_eq!((completion.prompt_tokens, completion.completion_tokens), (4000, 96));
    assert_eq!((completion.finish_reason, completion.dropped_turns), (FinishReason::Length, None));
}

#[test]
fn a_stop_string_or_a_loop_ends_the_reply() {
    let stop = Options { stop: vec!["two".into()], ..Options::default() };
    assert_eq!(
        outcome(&Model::spelling(512, "one two three").ask("hi", stop.clone()).unwrap()),
        ("one ", FinishReason::Stop)
    );
    assert_eq!(outcome(&Model::spelling(512, "one tw").ask("hi", stop).unwrap()), ("one tw", FinishReason::Stop));

    let completion = Model::spelling(4096, &"la ".repeat(999)).ask("hi", Options::default()).unwrap();
    assert_eq!((completion.finish_reason, completion.completion_tokens), (FinishReason::Repetition, 128));
}

#[test]
fn a_follow_up_pays_only_for_what_is_new() {
    let mut model = Model::spelling(512, "On.");
    let first = model.ask("Lamp?", Options::default()).unwrap();
    assert_eq!(first.cached_tokens, 0);

    let roles = [(Role::User, "Lamp?"), (Role::Assistant, "On."), (Role::User, "Fan?")];
    let messages: Vec<_> = roles.map(|(role, text)| Message::new(role, text)).into();
    let second = model.answer(messages.clone(), Options::default()).unwrap();
    assert_eq!(second.cached_tokens, first.prompt_tokens + 3);
    assert_eq!(model.state().n_forwarded, second.prompt_tokens + 3);

    let again = model.answer(messages.clone(), Options::default()).unwrap();
    assert_eq!((again.text.as_str(), again.cached_tokens), ("On.", second.prompt_tokens - 1));
    model.chat.reset();
    assert_eq!(model.answer(messages, Options::default()).unwrap().cached_tokens, 0);
}

#[test]
fn a_rollback_that_falls_short_is_made_up_for() {
    let mut model = Model::spelling(512, "");
    model.state().stride = 16;
    model.ask("Is the light in the hall on?", Options::default()).unwrap();
    assert_eq!(model.ask("Is the light in the porch on?", Options::default()).unwrap().cached_tokens, 16);
    assert!(model.context_text().starts_with("⟦<|im_start|>⟧user\nIs the light in the porch on?⟦<|im_end|>⟧"));
}

#[test]
fn a_cancelled_prefill_keeps_what_it_reached_and_a_failed_one_nothing() {
    let mut model = Model::spelling(512, "On.");
    model.state().fault = Some((8, DecodeError::Cancelled));
    assert_eq!(outcome(&model.ask("Lamp?", Options::default()).unwrap()), ("", FinishReason::Cancelled));
    let completion = model.ask("Lamp?", Options::default()).unwrap();
    assert_eq!((completion.cached_tokens, model.state().past.len()), (8, completion.prompt_tokens + 3));

    model.state().fault = Some((1, DecodeError::NotFinite));
    assert_eq!(model.ask("Lamp?", Options::default()).unwrap_err().kind, ErrorKind::Internal);
    assert_eq!(model.ask("Lamp?", Options::default()).unwrap().cached_tokens, 0);
    assert_eq!(model.state().past[0], TURN_START);
}

#[test]
fn cancelling_gives_the_text_so_far() {
    let (mut model, cancel) = (Model::spelling(512, "one two"), Arc::<CancelToken>::default());
    let prompt = Prompt { messages: vec![Message::new(Role::User, "hi")], ..Prompt::default() };
    let mut cancel_at_e = |chunk: &str| {
        if chunk == "e" {
            cancel.cancel();
        }
    };
    let completion = mock::generate(&mut model.chat, &prompt, "", &cancel, &mut cancel_at_e).unwrap();
    assert_eq!(outcome(&completion), ("one", FinishReason::Cancelled));
}

#[test]
fn warming_runs_a_pass_and_reports_a_broken_model() {
    let mut model = Model::spelling(512, "");
    model.chat.warm(&CancelToken::default()).unwrap();
    assert_eq!((model.context_text().as_str(), model.state().n_forwarded), ("", 1));
    model.state().fault = Some((0, DecodeError::NotFinite));
    assert!(model.chat.warm(&CancelToken::default()).unwrap_err().message.contains("not a number"));
}
