"""Sets up both integrations in a real Home Assistant, and scores ten spoken commands. Run by scripts/check-clients.

Its intents, tools and prompts are real. The four devices are only states, with services that note their calls.
"""

import asyncio
import importlib
import sys
import time
from typing import Any

from homeassistant import bootstrap, config_entries, core, loader

# Each device's name and area.
DEVICES = {
    "light.kitchen_light": ("Kitchen Light", "Kitchen"),
    "light.desk_lamp": ("Desk Lamp", "Office"),
    "switch.coffee_maker": ("Coffee Maker", "Kitchen"),
    "fan.bedroom_fan": ("Bedroom Fan", "Bedroom"),
}
FEATURES: dict[str, dict[str, Any]] = {
    "light": {"supported_color_modes": ["brightness"]},
    "fan": {"supported_features": 49},
}
# What is said, and the one call that it should lead to: a service, a device and any data.
COMMANDS: list[tuple[str, str, str, dict[str, int]]] = [
    ("Turn on the kitchen light", "turn_on", "light.kitchen_light", {}),
    ("Turn off the desk lamp", "turn_off", "light.desk_lamp", {}),
    ("Switch on the coffee maker", "turn_on", "switch.coffee_maker", {}),
    ("Turn off the bedroom fan", "turn_off", "fan.bedroom_fan", {}),
    ("Set the desk lamp to 40 percent", "turn_on", "light.desk_lamp", {"brightness_pct": 40}),
    ("Please switch the kitchen light off", "turn_off", "light.kitchen_light", {}),
    ("Turn the bedroom fan on", "turn_on", "fan.bedroom_fan", {}),
    ("Turn off the coffee maker", "turn_off", "switch.coffee_maker", {}),
    ("Can you turn on the desk lamp?", "turn_on", "light.desk_lamp", {}),
    ("Dim the kitchen light to 20 percent", "turn_on", "light.kitchen_light", {"brightness_pct": 20}),
]


async def start(folder: str, calls: list[Any]) -> Any:
    """It is never told to start, so it opens no port."""
    hass = core.HomeAssistant(folder)
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await importlib.import_module("homeassistant.auth").auth_manager_from_config(hass, [], [])
    for component in ("homeassistant", "intent", "conversation", "llm", "light", "switch", "fan"):
        assert await bootstrap.async_setup_component(hass, component, {}), component

    async def note(call: Any) -> None:
        calls.append(call)

    areas = importlib.import_module("homeassistant.helpers.area_registry").async_get(hass)
    entities = importlib.import_module("homeassistant.helpers.entity_registry").async_get(hass)
    for entity, (name, area) in DEVICES.items():
        domain, key = entity.split(".")
        entities.async_get_or_create(domain, "demo", key, suggested_object_id=key, original_name=name)
        entities.async_update_entity(entity, area_id=areas.async_get_or_create(area).id)
        hass.states.async_set(entity, "off", {"friendly_name": name, **FEATURES.get(domain, {})})
        for service in hass.services.async_services_for_domain(domain):
            hass.services.async_register(domain, service, note)
    return hass


async def fill_in(hass: Any, flows: Any, handler: object, *forms: dict[str, object]) -> Any:
    step = await flows.async_init(handler, context={"source": "user"})
    for form in forms:
        step = await flows.async_configure(step["flow_id"], form)
    assert step["type"] == "create_entry", step
    await hass.async_block_till_done()
    return step.get("result")


async def score(hass: Any, entry: Any, calls: list[Any]) -> int:
    conversation = importlib.import_module("homeassistant.components.conversation")
    entities = importlib.import_module("homeassistant.helpers.entity_registry")
    [agent] = entities.async_entries_for_config_entry(entities.async_get(hass), entry.entry_id)
    right = 0
    for words, service, entity, data in COMMANDS:
        calls.clear()
        began = time.monotonic()
        result = await conversation.async_converse(hass, words, None, core.Context(), agent_id=agent.entity_id)
        speech = result.response.speech.get("plain", {}).get("speech", "")
        made = [(str(call.service), {str(key): value for key, value in call.data.items()}) for call in calls]
        is_spoken = result.response.error_code is None and speech.strip() and "{" not in speech
        # Some intents name their device in a list.
        wanted = [[(service, {"entity_id": target, **data})] for target in (entity, [entity])]
        is_right = bool(is_spoken) and made in wanted
        right += is_right
        print(
            f"{'right' if is_right else 'WRONG'} {time.monotonic() - began:5.1f} s  {words}: {made} {speech!r}",
            flush=True,
        )
    return right


async def main(url: str, key: str, folder: str) -> None:
    calls: list[Any] = []
    hass = await start(folder, calls)
    try:
        flows, agents = hass.config_entries.flow, hass.config_entries.subentries
        ollama = await fill_in(hass, flows, "ollama", {"url": url, "api_key": key})
        agent = {"name": "Board", "model": "chat", "llm_hass_api": ["assist"]}
        await fill_in(hass, agents, (ollama.entry_id, "conversation"), dict(agent))
        llama = await fill_in(
            hass, flows, "llama_cpp", {"base_url": f"{url}/v1", "api_key": key}, {"chat_model": "chat"}
        )
        assert llama.data["streaming"]
        for entry in (ollama, llama):
            print(f"{entry.domain}: {await score(hass, entry, calls)} of {len(COMMANDS)}", flush=True)
    finally:
        await hass.async_stop(force=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
