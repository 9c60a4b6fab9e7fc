"""Asks real servers through the daemon, times what that adds, and takes them away in each way."""

import argparse
import http.client
import json
import signal
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tools.servers import programs
from tools.servers.programs import CONTEXT, MODEL, Program
from tools.servers.rig import ALONE, WITH_FALLBACK, Rig, Site, rig
from tools.serving import Fields

ROUNDS = 100
MOST_ADDED_MS = 5
CAPITAL = {"prompt": "What is the capital of France?", "temperature": 0, "max_tokens": 12}
STORY = {"prompt": "Tell me a long story about a robot.", "temperature": 0, "max_tokens": 80}
LEVEL = {"type": "object", "properties": {"level": {"type": "integer", "maximum": 100}}, "required": ["level"]}
LAMP = {"name": "set_lamp", "description": "Sets the lamp's level.", "parameters": LEVEL}


failures: list[str] = []


def expect(is_so: object, what: str, evidence: object) -> None:
    if not is_so:
        failures.append(what)
    print(f"  {what}" if is_so else f"  FAILED: {what}: {evidence}", flush=True)


def call_request(level: int) -> Fields:
    """With examples, which a small model needs."""
    messages: list[Fields] = []
    for example in (20, 75):
        call = {"name": LAMP["name"], "arguments": {"level": example}}
        messages += [{"role": "user", "content": f"Set the lamp to {example}."}]
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "done"}]
    messages += [{"role": "user", "content": f"Set the lamp to {level}."}]
    return {"messages": messages, "tools": [LAMP], "tool_choice": "required"}


def schema_request(level: int) -> Fields:
    messages: list[Fields] = []
    for example in (20, 75):
        messages += [{"role": "user", "content": f"The level is {example}."}]
        messages += [{"role": "assistant", "content": json.dumps({"level": example})}]
    messages += [{"role": "user", "content": f"The level is {level}."}]
    return {"messages": messages, "schema": LEVEL, "max_tokens": 40}


def decoded(value: object) -> object:
    """D-Bus gives lists as JSON."""
    return json.loads(value) if isinstance(value, str) else value


def answers(rig: Rig) -> None:
    for name, ask in rig.transports.items():
        reply = ask(CAPITAL | {"model": ALONE})
        expect("Paris" in reply.get("text", "") and reply["device"] == "remote", f"{name}: chat", reply)
        reply = ask(call_request(40) | {"model": ALONE})
        calls = decoded(reply.get("tool_calls", []))
        is_right = isinstance(calls, list) and [call["arguments"] for call in calls] == [{"level": 40}]
        expect(is_right, f"{name}: a tool call{' at the second try' if 'confidence' in reply else ''}", reply)
        reply = ask(schema_request(40) | {"model": ALONE})
        is_right = decoded(reply.get("text")) == {"level": 40}
        expect(is_right, f"{name}: a schema, with a confidence of {reply.get('confidence')}", reply)
    for request in (call_request(150), schema_request(150)):
        reply = rig.ask(request | {"model": ALONE})
        expect(reply.get("error") == "out_of_range" and "150" in reply["message"], "150 is out_of_range", reply)
    begun = [{"role": "user", "content": CAPITAL["prompt"]}, {"role": "assistant", "content": "Its capital is"}]
    reply = rig.ask({"model": ALONE, "messages": begun, "temperature": 0, "max_tokens": 4})
    expect(reply.get("text", "").startswith(" Paris"), "an answer that the caller began is continued", reply)


