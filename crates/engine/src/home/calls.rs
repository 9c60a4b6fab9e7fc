//! Turns the model's call into those that Home Assistant gets. The model says what to do, and the user's words say to
//! which devices.

use serde_json::{Map, Value, json};

use super::intents::{Effect, FILTERS, Intent, Intents, LIVE_CONTEXT, intent_name};
use super::inventory::Device;
use super::kind::Kind;
use super::lexicon::{Direction, ENGLISH, Sense};
use super::names::Names;
use super::reference::Discourse;
use super::sentence::{Clause, Sentence};
use super::target::{Description, Refusal, Scope, Target};
use super::terms::{Language, Term};
use crate::ToolCall;

type Arguments = Map<String, Value>;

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
        let language = self.names.language;
        let (filters, mut values): (Arguments, Arguments) =
            arguments.into_iter().partition(|(name, _)| FILTERS.contains(&name.as_str()));
        let index = self.discourse.clause_for(&filters, position, self.names).ok_or(Refusal::Unable)?;
        let clause = &self.discourse.sentence.clauses[index];
        let mut deeds = clause.terms.iter().filter_map(Term::deed);
        let deed = deeds.next().filter(|&first| deeds.all(|other| other == first));
        let intent = deed.and_then(|deed| self.intents.sibling(intent, deed)).unwrap_or(intent);
        let effect = said_effect(clause, intent).unwrap_or(intent.effect);
        if effect != intent.effect {
            values.clear();
        } else if language.is_known() && intent_name(&intent.name) == "HassLightSet" {
            drop_unsaid_values(&mut values, clause);
        }
        // What is to happen later must not happen now.
        if clause.has(Sense::Later) && !self.discourse.has_timer {
            return Err(Refusal::Unable);
        }
        let hint = self.domain_hint(&filters);
        let mut scope = effect.scope(language).ok_or(Refusal::Unable)?;
        let description = self.discourse.describe(index, &filters, &values, self.names)?;
        if !language.is_known() && description.terms.iter().all(|term| self.names.is_place(term)) {
            scope = narrowed(scope, hint.as_deref())?;
        }
        let is_transport = TRANSPORT_CONTROLS.contains(&intent_name(&intent.name));
        let is_any_player = description.terms.iter().all(|term| term.kind() == Some(Kind::Media));
        let mut target = match self.discourse.target(index, &description, scope, self.names) {
            Err(Refusal::Ambiguous(_)) if is_transport && is_any_player => {
                return Ok(vec![ToolCall::new(intent.name.clone(), &values)]);
            }
            target => target?,
        };
        self.discourse.take_exceptions(index, &mut target, self.names)?;
        self.address(effect, intent, &target, &values)
    }

    /// The domain that the model gave, or that of a kind which it named in English.
    fn domain_hint(&self, filters: &Arguments) -> Option<String> {
        let name = filters.get("name").and_then(Value::as_str).unwrap_or_default();
        let kind = Language(Some(&ENGLISH)).terms(name).iter().find_map(Term::kind);
        let domain = filters.get("domain").and_then(Value::as_str);
        domain.or_else(|| kind?.domains().first().copied()).map(str::to_owned)
    }

    /// One call for each area whose devices of a domain are all meant, and one for each other device.
    fn address(
        &self,
        effect: Effect,
        intent: &Intent,
        target: &Target<'_>,
        values: &Arguments,
    ) -> Result<Vec<ToolCall>, Refusal> {
        let mut calls: Vec<ToolCall> = Vec::new();
        for device in &target.devices {
            let tool = self.intents.offered(tool_for(effect, device).unwrap_or(&intent.name)).ok_or(Refusal::Unable)?;
            let properties = tool.parameters.keywords().shift_remove("properties").unwrap_or_default();
            let mut arguments = self.filters(device, target, properties.get("area").is_some())?;
            // An intent that takes no domain has only one.
            arguments.retain(|name, _| name != "domain" || properties.get(name).is_some());
            if arguments.keys().any(|name| properties.get(name).is_none()) {
                return Err(Refusal::Unable);
            }
            arguments.extend(values.clone());
            let call = ToolCall::new(tool.name.clone(), &arguments);
            if !calls.iter().any(|earlier| earlier.repeats(&call)) {
                calls.push(call);
            }
        }
        Ok(calls)
    }

    /// The fewest filters by which Home Assistant finds `device`, and none that is outside the `target`.
    fn filters(&self, device: &Device, target: &Target<'_>, takes_area: bool) -> Result<Arguments, Refusal> {
        let is_meant = |other: &Device| target.devices.iter().any(|meant| std::ptr::eq(*meant, other));
        let others = || self.names.entries.iter().map(|entry| entry.device).filter(|other| !is_meant(other));
        let is_alike = |other: &&Device| other.domain == device.domain;
        let is_beside = |other: &&Device| other.area() == device.area();
        let is_group = takes_area && (target.devices.len() > 1 || target.floor.is_some());

        let mut filters = Arguments::new();
        let domain = ("domain".to_owned(), json!([device.domain]));
        if is_group && !others().any(|other| is_alike(&other)) {
            filters.extend([domain]);
        } else if let Some(area) =
            device.area().filter(|_| is_group && !others().filter(is_alike).any(|it| is_beside(&it)))
        {
            filters.extend([("area".to_owned(), area.into()), domain]);
        } else {
            let is_namesake = |other: &&Device| {
                !std::ptr::eq(*other, device)
                    && other.names.iter().any(|it| it.to_lowercase() == device.name().to_lowercase())
            };
            let namesakes = Vec::from_iter(self.names.entries.iter().map(|entry| entry.device).filter(is_namesake));
            filters.insert("name".into(), device.name().into());
            if namesakes.iter().any(is_alike) {
                filters.insert("area".into(), device.area().ok_or(Refusal::Unable)?.into());
            }
            filters.extend(Some(domain).filter(|_| !namesakes.iter().all(is_alike)));
        }
        filters.extend(target.floor.as_deref().map(|floor| ("floor".to_owned(), floor.into())));
        if !target.device_classes.is_empty() && device.domain != "lock" {
            filters.insert("device_class".into(), target.device_classes.into());
        }
        Ok(filters)
    }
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

/// To Home Assistant, a lock is on when it is locked, and a cover when it is open.
fn tool_for(effect: Effect, device: &Device) -> Option<&'static str> {
    let Effect::Switch(direction) = effect else { return None };
    let is_on = match direction {
        Direction::On | Direction::Lock => true,
        Direction::Off | Direction::Unlock => false,
        Direction::Open | Direction::Close => (direction == Direction::Open) != (device.domain == "lock"),
    };
    Some(if is_on { "HassTurnOn" } else { "HassTurnOff" })
}
