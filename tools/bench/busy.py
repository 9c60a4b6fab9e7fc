"""Two threads while another program spins on one of their cores, against one thread on the free core."""

import json
import os
import subprocess
import sys
from statistics import median

PAIRS = 5
TESTS = ("prefill", "decode")


def bench(promptd: str, model: str, cpus: set[int]) -> list[float]:
    command = [promptd, "bench", model, "-p", "128", "-n", "32", "-t", str(len(cpus)), "-r", "1", "--json"]
    report = json.loads(subprocess.check_output(command, preexec_fn=lambda: os.sched_setaffinity(0, cpus)))
    return [report[f"{test}_tps"] for test in TESTS]


def main(promptd: str, model: str) -> None:
    cpus = sorted(os.sched_getaffinity(0))[-2:]
    print("| Busy core | Test | One thread | Two threads | Ratio |\n|---|---|--:|--:|--:|")
    for name, busy in zip(("first", "second"), cpus, strict=True):
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                os.sched_setaffinity(other.pid, {busy})
                rounds = [[bench(promptd, model, own) for own in (set(cpus) - {busy}, set(cpus))] for _ in range(PAIRS)]
            finally:
                other.kill()
        for index, test in enumerate(TESTS):
            pairs = [(one[index], two[index]) for one, two in rounds]
            one, two = (median(column) for column in zip(*pairs, strict=True))
            print(f"| {name} | {test} | {one:.1f} | {two:.1f} | {median(two / one for one, two in pairs):.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
