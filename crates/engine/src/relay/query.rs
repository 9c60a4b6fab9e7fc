//! What the model is asked for one generation, in a form that any chat template takes.

use serde_json::Value;

use super::Trial;
use super::shape::Shape;
use crate::fit::{DEFAULT_MAX_TOKENS, from_turn, turn_starts};
use crate::sampler::most_logprob_tokens;
use crate::spec::{GenerationSpec, Purpose};
use crate::template::pair;
use crate::{Error, Message, Options, Prompt, Role, Tool, ToolCall, ToolChoice};

/// It never has both tools and a schema, since a server's grammar for the one would rule out the other.
#[derive(Default)]
pub struct Query {
    /// Each result follows its call and has its id. No two neighbours are the user's, or both system messages.
    pub messages: Vec<Message>,
    /// The last message is the start of the answer.
    pub has_prefill: bool,
    pub tools: Vec<Offer>,
    pub must_call: bool,
    /// Without its limits on values.
    pub schema: Option<Value>,
    pub options: Options,
}

/// A tool, without the limits on its arguments.
pub struct Offer {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

/// What a reply must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Words, and perhaps calls.
    Free,
    /// Words alone.
    Words,
    Json,
    /// Either, with only the tools sent.
    CallOrJson,
    Call,
    /// The arguments of the only tool, as JSON. Some servers enforce a schema, and not that a tool is called.
    Arguments,
}

impl Form {
    pub fn of(spec: &GenerationSpec) -> Self {
        let prompt = spec.prompt();
        let owes_words =
            spec.purpose == Purpose::Words && prompt.messages.last().is_some_and(|last| last.role == Role::Tool);
        let may_call = !owes_words && !prompt.tools.is_empty() && prompt.tool_choice != ToolChoice::None;
        match (&prompt.tool_choice, may_call, prompt.schema.is_some()) {
            (ToolChoice::Required | ToolChoice::Named(_), ..) if !owes_words => Self::Call,
            (_, true, true) if prompt.split_prefill().1.is_empty() => Self::CallOrJson,
            (.., true) => Self::Json,
            (_, true, false) => Self::Free,
            (_, false, false) => Self::Words,
        }
    }

    /// How to ask again, after a reply that made no call.
    pub fn stricter(self, prompt: &Prompt) -> Option<Self> {
        match self {
            Self::CallOrJson => Some(Self::Json),
            Self::Call if callable(prompt).count() == 1 => Some(Self::Arguments),
            _ => None,
        }
    }

    pub fn offers_tools(self) -> bool {
        matches!(self, Self::Free | Self::CallOrJson | Self::Call)
    }
}

fn callable(prompt: &Prompt) -> impl Iterator<Item = &Tool> {
    prompt.tools.iter().filter(|tool| !matches!(&prompt.tool_choice, ToolChoice::Named(name) if *name != tool.name))
}

impl Trial {
    /// Those that the reply may call. No mask keeps the model from an argument that it knows of, so each is as shown.
    pub fn tools(&self) -> Vec<Tool> {
        let as_shown = |tool: &Tool| self.spec.shown_tools().iter().find(|shown| shown.name == tool.name).cloned();
        let is_wanted = self.form.offers_tools() || self.form == Form::Arguments;
        callable(self.spec.prompt()).filter(|_| is_wanted).filter_map(as_shown).collect()
    }

    pub fn max_tokens(&self) -> usize {
        let options = &self.spec.prompt().options;
        options.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS).min(most_logprob_tokens(options))
    }
}

