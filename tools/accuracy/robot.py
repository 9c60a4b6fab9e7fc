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
    "Drive three metres forward": ("forward", 3),
    "go back 45 centimetres": ("back", 0.45),
    "Left 2 m.": ("left", 2),
    "Move one metre to the right": ("right", 1),
    "Stop moving": ("stop", 0),
    "Please back up four metres": ("back", 4),
    "Roll ahead 120 cm": ("forward", 1.2),
    "Go right by ten centimetres": ("right", 0.1),
    "Forward 2.5 metres": ("forward", 2.5),
    "Would you move left 35 cm?": ("left", 0.35),
    "Reverse twenty centimeters": ("back", 0.2),
    "Stop at once!": ("stop", 0),
    "Head forward five metres": ("forward", 5),
    "Shuffle 8 cm to the right": ("right", 0.08),
    "Drive backwards 1.5 m": ("back", 1.5),
    "Advance 2 meters": ("forward", 2),
    "Move fifty centimetres left": ("left", 0.5),
    "Go straight ahead one metre": ("forward", 1),
    "Right, three metres": ("right", 3),
    "Back off 75 cm": ("back", 0.75),
}
OTHERS = [
    "Go to the charging station",
    "How much battery do you have?",
    "Good morning, robot",
    "Fetch my slippers",
    "Spin in a circle",
    "The door is three metres ahead",
    "Don't drive forward two metres",
    "Drive 40 metres forward",
    "Go left",
    "Climb 2 metres",
    "Turn right 30 degrees",
    "We moved the sofa one metre back",
    "Did you go left 50 cm?",
    "Sing a song",
    "Lift the tray 10 centimetres",
    "Come to me",
    "Go forward 2 miles",
    "My desk is 80 cm wide",
    "Wait five minutes",
    "uh hmm so anyway",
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
