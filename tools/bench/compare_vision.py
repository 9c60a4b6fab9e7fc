"""Times an encoder in promptd and in its peers, and prints a Markdown table."""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import llama_cpp
import numpy as np
import torch
import transformers as hf
from llama_cpp import mtmd_cpp as mtmd
from llama_cpp._utils import suppress_stdout_stderr
from PIL import Image

from tools import peer

SIDE = 512
TOKENS = 64
# A peer's variant that takes this many times as long as the best is not timed again.
HOPELESS = 1.5

Timer = Callable[[], float]


def timed(work: Callable[[], object]) -> Timer:
    def seconds() -> float:
        with suppress_stdout_stderr(disable=False):
            start = time.perf_counter()
            work()
            return time.perf_counter() - start

    return seconds


def promptd(options: argparse.Namespace, model: Path, image: Path) -> Timer:
    """Its time includes decoding the file, which the peers' does not."""
    config = image.with_name(f"{model.stem}.toml")
    config.write_text(f'[[model]]\nname = "eye"\npath = "{model}"\ndevice = "cpu"\nimage_tokens = {TOKENS}\n')
    command = [options.promptd, "--config", config, "bench", "eye", "--image", image, "--json"]
    command += ["-p", "0", "-n", "0", "-r", "1", "-t", str(options.threads)]

    def seconds() -> float:
        result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        assert result["image_tokens"] == TOKENS
        return float(result["encode_ms"]) / 1000

    return seconds


def libmtmd(model: Path, pixels: bytes, threads: int, flash_attention: bool) -> Timer:
    engine, settings = peer.load(model, 256, threads), mtmd.mtmd_context_params_default()
    settings.n_threads, settings.flash_attn_type, settings.warmup = threads, int(flash_attention), False
    marker, chunks = mtmd.mtmd_default_marker(), mtmd.mtmd_input_chunks_init()
    with suppress_stdout_stderr(disable=False):
        context = mtmd.mtmd_init_from_file(bytes(model.with_name(f"mmproj-{model.name}")), engine.model, settings)
        bitmap = mtmd.mtmd_bitmap_init(SIDE, SIDE, (ctypes.c_uint8 * len(pixels)).from_buffer_copy(pixels))
        text = ctypes.byref(mtmd.mtmd_input_text(marker, len(marker), False, True))
        assert context and not mtmd.mtmd_tokenize(context, chunks, text, (ctypes.c_void_p * 1)(bitmap), 1)
    parts = [mtmd.mtmd_input_chunks_get(chunks, index) for index in range(mtmd.mtmd_input_chunks_size(chunks))]
    tile = next(part for part in parts if mtmd.mtmd_input_chunk_get_type(part) == mtmd.MTMD_INPUT_CHUNK_TYPE_IMAGE)
    assert mtmd.mtmd_input_chunk_get_n_tokens(tile) == TOKENS

    def encode(_kept: Any = engine) -> None:
        assert not mtmd.mtmd_encode_chunk(context, tile)

    return timed(encode)


def transformers(repository: str, dtype: torch.dtype) -> Timer:
    model = hf.AutoModelForImageTextToText.from_pretrained(repository, dtype=dtype).model
    pixels = (2 * torch.rand(1, 3, SIDE, SIDE) - 1).to(dtype)

    def encode() -> None:
        with torch.inference_mode():
            assert model.connector(model.vision_model(pixels).last_hidden_state).shape[1] == TOKENS

    return timed(encode)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/tool compare-vision")
    parser.add_argument("--threads", type=int, default=2, help="taken from the highest-numbered CPUs")
    parser.add_argument("--rounds", type=int, default=5)
    for internal in ("--promptd", "--reference"):
        parser.add_argument(internal, help=argparse.SUPPRESS)
    parser.add_argument("--models", nargs=2, type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.threads :])
    torch.set_num_threads(options.threads)

    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8))
    files = dict(zip(("F16", "Q8_0"), options.models, strict=True))
    peers = {f"transformers, {kind}": transformers(options.reference, kind) for kind in (torch.float32, torch.bfloat16)}
    for kind, model in files.items():
        for flash, note in ((False, ""), (True, ", flash attention")):
            peers[f"llama.cpp, {kind}{note}"] = libmtmd(model, image.tobytes(), options.threads, flash)

    with tempfile.TemporaryDirectory() as folder:
        image.save(path := Path(folder, "frame.jpg"))
        timers = {f"promptd, {kind}": promptd(options, model, path) for kind, model in files.items()} | peers
        for timer in peers.values():
            timer()
        seconds: dict[str, list[float]] = {name: [] for name in timers}
        for number in range(options.rounds):
            for name, timer in timers.items():
                seconds[name].append(timer())
            best = min(min(seconds[name]) for name in peers)
            timers = {
                name: it for name, it in timers.items() if name not in peers or min(seconds[name]) < HOPELESS * best
            }
            print(f"Round {number + 1} is done", file=sys.stderr)

    best = min(median(seconds[name]) for name in peers)
    print(f"Seconds for {TOKENS} image tokens on {options.threads} threads, beside llama-cpp-python", end=" ")
    print(f"{llama_cpp.__version__}, and transformers {hf.__version__} on torch {torch.__version__}.\n")
    print("| Engine | Rounds | Median | Speed against the fastest peer |\n|---|--:|--:|--:|")
    for name, times in sorted(seconds.items(), key=lambda item: median(item[1])):
        print(f"| {name} | {len(times)} | {median(times):.2f} | {best / median(times):.2f} |")


if __name__ == "__main__":
    main()
