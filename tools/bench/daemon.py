"""The daemon's own cost."""

import json
import os
import statistics
import sys
import time
from pathlib import Path

from tools.serving import Ask, configure, daemon, over_dbus, over_mqtt

CONTEXT = 1024
STARTS = 5
IDLE_SECONDS = 20
REQUESTS = 100


def added_time(ask: Ask) -> str:
    """The caller's round trip, less the daemon's own time from receipt to the token, which is in whole milliseconds."""
    added = []
    for _ in range(REQUESTS):
        start = time.perf_counter()
        reply = ask({"prompt": "Hello", "max_tokens": 1})
        added.append((time.perf_counter() - start) * 1000 - reply["ttft_ms"])
    return f"median {statistics.median(added):.2f} ms, 95th percentile {statistics.quantiles(added, n=20)[-1]:.2f} ms"


def cpu_seconds(pid: int) -> float:
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system = after_name[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def anonymous_mb(pid: int) -> float:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["RssAnon"].split()[0]) * 1024 / 1e6


def fill_context(ask: Ask) -> int:
    """Sends as long a prompt as leaves room for a few tokens, and returns its length."""

    def length(words: int) -> int:
        return int(ask({"prompt": "a" + " a" * words, "max_tokens": 1})["prompt_tokens"])

    one, two = length(1), length(2)
    return length((CONTEXT - 4 - one) // (two - one))


def main(promptd: str, model: str, scratch: str, port: str, bus: str) -> None:
    table = f'[[model]]\nname = "chat"\npath = {json.dumps(model)}\ncontext = {CONTEXT}\n'
    config = configure(scratch, port, f"{table}[dbus]\nbus = {json.dumps(bus)}")
    starts = []
    for _ in range(1 + STARTS):
        with daemon(promptd, config) as (_pid, seconds):
            starts.append(seconds)
    # The first start only brings the model into the page cache.
    print(f"Start to ready: median {statistics.median(starts[1:]):.3f} s of {STARTS}", flush=True)

    with daemon(promptd, config) as (pid, _seconds):
        mqtt = over_mqtt(port)
        print(f"Anonymous memory when ready: {anonymous_mb(pid):.0f} MB")
        print(f"Time added by MQTT: {added_time(mqtt)}")
        print(f"Time added by D-Bus: {added_time(over_dbus(bus))}")
        tokens = fill_context(mqtt)
        print(f"Anonymous memory with {tokens} of {CONTEXT} slots full: {anonymous_mb(pid):.0f} MB", flush=True)
        before = cpu_seconds(pid)
        time.sleep(IDLE_SECONDS)
        print(f"Idle: {(cpu_seconds(pid) - before) / IDLE_SECONDS:.2%} of a core over {IDLE_SECONDS} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
