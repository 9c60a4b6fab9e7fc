"""Times promptd and llama.cpp in pairs, and prints a Markdown table."""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from tools import peer

PROMPT_TOKENS = 512
NEW_TOKENS = 64


@dataclass(frozen=True)
class Pair:
    """Tokens per second of each engine in one round, and what the machine could do at best in that round."""

    ours: float
    theirs: float
    limit: float


def run_json(*command: object) -> Any:
    return json.loads(subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE).stdout)


def layer_weights(metadata: dict[str, str]) -> int:
    """The multiply-adds of one prompt token in the layers' matrices."""

    def size(key: str, default: int = 0) -> int:
        return int(metadata.get(f"{metadata['general.architecture']}.{key}", default))

    width, heads = size("embedding_length"), size("attention.head_count")
    head_width = size("attention.key_length", width // heads)
    attention = 2 * (heads + size("attention.head_count_kv", heads)) * head_width
    return size("block_count") * width * (attention + 3 * size("feed_forward_length"))


def compare(options: argparse.Namespace, model: Path, depth: int) -> None:
    timers = [peer.Timer(model, options.threads, depth, PROMPT_TOKENS, flash) for flash in (False, True)]
    weights = layer_weights(timers[0].engine.metadata)
    prefill: list[Pair] = []
    decode: list[Pair] = []
    for number in range(options.pairs):
        machine = run_json(options.limits, *sorted(os.sched_getaffinity(0)))
        sizes = ["-p", PROMPT_TOKENS, "-n", NEW_TOKENS, "-d", depth, "-t", options.threads, "-r", 1]
        ours = run_json(options.promptd, "bench", model, *sizes, "--json")
        # llama.cpp gets the better of its two kinds of attention, in each test of each round.
        theirs = max(timer.tokens_per_second(NEW_TOKENS, 1) for timer in timers)
        decode.append(Pair(ours["decode_tps"], theirs, machine["bytes_per_second"] / model.stat().st_size))
        theirs = max(timer.tokens_per_second(PROMPT_TOKENS, PROMPT_TOKENS) for timer in timers)
        prefill.append(Pair(ours["prefill_tps"], theirs, machine["multiply_adds_per_second"] / weights))
        print(f"{model.name}, round {number + 1}: {machine} {prefill[-1]} {decode[-1]}", file=sys.stderr)

    for test, pairs in (("prefill", prefill), ("decode", decode)):
        cells = [
            model.stem,
            f"{test} at {depth}" if depth else test,
            ours["isa"],
            f"{median(pair.ours for pair in pairs):.1f}",
            f"{median(pair.theirs for pair in pairs):.1f}",
            f"{median(pair.ours / pair.theirs for pair in pairs):.2f}",
            f"{median(pair.limit for pair in pairs):.1f}",
            f"{median(pair.ours / pair.limit for pair in pairs):.0%}",
            f"{median(pair.theirs / pair.limit for pair in pairs):.0%}",
        ]
        print("| " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/tool compare")
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--threads", type=int, default=2, help="taken from the highest-numbered CPUs")
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--depth", type=int, default=0)
    for internal in ("--promptd", "--limits"):
        parser.add_argument(internal, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--sources", nargs=2, type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()

    cases = [(model, options.depth) for model in options.models]
    if options.sources:
        small, large = options.sources
        wanted = [
            (small, "q8_0", 0),
            (small, "q4_0", 0),
            (small, "q4_k_m", 0),
            (large, "q4_0", 0),
            (large, "q4_0", 4096),
        ]
        cases = [(peer.quantise(source, quant, source.parent), depth) for source, quant, depth in wanted]
    # Both engines get the same CPUs. On the boards, the big cores come last.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.threads :])

    print(
        f"Tokens per second on {options.threads} threads, medians of {options.pairs} pairs, against {peer.VERSION}.\n"
    )
    print("| Model | Test | Kernels | promptd | llama.cpp | Ratio | Limit | promptd's share | llama.cpp's share |")
    print("|---|---|---|--:|--:|--:|--:|--:|--:|")
    for model, depth in cases:
        compare(options, model, depth)


if __name__ == "__main__":
    main()
