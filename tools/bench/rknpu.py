"""Models a prefill on the RK3588: the timed double gives the NPU's time, and llvm-mca the CPU's."""

import argparse
import os
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from tools.bench import llvm

LAYERS = 28
BATCH = 256
PROMPTS = (512, 4096)
NPU_CORES = 3
# Four Cortex-A76 cores.
CYCLES_PER_SECOND = 4 * 2.256e9
# The blocks that make up this share of all instructions are modelled. The others count a cycle for each.
MODELLED = 0.995
# Where a basic block starts, and its instructions.
Block = tuple[int, int]


@dataclass(frozen=True)
class Timed:
    seconds: float
    # The time that each core spent in runs.
    busy: list[float]
    copied_bytes: int


@contextmanager
def timed_double(library: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "libdouble.so").symlink_to(Path(library).resolve())
        (folder / "script").write_text("timed")
        yield folder


def time_prefill(options: argparse.Namespace, ways: str) -> dict[int, Timed]:
    """A prompt is the start of a longer one, so one run gives them all."""
    with timed_double(options.double) as folder:
        threads = len(os.sched_getaffinity(0))
        command = [options.native, str(folder), str(LAYERS), str(max(PROMPTS)), str(threads), ways]
        report = subprocess.run(command, check=True, stderr=subprocess.PIPE, text=True).stderr
        journal = (folder / "journal").read_text()
    marks = [(int(at), int(copied)) for at, copied in re.findall(r"^mark\n(\d+) (\d+)", report, re.MULTILINE)]
    runs = [tuple(map(int, run)) for run in re.findall(r"^ran (\d+) (\d+) (\d+)", journal, re.MULTILINE)]

    def prefill(tokens: int) -> Timed:
        (start, _), (end, copied) = marks[0], marks[tokens // BATCH]
        busy = [sum(ns for at, on, ns in runs if on == core and start <= at < end) / 1e9 for core in range(NPU_CORES)]
        return Timed((end - start) / 1e6, busy, copied)

    return {tokens: prefill(tokens) for tokens in PROMPTS}


def count_blocks(options: argparse.Namespace) -> list[Counter[Block]]:
    """For each batch through one layer, how often each basic block of the Arm build ran. The helper runs natively."""
    with timed_double(options.double) as folder:
        emulator = ["qemu-aarch64", "-cpu", "cortex-a76", "-plugin", options.counter]
        command = [*emulator, options.arm, str(folder), "1", str(max(PROMPTS)), "1", "faster", options.native]
        report = subprocess.run(command, check=True, stderr=subprocess.PIPE, text=True).stderr
    batches: list[Counter[Block]] = []
    for text in report.split("mark\n")[1:-1]:
        batches.append(Counter())
        for at, length, count in re.findall(r"^block (\d+) (\d+) (\d+)", text, re.MULTILINE):
            batches[-1][int(at), int(length)] += int(count)
    return batches


def cycles_of(blocks: dict[Block, list[str]], counts: Counter[Block]) -> dict[Block, float]:
    """Each block is modelled as a loop of its own."""
    hottest = sorted(blocks, key=lambda at: -counts[at] * len(blocks[at]))
    running = list(accumulate(counts[at] * len(blocks[at]) for at in hottest))
    hot = [at for at, total in zip(hottest, running, strict=True) if total <= MODELLED * running[-1]]
    # llvm-mca takes a call for 100 cycles, but the callee's blocks are counted here.
    bodies = ([re.sub(r"^(bl|blr|svc)\b.*", "b start", line) for line in blocks[at]] for at in hot)
    modelled = dict(zip(hot, llvm.cycles(bodies, llvm.A76), strict=True))
    return {at: modelled.get(at, len(block)) for at, block in blocks.items()}


def cpu_seconds(options: argparse.Namespace) -> dict[int, float]:
    batches = count_blocks(options)
    counts = sum(batches, Counter[Block]())
    code = dict(llvm.instructions(llvm.disassemble(options.arm)))
    cycles = cycles_of({(at, n): [code[at + 4 * i] for i in range(n)] for at, n in counts}, counts)
    each = [LAYERS * sum(cycles[at] * count for at, count in batch.items()) / CYCLES_PER_SECOND for batch in batches]
    return {tokens: sum(each[: tokens // BATCH]) for tokens in PROMPTS}


def main() -> None:
    parser = argparse.ArgumentParser()
    for internal in ("--native", "--arm", "--double", "--counter"):
        parser.add_argument(internal, required=True)
    options = parser.parse_args()

    timed = {ways: time_prefill(options, ways) for ways in ("plain", "faster")}
    print("| Ways | Tokens | Copied for each token | Prefill | NPU cores busy |\n|---|--:|--:|--:|--:|")
    for ways, prompts in timed.items():
        for tokens, run in prompts.items():
            busy = sum(run.busy) / NPU_CORES
            times = f"{run.seconds:.2f} s | {busy:.2f} s, {busy / run.seconds:.0%}"
            print(f"| {ways} | {tokens:,} | {run.copied_bytes // tokens:,} bytes | {times} |", flush=True)

    print("\n| Tokens | NPU | CPU | Tokens a second, with no overlap |\n|--:|--:|--:|--:|")
    for tokens, cpu in cpu_seconds(options).items():
        npu = max(timed["faster"][tokens].busy)
        print(f"| {tokens:,} | {npu:.2f} s | {cpu:.2f} s | {tokens / (npu + cpu):.0f} |")


if __name__ == "__main__":
    main()
