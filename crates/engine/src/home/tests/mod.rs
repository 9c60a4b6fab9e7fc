//! Requests in the shape of Home Assistant's, answered by a scripted model.

mod speech;
mod targets;

use std::sync::Arc;

use serde_json::{Value, json};

use super::inventory::{Device, Home};
use crate::failover::Attempt;
use crate::mock::{Model, prompt, qwen};
use crate::relay::{CallPiece, Ending, Piece, Relay, Stop};
use crate::{Completion, Task, Work};

/// Each device's names, domain and area.
const FLAT: [(&str, &str, &str); 17] = [
    ("Spot", "light", "Kitchen"),
    ("Spot", "light", "Bedroom 1"),
    ("Worktop Strip", "light", "Kitchen"),
    ("Reading Lamp, Lectern", "light", "Bedroom 2"),
    ("Bedroom 2 Light", "light", "Bedroom 2"),
    ("Strip 1", "light", "Pantry"),
    ("Strip 2", "light", "Outer Pantry"),
    ("Kettle", "switch", "Kitchen"),
    ("Ventilator", "fan", "Workshop"),
    ("Cellar Door", "lock", "Workshop"),
    ("Cellar Door", "binary_sensor", "Workshop"),
    ("Venetian Blind", "cover", "Bedroom 1"),
    ("Somfy", "cover", "Workshop"),
    ("Hi-Fi Speaker", "media_player", "Bedroom 1"),
    ("Errands", "todo", ""),
    ("Schreibtischlampe", "light", "Arbeitszimmer"),
    ("Żyrandol", "light", "Jadalnia"),
];

fn system(satellite: Option<&str>) -> String {
    let entry = |(names, domain, area): (&str, &str, &str)| {
        let area = if area.is_empty() { String::new() } else { format!("  areas: {area}\n") };
        format!("- names: {names}\n  domain: {domain}\n{area}")
    };
    let room = satellite.map(|area| format!("You are in area {area} (floor Top) and all generic commands target it."));
    format!(
        "Be brief. When I say bedtime, turn off all the lights.\n\
         Static Context: An overview of the areas and the devices in this smart home:\n{}\n\
         When controlling Home Assistant always call the intent tools. Use intent__HassTurnOn to lock.\n{}",
        String::from_iter(FLAT.map(entry)),
        room.unwrap_or_default()
    )
}

/// As Ollama's client sends them, with no type for a position.
fn tools() -> Value {
    let tool = |name: &str, filters: &[&str], value: Option<(&str, Value)>| {
        let mut properties = Value::from_iter(filters.iter().map(|&filter| (filter, json!({}))));
        let required = Vec::from_iter(value.iter().map(|(name, _)| *name));
        value.into_iter().for_each(|(name, schema)| properties[name] = schema);
        json!({ "name": name, "parameters": { "type": "object", "properties": properties, "required": required } })
    };
    let all = ["name", "area", "floor", "domain", "device_class"];
    json!([
        tool("homeassistant__GetLiveContext", &["name", "area", "domain"], None),
        tool("intent__HassTurnOn", &all, None),
        tool("intent__HassTurnOff", &all, None),
        tool("intent__HassSetPosition", &all, Some(("position", json!({})))),
        tool("intent__HassCancelAllTimers", &["area"], None),
        tool("light__HassLightSet", &["name", "area", "floor", "domain", "brightness", "color"], None),
        tool("media_player__HassMediaPause", &all, None),
        tool("media_player__HassMediaNext", &all, None),
        tool("media_player__HassSetVolume", &all, Some(("volume_level", json!({})))),
        tool("media_player__HassSetVolumeRelative", &["name"], Some(("volume_step", json!({})))),
        tool("script__film_night", &[], None),
        tool("todo__HassListAddItem", &["name"], Some(("item", json!({ "type": "string" })))),
    ])
}

/// Its template has only the tools' names, so that they fit the context at a token a byte.
fn model() -> Model {
    Model::new(&qwen().replace("t.function | tojson", "t.function.name"))
}

fn request(satellite: Option<&str>, turns: &[Value]) -> Value {
    let messages = [&[json!({ "role": "system", "content": system(satellite) })], turns].concat();
    json!({ "messages": messages, "tools": tools() })
}

fn user(text: &str) -> Value {
    json!({ "role": "user", "content": text })
}

/// `calls` is a list of names and arguments.
fn written(calls: &Value) -> String {
    let each = calls.as_array().unwrap().chunks(2).map(|call| {
        let arguments = call[1].to_string().replace("\":", "\": ").replace(",\"", ", \"");
        format!("<tool_call>\n{{\"name\": {}, \"arguments\": {arguments}}}\n</tool_call>", call[0])
    });
    each.collect()
}

/// The call as it is written where the grammar has no room for its name.
fn nameless(call: &str) -> String {
    let Some((start, rest)) = call.split_once("\"arguments\": {\"name\": \"") else { return call.into() };
    format!("{start}\"arguments\": {{{}", rest.split_once('"').unwrap().1.trim_start_matches(", "))
}

/// If it is asked, the model takes the sentence for a command.
fn answer(request: Value, reply: &str) -> Completion {
    model().ask(&[reply, &nameless(reply), "\"command\""], request).unwrap()
}

