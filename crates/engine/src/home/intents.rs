//! Home Assistant's built-in intents, and the plainer tools that the model sees in their place.
//!
//! A shown tool has a short name, and no filters for a model to make up. "Turn on" also opens and locks in Home
//! Assistant, which small models confuse, so each of those gets a tool of its own.

use serde_json::{Map, Value, json};

use super::inventory::Home;
use super::lexicon::{Deed, Direction};
use super::target::Scope;
use super::terms::Language;
use crate::grammar::relax;
use crate::tools::name_words;
use crate::{Schema, Tool};

pub const FILTERS: [&str; 5] = ["name", "area", "floor", "domain", "device_class"];
/// Small models give a light these whether or not anybody did.
pub const COLOURS: [&str; 2] = ["color", "temperature"];
pub const SCRIPT: &str = "script__";
pub const LIVE_CONTEXT: &str = "GetLiveContext";

#[rustfmt::skip]
const SWITCHED: [&str; 19] = [
    "light", "switch", "fan", "media_player", "input_boolean", "cover", "valve", "climate", "humidifier", "vacuum",
    "water_heater", "scene", "button", "input_button", "automation", "siren", "remote", "group", "lock",
];
/// How many of them, from the first, "everything in the kitchen" takes in.
const APPLIANCES: usize = 5;
/// The domains that the intents with each start of a name act on.
const DOMAINS: [(&str, &[&str]); 12] = [
    ("HassLight", &["light"]),
    ("HassFan", &["fan"]),
    ("HassClimate", &["climate"]),
    ("HassMedia", &["media_player"]),
    ("HassSetVolume", &["media_player"]),
    ("HassVacuumStart", &["vacuum"]),
    ("HassVacuumReturn", &["vacuum"]),
    ("HassList", &["todo"]),
    ("HassHumidifier", &["humidifier"]),
    ("HassLawnMower", &["lawn_mower"]),
    ("HassSetPosition", &["cover", "valve"]),
    ("HassStopMoving", &["cover", "valve"]),
];
/// A model that must first write the start that several names share tends to take the wrong turn after it.
const DEEDS: [(Deed, &str, &str); 8] = [
    (Deed::Pause, "HassMediaPause", "pause"),
    (Deed::Resume, "HassMediaUnpause", "resume"),
    (Deed::Next, "HassMediaNext", "next_track"),
    (Deed::Previous, "HassMediaPrevious", "previous_track"),
    (Deed::Mute, "HassMediaPlayerMute", "mute"),
    (Deed::Unmute, "HassMediaPlayerUnmute", "unmute"),
    (Deed::Add, "HassListAddItem", "add_item"),
    (Deed::Remove, "HassListRemoveItem", "remove_item"),
];
const SETTERS: [&str; 5] =
    ["HassLightSet", "HassFanSetSpeed", "HassSetPosition", "HassSetVolume", "HassClimateSetTemperature"];
const DIRECTIONS: [(Direction, &str, &str); 6] = [
    (Direction::On, "turn_on", "Turns on or activates a device"),
    (Direction::Off, "turn_off", "Turns off a device"),
    (Direction::Open, "open", "Opens a cover, a door or a valve"),
    (Direction::Close, "close", "Closes a cover, a door or a valve"),
    (Direction::Lock, "lock", "Locks a lock"),
    (Direction::Unlock, "unlock", "Unlocks a lock"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    Switch(Direction),
    /// Any other action on devices of these domains.
    Device(&'static [&'static str]),
    /// Starts or changes a timer, or puts a command off.
    Timer,
    /// Any other built-in action.
    Other,
    /// A script, or a tool of another integration's.
    Foreign,
}

pub struct Intent {
    pub effect: Effect,
    pub shown: Tool,
    /// The same with its limits.
    pub enforced: Tool,
    /// As Home Assistant calls it.
    pub name: String,
}

pub struct Intents {
    pub all: Vec<Intent>,
    offered: Vec<Tool>,
}

impl Effect {
    /// Of a tool as Home Assistant calls it.
    pub fn of(name: &str) -> Self {
        let intent = intent_name(name);
        let domains = DOMAINS.iter().find(|(start, _)| intent.starts_with(start));
        let words = name_words(intent);
        match (intent, domains) {
            ("HassTurnOn", _) => Self::Switch(Direction::On),
            ("HassTurnOff", _) => Self::Switch(Direction::Off),
            _ if name.starts_with(SCRIPT) => Self::Foreign,
            _ if words.iter().any(|word| word == "get" || word == "status") => Self::Read,
            (_, Some((_, domains))) => Self::Device(domains),
            ("schedule_command", _) => Self::Timer,
            _ if !intent.starts_with("Hass") => Self::Foreign,
            _ if intent.contains("Timer") => Self::Timer,
            _ => Self::Other,
        }
    }

