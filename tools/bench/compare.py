"""Times promptd and other engines in turn, and prints a Markdown table."""

import argparse
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from gguf import GGUFReader

PROMPT_TOKENS = 512
NEW_TOKENS = 64


@dataclass(frozen=True)
class Speeds:
    """Tokens per second."""

    prefill: float
    decode: float


# Times one engine once, in each of the settings that it is given the better of.
Peer = Callable[[], list[Speeds]]


def run_json(*command: object) -> Any:
    return json.loads(subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE).stdout)


def layer_weights(model: Path) -> int:
    """The multiply-adds of one prompt token in the layers' matrices."""
    tensors = GGUFReader(model).tensors
    return sum(
        int(tensor.n_elements) for tensor in tensors if tensor.name.startswith("blk.") and len(tensor.shape) == 2
    )


def llama_bench(command: str, model: Path, threads: int, depth: int) -> Peer:
    sizes = ["-p", PROMPT_TOKENS, "-n", NEW_TOKENS, "-t", threads, "-r", 1] + (["-d", depth] if depth else [])

    def time() -> list[Speeds]:
        tests = run_json(*shlex.split(command), "-m", model, *sizes, "-o", "json")
        prefill, decode = (max(test["avg_ts"] for test in tests if test[size]) for size in ("n_prompt", "n_gen"))
        return [Speeds(prefill, decode)]

    return time


def llama_cpp(model: Path, threads: int, depth: int) -> Peer:
    # It takes long to install, so nothing else here needs it.
    from tools import peer

    timers = [peer.Timer(model, threads, depth, PROMPT_TOKENS, flash) for flash in (False, True)]
    return lambda: [
        Speeds(timer.tokens_per_second(PROMPT_TOKENS, PROMPT_TOKENS), timer.tokens_per_second(NEW_TOKENS, 1))
        for timer in timers
    ]


def compare(options: argparse.Namespace, model: Path, depth: int) -> None:
    peers = [llama_bench(command, model, options.threads, depth) for command in options.peer]
    peers = peers or [llama_cpp(model, options.threads, depth)]
    weights = layer_weights(model)
    # promptd's speed, the fastest peer's and the machine's limit, for each round.
    rounds: list[tuple[Speeds, Speeds, Speeds]] = []
    for number in range(options.pairs):
        machine = run_json(options.limits, *sorted(os.sched_getaffinity(0)))
        limit = Speeds(
            machine["multiply_adds_per_second"] / weights, machine["bytes_per_second"] / model.stat().st_size
        )
        sizes = ["-p", PROMPT_TOKENS, "-n", NEW_TOKENS, "-d", depth, "-t", options.threads, "-r", 1]
        report = run_json(options.promptd, "bench", model, *sizes, "--json")
        timed = [speeds for peer in peers for speeds in peer()]
        best = Speeds(max(speeds.prefill for speeds in timed), max(speeds.decode for speeds in timed))
        rounds.append((Speeds(report["prefill_tps"], report["decode_tps"]), best, limit))
        print(f"{model.name}, round {number + 1}: {machine} {rounds[-1][0]} against {timed}", file=sys.stderr)

    for test in ("prefill", "decode"):
        rows = [[getattr(speeds, test) for speeds in round] for round in rounds]
        cells = [
            model.stem,
            f"{test} at {depth}" if depth else test,
            report["isa"],
            f"{median(ours for ours, _, _ in rows):.1f}",
            f"{median(theirs for _, theirs, _ in rows):.1f}",
            f"{median(ours / theirs for ours, theirs, _ in rows):.2f}",
            f"{median(limit for _, _, limit in rows):.1f}",
            f"{median(ours / limit for ours, _, limit in rows):.0%}",
            f"{median(theirs / limit for _, theirs, limit in rows):.0%}",
        ]
        print("| " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/tool compare")
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--threads", type=int, default=2, help="taken from the highest-numbered CPUs")
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--depth", type=int, default=0)
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        metavar="COMMAND",
        help="the path of an engine's llama-bench, with any settings to try, as in 'ik/llama-bench -rtr 1'; "
        "it may be repeated, and the fastest in each test counts (default: llama.cpp, compiled here)",
    )
    for internal in ("--promptd", "--limits"):
        parser.add_argument(internal, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--sources", nargs=2, type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()

    cases = [(model, options.depth) for model in options.models]
    if options.sources:
        from tools.peer import quantise

        small, large = options.sources
        wanted = [
            (small, "q8_0", 0),
            (small, "q4_0", 0),
            (small, "q4_k_m", 0),
            (large, "q4_0", 0),
            (large, "q4_0", 4096),
        ]
        cases = [(quantise(source, quant, source.parent), depth) for source, quant, depth in wanted]
    # All engines get the same CPUs. On the boards, the big cores come last.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.threads :])

    peers = " and ".join(options.peer) or "llama.cpp"
    print(f"Tokens per second on {options.threads} threads, medians of {options.pairs} pairs, against {peers}.\n")
    print("| Model | Test | Kernels | promptd | Peer | Ratio | Limit | promptd's share | Peer's share |")
    print("|---|---|---|--:|--:|--:|--:|--:|--:|")
    for model, depth in cases:
        compare(options, model, depth)


if __name__ == "__main__":
    main()
