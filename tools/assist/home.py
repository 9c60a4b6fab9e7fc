"""Builds a case's home with the custom integration synthetic_home, and takes it down again."""

import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import yaml

from tools.assist.dataset import Fields, States
from tools.assist.instance import fill_in, helper

DOMAIN = "synthetic_home"


def install(config_folder: Path, checkout: Path) -> None:
    """Before Home Assistant starts, since it looks for custom integrations once."""
    (config_folder / "custom_components").mkdir()
    (config_folder / "custom_components" / DOMAIN).symlink_to(checkout.resolve() / "custom_components" / DOMAIN)


def adapt() -> None:
    # The integration imports this name from where Home Assistant 2026.12 no longer has it.
    helper("components.sensor").StateType = helper("helpers.typing").StateType
    # As in the benchmark's own runs.
    cover: Any = importlib.import_module(f"custom_components.{DOMAIN}.cover")
    cover.COVER_INSTANT = True


class Home:
    def __init__(self, hass: Any, entry_id: str) -> None:
        self.hass = hass
        self.entry_id = entry_id

    def states(self) -> States:
        registry = helper("helpers.entity_registry")
        entries = registry.async_entries_for_config_entry(registry.async_get(self.hass), self.entry_id)
        states = (self.hass.states.get(entry.entity_id) for entry in entries)
        return {
            state.entity_id: {str(key): value for key, value in state.attributes.items()} | {"state": state.state}
            for state in states
        }

    def device(self, inventory_id: str) -> str:
        registry = helper("helpers.device_registry")
        devices = registry.async_entries_for_config_entry(registry.async_get(self.hass), self.entry_id)
        [device] = [device for device in devices if (DOMAIN, inventory_id) in device.identifiers]
        return str(device.id)


@asynccontextmanager
async def built(hass: Any, inventory: Fields) -> AsyncIterator[Home]:
    path = Path(hass.config.path("home.yaml"))
    path.write_text(yaml.safe_dump(inventory, explicit_start=True, sort_keys=False))
    entry = await fill_in(hass, hass.config_entries.flow, DOMAIN, {"config_filename": str(path)})
    try:
        yield Home(hass, entry.entry_id)
    finally:
        await hass.config_entries.async_remove(entry.entry_id)
        await hass.async_block_till_done()
        # The registries would give the next home's entities the areas and the settings of these.
        helper("helpers.entity_registry").async_get(hass).deleted_entities.clear()
        areas = helper("helpers.area_registry").async_get(hass)
        for area in list(areas.async_list_areas()):
            areas.async_delete(area.id)
        floors = helper("helpers.floor_registry").async_get(hass)
        for floor in list(floors.async_list_floors()):
            floors.async_delete(floor.floor_id)
