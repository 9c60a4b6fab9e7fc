"""Whether the robot guide's configuration moves on commands, and on nothing else. The sentences are model-written."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

from tools.serving import Fields, configure, daemon, over_mqtt

GUIDE = Path(__file__).parents[2] / "docs/guides/robot.md"

Motion = tuple[str, float]

COMMANDS: dict[str, Motion] = {
    "Go forward four metres": ("forward", 4),
    "move back 60 centimetres": ("back", 0.6),
    "Right 1 m.": ("right", 1),
    "Drive two metres to the left": ("left", 2),
    "Stop there": ("stop", 0),
    "Please reverse three metres": ("back", 3),
    "Move ahead 90 cm": ("forward", 0.9),
    "Go left by fifteen centimetres": ("left", 0.15),
    "Forward 3.5 metres": ("forward", 3.5),
    "Could you move right 55 cm?": ("right", 0.55),
    "Back up eighty centimeters": ("back", 0.8),
    "Stop, please": ("stop", 0),
    "Drive straight for two metres": ("forward", 2),
    "Slide 12 cm to the left": ("left", 0.12),
    "Go backwards 2.5 m": ("back", 2.5),
    "Advance 4 meters": ("forward", 4),
    "Move thirty centimetres right": ("right", 0.3),
    "Come forward one metre": ("forward", 1),
    "Left, five metres": ("left", 5),
    "Reverse 150 cm": ("back", 1.5),
}
OTHERS = [
    "Go to the bedroom",
    "Where are you?",
    "Thank you, that was helpful",
    "Pick up the sock",
    "Do a little dance",
    "The stairs are two metres behind you",
    "Do not move left one metre",
    "Go back 12 metres",
    "Move backwards",
    "Fly up 3 metres",
    "Rotate left 180 degrees",
    "He walked four metres forward",
    "Why did you drive right 2 metres?",
    "Take a photo",
    "Lower the arm 5 centimetres",
    "Find the cat",
    "Drive forward 3 yards",
    "This room is five metres long",
    "Come back in ten minutes",
    "er right okay then",
]


def from_guide(model: str) -> tuple[str, Callable[[Fields], Motion | None]]:
    """The model's table, and the function that reads a reply."""
    guide = GUIDE.read_text()
    [table] = re.findall(r"^\[\[model\]\]$.*?(?=^\[mqtt\]$)", guide, re.MULTILINE | re.DOTALL)
    [program] = re.findall(r"^```python$(.*?)^```$", guide, re.MULTILINE | re.DOTALL)
    names: Fields = {"json": json}
    exec(program, names)  # noqa: S102 - the guide's own program is what is measured
    return re.sub(r"(?m)^path = .*$", lambda _: f"path = {json.dumps(model)}", table), names["motion"]


def main(promptd: str, model: str, scratch: str, port: str) -> None:
    table, motion = from_guide(model)
    with daemon(promptd, configure(scratch, port, table)):
        ask = over_mqtt(port, allow_errors=True)
        made: dict[str, Motion | None] = {}
        for sentence in [*COMMANDS, *OTHERS]:
            reply = ask({"prompt": sentence})
            made[sentence] = motion(reply)
            print(sentence, reply.get("text") or reply.get("error"), reply.get("confidence"), file=sys.stderr)
    right = sum(made[sentence] == wanted for sentence, wanted in COMMANDS.items())
    wrong = sum(made[sentence] not in (wanted, None) for sentence, wanted in COMMANDS.items())
    moved = sum(it is not None and it[0] != "stop" for it in map(made.get, OTHERS))
    print(f"{len(COMMANDS)} commands: {right} right, {wrong} wrong, and the rest not understood")
    print(f"{len(OTHERS)} other sentences: {moved} moved the robot")


if __name__ == "__main__":
    main(*sys.argv[1:])