/// The calls in the form that [`written`] takes, or else the words.
fn outcome(completion: &Completion) -> Value {
    let each = completion.tool_calls.iter();
    let calls = Vec::from_iter(each.flat_map(|call| [json!(call.name.split("__").last()), json!(call.arguments)]));
    if calls.is_empty() { completion.text.as_str().into() } else { calls.into() }
}

#[test]
fn the_list_is_read_as_yaml_writes_it() {
    let list = "- names: '123'\n  domain: switch\n- names: 'A name that is\n    folded, Alias: it''s'\n  domain: fan\n";
    let text = format!(
        "You are in area Den (floor 1) and all generic commands go there.\nAn overview of the areas and the devices in \
         this smart home:\n{list}  attributes:\n    names: nested\n  areas: Den, Snug\nMore."
    );
    let home = Home::read(&text).unwrap();
    let device = |names: &[&str], domain: &str, areas: &[&str]| Device {
        names: names.iter().map(|&name| name.into()).collect(),
        domain: domain.into(),
        areas: areas.iter().map(|&area| area.into()).collect(),
    };
    let fan = device(&["A name that is folded", "Alias: it's"], "fan", &["Den", "Snug"]);
    assert_eq!(home.devices, [device(&["123"], "switch", &[]), fan]);
    assert_eq!((home.satellite.as_deref(), home.instructions.as_str()), (Some("Den"), ""));
    assert!(home.appendix.passing.unwrap().ends_with("go there.\nMore."));
}

#[test]
fn a_damaged_prompt_or_a_random_sentence_never_panics() {
    let mut rng = fastrand::Rng::with_seed(17);
    let whole = Vec::from_iter(system(Some("Kitchen")).chars());
    let words = "turn on off the and , ? except it all lock 1 one 50% Spot kitchen lights küchenlicht if in 灯 İ door";
    let words = Vec::from_iter(words.split(' '));
    let call = written(&json!(["turn_on", { "name": "Spot" }]));
    let mut model = model();
    for _ in 0..300 {
        let mut damaged = whole.clone();
        damaged[rng.usize(..whole.len())] = rng.choice(":-'\n &*[{é".chars().collect::<Vec<_>>()).unwrap();
        Home::read(&String::from_iter(damaged));
        let mut sentence =
            || user(&Vec::from_iter((0..rng.usize(..8)).map(|_| words[rng.usize(..words.len())])).join(" "));
        let turns = [sentence(), json!({ "role": "assistant", "content": "Which?" }), sentence()];
        let made = model.ask(&[&call, "\"command\"", "Hi"], request(None, &turns)).unwrap();
        assert!(!made.text.is_empty() || !made.tool_calls.is_empty(), "{turns:?}");
    }
}

#[test]
fn rooms_and_lists_of_devices_share_the_tools() {
    let call = written(&json!(["turn_on", { "name": "Kettle" }]));
    let mut model = Model::new(&qwen().replace("{% for t in tools", "{{ messages[0].content }}{% for t in tools"));
    let mut ask = |request: Value| model.ask(&[&call], request).unwrap();
    let turns = [user("Turn on the kettle")];
    let cold = ask(request(Some("Kitchen"), &turns));
    let second = ask(request(Some("Workshop"), &turns));
    assert!(cold.prompt_tokens > 2000 && second.prompt_tokens - second.cached_tokens < 100, "{second:?}");

    let mut more = request(Some("Workshop"), &turns);
    more["messages"][0]["content"] =
        system(Some("Workshop")).replacen("- names", "- names: A\n  domain: fan\n- names", 1).into();
    let cached = ask(more).cached_tokens;
    let shown = model.context_text();
    assert!(cached > shown.rfind("add_item").unwrap() && cached < second.cached_tokens, "{cached} of {shown}");
}

#[test]
fn other_requests_are_left_alone() {
    let call = written(&json!(["intent__HassTurnOn", { "name": "Sauna", "floor": "1" }]));
    let plain = request(None, &[user("Turn on the sauna")]);
    let (mut unlisted, mut forced) = (plain.clone(), plain.clone());
    unlisted["messages"][0]["content"] = "You control a home.".into();
    forced["tool_choice"] = "required".into();
    let mut off = prompt(plain);
    off.options.home_assistant = Some(false);
    for prompt in [prompt(unlisted), prompt(forced), off] {
        let mut model = model();
        model.script(&[&call]);
        assert_eq!(outcome(&model.answer(&prompt).unwrap()), json!(["HassTurnOn", { "name": "Sauna", "floor": "1" }]));
        assert!(model.context_text().contains(&prompt.messages[0].content));
    }
}

#[test]
fn a_call_from_a_server_is_held_to_the_home_as_well() {
    let task = Arc::new(Task::Chat(prompt(request(None, &[user("Turn on the kettle")]))));
    let mut relay = Relay::start(Work { task, cancel: Arc::default(), is_streamed: false }, "remote".into());
    let query = relay.take_query().unwrap();
    assert!(query.must_call && query.messages[0].content.contains("Kettle"));
    let call = CallPiece { index: 0, name: "turn_on".into(), arguments: r#"{"name": "Ventilator"}"#.into() };
    relay.push(Piece { calls: vec![call], ..Piece::default() });
    relay.end(Ending { prompt_tokens: Some(9), ..Ending::of(Stop::Calls) });
    let Attempt::Over(Ok(finished)) = relay.into_attempt() else { panic!("it was not answered") };
    assert_eq!(json!(finished.output)["tool_calls"][0]["arguments"]["name"], "Kettle");
}
