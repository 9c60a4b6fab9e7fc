"""Writes transformers' tokens for a text, and its likeliest next tokens at some positions, for one real model."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TEXT = (
    "The robot had 3.5 metres left to go when the kitchen light came on. It stopped, turned 90° to the left, and "
    "asked: “Shall I wait here?” Nobody answered, so it counted the tiles on the floor (there were 128) and went "
    "back to its charger, as it had been told to do whenever the battery fell below a fifth."
)
STRIDE = 8
LIKELIEST = 8


def main(repository: str, out: Path) -> None:
    ids = AutoTokenizer.from_pretrained(repository)(TEXT)["input_ids"]
    model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    logits = model(torch.tensor([ids])).logits[0].detach()
    lines = [json.dumps({"model": repository, "text": TEXT, "ids": ids}, ensure_ascii=False)]
    for position in range(0, len(ids), STRIDE):
        best = logits[position].topk(LIKELIEST)
        values = [round(value, 4) for value in best.values.tolist()]
        lines.append(json.dumps({"position": position, "ids": best.indices.tolist(), "logits": values}))
    out.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
