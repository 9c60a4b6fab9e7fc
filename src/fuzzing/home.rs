//! The target for what Home Assistant sends.

use promptd_engine::mock::{self, Model};
use serde_json::{Value, json};

/// Parted by NULs: the list of devices, a sentence, the call that the model tries, and that call's result.
pub fn home(data: &[u8]) -> bool {
    let data = String::from_utf8_lossy(data);
    let [devices, sentence, call, result] = Vec::from_iter(data.split('\0'))[..] else { return false };
    let system = format!("An overview of the areas and the devices in this smart home:\n{devices}");
    let mut messages =
        vec![json!({ "role": "system", "content": system }), json!({ "role": "user", "content": sentence })];
    let said = format!("<tool_call>\n{call}\n</tool_call>");
    let mut model = Model::new(&mock::qwen());
    let mut ask = |messages: &[Value]| {
        let request = json!({ "messages": messages, "tools": tools(), "max_tokens": said.len() + 8 });
        model.ask(&[&said, "\"command\""], request).ok()
    };
    let Some(first) = ask(&messages).filter(|first| !first.tool_calls.is_empty()) else { return false };
    messages.push(json!({ "role": "assistant", "tool_calls": first.tool_calls }));
    messages.extend(first.tool_calls.iter().map(|_| json!({ "role": "tool", "content": result })));
    ask(&messages).is_some()
}

fn tools() -> Value {
    let properties = json!({ "name": {}, "area": {}, "floor": {}, "domain": {}, "brightness": {}, "color": {} });
    let tool = |name: &str| json!({ "name": name, "parameters": { "type": "object", "properties": properties } });
    ["HassTurnOn", "HassTurnOff", "HassLightSet", "GetLiveContext"].map(tool).into()
}