def long_prompts(rig: Rig) -> None:
    expect(rig.models()[1]["context"] == CONTEXT, "the status has the server's context", rig.models())
    filler = " ".join(map(str, range(CONTEXT // 2)))
    reply = rig.ask({"model": ALONE, "prompt": filler, "max_tokens": 1})
    expect(reply.get("error") == "context_overflow", "a prompt past it is context_overflow", reply)
    old = [{"role": "user", "content": filler}, {"role": "assistant", "content": "Yes."}]
    messages = [*old, {"role": "user", "content": CAPITAL["prompt"]}]
    reply = rig.ask({"model": ALONE, "messages": messages, "temperature": 0, "max_tokens": 12})
    expect("Paris" in reply.get("text", ""), f"old turns go; dropped_turns is {reply.get('dropped_turns')}", reply)


def added_time(rig: Rig) -> None:
    """Round trips of one token through the daemon and straight to the server, in turns."""
    body = {"model": MODEL, "stream": True, "max_tokens": 1, "temperature": 0}
    payload = json.dumps(body | {"messages": [{"role": "user", "content": "Hello"}]}).encode()

    def direct() -> None:
        connection = http.client.HTTPConnection("127.0.0.1", rig.server.port)
        connection.request("POST", "/v1/chat/completions", payload, {"Content-Type": "application/json"})
        connection.getresponse().read()
        connection.close()

    def milliseconds(act: Callable[[], object]) -> float:
        start = time.perf_counter()
        act()
        return (time.perf_counter() - start) * 1000

    for name, ask in rig.transports.items():
        relayed = partial(ask, {"model": ALONE, "prompt": "Hello", "max_tokens": 1, "temperature": 0})
        pairs = [(milliseconds(relayed), milliseconds(direct)) for _ in range(ROUNDS)]
        added = statistics.median(through - straight for through, straight in pairs)
        own = statistics.median(straight for _, straight in pairs)
        expect(added < MOST_ADDED_MS, f"{name}: adds {added:.1f} ms to the server's {own:.1f} ms", pairs)


def while_away(rig: Rig, how: str) -> None:
    start = time.monotonic()
    reply = rig.ask(CAPITAL | {"model": WITH_FALLBACK})
    is_right = "Paris" in reply.get("text", "") and reply["fallback"] and reply["device"] == "cpu"
    expect(is_right, f"{how}: the fallback answers, in {time.monotonic() - start:.1f} s", reply)
    reply = rig.ask(CAPITAL | {"model": ALONE})
    expect(reply.get("error") == "unavailable", f"{how}: without one, {reply.get('message')}", reply)
    start = time.monotonic()
    reply = rig.ask(CAPITAL | {"model": ALONE})
    expect(reply.get("error") == "unavailable", f"{how}: the next takes {time.monotonic() - start:.3f} s", reply)


def comes_back(rig: Rig, revive: Callable[[], None]) -> None:
    revive()
    seconds = rig.wait_until_ready()
    replies = [rig.ask(CAPITAL | {"model": model}) for model in (WITH_FALLBACK, ALONE)]
    is_back = all("Paris" in reply.get("text", "") and not reply["fallback"] for reply in replies)
    expect(is_back, f"it is used again after {seconds:.1f} s", replies)


def in_mid_reply(rig: Rig, how: str, act: Callable[[], None], revive: Callable[[], None]) -> None:
    sent, reply = rig.interrupt(STORY | {"model": WITH_FALLBACK}, act)
    is_continued = reply.get("text") == sent and reply["fallback"] and reply["device"] == "remote"
    expect(is_continued, f"{how} in a reply: the fallback goes on from the text", (sent, reply))
    while_away(rig, how)
    comes_back(rig, revive)
    _, reply = rig.interrupt(STORY | {"model": ALONE}, act)
    expect(reply.get("error") == "unavailable", f"{how} in a reply: without a fallback it is unavailable", reply)
    comes_back(rig, revive)


def outages(rig: Rig) -> None:
    server = rig.server
    server.kill()
    while_away(rig, "killed")
    comes_back(rig, server.start)
    in_mid_reply(rig, "killed", server.kill, server.start)
    freeze, thaw = partial(server.signal, signal.SIGSTOP), partial(server.signal, signal.SIGCONT)
    freeze()
    while_away(rig, "frozen")
    comes_back(rig, thaw)
    in_mid_reply(rig, "frozen", freeze, thaw)


def unfit(rig: Rig, embedding_model: str) -> None:
    for cause, more in [
        ("serves only embeddings", ["--embeddings", "--model", embedding_model]),
        ("refuses requests without a key", ["--api-key", "secret"]),
        (f'has no model "{MODEL}"', []),
    ]:
        command = [word if more or word != MODEL else "other" for word in rig.server.command]
        rig.server.kill()
        for model in (WITH_FALLBACK, ALONE):
            rig.ask(CAPITAL | {"model": model})
        with Program([*command, *more], rig.server.port, rig.server.log) as other:
            other.start()
            rig.wait_until(cause, partial(lambda cause, model: cause in model["reason"], cause))
            while_away(rig, "unfit")
    comes_back(rig, rig.server.start)


def check_llama_server(site: Site, options: argparse.Namespace) -> None:
    with programs.llama_server(options.llama_server, site.model, site.scratch, "--device", "none") as server:
        server.start()
        with rig(site, server) as running:
            answers(running)
            long_prompts(running)
            added_time(running)
            outages(running)
            if options.embedding_model:
                unfit(running, options.embedding_model)


def check_vulkan(site: Site, options: argparse.Namespace) -> None:
    # Two layers, since a software device takes minutes for a prompt through all of them.
    more = ["--device", "Vulkan0", "--gpu-layers", "2", "--no-op-offload", "--no-warmup"]
    with programs.llama_server(options.llama_server, site.model, site.scratch, *more) as server:
        # Otherwise llama.cpp passes over a device that is really a CPU, such as Mesa's lavapipe.
        server.environment["GGML_VK_VISIBLE_DEVICES"] = "0"
        server.start()
        with rig(site, server) as running:
            answers(running)


def check_rpc(site: Site, options: argparse.Namespace) -> None:
    first, second = (programs.rpc_worker(options.rpc_server, site.scratch) for _ in range(2))
    more = ["--rpc", f"127.0.0.1:{first.port},127.0.0.1:{second.port}", "--device", "RPC0,RPC1", "--gpu-layers", "all"]
    with first, second, programs.llama_server(options.llama_server, site.model, site.scratch, *more) as server:

        def start() -> None:
            """llama-server aborts when it loses a worker."""
            second.start()
            server.start()

        first.start()
        start()
        with rig(site, server) as running:
            answers(running)
            second.kill()
            while_away(running, "a worker killed")
            comes_back(running, start)
            in_mid_reply(running, "a worker killed", second.kill, start)


def check_ollama(site: Site, options: argparse.Namespace) -> None:
    with programs.ollama(options.ollama, site.scratch) as server:
        server.start()
        programs.import_into(server, site.model, site.scratch)
        with rig(site, server) as running:
            answers(running)
            long_prompts(running)
            added_time(running)
            outages(running)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/tool servers", description=__doc__)
    for name in ("promptd", "model", "scratch", "broker_port", "bus"):
        parser.add_argument(name)
    for name in ("--llama-server", "--rpc-server", "--ollama", "--embedding-model"):
        parser.add_argument(name, metavar="PATH")
    parser.add_argument("--vulkan", action="store_true")
    parser.add_argument("--only", nargs="+", choices=["llama-server", "vulkan", "rpc", "ollama"])
    options = parser.parse_args()
    site = Site(options.promptd, options.model, Path(options.scratch), options.broker_port, options.bus)
    checks = [
        ("llama-server", options.llama_server, check_llama_server),
        ("vulkan", options.llama_server and options.vulkan, check_vulkan),
        ("rpc", options.llama_server and options.rpc_server, check_rpc),
        ("ollama", options.ollama, check_ollama),
    ]
    chosen = [(name, check) for name, is_given, check in checks if is_given and name in (options.only or [name])]
    if not chosen:
        parser.error("give --llama-server or --ollama")
    for name, check in chosen:
        print(name, flush=True)
        check(site, options)
    if failures:
        sys.exit(f"{len(failures)} checks failed")


if __name__ == "__main__":
    main()
