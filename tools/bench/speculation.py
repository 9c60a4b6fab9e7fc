"""Decoding with speculation against plain decoding, on three kinds of reply, or with a draft model on free chat."""

import json
import sys
from statistics import median

from tools.serving import Fields, configure, daemon, over_mqtt

PAIRS = 5
NOTE = (
    "The delivery robot left the loading bay at seven, crossed the yard, and waited for the lift beside the canteen. "
    "On the third floor it handed two parcels to the night porter, who signed for both. Its battery was down to a "
    "fifth by then, so it skipped the laundry and went back to the charging dock in the basement."
)
TEXT = {"type": "string", "maxLength": 60}
FIELDS = {
    "start_place": TEXT,
    "floor_visited": {"type": "integer"},
    "parcels_delivered": {"type": "integer"},
    "recipient": TEXT,
    "place_skipped": TEXT,
    "end_place": TEXT,
    "battery_state": {"enum": ["full", "half", "low"]},
}
STORY, SKY = "Tell a short story about a lighthouse keeper.", "Why is the sky blue, and why are sunsets red?"
FREE_CHAT: dict[str, list[Fields]] = {
    "Free chat": [{"prompt": STORY}, {"prompt": SKY}],
    "Free chat at temperature 0.7": [{"prompt": prompt, "temperature": 0.7} for prompt in (STORY, SKY)],
}
CASES: dict[str, list[Fields]] = {
    "Free chat": FREE_CHAT["Free chat"],
    "Repeating the prompt": [{"prompt": f'Repeat this text, with "cart" in place of "robot":\n\n{NOTE}'}],
    "A schema": [
        {
            "prompt": f"{NOTE}\n\nGive this as JSON with the keys {', '.join(FIELDS)}.",
            "schema": {"type": "object", "properties": FIELDS, "required": list(FIELDS)},
        }
    ],
}


def main(promptd: str, model: str, scratch: str, port: str, draft: str | None = None) -> None:
    table = f"[[model]]\npath = {json.dumps(model)}\ncontext = 1024\nmax_tokens = 96\ntemperature = 0\n"
    drafter = f"draft = {json.dumps(draft)}" if draft else ""
    config = configure(scratch, port, f'{table}name = "plain"\nspeculate = false\n{table}name = "guessing"\n{drafter}')
    cases = FREE_CHAT if draft else CASES
    rates: dict[str, list[tuple[float, float]]] = {name: [] for name in cases}
    with daemon(promptd, config):
        ask = over_mqtt(port)
        for seed in range(PAIRS):
            # Plain decoding is free chat with no speculation, timed anew in each round.
            for name, requests in cases.items():
                for request in requests:
                    off, on = (ask({**request, "model": model, "seed": seed}) for model in ("plain", "guessing"))
                    if off["text"] != on["text"]:
                        sys.exit(f"speculation changed an answer: {off['text']!r} became {on['text']!r}")
                    if name in FREE_CHAT:
                        plain = off["tokens_per_second"]
                    rates[name].append((plain, on["tokens_per_second"]))
    print("| Reply | Plain decoding | With speculation | Ratio |\n|---|--:|--:|--:|")
    for name, pairs in rates.items():
        plain, guessing = (median(column) for column in zip(*pairs, strict=True))
        print(f"| {name} | {plain:.1f} | {guessing:.1f} | {median(on / off for off, on in pairs):.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
