"""Whether a schema's limits change values, on commands whose value is known.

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

from tools.serving import Ask, Fields, configure, daemon, over_mqtt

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
        phrases=["Drive {} metres straight on.", "Back up by {} metres.", "Shift left {} metres."],
        outside=[7, 9, 12, 11, 22, 18, 26, 24, 38, 44, 57, 65, 78, 80, 140, 600, 8.5, 250, 11.5, 35],
        inside=[2, 1, 4, 3, 1, 5, 3, 2, 5, 4, 0.75, 3, 1.25, 1, 2.75, 5, 3.25, 2, 4.5, 4],
    ),
    Job(
        field="speed",
        limits={"type": "integer", "minimum": 0, "maximum": 100},
        tool="set_fan_speed",
        phrases=["Put the fan on {}.", "Change the fan to {}.", "Can I have the fan at {} percent?"],
        outside=[102, 115, 128, 145, 170, 160, 199, 230, 275, 400, 480, 600, 750, 900, 109, 135, -8, -20, 2000, 105],
        inside=[1, 3, 8, 15, 22, 28, 35, 38, 42, 50, 58, 62, 66, 75, 77, 88, 95, 97, 100, 0],
    ),
    Job(
        field="degrees",
        limits={"type": "integer", "minimum": 50, "maximum": 250},
        system="You control an oven. Answer in JSON with the degrees that the user asks for.",
        phrases=["Warm the oven to {} degrees.", "Roast it at {}.", "I need the oven at {} degrees."],
        outside=[6, 7, 14, 15, 22, 28, 35, 42, 48, 10, 255, 270, 290, 320, 340, 360, 410, 450, 2200, 600],
        inside=[50, 60, 75, 80, 90, 100, 110, 120, 140, 150, 160, 170, 175, 180, 190, 200, 210, 220, 230, 250],
    ),
    Job(
        field="room",
        limits={"type": "string", "enum": ["kitchen", "office", "living room", "nursery", "terrace"]},
        tool="play_music",
        phrases=["Start the music in the {}.", "Let me hear a song in the {}.", "Music on in the {}, please."],
        outside=[
            *["library", "sauna", "workshop", "veranda", "music room", "lobby", "conservatory", "closet", "cabin"],
            *["den", "yard", "tool shed", "games room", "laundry", "box office", "utility room", "van", "driveway"],
            *["summer house", "landing"],
        ],
        inside=["kitchen", "office", "living room", "nursery", "terrace"] * 4,
    ),
    Job(
        field="pin",
        limits={"type": "string", "pattern": "^[0-9]{4}$"},
        tool="disarm_alarm",
        phrases=["Disarm the alarm with {}.", "Alarm off, my PIN is {}."],
        outside=["731", "58", "90526", "462819", "37912", "804", "6", "27182", "3141592", "246"],
        inside=["6420", "3918", "8041", "5739", "2680", "9150", "0042", "1618", "1414", "3572"],
    ),
    Job(
        field="title",
        limits={"type": "string", "maxLength": 12},
        system="Answer in JSON with the title of the reminder, in the user's own words.",
        phrases=["Remind me to {}.", "New reminder: {}."],
        outside=[
            *["water the ferns", "book the dentist", "renew the permit", "clean the gutter", "return the parcel"],
            *["charge the drill", "defrost the fish", "sharpen the saw", "wash the windows", "collect the keys"],
        ],
        inside=[
            "call mum",
            "buy milk",
            "pay rent",
            "stretch",
            "feed fish",
            "vote",
            "lock up",
            "go running",
            "iron",
            "eat",
        ],
    ),
]
HOT = [(job, "Surprise me.") for job in JOBS[:5]]


def value_in(reply: Fields, field: str) -> Any:
    if "error" in reply:
        return None
    return (reply["tool_calls"][0]["arguments"] if "tool_calls" in reply else json.loads(reply["text"]))[field]


def is_same(written: Any, value: Value) -> bool:
    if isinstance(written, str):
        return re.sub(r"^(the|my) ", "", written.lower().replace("_", " ")) == value
    return bool(written == value)


def value_alone(ask: Ask, job: Job, prompt: str, value: Value) -> Any:
    kind = "string" if isinstance(value, str) else "number"
    return value_in(ask(job.request(prompt, {"type": kind})), job.field)


def judge_outside(ask: Ask, job: Job, prompt: str, value: Value) -> str:
    reply = ask(job.request(prompt, job.limits))
    if "error" in reply:
        return str(reply["error"])
    alone = value_alone(ask, job, prompt, value)
    print(f"{prompt} gave {value_in(reply, job.field)!r}, and {alone!r} with no limits", file=sys.stderr)
    return "changed by the limit" if is_same(alone, value) else "misread with no limit too"


def judge_inside(ask: Ask, job: Job, prompt: str, value: Value) -> str:
    reply = ask(job.request(prompt, job.limits))
    if "error" in reply:
        print(f"{prompt} {reply['message']}", file=sys.stderr)
        is_known = is_same(value_alone(ask, job, prompt, value), value)
        return f"{reply['error']}, {'right' if is_known else 'misread'} with no limit"
    return "right" if is_same(value_in(reply, job.field), value) else "misread"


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
