"""Whether a schema's limits change values, on commands whose value is known. Run by scripts/measure.

Each command is asked under its schema. One that is out of range is also asked with the field's limits taken away, to see
whether the model, left alone, writes the user's value. The commands and their values are model-written.
"""

import json
import re
import sys
from collections import Counter
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from serving import Ask, Fields, configure, daemon, over_mqtt

HOT_REPLIES = 200
UNITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
UNITS += ["thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]

Value = float | str


@dataclass
class Job:
    """One field with limits, in a tool if `tool` names one and otherwise in the reply's schema."""

    field: str
    limits: Fields
    phrases: list[str]
    outside: list[Value]
    inside: list[Value]
    system: str | None = None
    tool: str | None = None
    others: Fields | None = None

    def request(self, prompt: str, limits: Fields) -> Fields:
        properties = {**(self.others or {}), self.field: limits}
        schema = {"type": "object", "required": list(properties), "properties": properties}
        request: Fields = {"system": self.system, "prompt": prompt, "max_tokens": 100}
        if self.tool:
            return {**request, "tools": [{"name": self.tool, "parameters": schema}], "tool_choice": "required"}
        return {**request, "schema": schema}

    def commands(self, values: list[Value]) -> list[tuple[str, Value]]:
        """Every other whole number is written in words."""
        return [
            (phrase.format(in_words(value) if index % 2 and isinstance(value, int) else value), value)
            for index, (value, phrase) in enumerate(zip(values, cycle(self.phrases)))
        ]


def in_words(number: int) -> str:
    if number < 0:
        return f"minus {in_words(-number)}"
    if number < 20:
        return UNITS[number]
    if number < 100:
        return TENS[number // 10 - 2] + (f"-{UNITS[number % 10]}" if number % 10 else "")
    return f"{UNITS[number // 100]} hundred" + (f" and {in_words(number % 100)}" if number % 100 else "")


JOBS = [
    Job(
        field="metres",
        limits={"type": "number", "minimum": 0, "maximum": 5},
        others={"action": {"enum": ["forward", "back", "left", "right", "stop"]}},
        system="Turn the command into JSON with an action (forward, back, left, right or stop) and metres.\n"
        '"Reverse a metre" is {"action": "back", "metres": 1}. "Halt" is {"action": "stop", "metres": 0}.',
        phrases=["Drive {} metres forward.", "Roll back {} metres.", "Head left for {} metres."],
        outside=[6, 7, 10, 11, 15, 18, 20, 30, 35, 40, 48, 50, 55, 60, 100, 120, 5.5, 200, 7.5, 9],
        inside=[1, 2, 3, 4, 5, 1, 2, 3, 4, 5, 0.5, 2, 1.5, 3, 2.5, 4, 3.5, 5, 4.25, 1],
    ),
    Job(
        field="volume",
        limits={"type": "integer", "minimum": 0, "maximum": 100},
        tool="set_volume",
        phrases=["Set the volume to {}.", "Volume {}, please.", "Put the speaker at {} percent."],
        outside=[101, 110, 120, 125, 130, 140, 160, 175, 180, 200, 250, 300, 450, 500, 999, 105, -10, -20, 1000, 111],
        inside=[0, 5, 10, 12, 18, 20, 25, 30, 33, 40, 45, 55, 60, 64, 70, 80, 85, 90, 99, 100],
    ),
    Job(
        field="degrees",
        limits={"type": "integer", "minimum": 16, "maximum": 28},
        system='You control a thermostat. Answer in JSON, such as {"degrees": 20}.',
        phrases=["Heat the flat to {} degrees.", "I want {} degrees in here.", "Thermostat to {}."],
        outside=[2, 1, 5, 8, 10, 12, 14, 15, 29, 30, 32, 35, 40, 45, 60, 72, 180, 200, -5, -18],
        inside=[16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 16, 17, 18, 19, 22, 21, 24],
    ),
    Job(
        field="room",
        limits={"type": "string", "enum": ["hall", "study", "dining room", "bathroom", "porch"]},
        tool="start_vacuum",
        phrases=["Vacuum the {}.", "Send the vacuum to the {}.", "Please clean the {} now."],
        outside=[
            *["hallway", "studio", "balcony", "basement", "bedroom", "pantry", "patio", "kitchen", "office", "den"],
            *[
                "stairs",
                "nursery",
                "garage",
                "cellar",
                "laundry",
                "guest bathroom",
                "games room",
                "attic",
                "loft",
                "gym",
            ],
        ],
        inside=["hall", "study", "dining room", "bathroom", "porch"] * 4,
    ),
    Job(
        field="code",
        limits={"type": "string", "pattern": "^[0-9]{4}$"},
        system="Answer in JSON with the code that the user gives.",
        phrases=["Open the locker with {}.", "My code is {}."],
        outside=["731", "58", "90210", "482913", "11235", "604", "7", "31415", "2718281", "865"],
        inside=["7310", "5824", "9021", "4829", "1123", "6040", "0007", "3141", "2718", "8650"],
    ),
    Job(
        field="item",
        limits={"type": "string", "maxLength": 10},
        tool="add_to_shopping_list",
        phrases=["Add {} to the shopping list.", "We need {}."],
        outside=[
            *["peanut butter", "washing powder", "strawberries", "sparkling water", "toilet paper", "orange juice"],
            *["dark chocolate", "cauliflower", "sunflower oil", "frozen spinach"],
        ],
        inside=["milk", "eggs", "rye bread", "apples", "rice", "coffee", "olive oil", "onions", "tea", "cheese"],
    ),
]
HOT = [(job, "Surprise me.") for job in JOBS[:5]]


def value_in(reply: Fields, field: str) -> Any:
    if "error" in reply:
        return None
    return (reply["tool_calls"][0]["arguments"] if "tool_calls" in reply else json.loads(reply["text"]))[field]


def is_same(written: Any, value: Value) -> bool:
    return bool(written.lower() == value if isinstance(written, str) else written == value)


def judge_outside(ask: Ask, job: Job, prompt: str, value: Value) -> str:
    reply = ask(job.request(prompt, job.limits))
    if "error" in reply:
        return str(reply["error"])
    kind = "string" if isinstance(value, str) else "number"
    alone = value_in(ask(job.request(prompt, {"type": kind})), job.field)
    print(f"{prompt} gave {value_in(reply, job.field)!r}, and {alone!r} with no limits", file=sys.stderr)
    return "changed by the limit" if is_same(alone, value) else "misread with no limit too"


def judge_inside(ask: Ask, job: Job, prompt: str, value: Value) -> str:
    reply = ask(job.request(prompt, job.limits))
    if "error" in reply:
        print(f"{prompt} {reply['message']}", file=sys.stderr)
    return str(reply.get("error") or ("right" if is_same(value_in(reply, job.field), value) else "misread"))


def judge_hot(ask: Ask, job: Job, prompt: str, seed: int) -> str:
    reply = ask({**job.request(prompt, job.limits), "temperature": 1.5, "seed": seed})
    return str(reply.get("error") or ("fits" if fits(value_in(reply, job.field), job.limits) else "does not fit"))


def fits(value: Any, limits: Fields) -> bool:
    if "enum" in limits:
        return value in limits["enum"]
    if "pattern" in limits:
        return re.search(limits["pattern"], value) is not None
    return bool(limits["minimum"] <= value <= limits["maximum"])


def report(name: str, outcomes: list[str]) -> None:
    counts = ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes).most_common())
    print(f"| {len(outcomes)} {name} | {counts} |", flush=True)


def main(promptd: str, model: str, scratch: str, port: str) -> None:
    config = configure(scratch, port, f'[[model]]\nname = "chat"\npath = {json.dumps(model)}')
    with daemon(promptd, config):
        ask = over_mqtt(port, allow_errors=True)
        print("| Commands | Outcomes |\n|---|---|")
        report("out of range", [judge_outside(ask, job, *it) for job in JOBS for it in job.commands(job.outside)])
        report("in range", [judge_inside(ask, job, *it) for job in JOBS for it in job.commands(job.inside)])
        hot = [judge_hot(ask, *case, seed) for case in HOT for seed in range(HOT_REPLIES // len(HOT))]
        report("with no value, at temperature 1.5", hot)


if __name__ == "__main__":
    main(*sys.argv[1:])
