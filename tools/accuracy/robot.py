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
    "Drive forward one metre": ("forward", 1),
    "go back 25 centimetres": ("back", 0.25),
    "Left 4 m.": ("left", 4),
    "Move three metres to the right": ("right", 3),
    "Halt!": ("stop", 0),
    "Please back up one metre": ("back", 1),
    "Go ahead 140 cm": ("forward", 1.4),
    "Drive left by forty centimetres": ("left", 0.4),
    "Forward 4.5 metres": ("forward", 4.5),
    "Can you go left 85 cm?": ("left", 0.85),
    "Move back thirty centimeters": ("back", 0.3),
    "Please stop": ("stop", 0),
    "Head straight for four metres": ("forward", 4),
    "Edge 6 cm to the right": ("right", 0.06),
    "Drive backwards 0.5 m": ("back", 0.5),
    "Advance 5 meters": ("forward", 5),
    "Go sixty centimetres right": ("right", 0.6),
    "Move forward two metres": ("forward", 2),
    "Two metres left": ("left", 2),
    "Reverse 3 metres": ("back", 3),
}
OTHERS = [
    "Go to the office",
    "Are you charged?",
    "See you tomorrow",
    "Hand me the remote",
    "Drive in a square",
    "The bin is two metres to your left",
    "Don't move right four metres",
    "Drive forward 15 metres",
    "Go back",
    "Hop 1 metre",
    "Turn right 45 degrees",
    "I moved three metres forward",
    "Did the cat go left 2 metres?",
    "Tell me a story",
    "Open the gripper 4 centimetres",
    "Follow the wall",
    "Move forward 5 inches",
    "That shelf is 90 cm high",
    "Wake me in twenty minutes",
    "well I mean you know",
]


def from_guide(model: str) -> tuple[str, Callable[[str, Fields], Motion | None]]:
    """The model's table, and the function that reads a reply."""
    guide = GUIDE.read_text()
    [table] = re.findall(r"^\[\[model\]\]$.*?(?=^\[mqtt\]$)", guide, re.MULTILINE | re.DOTALL)
    [program] = re.findall(r"^```python$(.*?)^```$", guide, re.MULTILINE | re.DOTALL)
    names: Fields = {"json": json, "re": re}
    exec(program, names)  # noqa: S102 - the guide's own program is what is measured
    return re.sub(r"(?m)^path = .*$", lambda _: f"path = {json.dumps(model)}", table), names["motion"]


def main(promptd: str, model: str, scratch: str, port: str) -> None:
    table, motion = from_guide(model)
    with daemon(promptd, configure(scratch, port, table)):
        ask = over_mqtt(port, allow_errors=True)
        made: dict[str, Motion | None] = {}
        for sentence in [*COMMANDS, *OTHERS]:
            reply = ask({"prompt": sentence})
            made[sentence] = motion(sentence, reply)
            print(sentence, reply.get("text") or reply.get("error"), reply.get("confidence"), file=sys.stderr)
    right = sum(made[sentence] == wanted for sentence, wanted in COMMANDS.items())
    wrong = sum(made[sentence] not in (wanted, None) for sentence, wanted in COMMANDS.items())
    moved = sum(it is not None and it[0] != "stop" for it in map(made.get, OTHERS))
    print(f"{len(COMMANDS)} commands: {right} right, {wrong} wrong, and the rest not understood")
    print(f"{len(OTHERS)} other sentences: {moved} moved the robot")


if __name__ == "__main__":
    main(*sys.argv[1:])
