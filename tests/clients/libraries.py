"""Calls the daemon through the real ollama and openai libraries. Run by scripts/check-clients."""

import sys
from importlib.metadata import version
from typing import Any, Literal

import ollama
import openai
from pydantic import BaseModel

QUESTION: Any = [{"role": "user", "content": "What is the capital of France? Answer in one word."}]
COMMAND: Any = [{"role": "user", "content": "Turn on the desk lamp."}]
PARAMETERS = {"type": "object", "required": ["name"], "properties": {"name": {"type": "string", "maxLength": 40}}}
TOOLS: Any = [{"type": "function", "function": {"name": "light_on", "parameters": PARAMETERS}}]


class Capital(BaseModel):  # type: ignore[misc]
    city: Literal["Paris", "Rome"]


def check_ollama(url: str, key: str) -> None:
    client = ollama.Client(url, headers={"Authorization": f"Bearer {key}"})
    greedy = {"temperature": 0, "num_predict": 60}
    assert [model.model for model in client.list().models] == ["chat"]
    assert "tools" in client.show("chat").capabilities and client.pull("chat").status == "success"
    whole = client.chat("chat", QUESTION, options=greedy).message.content
    chunks = client.chat("chat", QUESTION, options=greedy, stream=True)
    assert "Paris" in whole and whole == "".join(chunk.message.content for chunk in chunks)
    assert client.generate("chat", QUESTION[0]["content"], options=greedy).response == whole
    assert [model.model for model in client.ps().models] == ["chat"]
    reply = client.chat("chat", QUESTION, format=Capital.model_json_schema())
    assert Capital.model_validate_json(reply.message.content).city == "Paris"
    for call in client.chat("chat", COMMAND, tools=TOOLS, options=greedy).message.tool_calls or []:
        assert call.function.name == "light_on" and isinstance(call.function.arguments["name"], str)
    try:
        client.chat("absent", QUESTION)
    except ollama.ResponseError as error:
        assert error.status_code == 404
    else:
        sys.exit("an unknown model answered")


def check_openai(url: str, key: str) -> None:
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=key)
    chat, greedy = client.chat.completions, {"model": "chat", "temperature": 0, "max_tokens": 60}
    assert [model.id for model in client.models.list()] == ["chat"]
    whole = chat.create(messages=QUESTION, **greedy).choices[0].message.content
    with chat.stream(messages=QUESTION, **greedy) as stream:
        assert "Paris" in whole and stream.get_final_completion().choices[0].message.content == whole
    assert chat.parse(messages=QUESTION, response_format=Capital, **greedy).choices[0].message.parsed.city == "Paris"
    choice = {"type": "function", "function": {"name": "light_on"}}
    [call] = chat.create(messages=COMMAND, tools=TOOLS, tool_choice=choice, **greedy).choices[0].message.tool_calls
    assert "lamp" in call.function.arguments.lower()
    history = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call.id, "content": "On."}]
    assert chat.create(messages=COMMAND + history, tools=TOOLS, tool_choice="none", **greedy).choices[0].message.content
    try:
        client.with_options(api_key="wrong").models.list()
    except openai.AuthenticationError as error:
        assert error.code == "invalid_api_key"
    else:
        sys.exit("a wrong key was let in")


if __name__ == "__main__":
    for library, check in (("ollama", check_ollama), ("openai", check_openai)):
        check(*sys.argv[1:])
        print(f"{library} {version(library)} works.", flush=True)
