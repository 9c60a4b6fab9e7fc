"""Times a recogniser in promptd and in its peers on the same clips, and prints a Markdown table."""

import argparse
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch

from tools import speech_clips
from tools.speech_clips import Promptd
from tools.speech_models import RATE, Reference

# The clips that one engine hears before the next has its turn, so that all meet the same machine.
TURN = 8
# A peer's variant that takes this many times as long as the best peer is not timed again.
HOPELESS = 1.25

Timer = Callable[[list[Path]], float]


def ours(promptd: Promptd) -> Timer:
    """Its time includes reading the file and detecting speech, which the peers' does not."""
    return lambda clips: sum(float(promptd.ask(clip)["seconds"]) for clip in clips)


def transformers(options: argparse.Namespace) -> Timer:
    torch.set_num_threads(options.threads)
    reference = Reference(options.reference)

    def seconds(clips: list[Path]) -> float:
        recordings = [speech_clips.read(clip) for clip in clips]
        start = time.perf_counter()
        for samples in recordings:
            reference.tokens(samples, options.language)
        return time.perf_counter() - start

    return seconds


def whisper_cpp(options: argparse.Namespace, model: Path, attention: str) -> Timer:
    """Greedy and over the whole window, as promptd is. The time is the sum of its own timers, without loading."""
    command = [options.whisper_cpp, "--model", model, "--threads", str(options.threads), "--language", options.language]
    command += ["--beam-size", "1", "--best-of", "1", "--no-fallback", "--no-timestamps", attention]

    def seconds(clips: list[Path]) -> float:
        log = subprocess.run([*command, *clips], check=True, capture_output=True, text=True).stderr
        parts = re.findall(r"(?:mel|sample|encode|decode|batchd|prompt) time = +([\d.]+) ms", log)
        assert len(parts) == 6, log
        return sum(map(float, parts)) / 1000

    return seconds


def main() -> None:
    parser = argparse.ArgumentParser("scripts/tool compare-speech", description=__doc__)
    speech_clips.add_arguments(parser)
    parser.add_argument("--whisper-cpp", type=Path, help="its whisper-cli")
    parser.add_argument("--ggml", type=Path, nargs="*", default=[], help="the same model in whisper.cpp's files")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if bool(options.whisper_cpp) != bool(options.ggml):
        parser.error("--whisper-cpp and --ggml go together")
    clips = speech_clips.find(options.clips)
    audio = sum(len(speech_clips.read(clip)) for clip in clips) / RATE

    peers = {"transformers": transformers(options)} if options.reference else {}
    for model in options.ggml:
        for attention in ("--flash-attn", "--no-flash-attn"):
            peers[f"whisper.cpp, {model.name}, {attention}"] = whisper_cpp(options, model, attention)
    with Promptd(options) as promptd:
        # This also warms each.
        trials = {name: min(timer(clips[:1]) for _ in range(2)) for name, timer in peers.items()}
        timers = {"promptd": ours(promptd)}
        timers |= {name: peers[name] for name, took in trials.items() if took < HOPELESS * min(trials.values())}
        times = {name: [0.0] * options.rounds for name in timers}
        for number in range(options.rounds):
            for first in range(0, len(clips), TURN):
                for name, timer in timers.items():
                    times[name][number] += timer(clips[first : first + TURN])

    print(f"{options.model.name} on {options.threads} threads: {len(clips)} clips of {audio / len(clips):.1f} s\n")
    print("| Engine | ms a clip | Real-time factor | Time over promptd's, by round |\n|---|--:|--:|--:|")
    for name, rounds in times.items():
        ratios = ", ".join(f"{theirs / own:.2f}" for theirs, own in zip(rounds, times["promptd"], strict=True))
        print(f"| {name} | {1000 * median(rounds) / len(clips):.0f} | {median(rounds) / audio:.3f} | {ratios} |")
    for name in sorted(peers.keys() - timers.keys()):
        print(f"\nNot timed further, at {trials[name] / min(trials.values()):.2f} times the best peer's time: {name}")


if __name__ == "__main__":
    main()
