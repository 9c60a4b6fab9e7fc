"""A daemon with two models on one server, of which only one has a fallback, and its callers."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tools.servers.programs import MODEL, Program, wait_for
from tools.serving import Ask, Fields, configure, daemon, over_dbus, over_mqtt

WITH_FALLBACK = "backed"
ALONE = "alone"
STREAM_TOPIC = "promptd/measure/stream"


@dataclass
class Site:
    promptd: str
    model: str
    scratch: Path
    broker_port: str
    bus: str


@dataclass
class Rig:
    site: Site
    config: Path
    server: Program
    transports: dict[str, Ask]

    def ask(self, request: Fields) -> Fields:
        return self.transports["MQTT"](request)

    def interrupt(self, request: Fields, act: Callable[[], None]) -> tuple[str, Fields]:
        """Streams a reply, and calls `act` at its third chunk. Returns the chunks' text and the final message."""
        chunks: list[str] = []

        def on_chunk(text: str) -> None:
            chunks.append(text)
            if len(chunks) == 3:
                act()

        ask = over_mqtt(self.site.broker_port, allow_errors=True, on_chunk=on_chunk, topic=STREAM_TOPIC)
        reply = ask(request | {"stream": True, "reply_to": STREAM_TOPIC})
        return "".join(chunks), reply

    def models(self) -> list[Fields]:
        command = [self.site.promptd, "--config", str(self.config), "status", "--json"]
        models: list[Fields] = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["models"]
        return models

    def wait_until(self, what: str, is_so: Callable[[Fields], bool]) -> float:
        """For both models. Returns the seconds that it took."""
        start = time.monotonic()
        try:
            wait_for(what, lambda: all(map(is_so, self.models())))
        except TimeoutError as error:
            raise TimeoutError(f"{error}: {self.models()}") from None
        return time.monotonic() - start

    def wait_until_ready(self) -> float:
        return self.wait_until("the server", lambda model: model["state"] == "ready")


@contextmanager
def rig(site: Site, server: Program) -> Iterator[Rig]:
    keys = f'url = "http://127.0.0.1:{server.port}/v1"\nremote_model = "{MODEL}"\n'
    tables = f'[[model]]\nname = "{WITH_FALLBACK}"\n{keys}fallback = {json.dumps(site.model)}\n'
    tables += f'[[model]]\nname = "{ALONE}"\n{keys}[dbus]\nbus = {json.dumps(site.bus)}'
    config = configure(str(site.scratch), site.broker_port, tables)
    with daemon(site.promptd, config):
        transports = {"MQTT": over_mqtt(site.broker_port, allow_errors=True), "D-Bus": over_dbus(site.bus)}
        running = Rig(site, config, server, transports)
        running.wait_until_ready()
        yield running
