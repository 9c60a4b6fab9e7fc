//! Holds a conversation with Home Assistant to the home that its prompt lists, and to what really happened.
//!
//! The [`inventory`] is read from the system prompt. The user's [`sentence`] decides whether the model must call, or may
//! only look and speak. The model sees plainer [`intents`], and its [`calls`] are grounded in the user's words. A
//! confirmation is made from the results by [`speech`], and the model's own words pass a [`screen`].

mod address;
mod calls;
mod classify;
mod intents;
mod inventory;
mod item;
mod kind;
mod lexicon;
mod names;
mod reference;
mod screen;
mod sentence;
mod speech;
mod target;
mod terms;
#[cfg(test)]
mod tests;

use self::calls::{Grounding, free_texts, may_name_colour};
use self::intents::{COLOURS, Effect, FILTERS, Intent, Intents};
use self::inventory::Home;
use self::kind::Kind;
use self::lexicon::Sense;
use self::names::Names;
use self::reference::{Discourse, shorthand};
use self::screen::{Check, Screen, Withheld};
use self::sentence::Mood;
use self::target::Refusal;
use self::terms::Language;
use crate::spec::{GenerationSpec, Purpose};
use crate::tools::{Exchange, Turn};
use crate::values::is_about_tool;
use crate::{Completion, Error, ErrorKind, FinishReason, JsonObject, Message, Role, ToolCall, ToolChoice};

/// Home Assistant gives up after ten requests for one sentence, and then says nothing.
const MAX_ROUNDS: usize = 6;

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

/// What the model may do in one reply, beside acting.
struct Leeway {
    must_act: bool,
    may_read: bool,
    /// Whether the reply ends with its first call.
    is_single: bool,
    has_colour: bool,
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

    /// `judged` is the model's view of a sentence whose mood was unclear.
    fn plan(&mut self, judged: Option<Mood>) -> Move {
        let request = self.request.clone();
        let prompt = request.prompt();
        let turn = Turn::last_of(&prompt.messages);
        let actions = actions(&turn);
        let names = Names::new(&self.home, self.language);
        let discourse = self.discourse(&turn, &[], &names);
        let sentence = &discourse.sentence;
        let is_built_in = |exchange: &&Exchange<'_>| Effect::of(&exchange.call.name) != Effect::Foreign;
        let wants_words = sentence.clauses.iter().any(|clause| clause.mood == Mood::Question);
        let commands = sentence.commands().len();
        let is_fresh = turn.exchanges.is_empty();

        let mood = match (judged.unwrap_or(sentence.mood()), &actions[..]) {
            _ if !self.screen.spoken.is_empty() => Mood::Remark,
            (_, [_, ..]) if actions.iter().any(|exchange| speech::has_failed(exchange)) => {
                return self.report(&actions);
            }
            (_, [_, ..]) if !actions.iter().all(is_built_in) => Mood::Remark,
            (_, [_, ..]) if actions.len() < commands.min(MAX_ROUNDS) => Mood::Command,
            (_, [_, ..]) if wants_words => Mood::Remark,
            (_, [_, ..]) => return self.report(&actions),
            (Mood::Unclear, []) if is_fresh => return Move::Generate(classify::spec(turn.request, prompt)),
            (mood, []) => mood,
        };
        let grounding = Grounding { names: &names, intents: &self.intents, discourse: &discourse };
        if let Some(call) = grounding.live_context().filter(|_| mood == Mood::Question && is_fresh) {
            return Move::Reply(with_calls(vec![call], Completion::default()));
        }
        let must_act = mood == Mood::Command && !sentence.has(Sense::Condition);
        self.may_act = mood == Mood::Command;
        if self.may_act
            && !self.language.is_known()
            && let Some(intents) = Intents::new(&prompt.tools, &self.home, self.language)
        {
            self.intents = intents;
        }
        self.screen.check = match mood {
            _ if !actions.is_empty() => Check::Markup,
            Mood::Question | Mood::Unclear => Check::OwnDeeds,
            Mood::Command | Mood::Remark => Check::AllDeeds,
        };
        let lists_items = sentence.clauses.len() > 1 && sentence.has(Sense::Kind(Kind::List));
        let spec = self.spec(Leeway {
            must_act,
            // A step starts from the present level.
            may_read: !must_act || is_fresh && sentence.clauses.iter().any(|clause| clause.step().is_some()),
            is_single: commands.saturating_sub(actions.len()) <= 1 && self.language.is_known() && !lists_items,
            has_colour: may_name_colour(sentence, &names),
        });
        let is_stuck = turn.exchanges.len() - actions.len() >= MAX_ROUNDS;
        Move::Generate(if is_stuck { spec.with_purpose(Purpose::Words) } else { spec })
    }

