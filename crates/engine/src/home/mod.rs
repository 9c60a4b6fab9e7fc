//! Holds a conversation with Home Assistant to the home that its prompt lists, and to what really happened.
//!
//! The [`inventory`] is read from the system prompt. The user's [`sentence`] decides whether the model must call, or may
//! only look and speak. The model sees plainer [`intents`], and its [`calls`] are grounded in the user's words. A
//! confirmation is made from the results by [`speech`], and the model's own words pass a [`screen`].

mod address;
mod calls;
mod classify;
mod clause;
mod conclude;
mod intents;
mod inventory;
mod item;
mod kind;
mod lexicon;
mod names;
mod plan;
mod reference;
mod screen;
mod sentence;
mod speech;
mod target;
mod terms;
#[cfg(test)]
mod tests;

use self::calls::free_texts;
use self::clause::Mood;
use self::intents::{Effect, Intents};
use self::inventory::Home;
use self::names::Names;
use self::reference::{Discourse, shorthand};
use self::screen::Screen;
use self::target::Refusal;
use self::terms::Language;
use crate::spec::{GenerationSpec, Purpose};
use crate::tools::{Exchange, Turn};
use crate::values::is_about_tool;
use crate::{Completion, Error, ErrorKind, FinishReason, Message, Role, ToolCall, ToolChoice};

pub enum Move {
    Generate(GenerationSpec),
    Reply(Completion),
    Fail(Error),
}

/// The state of one request from Home Assistant.
pub struct Assist {
    request: GenerationSpec,
    home: Home,
    language: Language,
    intents: Intents,
    screen: Screen,
    /// Whether the model may change a device in this reply.
    may_act: bool,
}

impl Assist {
    /// `None` for any other request. `begun` is the start of the answer, as another model wrote it.
    pub fn new(request: &GenerationSpec, begun: &str) -> Option<Self> {
        let prompt = request.prompt();
        let is_free =
            prompt.tool_choice == ToolChoice::Auto && prompt.schema.is_none() && prompt.split_prefill().1.is_empty();
        let system = prompt.messages.first().filter(|message| message.role == Role::System);
        let home = Home::read(&system.filter(|_| is_free && prompt.options.home_assistant != Some(false))?.content)?;
        let language = language_of(&prompt.messages, &home);
        // Only a command needs more filters, and "Good morning" must not cost a prompt of its own.
        let intents = Intents::new(&prompt.tools, &home, Language(Some(&lexicon::ENGLISH)))?;
        let screen = Screen::new(language, begun);
        Some(Self { request: request.clone(), home, language, intents, screen, may_act: false })
    }

    pub fn first_move(&mut self) -> Move {
        self.plan(None)
    }

    pub fn screen(&mut self, chunk: &str) -> String {
        self.screen.push(chunk)
    }

    /// Words before a call may be withheld, and the call still be wanted.
    pub fn has_heard_enough(&self) -> bool {
        self.screen.verdict.is_some() && !self.may_act
    }

    pub fn after(&mut self, spec: &GenerationSpec, outcome: Result<Completion, Error>) -> Move {
        match outcome {
            Ok(made) if made.finish_reason == FinishReason::Cancelled => {
                Move::Reply(Completion { text: self.screen.spoken.clone(), ..made })
            }
            Ok(made) if spec.purpose == Purpose::Classify => self.plan(Some(classify::mood(&made.text))),
            Ok(made) => self.conclude(spec, made),
            Err(error) if !matches!(error.kind, ErrorKind::OutOfRange | ErrorKind::Incomplete) => Move::Fail(error),
            Err(_) if spec.purpose == Purpose::Classify => self.plan(Some(Mood::Remark)),
            Err(_) if !self.may_act => self.conclude(spec, Completion::default()),
            Err(error) if is_about_tool(&error) => {
                self.conclude(spec, with_calls(self.plain_call().into_iter().collect(), Completion::default()))
            }
            Err(error) => {
                let is_telling = error.kind == ErrorKind::OutOfRange;
                let reason = Some(error.message).filter(|_| is_telling && speech::speaks_english(self.language));
                self.refuse(reason.unwrap_or_else(|| speech::refusal(&Refusal::Unable, self.language)), None)
            }
        }
    }

    /// `calls` are the model's new ones.
    fn discourse(&self, turn: &Turn<'_>, calls: &[ToolCall], names: &Names<'_>) -> Discourse {
        let made = turn.exchanges.iter().map(|exchange| exchange.call);
        let values = free_texts(made.clone().chain(calls));
        let mut discourse = Discourse::new(&self.request.prompt().messages, &self.home.instructions, &values, names);
        let new = calls.iter().filter_map(|call| self.intents.by_shown_name(&call.name)).map(|intent| intent.effect);
        discourse.has_timer = made.map(|call| Effect::of(&call.name)).chain(new).any(|it| it == Effect::Timer);
        discourse
    }
}

/// A sentence of names alone is in the language of the one before it.
fn language_of(messages: &[Message], home: &Home) -> Language {
    let mut asked = messages.iter().rev().filter(|message| message.role == Role::User).take(2);
    let known = asked.find_map(|Message { content, .. }| {
        Names::language_of(home, shorthand(content, &home.instructions).unwrap_or(content))
    });
    known.unwrap_or(Language(Some(&lexicon::ENGLISH)))
}

/// The turn's calls that were to change something.
fn actions<'t>(turn: &'t Turn<'_>) -> Vec<&'t Exchange<'t>> {
    turn.exchanges.iter().filter(|exchange| Effect::of(&exchange.call.name) != Effect::Read).collect()
}

fn with_calls(tool_calls: Vec<ToolCall>, made: Completion) -> Completion {
    Completion { tool_calls, finish_reason: FinishReason::ToolCalls, ..made }
}

fn with_words(text: String, made: Completion) -> Completion {
    let is_cut = matches!(made.finish_reason, FinishReason::Length | FinishReason::Repetition);
    let finish_reason = if is_cut { made.finish_reason } else { FinishReason::Stop };
    Completion { text, finish_reason, tool_calls: Vec::new(), confidence: None, ..made }
}
