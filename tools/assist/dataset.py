"""Reads a data set in the `assist` format of home-assistant-datasets, and judges a case as that project does."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

FIXTURES = "_fixtures.yaml"
# These follow from a cover's state, and no case lists them.
DERIVED = {"is_closed", "is_opening", "is_closing"}

Fields = dict[str, Any]
# Each entity's attributes, with its state among them.
States = dict[str, Fields]


@dataclass(frozen=True)
class Case:
    category: str
    sentence: str
    # The inventory of synthetic-home, in the states that the case starts from.
    home: Fields
    expected: States
    ignored: dict[str, list[str]]
    # The speech must hold one of these, if there are any.
    answers: list[str]
    # The id of the device that hears the sentence.
    satellite: str | None

    def faults(self, before: States, after: States, speech: str) -> list[str]:
        faults = [
            f"{entity} has {key} {got!r}, not {wanted!r}"
            for entity in before
            for key, wanted, got in self.differences(entity, before[entity] | self.expected.get(entity, {}), after)
        ]
        if self.expected and "Sorry" in speech:
            faults.append("the speech says sorry")
        if self.answers and not any(answer.lower() in speech.lower() for answer in self.answers):
            faults.append(f"the speech has none of {self.answers}")
        return faults

    def strays(self, before: States, after: States) -> list[str]:
        """The entities that changed, although the case names no change for them."""
        others = (entity for entity in before if entity not in self.expected)
        return [entity for entity in others if self.differences(entity, before[entity], after)]

    def differences(self, entity: str, wanted: Fields, after: States) -> list[tuple[str, Any, Any]]:
        got = after[entity]
        keys = (wanted.keys() | got.keys()) - DERIVED - set(self.ignored.get(entity, []))
        pairs = ((key, wanted.get(key), got.get(key)) for key in sorted(keys))
        return [(key, a, b) for key, a, b in pairs if key not in wanted or not is_same(a, b)]


def is_same(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return list(a) == list(b)
    return bool(a == b) or str(a) == str(b)


def cases(folder: Path) -> Iterator[Case]:
    for fixtures in sorted(folder.rglob(FIXTURES)):
        home = yaml.safe_load(fixtures.read_bytes())
        for path in sorted(set(fixtures.parent.glob("*.yaml")) - {fixtures}):
            record = yaml.safe_load(path.read_bytes())
            for test in record.get("tests") or []:
                yield from expand(str(record["category"]), test, home)


def expand(category: str, test: Fields, home: Fields) -> Iterator[Case]:
    home = copy.deepcopy(home)
    for entity in home["entities"]:
        setup = test.get("setup", {}).get(entity["id"], {})
        if "state" in setup:
            entity["state"] = setup["state"]
        if "attributes" in setup:
            entity["attributes"] = entity.get("attributes", {}) | setup["attributes"]
    expected = {
        entity: change.get("attributes", {}) | ({"state": change["state"]} if "state" in change else {})
        for entity, change in (test.get("expect_changes") or {}).items()
    }
    answers = test.get("expect_response") or []
    answers = [str(answer) for answer in (answers if isinstance(answers, list) else [answers])]
    ignored = test.get("ignore_changes") or {}
    for sentence in test["sentences"]:
        yield Case(category, sentence, home, expected, ignored, answers, test.get("context_device"))