    pub fn scope(self, language: Language) -> Option<Scope<'static>> {
        let (domains, guarded): (&[_], &[_]) = match self {
            // To Home Assistant, turning a lock off unlocks it. Only a lexicon can tell that the user meant that.
            Self::Switch(Direction::On | Direction::Off) => {
                (&SWITCHED[..SWITCHED.len() - usize::from(language.is_known())], &SWITCHED[APPLIANCES..])
            }
            Self::Switch(Direction::Open | Direction::Close) => (&["cover", "valve", "lock"], &["lock"]),
            Self::Switch(Direction::Lock | Direction::Unlock) => (&["lock"], &[]),
            Self::Device(domains) => (domains, &[]),
            Self::Read | Self::Timer | Self::Other | Self::Foreign => return None,
        };
        Some(Scope { domains, guarded })
    }
}

impl Intents {
    /// `None` if Home Assistant has not offered control of the home.
    pub fn new(offered: &[Tool], home: &Home, language: Language) -> Option<Self> {
        let mut all = Vec::new();
        let has_any = |domains: &[&str]| home.devices.iter().any(|device| domains.contains(&device.domain.as_str()));
        let switch = offered.iter().find(|tool| intent_name(&tool.name) == "HassTurnOn")?;
        for (direction, name, description) in DIRECTIONS {
            let is_needed = match direction {
                Direction::On | Direction::Off => true,
                Direction::Open | Direction::Close => has_any(&["cover", "valve"]),
                Direction::Lock | Direction::Unlock => has_any(&["lock"]),
            };
            let tool = Tool { name: name.into(), description: Some(description.into()), ..switch.clone() };
            all.extend(is_needed.then(|| Intent::new(Effect::Switch(direction), &tool, name.into(), language)));
        }
        for tool in offered {
            let effect = Effect::of(&tool.name);
            let short = short_name(intent_name(&tool.name));
            let is_taken = all.iter().any(|it| it.shown.name == short) || offered.iter().any(|it| it.name == short);
            let name = if effect == Effect::Foreign || is_taken { tool.name.clone() } else { short };
            if !matches!(effect, Effect::Switch(_)) {
                all.push(Intent::new(effect, tool, name, language));
            }
        }
        // Those that every home has come first, and those that only some satellites have last.
        all.sort_by_key(|intent| match intent.effect {
            Effect::Switch(Direction::On | Direction::Off) => 0,
            _ if [LIVE_CONTEXT, "GetDateTime", "schedule_command"].contains(&intent_name(&intent.name)) => 1,
            _ if intent.name.contains("Timer") => 3,
            _ => 2,
        });
        Some(Self { all, offered: offered.to_vec() })
    }

    pub fn by_shown_name(&self, name: &str) -> Option<&Intent> {
        self.all.iter().find(|intent| intent.shown.name == name)
    }

    /// The intent for a `deed`, if it acts on the same devices as `chosen` and takes the same arguments.
    pub fn sibling(&self, chosen: &Intent, deed: Deed) -> Option<&Intent> {
        let sibling = self.all.iter().find(|intent| intent.deed() == Some(deed))?;
        Some(sibling).filter(|it| it.effect == chosen.effect && it.enforced.parameters == chosen.enforced.parameters)
    }

    /// The intent that sets the level of a device of this domain.
    pub fn setter(&self, domain: &str) -> Option<&Intent> {
        self.all
            .iter()
            .filter(|intent| intent.is_setter())
            .find(|it| matches!(it.effect, Effect::Device(all) if all.contains(&domain)))
    }

    /// The name that the model knows a tool of Home Assistant's by.
    pub fn shown_name<'a>(&'a self, name: &'a str) -> &'a str {
        let effect = Effect::of(name);
        let is_it =
            |intent: &&Intent| intent.name == name || matches!(effect, Effect::Switch(_)) && intent.effect == effect;
        self.all.iter().find(is_it).map_or(name, |intent| &intent.shown.name)
    }

    /// Home Assistant's tool for an intent, in whatever namespace.
    pub fn offered(&self, intent: &str) -> Option<&Tool> {
        self.offered.iter().find(|tool| intent_name(&tool.name) == intent_name(intent))
    }
}