    /// The request as the model gets it. All tools are shown whichever may be called, so that the prefix stays cached.
    fn spec(&self, Leeway { must_act, may_read, is_single, has_colour }: Leeway) -> GenerationSpec {
        let mut prompt = self.request.prompt().clone();
        prompt.messages[0].content = self.home.instructions.clone();
        for call in prompt.messages.iter_mut().flat_map(|message| &mut message.tool_calls) {
            self.show(call);
        }
        let is_callable = |effect: Effect| match effect {
            Effect::Read => may_read,
            Effect::Foreign => true,
            _ => self.may_act,
        };
        let intents = self.intents.all.iter();
        // One command's words alone decide its target, so a name would only cost time.
        let unwanted = [if is_single { &["name"][..] } else { &[] }, if has_colour { &[] } else { &COLOURS }].concat();
        let enforced = |intent: &Intent| intent.without(&unwanted);
        prompt.tools = intents.clone().filter(|intent| is_callable(intent.effect)).map(enforced).collect();
        if must_act {
            prompt.tool_choice = ToolChoice::Required;
        }
        prompt.options.single_call |= is_single;
        let mut spec = GenerationSpec::new(prompt, Purpose::Answer);
        spec.shown = Some(intents.map(|intent| intent.shown.clone()).collect());
        spec.appendix = self.home.appendix.clone();
        spec
    }

    /// Rewrites an earlier call as the model would have made it.
    fn show(&self, call: &mut ToolCall) {
        let name = self.intents.shown_name(&call.name).to_owned();
        let mut arguments = call.arguments.to_map();
        if Effect::of(&call.name).scope(self.language).is_some() && arguments.contains_key("name") {
            arguments.retain(|key, _| key == "name" || !FILTERS.contains(&key.as_str()));
        }
        *call = ToolCall { id: std::mem::take(&mut call.id), name, arguments: JsonObject::new(&arguments) };
    }

    /// For a model that wants a tool which it cannot have: the call that a sentence with one direction spells out.
    fn plain_call(&self) -> Option<ToolCall> {
        let names = Names::new(&self.home, self.language);
        let sentence = self.discourse(&Turn::last_of(&self.request.prompt().messages), &[], &names).sentence;
        let [command] = sentence.commands()[..] else { return None };
        let effect = Effect::Switch(sentence.clauses[command].direction.filter(|_| !sentence.has(Sense::Condition))?);
        let intent = self.intents.all.iter().find(|intent| intent.effect == effect)?;
        Some(ToolCall::new(intent.shown.name.clone(), &serde_json::Map::new()))
    }

    fn conclude(&mut self, spec: &GenerationSpec, made: Completion) -> Move {
        let calls = match self.ground(&made.tool_calls) {
            Ok(calls) => calls,
            Err(Refusal::WrongTool(name))
                if made.tool_calls.len() == 1 && spec.prompt().tool_choice == ToolChoice::Required =>
            {
                return Move::Generate(spec.calling(name));
            }
            Err(refusal) => return self.refuse(speech::refusal(&refusal, self.language), Some(made)),
        };
        if !calls.is_empty() {
            return Move::Reply(with_calls(calls, Completion { text: self.screen.spoken.clone(), ..made }));
        }
        if spec.prompt().tool_choice != ToolChoice::Auto {
            return self.refuse(speech::refusal(&Refusal::Unable, self.language), Some(made));
        }
        self.screen.release();
        let is_claim = self.screen.verdict.take() == Some(Withheld::Claim);
        if !is_claim && !self.screen.spoken.is_empty() {
            Move::Reply(with_words(self.screen.spoken.clone(), made))
        } else if !is_claim && spec.purpose != Purpose::Words {
            Move::Generate(spec.with_purpose(Purpose::Words))
        } else if self.screen.check == Check::Markup {
            self.refuse(String::new(), Some(made))
        } else {
            self.refuse(self.language.or_english().phrases.unchanged.to_owned(), Some(made))
        }
    }

    /// All or nothing, and none that has been made already.
    fn ground(&self, calls: &[ToolCall]) -> Result<Vec<ToolCall>, Refusal> {
        let turn = Turn::last_of(&self.request.prompt().messages);
        let names = Names::new(&self.home, self.language);
        let calls = &Vec::from_iter(calls.iter().map(|call| item::mend(call, turn.request, &names)));
        let discourse = self.discourse(&turn, calls, &names);
        let grounding = Grounding { names: &names, intents: &self.intents, discourse: &discourse };
        let mut grounded: Vec<ToolCall> = Vec::new();
        for (position, call) in (actions(&turn).len()..).zip(calls) {
            for call in grounding.ground(call, position)? {
                let earlier = turn.exchanges.iter().map(|exchange| exchange.call).chain(&grounded);
                if !earlier.clone().any(|earlier| earlier.repeats(&call)) {
                    grounded.push(call);
                }
            }
        }
        Ok(grounded)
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

    fn report(&self, actions: &[&Exchange<'_>]) -> Move {
        Move::Reply(with_words(speech::report(actions, self.language), Completion::default()))
    }

    /// Says what has been done for this sentence, if anything, and then the `reason` that no more is.
    fn refuse(&self, reason: String, made: Option<Completion>) -> Move {
        let turn = Turn::last_of(&self.request.prompt().messages);
        let actions = actions(&turn);
        let report = if actions.is_empty() { String::new() } else { speech::report(&actions, self.language) };
        let parts = [self.screen.spoken.clone(), report, reason];
        let text = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" ");
        Move::Reply(with_words(text, made.unwrap_or_default()))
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
