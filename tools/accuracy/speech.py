"""Scores a recogniser on clips that are named by their words, and compares it with transformers."""

import argparse
import re
import tempfile
import unicodedata
from pathlib import Path
from statistics import median

import numpy as np
from num2words import num2words

from tools import speech_clips
from tools.speech_clips import Promptd
from tools.speech_models import Reference, Samples

PERCENT = {"en": "percent", "fr": "pourcent"}


def words(text: str, language: str) -> list[str]:
    """Without case and punctuation, and with numbers spelled out."""
    text = unicodedata.normalize("NFC", text).lower()
    text = re.sub(r"%|\bpour cent\b", f" {PERCENT.get(language, '')} ", text)
    text = re.sub(r"\d+", lambda number: f" {num2words(int(number[0]), lang=language)} ", text)
    return re.findall(r"\w+", re.sub("['\u2019]", "", text))


def edit_distance(said: list[str], heard: list[str]) -> int:
    row = list(range(len(heard) + 1))
    for count, word in enumerate(said, 1):
        above, row = row, [count]
        for at, other in enumerate(heard):
            row.append(min(above[at] + (word != other), above[at + 1] + 1, row[at] + 1))
    return row[-1]


def score(promptd: Promptd, clips: list[Path], prompt: str | None) -> None:
    """A clip is right if its letters are, since "never mind" sounds like "nevermind"."""
    right = exact = errors = total = 0
    for clip in clips:
        text = promptd.ask(clip, prompt=prompt)["text"]
        said, heard = words(clip.stem, promptd.language), words(text, promptd.language)
        distance = edit_distance(said, heard)
        right, exact = right + ("".join(said) == "".join(heard)), exact + (distance == 0)
        errors, total = errors + distance, total + len(said)
        if distance:
            print(f"  {clip.stem!r} was heard as {text!r}")
    print(f"{right} of {len(clips)} clips are right, and {exact} if spaces count too")
    print(f"then there are {errors} errors in {total} words ({errors / total:.0%})")


def compare(promptd: Promptd, expected: dict[Path, tuple[Samples, list[int]]], is_offloaded: bool) -> None:
    errors, same = [], 0
    for clip, (encoded, tokens) in expected.items():
        trace = promptd.ask(clip, trace=True)
        if trace["offloaded"] != is_offloaded:
            raise SystemExit(f"the NPU did not take all of {clip}")
        errors.append(float(np.linalg.norm(trace["encoded"] - encoded.ravel()) / np.linalg.norm(encoded)))
        same += trace["tokens"] == tokens
    print(f"{same} of {len(expected)} clips have transformers' tokens")
    print(f"the encoder's relative error has a median of {median(errors):.2g}, and is at most {max(errors):.2g}")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/tool accuracy-speech", description=__doc__)
    speech_clips.add_arguments(parser)
    parser.add_argument("--prompt", help="for the score")
    parser.add_argument("--npu", action="store_true", help="also through the double of Rockchip's NPU")
    parser.add_argument("--double", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    clips = speech_clips.find(options.clips)

    expected = {}
    if options.reference:
        reference = Reference(options.reference)
        for clip in clips:
            samples = speech_clips.read(clip)
            expected[clip] = reference.encode(samples), reference.tokens(samples, options.language)
    with tempfile.TemporaryDirectory() as folder:
        devices: dict[str, list[str]] = {"the CPU": []}
        if options.npu:
            (Path(folder) / "libdouble.so").symlink_to(options.double.resolve())
            devices["the double"] = [folder]
        for device, arguments in devices.items():
            print(f"{options.model.name} on {device}:")
            with Promptd(options, *arguments) as promptd:
                score(promptd, clips, options.prompt)
                if expected:
                    compare(promptd, expected, is_offloaded=bool(arguments))


if __name__ == "__main__":
    main()
