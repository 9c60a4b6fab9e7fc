"""Continuous batching and preemption, as callers of the daemon see them."""

import argparse
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from tools.serving import Fields, daemon

CALLERS = 4
NEW_TOKENS = 64
LONG_PROMPT_TOKENS = 4000
ROUNDS = 5
PAIRS = 15
TOPICS = ["a lighthouse keeper", "a lost robot", "two rival bakers", "the last train of the night"]
# Each is one token in the usual vocabularies.
WORDS = ["door", "light", "window", "table", "garden", "river", "stone", "paper", "green", "small", "open", "under"]


@dataclass(frozen=True)
class Answer:
    final: Fields
    # All on one clock.
    asked: float
    chunks: list[float]
    ended: float


def ask(folder: Path, request: Fields, stop: threading.Event | None = None) -> Answer:
    """Streams over the control socket. Once `stop` is set it hangs up, and the answer has no final message."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(folder / "control.sock"))
        asked = time.perf_counter()
        chunks: list[float] = []
        connection.sendall(f"ask {json.dumps({**request, 'stream': True})}\n".encode())
        for line in connection.makefile("rb"):
            message = json.loads(line)
            if "error" in message:
                sys.exit(message["message"])
            if message["done"]:
                return Answer(message, asked, chunks, time.perf_counter())
            chunks.append(time.perf_counter())
            if stop and stop.is_set():
                break
    return Answer({}, asked, chunks, time.perf_counter())


@contextmanager
def serving(promptd: Path, model: Path) -> Iterator[Path]:
    """Yields the folder of a daemon whose settings are the defaults, but for greedy sampling."""
    with TemporaryDirectory() as folder:
        config = Path(folder, "promptd.toml")
        table = f'[[model]]\nname = "chat"\npath = {json.dumps(str(model.resolve()))}\ntemperature = 0\n'
        config.write_text(f'state_dir = "."\nruntime_dir = "."\nprompt_cache_mb = 0\n{table}')
        with daemon(str(promptd), config):
            ask(Path(folder), story(0, 4))
            yield Path(folder)


def story(number: int, tokens: int = NEW_TOKENS) -> Fields:
    return {"prompt": f"Tell a long story about {TOPICS[number % len(TOPICS)]}.", "max_tokens": tokens}


def cold_prompt(tokens: int) -> Fields:
    return {"prompt": " ".join(random.choices(WORDS, k=tokens)), "max_tokens": 1}


def decode_rate(answers: list[Answer]) -> float:
    """The tokens after each first, over the time from the earliest first token to the last of all."""
    tokens = sum(int(answer.final["completion_tokens"]) - 1 for answer in answers)
    return tokens / (max(answer.ended for answer in answers) - min(answer.chunks[0] for answer in answers))


def peer_rate(options: argparse.Namespace, prompt_tokens: int) -> float:
    """llama.cpp gets the better of its two kinds of attention."""

    def rate(flash_attention: str) -> float:
        sizes = ["-c", 1024, "-npp", prompt_tokens, "-ntg", NEW_TOKENS, "-npl", CALLERS, "-t", options.threads]
        command = [options.peer, "-m", options.model, *sizes, "-fa", flash_attention, "--output-format", "jsonl"]
        output = subprocess.run([str(word) for word in command], check=True, capture_output=True, text=True)
        row = next(line for line in (output.stdout + output.stderr).splitlines() if '"speed_tg"' in line)
        return float(json.loads(row[row.index("{") :])["speed_tg"])

    return max(rate("on"), rate("off"))


def throughput(options: argparse.Namespace) -> None:
    rounds: list[tuple[float, float, float]] = []
    with serving(options.promptd, options.model) as folder, ThreadPoolExecutor(CALLERS) as callers:
        for number in range(ROUNDS):
            alone = ask(folder, story(number))
            together = list(callers.map(lambda caller: ask(folder, story(caller)), range(CALLERS)))
            if together[number % CALLERS].final["text"] != alone.final["text"]:
                sys.exit("company changed an answer")
            theirs = peer_rate(options, alone.final["prompt_tokens"]) if options.peer else float("nan")
            rounds.append((decode_rate([alone]), decode_rate(together), theirs))
    one, several, theirs = (median(column) for column in zip(*rounds, strict=True))
    row(f"{CALLERS} callers over one", f"{several:.1f} and {one:.1f} tokens/s", [b / a for a, b, _ in rounds])
    if options.peer:
        ratios = [ours / peer for _, ours, peer in rounds]
        row(f"{CALLERS} callers over llama.cpp's {CALLERS}", f"{several:.1f} and {theirs:.1f} tokens/s", ratios)


def lone_caller(options: argparse.Namespace) -> None:
    if not options.before:
        return
    pairs: list[list[tuple[float, float]]] = []
    with serving(options.promptd, options.model) as ours, serving(options.before, options.model) as theirs:
        for number in range(PAIRS):
            prompt, rates = cold_prompt(128), {}
            for folder in (ours, theirs) if number % 2 else (theirs, ours):
                read = ask(folder, prompt)
                prefill = (read.final["prompt_tokens"] - read.final["cached_tokens"]) / (read.ended - read.asked)
                rates[folder] = (decode_rate([ask(folder, story(number))]), prefill)
            pairs.append(list(zip(rates[ours], rates[theirs], strict=True)))
    for test, results in zip(("decoding", "prefill"), zip(*pairs, strict=True), strict=True):
        now, before = (median(column) for column in zip(*results, strict=True))
        row(f"One caller's {test}, over --before", f"{now:.1f} and {before:.1f} tokens/s", [a / b for a, b in results])


@contextmanager
def streams(folder: Path, count: int) -> Iterator[list[Answer]]:
    """Keeps `count` streams going. Their answers are in the list afterwards."""
    stop = threading.Event()
    answers: list[Answer] = []

    def keep_going(number: int) -> None:
        while not stop.is_set():
            answers.append(ask(folder, story(number, 1000), stop))

    with ThreadPoolExecutor(count) as callers:
        running = [callers.submit(keep_going, number) for number in range(count)]
        try:
            time.sleep(3)
            yield answers
        finally:
            stop.set()
        for caller in running:
            caller.result()


def urgent_request(options: argparse.Namespace) -> None:
    distances = itertools.count(10)

    def seconds(folder: Path) -> float:
        answer = ask(folder, {"prompt": f"Stop within {next(distances)} cm!", "priority": 100, "max_tokens": 8})
        return answer.ended - answer.asked

    with serving(options.promptd, options.model) as folder, ThreadPoolExecutor(1) as reader:
        idle = median(seconds(folder) for _ in range(ROUNDS))
        busy = []
        with streams(folder, CALLERS - 1):
            reading = reader.submit(ask, folder, cold_prompt(LONG_PROMPT_TOKENS))
            while not wait([reading], timeout=3).done:
                busy.append(seconds(folder))
            reading.result()
    what = "An urgent request, with every slot busy and a long prompt being read, over its time when idle"
    row(what, f"{median(busy):.2f} and {idle:.2f} s", [seconds / idle for seconds in busy])


def longest_gap(options: argparse.Namespace) -> None:
    with serving(options.promptd, options.model) as folder, streams(folder, 1) as answers:
        read = ask(folder, cold_prompt(LONG_PROMPT_TOKENS))
    spans = [span for answer in answers for span in itertools.pairwise(answer.chunks)]
    gaps = [end - start for start, end in spans if end > read.asked and start < read.ended]
    measured = f"{read.final['prompt_tokens']} tokens in {read.ended - read.asked:.0f} s"
    row("Seconds between a stream's chunks while a long prompt is read", measured, gaps)


def row(what: str, measured: str, results: list[float]) -> None:
    span = f"{min(results):.2f} to {max(results):.2f}"
    print(f"| {what} | {measured} | {median(results):.2f} | {span} | {len(results)} |")


TESTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "throughput": throughput,
    "alone": lone_caller,
    "urgent": urgent_request,
    "gap": longest_gap,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/tool batching")
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=2, help="taken from the highest-numbered CPUs")
    parser.add_argument("--peer", type=Path, help="llama.cpp's llama-batched-bench, compiled for this machine")
    parser.add_argument("--before", type=Path, help="another build of promptd, to compare one caller's speed with")
    parser.add_argument("--only", nargs="+", choices=TESTS, default=list(TESTS))
    parser.add_argument("--promptd", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.threads :])
    random.seed(0)
    print("| What | Measured | Median | Range | Samples |\n|---|---|--:|--:|--:|")
    for name in options.only:
        TESTS[name](options)


if __name__ == "__main__":
    main()
