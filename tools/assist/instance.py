"""A real Home Assistant with promptd as its conversation agent. It is never told to start, so it opens no port."""

import importlib
from dataclasses import dataclass
from typing import Any

from homeassistant import bootstrap, config_entries, core, loader

INTEGRATIONS = ("ollama", "llama_cpp")


@dataclass(frozen=True)
class Turn:
    speech: str
    # Each tool's name and arguments.
    calls: list[tuple[str, Any]]


def helper(name: str) -> Any:
    """Most of Home Assistant can be imported only once it has installed its requirements."""
    return importlib.import_module(f"homeassistant.{name}")


async def start(folder: str) -> Any:
    hass = core.HomeAssistant(folder)
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await helper("auth").auth_manager_from_config(hass, [], [])
    for component in ("homeassistant", "intent", "conversation", "llm"):
        if not await bootstrap.async_setup_component(hass, component, {}):
            raise RuntimeError(f"Home Assistant could not set up {component}")
    return hass


async def fill_in(hass: Any, flows: Any, handler: object, *forms: dict[str, object]) -> Any:
    step = await flows.async_init(handler, context={"source": "user"})
    for form in forms:
        step = await flows.async_configure(step["flow_id"], form)
    if step["type"] != "create_entry":
        raise RuntimeError(f"setting up {handler} ended in {step}")
    await hass.async_block_till_done()
    return step.get("result")


async def add_agent(hass: Any, integration: str, url: str, key: str, model: str) -> str:
    """Fills in the forms as a user would, with device control on and all else left alone. Returns the agent's id."""
    flows = hass.config_entries.flow
    if integration == "ollama":
        entry = await fill_in(hass, flows, integration, {"url": url, "api_key": key})
        agent: dict[str, object] = {"name": "Board", "model": model, "llm_hass_api": ["assist"]}
        await fill_in(hass, hass.config_entries.subentries, (entry.entry_id, "conversation"), agent)
    else:
        server: dict[str, object] = {"base_url": f"{url}/v1", "api_key": key}
        entry = await fill_in(hass, flows, integration, server, {"chat_model": model})
        if not entry.data["streaming"]:
            raise RuntimeError("the integration found that streaming does not work")
    registry = helper("helpers.entity_registry")
    [entity] = registry.async_entries_for_config_entry(registry.async_get(hass), entry.entry_id)
    return str(entity.entity_id)


async def say(hass: Any, agent: str, sentence: str, device: str | None) -> Turn:
    """One sentence, in a conversation of its own."""
    conversation = helper("components.conversation")
    result = await conversation.async_converse(hass, sentence, None, core.Context(), agent_id=agent, device_id=device)
    await hass.async_block_till_done()
    log = hass.data[conversation.chat_log.DATA_CHAT_LOGS].get(result.conversation_id)
    calls = [call for content in (log.content if log else []) for call in getattr(content, "tool_calls", None) or []]
    speech = result.response.speech.get("plain", {}).get("speech", "")
    return Turn(speech, [(call.tool_name, call.tool_args) for call in calls])
