//! Turns the model's call into those that Home Assistant gets. The model says what to do, and the user's words say to
//! which devices.

use serde_json::Value;

use super::address::{Action, Arguments, address};
use super::clause::{Clause, Mood};
use super::intents::{Effect, FILTERS, Intent, Intents, LIVE_CONTEXT, SCRIPT, intent_name};
use super::inventory::Device;
use super::kind::Kind;
use super::lexicon::{Deed, Direction, ENGLISH, Sense};
use super::names::Names;
use super::reference::Discourse;
use super::sentence::Sentence;
use super::target::{Description, Refusal, Scope};
use super::terms::{Language, Term};
use crate::{Tool, ToolCall};

/// The arguments whose text is the user's own, and may hold any word.
const FREE_TEXTS: [&str; 4] = ["item", "search_query", "message", "command"];
/// Home Assistant applies these only to a player that is playing, or paused, so they need no target.
const TRANSPORT_CONTROLS: [&str; 4] = ["HassMediaPause", "HassMediaUnpause", "HassMediaNext", "HassMediaPrevious"];
const MAX_PERCENT: f64 = 100.0;

pub struct Grounding<'a> {
    pub names: &'a Names<'a>,
    pub intents: &'a Intents,
    pub discourse: &'a Discourse,
}

pub fn free_texts<'c>(calls: impl Iterator<Item = &'c ToolCall>) -> Vec<String> {
    let texts = |call: &ToolCall| {
        let arguments = call.arguments.to_map();
        FREE_TEXTS.map(|name| arguments.get(name).and_then(Value::as_str).map(str::to_owned))
    };
    calls.flat_map(texts).flatten().collect()
}

