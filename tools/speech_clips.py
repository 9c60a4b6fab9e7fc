"""Recordings that are named by their words, and promptd's recogniser to hear them."""

import argparse
import json
import subprocess
import wave
from pathlib import Path
from typing import Any, Self

import numpy as np

from tools.speech_models import RATE, Samples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a recogniser's GGUF")
    parser.add_argument("clips", type=Path, help="a folder of WAV files in 16-bit mono at 16 kHz")
    parser.add_argument("--language", default="en")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--reference", help="the model's safetensors for transformers, as a folder or a name")
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)


def find(folder: Path) -> list[Path]:
    """Those of speech-to-phrase that start with `oov_` have no transcript."""
    clips = sorted(path for path in folder.glob("*.wav") if not path.name.startswith("oov_"))
    if not clips:
        raise SystemExit(f"{folder} has no WAV files")
    return clips


def read(clip: Path) -> Samples:
    with wave.open(str(clip)) as file:
        if (file.getframerate(), file.getnchannels(), file.getsampwidth()) != (RATE, 1, 2):
            raise SystemExit(f"{clip} is not 16-bit mono at 16 kHz")
        return np.frombuffer(file.readframes(file.getnframes()), np.int16).astype(np.float32) / 32768


class Promptd:
    """The `transcribe` benchmark of the recogniser's crate, which ends when its input does."""

    def __init__(self, options: argparse.Namespace, *more: str) -> None:
        command = [options.program, options.model, str(options.threads), *more]
        self.language: str = options.language
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def ask(self, clip: Path, **more: object) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps({"file": str(clip), "language": self.language, **more}), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())