impl Query {
    pub(super) fn new(trial: &Trial) -> Result<Self, Error> {
        let Trial { spec, form, dropped_turns, states_limit } = trial;
        let prompt = spec.prompt();
        let (conversation, prefill) = prompt.split_prefill();
        let mut tools = trial.tools().iter().map(offer).collect::<Result<Vec<_>, _>>()?;
        let mut instructions = spec.appendix.text(None);
        let schema = match (form, &prompt.schema) {
            (Form::Arguments, _) => tools.pop().map(|Offer { name, description, parameters }| {
                instructions += &format!(
                    "Answer with the arguments for the tool {name}. {description}\n\
                     They are JSON that fits this schema: {parameters}"
                );
                parameters
            }),
            (Form::Json | Form::CallOrJson, Some(schema)) => {
                let Shape { schema, has_notes } = Shape::new(schema).map_err(|flaw| flaw.refusal("The schema"))?;
                // A server's grammar would start the JSON anew after a prefill.
                let is_enforced = *form == Form::Json && prefill.is_empty();
                if has_notes || !is_enforced {
                    let lead = if *form == Form::Json { "Answer" } else { "Unless you call a tool, answer" };
                    instructions += &format!("{lead} with JSON that fits this schema: {schema}");
                }
                is_enforced.then_some(schema)
            }
            _ => None,
        };

        let start = turn_starts(conversation)[*dropped_turns];
        let mut messages = arrange(&from_turn(conversation, start));
        if !instructions.is_empty() && !prompt.options.raw {
            instruct(&mut messages, instructions.trim_end());
        }
        messages.extend((!prefill.is_empty()).then(|| Message::new(Role::Assistant, prefill)));
        let options = Options { max_tokens: states_limit.then(|| trial.max_tokens()), ..options(prompt, *form) };
        Ok(Self { messages, has_prefill: !prefill.is_empty(), tools, must_call: *form == Form::Call, schema, options })
    }
}

fn offer(tool: &Tool) -> Result<Offer, Error> {
    let shape = Shape::new(&tool.parameters).map_err(|flaw| crate::tools::refusal(&tool.name, &flaw))?;
    let mut parameters = shape.schema;
    parameters["type"] = "object".into();
    Ok(Offer { name: tool.name.clone(), description: tool.description.clone().unwrap_or_default(), parameters })
}

/// A server cannot tell prose from JSON. So where the reply may hold JSON, nothing that would bend or cut it is sent.
fn options(prompt: &Prompt, form: Form) -> Options {
    let mut options = prompt.options.clone();
    options.single_call |= matches!(prompt.tool_choice, ToolChoice::Named(_));
    if form != Form::Words {
        options.temperature.get_or_insert(0.0);
        options.repeat_penalty = None;
        options.presence_penalty = None;
        options.frequency_penalty = None;
    }
    // Nor can it tell the answer from the reasoning.
    if form != Form::Words || options.think == Some(true) {
        options.stop.clear();
    }
    let needs_confidence = matches!(form, Form::Json | Form::Arguments) && !options.raw;
    options.logprobs = Some(options.wants_logprobs() || needs_confidence);
    options
}

fn arrange(messages: &[&Message]) -> Vec<Message> {
    let mut arranged = Vec::new();
    let mut numbers = 0..;
    for group in messages.chunk_by(|_, next| next.role == Role::Tool) {
        let (head, results) = group.split_at(usize::from(group[0].role != Role::Tool));
        let calls = Vec::from_iter(head.iter().flat_map(|head| &head.tool_calls).enumerate());
        let (answers, orphans) = pair(&calls, results);
        // A caller's own ids may be missing or repeated. Mistral's template demands nine letters or digits.
        let ids = Vec::from_iter(numbers.by_ref().take(calls.len()).map(|number: u32| format!("call{number:05}")));
        for &head in head {
            let renamed =
                head.tool_calls.iter().zip(&ids).map(|(call, id)| ToolCall { id: id.clone(), ..call.clone() });
            join(&mut arranged, Message { tool_calls: renamed.collect(), ..head.clone() });
        }
        for (answer, id) in answers.into_iter().zip(ids) {
            arranged.extend(answer.map(|answer| Message { tool_call_id: Some(id), ..answer.clone() }));
        }
        for orphan in orphans {
            join(&mut arranged, Message { role: Role::User, tool_call_id: None, name: None, ..orphan.clone() });
        }
    }
    arranged
}

/// Some templates insist that the roles take turns.
fn join(messages: &mut Vec<Message>, next: Message) {
    let is_joined = |last: &&mut Message| last.role == next.role && matches!(next.role, Role::User | Role::System);
    let Some(last) = messages.last_mut().filter(is_joined) else { return messages.push(next) };
    last.content += "\n\n";
    let offset = last.content.len();
    last.images.extend(next.images.into_iter().map(|(at, image)| (offset + at, image)));
    last.content += &next.content;
}

fn instruct(messages: &mut Vec<Message>, instructions: &str) {
    match messages.first_mut().filter(|first| first.role == Role::System) {
        Some(system) => system.content.extend(["\n\n", instructions]),
        None => messages.insert(0, Message::new(Role::System, instructions)),
    }
}