impl Grounding<'_> {
    /// `position` is how many calls have come before it for this sentence.
    pub fn ground(&self, call: &ToolCall, position: usize) -> Result<Vec<ToolCall>, Refusal> {
        let intent = self.intents.by_shown_name(&call.name).ok_or(Refusal::Unable)?;
        let arguments = call.arguments.to_map();
        let sentence = &self.discourse.sentence;
        let is_about_time = sentence.has(Sense::Later) || sentence.has(Sense::Kind(Kind::Timer));
        match intent.effect {
            Effect::Switch(_) | Effect::Device(_) => self.act(intent, arguments, position),
            Effect::Read if intent_name(&intent.name) == LIVE_CONTEXT => Ok(vec![
                self.live_context().unwrap_or_else(|| ToolCall::new(intent.name.clone(), &self.said(arguments))),
            ]),
            Effect::Timer if self.names.language.is_known() && !is_about_time => Err(Refusal::Unable),
            Effect::Other if sentence.clauses.iter().any(|clause| clause.direction.is_some()) => Err(Refusal::Unable),
            Effect::Foreign if self.is_stray_script(intent) => Err(Refusal::Unable),
            Effect::Other if self.said(arguments.clone()).get("area") != arguments.get("area") => Err(Refusal::Unable),
            Effect::Other => Ok(vec![ToolCall::new(intent.name.clone(), &self.said(arguments))]),
            Effect::Read | Effect::Timer | Effect::Foreign => Ok(vec![ToolCall::new(intent.name.clone(), &arguments)]),
        }
    }

    /// A call for the states of just those devices that the user has named, if they have named any.
    pub fn live_context(&self) -> Option<ToolCall> {
        let tool = self.intents.offered(LIVE_CONTEXT)?;
        let content = Vec::from_iter(self.discourse.sentence.terms().filter(|term| term.is_content()));
        let terms = Vec::from_iter(content.iter().copied().filter(|term| self.names.knows(term)).cloned());
        // "The speed of light" is not about the home.
        let is_specific = terms.len() == content.len() || terms.iter().any(|term| term.kind().is_none());
        let found = Description { terms, ..Description::default() }.matches(self.names);
        let first = found.first().filter(|_| is_specific && found.len() < self.names.entries.len())?.device;
        let is_shared = |field: fn(&Device) -> Option<&str>| found.iter().all(|it| field(it.device) == field(first));
        let mut filters = Arguments::new();
        if is_shared(|device| Some(device.name())) {
            filters.insert("name".into(), first.name().into());
        } else if is_shared(|device| Some(&device.domain)) {
            filters.insert("domain".into(), first.domain.as_str().into());
        }
        if let Some(area) = first.area().filter(|_| is_shared(Device::area)) {
            filters.insert("area".into(), area.into());
        }
        let properties = tool.parameters.keywords().shift_remove("properties").unwrap_or_default();
        filters.retain(|name, _| properties.get(name).is_some());
        // A list's items are not part of its state.
        (first.domain != "todo" && self.names.language.is_known()).then(|| ToolCall::new(tool.name.clone(), &filters))
    }

    /// A model that must make a call, and finds no device, takes a script that has nothing to do with the command.
    fn is_stray_script(&self, intent: &Intent) -> bool {
        let language = self.names.language;
        let sentence = &self.discourse.sentence;
        let Tool { name, description, parameters } = &intent.shown;
        let keywords = Value::Object(parameters.keywords());
        let about = language.terms(&format!("{name} {} {keywords}", description.as_deref().unwrap_or_default()));
        let mut content = sentence.terms().filter(|term| term.is_content());
        let switches = sentence.clauses.iter().any(|clause| clause.direction.is_some());
        name.starts_with(SCRIPT)
            && (switches || sentence.mood() == Mood::Command)
            && !content.any(|term| about.iter().any(|word| language.agree(word, term)))
    }

    /// Without the filters that the user did not say.
    fn said(&self, mut arguments: Arguments) -> Arguments {
        let language = self.names.language;
        let is_said = |word: &Term| self.discourse.sentence.terms().any(|term| language.agree(term, word));
        arguments.retain(|name, value| {
            !FILTERS.contains(&name.as_str()) || value.as_str().is_some_and(|it| language.terms(it).iter().all(is_said))
        });
        arguments
    }

    fn act(&self, intent: &Intent, arguments: Arguments, position: usize) -> Result<Vec<ToolCall>, Refusal> {
        let sentence = &self.discourse.sentence;
        let (filters, mut values): (Arguments, Arguments) =
            arguments.into_iter().partition(|(name, _)| FILTERS.contains(&name.as_str()));
        let command = self.discourse.clause_for(&filters, position, self.names).ok_or(Refusal::Unable)?;
        let clause = &sentence.clauses[command];
        let intent = said_deed(clause).and_then(|deed| self.intents.sibling(intent, deed)).unwrap_or(intent);
        let effect = said_effect(clause, intent).unwrap_or(intent.effect);
        if effect != intent.effect {
            values.clear();
        } else if self.names.language.is_known() && intent_name(&intent.name) == "HassLightSet" {
            drop_unsaid_values(&mut values, clause);
        }
        let action = Action { intent, effect, filters, values };
        let each = sentence.with_conjuncts(command).map(|index| self.act_on(&action, clause, index));
        Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The calls for the devices that the clause with this `index` names, as part of a `command`.
    fn act_on(&self, action: &Action<'_>, command: &Clause, index: usize) -> Result<Vec<ToolCall>, Refusal> {
        let Action { intent, effect, filters, values } = action;
        let language = self.names.language;
        let takes_step_for_level =
            |step: f64| intent.is_setter() && values.values().any(|it| it.as_f64() == Some(step));
        let is_for_later = command.has(Sense::Later) || self.discourse.sentence.clauses[index].has(Sense::Later);
        if command.step().is_some_and(takes_step_for_level) || is_for_later && !self.discourse.has_timer {
            return Err(Refusal::Unable);
        }
        let mut scope = effect.scope(language).ok_or(Refusal::Unable)?;
        let description = self.discourse.describe(index, filters, values, self.names)?;
        if !language.is_known() && description.terms.iter().all(|term| self.names.is_place(term)) {
            scope = narrowed(scope, domain_hint(filters).as_deref())?;
        }
        let is_transport = TRANSPORT_CONTROLS.contains(&intent_name(&intent.name));
        let is_any_player = description.terms.iter().all(|term| term.kind() == Some(Kind::Media));
        let mut target = match self.discourse.target(index, &description, scope, self.names) {
            Err(Refusal::Ambiguous(_)) if is_transport && is_any_player => {
                return Ok(vec![ToolCall::new(intent.name.clone(), values)]);
            }
            Err(Refusal::Unable) if intent.is_setter() && !description.terms.is_empty() => {
                return Err(self.other_tool(description.matches(self.names).iter().map(|entry| entry.device)));
            }
            target => target?,
        };
        // "Turn it on" and "set the kitchen to 20" could be said of anything.
        let is_general = scope.domains.contains(&"light") && scope.domains.len() > 1;
        let is_unfounded = language.is_known() && !is_borne_out(action, command, scope);
        if !target.is_singled_out && (is_general && !description.is_universal || is_unfounded) {
            return Err(Refusal::Ambiguous(Vec::new()));
        }
        self.discourse.take_exceptions(index, &mut target, self.names)?;
        let has_level = target.devices.iter().any(|device| command.has_level(&device.domain));
        // "Down to 50" is no step.
        let has_goal = command.step().is_none() && command.terms.iter().any(|term| term.number().is_some());
        let is_step = intent_name(&intent.name).ends_with("Relative");
        if values.is_empty() && has_level || is_step && has_goal {
            let may_retry = is_step || matches!(effect, Effect::Switch(_));
            return Err(self.other_tool(target.devices.iter().copied().filter(|_| may_retry)));
        }
        address(self.intents, self.names, action, &target)
    }

    /// Points to the tool that sets the level of one of these `devices`.
    fn other_tool<'d>(&self, mut devices: impl Iterator<Item = &'d Device>) -> Refusal {
        let setter = devices.find_map(|device| self.intents.setter(&device.domain));
        setter.map_or(Refusal::Unable, |setter| Refusal::WrongTool(setter.shown.name.clone()))
    }
}

