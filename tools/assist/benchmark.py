"""Scores a served model on a data set in the `assist` format, through Home Assistant's integrations."""

import argparse
import asyncio
import logging
import re
import statistics
import tempfile
import time
import urllib.request
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.assist import dataset, home, instance


@dataclass(frozen=True)
class Outcome:
    category: str
    is_right: bool
    has_strayed: bool
    generated: int
    # Prompt tokens that were not cached.
    read: int
    seconds: float


def token_counts(url: str, key: str) -> Counter[str]:
    request = urllib.request.Request(f"{url}/metrics", headers={"Authorization": f"Bearer {key}"})
    with urllib.request.urlopen(request) as response:
        found = re.findall(r'^promptd_tokens_total\{.*kind="(\w+)".*\} (\d+)$', response.read().decode(), re.MULTILINE)
    return Counter({kind: int(count) for kind, count in found})


async def run_case(hass: Any, agent: str, case: dataset.Case, url: str, key: str) -> Outcome:
    async with home.built(hass, case.home) as built:
        device = built.device(case.satellite) if case.satellite else None
        before = built.states()
        counted = await asyncio.to_thread(token_counts, url, key)
        began = time.monotonic()
        turn = await instance.say(hass, agent, case.sentence, device)
        seconds = time.monotonic() - began
        tokens = await asyncio.to_thread(token_counts, url, key) - counted
        after = built.states()
    faults = case.faults(before, after, turn.speech)
    strays = case.strays(before, after)
    read = tokens["prompt"] - tokens["cached"]
    verdict = "STRAY" if strays else "WRONG" if faults else "right"
    print(f"{verdict} {seconds:5.1f} s, {read:4} read, {tokens['completion']:3} generated  {case.sentence}")
    print(*(f"    {line}" for line in [*turn.calls, repr(turn.speech), *faults]), sep="\n", flush=True)
    return Outcome(case.category, not faults, bool(strays), tokens["completion"], read, seconds)


def report(integration: str, outcomes: list[Outcome]) -> None:
    right = [outcome for outcome in outcomes if outcome.is_right]
    totals = Counter(outcome.category for outcome in outcomes)
    scores = Counter(outcome.category for outcome in right)
    print(f"{integration}: {len(right)} of {len(outcomes)} right")
    print("  " + ", ".join(f"{category} {scores[category]}/{total}" for category, total in totals.items()))
    print(f"  {sum(outcome.has_strayed for outcome in outcomes)} changed a device that they should not have")
    if right:
        generated = [outcome.generated for outcome in right]
        print(f"  a right one generated {statistics.median(generated)} tokens, and at most {max(generated)}")
        print(f"  it read {statistics.median(outcome.read for outcome in right)} tokens", end="")
        print(f" and took {statistics.median(outcome.seconds for outcome in right):.1f} s (medians)", flush=True)


async def main(options: argparse.Namespace) -> None:
    cases = [case for case in dataset.cases(options.dataset) if re.search(options.only, case.sentence)]
    if not cases:
        raise SystemExit(f"{options.dataset} has no such cases")
    with tempfile.TemporaryDirectory() as folder:
        home.install(Path(folder), options.synthetic_home)
        hass = await instance.start(folder)
        try:
            home.adapt()
            for integration in options.integration or instance.INTEGRATIONS:
                agent = await instance.add_agent(hass, integration, options.url, options.key, options.model)
                report(integration, [await run_case(hass, agent, case, options.url, options.key) for case in cases])
        finally:
            await hass.async_stop(force=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--synthetic-home", type=Path, required=True, help="a home-assistant-synthetic-home checkout")
    parser.add_argument("--integration", action="append", choices=instance.INTEGRATIONS, help="default: each")
    parser.add_argument("--only", default="", help="a regular expression that a case's sentence must match")
    parser.add_argument("--url", required=True)
    parser.add_argument("--key", default="none")
    parser.add_argument("--model", default="chat")
    logging.basicConfig(level=logging.ERROR)
    # The OpenAI client leaves its streams unread, which is logged at each exit.
    logging.getLogger("asyncio").disabled = True
    asyncio.run(main(parser.parse_args()))
