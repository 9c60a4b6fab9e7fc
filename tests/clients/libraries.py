"""Calls the daemon through the real ollama, openai and LangChain libraries. Run by scripts/check-clients."""

import sys
from importlib.metadata import version
from typing import Any, Literal

import ollama
import openai
from langchain_ollama import ChatOllama, OllamaLLM
from langchain_openai import ChatOpenAI, OpenAI
from pydantic import BaseModel

QUESTION: Any = [{"role": "user", "content": "What is the capital of France? Answer in one word."}]
COMMAND: Any = [{"role": "user", "content": "Turn on the desk lamp."}]
OPENING = "The capital of France is"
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
    raw = client.generate("chat", OPENING, raw=True, options=greedy).response
    parts = client.generate("chat", OPENING, raw=True, options=greedy, stream=True)
    assert raw.startswith(" Paris") and raw == "".join(part.response for part in parts)
    logprobs = client.chat("chat", QUESTION, options=greedy, logprobs=True, top_logprobs=2).logprobs
    assert whole == "".join(entry.top_logprobs[0].token for entry in logprobs)
    shown = client.show("chat")
    assert shown.modelinfo[f"{shown.details.family}.context_length"] == client.ps().models[0].context_length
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
    functions = {"functions": [TOOLS[0]["function"]], "function_call": {"name": "light_on"}}
    assert chat.create(messages=COMMAND, **functions, **greedy).choices[0].message.function_call.name == "light_on"
    logprobs = chat.create(messages=QUESTION, logprobs=True, **greedy).choices[0].logprobs.content
    assert whole == "".join(entry.token for entry in logprobs)
    banned = {str(logprobs[0].id): -100}
    assert chat.create(messages=QUESTION, logit_bias=banned, **greedy).choices[0].message.content != whole

    text = client.completions.create(prompt=OPENING, logprobs=1, **greedy).choices[0]
    chunks = client.completions.create(prompt=OPENING, stream=True, **greedy)
    assert text.text.startswith(" Paris") and text.text == "".join(chunk.choices[0].text for chunk in chunks)
    assert text.text == "".join(text.logprobs.tokens)
    check_responses(client.responses, whole)
    try:
        client.with_options(api_key="wrong").models.list()
    except openai.AuthenticationError as error:
        assert error.code == "invalid_api_key"
    else:
        sys.exit("a wrong key was let in")


def check_responses(responses: Any, whole: str) -> None:
    greedy = {"model": "chat", "temperature": 0, "max_output_tokens": 60}
    assert responses.create(input=QUESTION[0]["content"], **greedy).output_text == whole
    with responses.stream(input=QUESTION, **greedy) as stream:
        assert "".join(event.delta for event in stream if event.type == "response.output_text.delta") == whole
        assert stream.get_final_response().output_text == whole
    assert responses.parse(input=QUESTION, text_format=Capital, **greedy).output_parsed.city == "Paris"
    tools, choice = [{"type": "function", **TOOLS[0]["function"]}], {"type": "function", "name": "light_on"}
    with responses.stream(input=COMMAND, tools=tools, tool_choice=choice, **greedy) as stream:
        [call] = stream.get_final_response().output
    assert "lamp" in call.arguments.lower()
    history = [call, {"type": "function_call_output", "call_id": call.call_id, "output": "On."}]
    assert responses.create(input=COMMAND + history, tools=tools, tool_choice="none", **greedy).output_text


def check_langchain(url: str, key: str) -> None:
    common = {"model": "chat", "temperature": 0}
    headers = {"Authorization": f"Bearer {key}"}
    as_ollama = {"base_url": url, "client_kwargs": {"headers": headers}, "num_predict": 60, **common}
    as_openai = {"base_url": f"{url}/v1", "api_key": key, "max_tokens": 60, **common}
    openai_chats = [ChatOpenAI(use_responses_api=choice, **as_openai) for choice in (False, True)]
    for chat in (ChatOllama(**as_ollama), *openai_chats):
        whole = chat.invoke(QUESTION).text
        assert "Paris" in whole and whole == "".join(chunk.text for chunk in chat.stream(QUESTION))
        assert chat.with_structured_output(Capital).invoke(QUESTION).city == "Paris"
    for chat in openai_chats:
        caller = chat.bind_tools(TOOLS, tool_choice="light_on")
        first, *rest = caller.stream(COMMAND)
        for reply in (caller.invoke(COMMAND), sum(rest, first)):
            assert "lamp" in reply.tool_calls[0]["args"]["name"].lower()
    for model in (OllamaLLM(**as_ollama), OpenAI(**as_openai)):
        whole = model.invoke(OPENING)
        assert "Paris" in whole and whole == "".join(model.stream(OPENING))


if __name__ == "__main__":
    for library, check in (("ollama", check_ollama), ("openai", check_openai), ("langchain-core", check_langchain)):
        check(*sys.argv[1:])
        print(f"{library} {version(library)} works.", flush=True)
