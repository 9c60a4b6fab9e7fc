"""Runs the daemon for a measurement, and asks it over MQTT or D-Bus."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jeepney import DBusAddress, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg
from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion

PATIENCE_SECONDS = 600
REPLY_TOPIC = "promptd/measure/reply"

Fields = dict[str, Any]
# Sends a request, and returns its final message.
Ask = Callable[[Fields], Fields]


def configure(scratch: str, port: str, more: str) -> Path:
    config = Path(scratch, "promptd.toml")
    config.write_text(
        f"state_dir = {json.dumps(scratch)}\nruntime_dir = {json.dumps(scratch)}\n{more}\n"
        f'[mqtt]\nurl = "mqtt://127.0.0.1:{port}"\nnode = "measure"\n'
    )
    return config


@contextmanager
def daemon(promptd: str, config: Path, prefix: Sequence[str] = ()) -> Iterator[tuple[int, float]]:
    """Runs the daemon, under a `prefix` such as taskset, and yields its pid and the seconds until it was ready."""
    command = [promptd, "--config", str(config)]
    start = time.perf_counter()
    with subprocess.Popen([*prefix, *command, "serve"], stderr=subprocess.DEVNULL) as process:
        try:
            wait = [*command, "status", "--wait-ready", str(PATIENCE_SECONDS)]
            subprocess.run(wait, stdout=subprocess.DEVNULL, check=True)
            yield process.pid, time.perf_counter() - start
        finally:
            process.terminate()


def over_mqtt(
    port: str, allow_errors: bool = False, on_chunk: Callable[[str], None] = lambda _: None, topic: str = REPLY_TOPIC
) -> Ask:
    replies: list[Fields] = []

    def receive(fields: Fields) -> None:
        if fields.get("done"):
            replies.append(fields)
        else:
            on_chunk(fields["text"])

    client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
    client.on_message = lambda _client, _data, message: receive(json.loads(message.payload))
    client.on_socket_open = lambda _client, _data, sock: sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[attr-defined]
    client.connect("127.0.0.1", int(port), keepalive=PATIENCE_SECONDS)
    client.subscribe(topic, qos=1)

    def ask(request: Fields) -> Fields:
        client.publish("promptd/measure/request", json.dumps(request), qos=1)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not replies:
            if client.loop() or time.monotonic() > deadline:
                sys.exit("no reply over MQTT")
        reply = replies.pop()
        if "error" in reply and not allow_errors:
            sys.exit(reply["message"])
        return reply

    return ask


def over_dbus(address: str) -> Ask:
    connection = open_dbus_connection(address)
    target = DBusAddress("/org/promptd/Daemon1", "org.promptd.Daemon1", "org.promptd.Daemon1")

    def variant(value: object) -> tuple[str, object]:
        return ("x", value) if isinstance(value, int) else ("s", value if isinstance(value, str) else json.dumps(value))

    def ask(request: Fields) -> Fields:
        options = {name: variant(value) for name, value in request.items() if name != "prompt"}
        call = new_method_call(target, "Ask", "sa{sv}", (request.get("prompt", ""), options))
        text, details = unwrap_msg(connection.send_and_get_reply(call, timeout=PATIENCE_SECONDS))
        return {name: value for name, (_signature, value) in details.items()} | {"text": text}

    return ask