/// The domain that the model gave, or that of a kind which it named in English.
fn domain_hint(filters: &Arguments) -> Option<String> {
    let name = filters.get("name").and_then(Value::as_str).unwrap_or_default();
    let kind = Language(Some(&ENGLISH)).terms(name).iter().find_map(Term::kind);
    let domain = filters.get("domain").and_then(Value::as_str);
    domain.or_else(|| kind?.domains().first().copied()).map(str::to_owned)
}

/// Whether a `command` that names no device has another word for this very action.
fn is_borne_out(action: &Action<'_>, command: &Clause, scope: Scope<'_>) -> bool {
    let is_in_scope = |kind: Kind| scope.domains.contains(&kind.domains()[0]);
    let mut kinds = command.implied_kinds().peekable();
    match action.effect {
        _ if kinds.peek().is_some() => kinds.any(is_in_scope),
        Effect::Switch(_) => command.direction.is_some() || command.has(Sense::Step),
        _ if action.intent.deed().is_some() => {
            command.terms.iter().filter_map(Term::deed).map(Deed::kind).any(is_in_scope)
        }
        _ => command.has(Sense::Verb) && action.values.keys().all(|name| FREE_TEXTS.contains(&name.as_str())),
    }
}

fn said_deed(clause: &Clause) -> Option<Deed> {
    let mut deeds = clause.terms.iter().filter_map(Term::deed);
    deeds.next().filter(|&first| deeds.all(|other| other == first))
}

/// A direction that the user gave in so many words overrules the model, unless there is also a value to set.
fn said_effect(clause: &Clause, intent: &Intent) -> Option<Effect> {
    let has_value =
        clause.terms.iter().any(|it| it.is(Sense::Setting) || it.is(Sense::Colour) || it.number().is_some());
    let sets_level = ["HassLightSet", "HassFanSetSpeed", "HassSetPosition"].contains(&intent_name(&intent.name));
    let is_overruled = matches!(intent.effect, Effect::Switch(_)) || sets_level && !has_value;
    // In several languages one "closes" a lock, or "closes it up", and only the model knows which was meant.
    let is_vague = |direction: &Direction| {
        matches!(direction, Direction::Close) && matches!(intent.effect, Effect::Switch(Direction::Lock))
    };
    clause.direction.filter(|direction| is_overruled && !is_vague(direction)).map(Effect::Switch)
}

/// Whether any word could be a colour, or a colour temperature.
pub fn may_name_colour(sentence: &Sentence, names: &Names<'_>) -> bool {
    sentence.terms().any(|term| match term.number() {
        Some(number) => number > MAX_PERCENT,
        None => term.is(Sense::Colour) || term.is_content() && !names.knows(term),
    })
}

/// Small models give a light every value that the tool has.
fn drop_unsaid_values(values: &mut Arguments, clause: &Clause) {
    let is_said = |value: &Value| {
        let is_it = |term: &Term| value.as_f64().is_some_and(|number| term.number() == Some(number));
        let text = value.as_str().unwrap_or_default().to_lowercase();
        clause.terms.iter().any(|term| is_it(term) || text.split(' ').any(|word| word == term.text))
    };
    if values.len() > 1 {
        let has_level = clause.terms.iter().any(|term| term.is(Sense::Setting) || term.number().is_some());
        values.retain(|name, value| match name.as_str() {
            "brightness" => has_level,
            "color" => is_said(value) || clause.has(Sense::Colour),
            _ => is_said(value),
        });
    }
}

/// With only an area to go by, the kind of device must come from the tool or from the model.
fn narrowed(scope: Scope<'static>, hint: Option<&str>) -> Result<Scope<'static>, Refusal> {
    match scope.domains.iter().position(|&domain| Some(domain) == hint) {
        Some(at) => Ok(Scope { domains: &scope.domains[at..=at], guarded: &[] }),
        None if scope.domains.len() == 1 => Ok(scope),
        None => Err(Refusal::Ambiguous(Vec::new())),
    }
}
