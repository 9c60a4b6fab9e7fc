//! Home Assistant's MQTT discovery: describes the board as one device with a few sensors.

use serde_json::{Value, json};

use super::topics::{Channel, Topic, Topics};

/// The topic and the payload. It is retained, so Home Assistant finds it whenever it starts.
pub fn announcement(prefix: &str, topics: &Topics, board: &str) -> (Topic, String) {
    let id = device_id(topics.node());
    let sensor = |key: &str, name: &str, channel: Channel, template: &str, mut more: Value| {
        more["platform"] = "sensor".into();
        more["unique_id"] = format!("{id}_{key}").into();
        more["name"] = name.into();
        more["state_topic"] = topics.own(channel).as_str().into();
        more["value_template"] = template.into();
        (key.to_owned(), more)
    };
    let state = "{% set states = value_json.models | map(attribute='state') | list %}\
                 {{ 'loading' if 'loading' in states else 'failed' if not value_json.ready \
                 else 'ready' if states | unique | list == ['ready'] else 'degraded' }}";
    let states = json!({
        "device_class": "enum",
        "options": ["loading", "ready", "degraded", "failed"],
        // A state holds 255 characters, and a model's reason can be longer.
        "json_attributes_topic": topics.own(Channel::Status).as_str(),
    });
    let rate = json!({ "unit_of_measurement": "tokens/s", "state_class": "measurement" });
    let delay = json!({ "unit_of_measurement": "ms", "device_class": "duration", "state_class": "measurement" });
    let components = [
        sensor("status", "Status", Channel::Status, state, states),
        sensor("speed", "Speed", Channel::Speed, "{{ value_json.tokens_per_second }}", rate),
        sensor("first_token", "First token", Channel::Speed, "{{ value_json.ttft_ms }}", delay),
    ];
    let name = format!("promptd {}", topics.node());
    let version = env!("CARGO_PKG_VERSION");
    let payload = json!({
        "device": { "identifiers": [id], "name": name, "model": board, "sw_version": version },
        "origin": { "name": "promptd", "sw_version": version },
        "availability_topic": topics.own(Channel::Availability).as_str(),
        "components": components.into_iter().collect::<Value>(),
    });
    (Topics::discovery(prefix, &id), payload.to_string())
}

/// Home Assistant takes only ASCII letters, digits, `_` and `-` here. No two names may come out the same.
fn device_id(node: &str) -> String {
    let spell = |byte: u8| match byte {
        b'-' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("_{byte:02x}"),
    };
    format!("promptd_{}", node.bytes().map(spell).collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_node_name_gives_an_id_of_its_own() {
        let ids = ["hall-2", "küche", "a.b", "a_2eb"].map(super::device_id);
        assert_eq!(ids, ["promptd_hall-2", "promptd_k_c3_bcche", "promptd_a_2eb", "promptd_a_5f2eb"]);
    }
}
