"""Offers each of Home Assistant's selectors as a tool, and has it validate the call. Run by scripts/check-clients."""

import json
import sys
import urllib.error
import urllib.request

import probatio
from homeassistant.helpers import llm, selector

TEXT = {"selector": {"text": {}}}
# Each selector's settings, and a value as a user would give it. The rest need no settings, and take any word.
CASES = {
    "attribute": [({"entity_id": "light.hall"}, "brightness")],
    "automation_behavior": [({"mode": "condition"}, "all")],
    "backup_location": [({}, "/backup")],
    "boolean": [({}, "true")],
    "choose": [({"choices": {"words": TEXT}}, "hello")],
    "color_rgb": [({}, "red 255, green 128, blue 0")],
    "color_temp": [({"unit": "kelvin", "min": 2000, "max": 6500}, "2700")],
    "condition": [({}, "an empty list")],
    "constant": [({"value": "on"}, "on")],
    "country": [({}, "NO"), ({"countries": ["PE", "NO"]}, "PE")],
    "date": [({}, "5 March 2027")],
    "datetime": [({}, "5 March 2027 at 07:30")],
    "device_class": [({"domain": "sensor"}, "battery")],
    "duration": [({}, "2 hours and 5 minutes")],
    "entity": [({}, "light.hall"), ({"multiple": True}, "light.hall and fan.attic")],
    "file": [({"accept": "image/*"}, "0e5b7a1c-3d3f-4c53-9d51-7f2f6c0a9b11")],
    "icon": [({}, "mdi:lamp")],
    "language": [({}, "de"), ({"languages": ["de", "fr"]}, "fr")],
    "location": [({}, "latitude 52.1, longitude 4.3")],
    "media": [({}, "the music abc on media_player.hall"), ({"multiple": True}, "the music abc on media_player.hall")],
    "number": [({"min": 0, "max": 10}, "7")],
    "numeric_threshold": [({"mode": "is"}, "above 5")],
    "object": [({}, "a: 1"), ({"fields": {"a": {**TEXT, "required": True}}, "multiple": True}, "a: x")],
    "qr_code": [({"data": "x"}, "x")],
    "select": [
        ({"options": ["hall", "porch"]}, "porch"),
        ({"options": ["hall", "porch"], "multiple": True}, "porch and hall"),
        ({"options": []}, "hall"),
    ],
    "state": [({"entity_id": "light.hall"}, "on")],
    "state_class": [({}, "measurement")],
    "target": [({}, "the entity light.hall")],
    "text": [({}, "hello"), ({"multiple": True}, "hello and goodbye")],
    "time": [({}, "07:30:00")],
    "unit_of_measurement": [({}, "kWh")],
}
# Home Assistant describes these as strings and then demands objects, or needs to be running to validate them.
UNCHECKED = {"device_class", "numeric_threshold", "state_class", "template", "trigger", "unit_of_measurement"}


def call(url, key, parameters, words):
    """The argument, or None for an error that names it."""
    body = {
        "messages": [{"role": "user", "content": f"Set the value to {words}"}],
        "tools": [{"type": "function", "function": {"name": "set_value", "parameters": parameters}}],
        "tool_choice": {"type": "function", "function": {"name": "set_value"}},
    }
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request) as response:
            [made] = json.load(response)["choices"][0]["message"]["tool_calls"]
    except urllib.error.HTTPError as error:
        assert error.code == 422, error.read()
        return None
    return json.loads(made["function"]["arguments"])["value"]


def main(url, key):
    invalid = []
    for name in sorted(selector.SELECTORS):
        for settings, words in CASES.get(name, [({}, "hall")]):
            field = selector.selector({name: settings})
            schema = probatio.Schema({probatio.Required("value"): field})
            parameters = probatio.to_openapi(schema, custom_serializer=llm.selector_serializer, openapi_version="3.1.0")
            value = call(url, key, parameters, words)
            print(f"{name}: {'out_of_range' if value is None else json.dumps(value)}", flush=True)
            try:
                if value is not None and name not in UNCHECKED:
                    field(value)
            except probatio.Invalid as error:
                invalid.append(f"{name}: {error}")
    assert not invalid, invalid


if __name__ == "__main__":
    main(*sys.argv[1:])
