"""The first token's wait for two rooms that take turns: cold, warm, and after a restart."""

import json
import sys
from statistics import median

from tools.serving import Ask, Fields, configure, daemon, over_mqtt

ROOMS = ["kitchen", "bedroom"]
KINDS = ["lamp", "fan", "heater", "blind", "speaker", "socket"]
# With SmolLM's vocabularies, this makes a prompt of nearly 3,000 tokens.
DEVICES = 166
COMMANDS = ["Turn on lamp 6.", "Is fan 13 on?", "Close blind 21.", "Switch off socket 5.", "Mute speaker 10."]


def speak(ask: Ask, room: str, command: str) -> Fields:
    """The room comes first, so that the two prompts have next to nothing in common."""
    kinds = (KINDS[number % len(KINDS)] for number in range(DEVICES))
    devices = "".join(
        f"- name: {kind} {number}\n  domain: {kind}\n  area: {room}\n" for number, kind in enumerate(kinds)
    )
    system = f"You are a voice assistant in the {room}. These are the devices:\n{devices}"
    return ask({"system": system, "prompt": command, "max_tokens": 8, "temperature": 0})


def report(name: str, replies: list[Fields], cold_ms: float) -> None:
    wait = median(reply["ttft_ms"] for reply in replies)
    tokens = median(reply["prompt_tokens"] for reply in replies)
    cached = min(reply["cached_tokens"] / reply["prompt_tokens"] for reply in replies)
    print(f"| {name} | {tokens:.0f} | {cached:.1%} | {wait / 1000:.2f} s | {cold_ms / wait:.0f}× |", flush=True)


def main(promptd: str, model: str, scratch: str, port: str) -> None:
    config = configure(scratch, port, f'prompt_cache_mb = 2048\n[[model]]\nname = "chat"\npath = {json.dumps(model)}')
    print("| Prompt | Tokens | Least cached | First token | Sooner |\n|---|--:|--:|--:|--:|")
    with daemon(promptd, config):
        ask = over_mqtt(port)
        cold = [speak(ask, room, "Hello.") for room in ROOMS]
        cold_ms = median(reply["ttft_ms"] for reply in cold)
        report("cold", cold, cold_ms)
        report("warm", [speak(ask, room, command) for command in COMMANDS for room in ROOMS], cold_ms)
    with daemon(promptd, config):
        report("after a restart", [speak(ask, room, "Good night.") for room in ROOMS], cold_ms)


if __name__ == "__main__":
    main(*sys.argv[1:])
