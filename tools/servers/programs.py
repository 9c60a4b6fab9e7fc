"""Starts, freezes and kills llama.cpp's server, its RPC workers and Ollama, all on loopback."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

PATIENCE_SECONDS = 120
CONTEXT = 1024
MODEL = "small"

# SmolLM2's own template has no place for tools. These two are ChatML with calls in the usual tags.
JINJA = """{% if tools %}<|im_start|>system
You can call these tools:
{% for tool in tools %}{{ tool.function | tojson }}
{% endfor %}<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
GO_TEMPLATE = """{{ if .Tools }}<|im_start|>system
You can call these tools:
{{ range .Tools }}{{ .Function }}
{{ end }}<|im_end|>
{{ end }}{{ range $index, $_ := .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}{{ if gt (len (slice $.Messages $index)) 1 }}<|im_end|>
{{ else if ne .Role "assistant" }}<|im_end|>
<|im_start|>assistant
{{ end }}{{ end }}"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(what: str, is_so: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)


@dataclass
class Program:
    """It has a process group of its own, so that a signal also reaches Ollama's runner."""

    command: list[str]
    port: int
    log: Path
    environment: dict[str, str] = field(default_factory=dict)
    process: subprocess.Popen[bytes] | None = None

    def start(self, *more: str) -> None:
        self.kill()
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.command, *more],
                stdout=log,
                stderr=log,
                env=os.environ | self.environment,
                start_new_session=True,
            )
        wait_for(f"{self.command[0]} to listen", self.is_listening)

    def is_listening(self) -> bool:
        if self.process is None or self.process.poll() is not None:
            raise ChildProcessError(self.log.read_text(errors="replace")[-2000:])
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def signal(self, number: signal.Signals) -> None:
        if self.process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        if self.process is not None:
            self.process.wait()
        self.process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


def llama_server(program: str, model: str, scratch: Path, *more: str) -> Program:
    template = scratch / "tools.jinja"
    template.write_text(JINJA)
    port = free_port()
    command = [program, "--model", model, "--alias", MODEL, "--port", str(port), "--ctx-size", str(CONTEXT)]
    command += ["--threads", "1", "--chat-template-file", str(template), *more]
    return Program(command, port, scratch / f"llama-server-{port}.log")


def rpc_worker(program: str, scratch: Path) -> Program:
    port = free_port()
    return Program(
        [program, "--port", str(port), "--threads", "1", "--device", "CPU"], port, scratch / f"rpc-{port}.log"
    )


def ollama(program: str, scratch: Path) -> Program:
    port = free_port()
    environment = {"HOME": str(scratch), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    environment |= {"OLLAMA_MODELS": str(scratch / "ollama"), "OLLAMA_CONTEXT_LENGTH": str(CONTEXT)}
    return Program([program, "serve"], port, scratch / "ollama.log", environment)


def import_into(server: Program, model: str, scratch: Path) -> None:
    """Gives a running Ollama the model."""
    modelfile = scratch / "Modelfile"
    modelfile.write_text(f'FROM {Path(model).resolve()}\nPARAMETER num_thread 1\nTEMPLATE """{GO_TEMPLATE}"""\n')
    create = [server.command[0], "create", MODEL, "--file", str(modelfile)]
    subprocess.run(create, env=os.environ | server.environment, capture_output=True, check=True)