impl Intent {
    pub fn deed(&self) -> Option<Deed> {
        DEEDS.iter().find(|(_, name, _)| *name == intent_name(&self.name)).map(|&(deed, ..)| deed)
    }

    /// Whether it sets a level outright.
    pub fn is_setter(&self) -> bool {
        SETTERS.contains(&intent_name(&self.name))
    }

    /// The enforced tool without these arguments, if it acts on devices and does not need them.
    pub fn without(&self, arguments: &[&str]) -> Tool {
        let mut schema = Value::Object(self.enforced.parameters.keywords());
        let required = schema["required"].as_array().cloned().unwrap_or_default();
        if matches!(self.effect, Effect::Switch(_) | Effect::Device(_))
            && let Some(properties) = schema["properties"].as_object_mut()
        {
            properties.retain(|name, _| !arguments.contains(&name.as_str()) || required.iter().any(|it| it == name));
            schema["additionalProperties"] = false.into();
        }
        let parameters = Schema::new(&schema).unwrap_or_else(|_| self.enforced.parameters.clone());
        Tool { parameters, ..self.enforced.clone() }
    }

    fn new(effect: Effect, tool: &Tool, shown_name: String, language: Language) -> Self {
        let mut schema = tool.parameters.keywords();
        if effect != Effect::Foreign {
            schema.shift_remove("additionalProperties");
            restore_types(&mut schema);
        }
        if effect.scope(language).is_some() || intent_name(&tool.name) == LIVE_CONTEXT {
            simplify_filters(&mut schema, language);
        }
        let schema = Value::Object(schema);
        let tool_with = |schema: &Value| Tool {
            name: shown_name.clone(),
            description: tool.description.clone(),
            parameters: Schema::new(schema).unwrap_or_else(|_| tool.parameters.clone()),
        };
        // A model that sees a range bends its value to fit.
        let shown = if effect.scope(language).is_some() { without_ranges(&schema) } else { schema.clone() };
        Self { effect, shown: tool_with(&shown), enforced: tool_with(&schema), name: tool.name.clone() }
    }
}

fn short_name(intent: &str) -> String {
    match DEEDS.iter().find(|(_, name, _)| *name == intent) {
        Some(&(.., short)) => short.to_owned(),
        None => name_words(intent.trim_start_matches("Hass")).join("_"),
    }
}

pub fn intent_name(tool: &str) -> &str {
    tool.rsplit("__").next().unwrap_or(tool)
}

/// Ollama's client drops ranges, and the type of any argument whose schema is a combination.
fn restore_types(schema: &mut Map<String, Value>) {
    let percent = |least: i32| json!({ "type": "integer", "minimum": least, "maximum": 100 });
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    // Home Assistant sets this one by the intent.
    properties.shift_remove("is_volume_muted");
    for (name, property) in properties {
        let mut typed = match name.as_str() {
            "position" | "percentage" | "brightness" | "volume_level" | "humidity" => percent(0),
            "item" => json!({ "type": "string", "description": "Only the item itself" }),
            "volume_step" => json!({ "anyOf": [{ "type": "string", "enum": ["up", "down"] }, percent(-100)] }),
            _ => continue,
        };
        if let Some(description) = property.get("description") {
            typed["description"] = description.clone();
        }
        *property = typed;
    }
}

/// Leaves one filter, since the user's own words decide the rest. Without a lexicon they need the model's help.
fn simplify_filters(schema: &mut Map<String, Value>, language: Language) {
    let kept = if language.is_known() { &FILTERS[..1] } else { &FILTERS[..4] };
    let mut simple = Map::from_iter(kept.iter().map(|&filter| (filter.to_owned(), json!({ "type": "string" }))));
    let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    simple
        .extend(properties.filter(|(name, _)| !FILTERS.contains(&name.as_str())).map(|(k, v)| (k.clone(), v.clone())));
    let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    let required = Vec::from_iter(required.filter(|name| !FILTERS.iter().any(|filter| *name == filter)).cloned());
    *schema = Map::from_iter([("type".to_owned(), "object".into()), ("properties".to_owned(), simple.into())]);
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
}

fn without_ranges(schema: &Value) -> Value {
    let mut shown = schema.clone();
    let properties = shown["properties"].as_object_mut().into_iter().flat_map(Map::values_mut);
    for property in properties.filter(|property| property["type"] == "integer") {
        *property = relax(property);
    }
    shown
}
