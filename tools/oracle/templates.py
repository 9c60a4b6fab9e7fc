"""Prints, as JSON, what Jinja2 in transformers makes of a few conversations with each chat template in a folder."""

import json
import sys
from pathlib import Path
from typing import Any

from transformers.utils.chat_template_utils import render_jinja_template

PROPERTIES = {
    "name": {"type": "string", "description": 'The lamp\'s "name" <é>'},
    "level": {"type": "integer", "minimum": 0},
    "rooms": {"type": "array", "items": {"type": "string", "enum": ["hall", "porch"]}},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["name"]}
TOOLS = [{"type": "function", "function": {"name": "light_on", "description": "Lights it.", "parameters": PARAMETERS}}]
CALL = {"name": "light_on", "arguments": {"name": "Kid's lamp", "level": 5, "rooms": ["hall"]}}


def say(role: str, content: str, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


SYSTEM, QUESTION = say("system", "Be brief."), say("user", "Is it\n  dark in the Küche?")
TURN = [QUESTION, say("assistant", "Yes."), say("user", "Light it.")]
CALLED = [
    say("assistant", "", tool_calls=[{"id": "call00001", "type": "function", "function": CALL}]),
    say("tool", '{"on": true}', tool_call_id="call00001", name="light_on"),
]
REQUESTS: list[dict[str, Any]] = [
    {"messages": [QUESTION]},
    {"messages": [SYSTEM, *TURN]},
    {"messages": [SYSTEM, *TURN], "think": True},
    {"messages": [SYSTEM, *TURN], "tools": TOOLS},
    {"messages": TURN + CALLED, "tools": TOOLS},
]


def render(template: str, request: dict[str, Any]) -> str:
    settings = {"add_generation_prompt": True, "enable_thinking": "think" in request, "eos_token": ""}
    return str(render_jinja_template([request["messages"]], request.get("tools"), None, template, **settings)[0][0])


def flat(value: Any) -> Any:
    """With tools and calls in the form that the engine's tests take."""
    if isinstance(value, list):
        return [flat(item) for item in value]
    if isinstance(value, dict) and "function" in value:
        return {"id": value.get("id", ""), **value["function"]}
    return {name: flat(item) for name, item in value.items()} if isinstance(value, dict) else value


def main(folder: Path) -> None:
    cases = []
    for path in sorted(folder.iterdir()):
        template = path.read_text()
        for request in REQUESTS:
            prompt = render(template, request)
            # Where a template drops the tools or a call, promptd writes them itself.
            wanted = ["Lights it."] * ("tools" in request) + ["s lamp"] * (CALLED[0] in request["messages"])
            if all(text in prompt for text in wanted):
                cases.append({"name": path.name, "template": template, "request": flat(request), "prompt": prompt})
    json.dump(cases, sys.stdout)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
