"""The measurements of scripts/measure, which starts the broker and the bus that they need."""

import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jeepney import DBusAddress, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg
from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion

CONTEXT = 1024
STARTS = 5
IDLE_SECONDS = 20
REQUESTS = 100
PATIENCE_SECONDS = 600

# Sends a prompt, asking for one token, and returns the final message's fields.
Ask = Callable[[str], dict[str, Any]]


@contextmanager
def daemon(promptd: str, config: Path) -> Iterator[tuple[int, float]]:
    """Runs the daemon, and yields its pid and the seconds until `status --wait-ready` returned."""
    command = [promptd, "--config", str(config)]
    start = time.perf_counter()
    with subprocess.Popen([*command, "serve"], stderr=subprocess.DEVNULL) as process:
        try:
            wait = [*command, "status", "--wait-ready", str(PATIENCE_SECONDS)]
            subprocess.run(wait, stdout=subprocess.DEVNULL, check=True)
            yield process.pid, time.perf_counter() - start
        finally:
            process.terminate()


def over_mqtt(port: int) -> Ask:
    replies: list[bytes | bytearray] = []
    client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
    client.on_message = lambda _client, _data, message: replies.append(message.payload)
    client.on_socket_open = lambda _client, _data, sock: sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[attr-defined]
    client.connect("127.0.0.1", port, keepalive=PATIENCE_SECONDS)
    client.subscribe("promptd/measure/reply", qos=1)

    def ask(prompt: str) -> dict[str, Any]:
        client.publish("promptd/measure/request", json.dumps({"prompt": prompt, "max_tokens": 1}), qos=1)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not replies:
            if client.loop() or time.monotonic() > deadline:
                sys.exit("no reply over MQTT")
        reply: dict[str, Any] = json.loads(replies.pop())
        if "error" in reply:
            sys.exit(reply["message"])
        return reply

    return ask


def over_dbus(address: str) -> Ask:
    connection = open_dbus_connection(address)
    target = DBusAddress("/org/promptd/Daemon1", "org.promptd.Daemon1", "org.promptd.Daemon1")

    def ask(prompt: str) -> dict[str, Any]:
        call = new_method_call(target, "Ask", "sa{sv}", (prompt, {"max_tokens": ("u", 1)}))
        _text, details = unwrap_msg(connection.send_and_get_reply(call, timeout=PATIENCE_SECONDS))
        return {name: value for name, (_signature, value) in details.items()}

    return ask


def added_time(ask: Ask) -> str:
    """The caller's round trip, less the daemon's own time from receipt to the token, which is in whole milliseconds."""
    added = []
    for _ in range(REQUESTS):
        start = time.perf_counter()
        reply = ask("Hello")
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
    one, two = (ask("a" + " a" * words)["prompt_tokens"] for words in (1, 2))
    return int(ask("a" + " a" * ((CONTEXT - 4 - one) // (two - one)))["prompt_tokens"])


def main(promptd: str, model: str, scratch: str, port: str, bus: str) -> None:
    config = Path(scratch, "promptd.toml")
    config.write_text(
        f"state_dir = {json.dumps(scratch)}\nruntime_dir = {json.dumps(scratch)}\n"
        f'[[model]]\nname = "chat"\npath = {json.dumps(model)}\ncontext = {CONTEXT}\n'
        f'[mqtt]\nurl = "mqtt://127.0.0.1:{port}"\nnode = "measure"\n[dbus]\nbus = {json.dumps(bus)}\n'
    )
    starts = []
    for _ in range(1 + STARTS):
        with daemon(promptd, config) as (_pid, seconds):
            starts.append(seconds)
    # The first start only brings the model into the page cache.
    print(f"Start to ready: median {statistics.median(starts[1:]):.3f} s of {STARTS}", flush=True)

    with daemon(promptd, config) as (pid, _seconds):
        mqtt = over_mqtt(int(port))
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
