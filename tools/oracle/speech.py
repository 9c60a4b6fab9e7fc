"""Writes transformers' tokens and a few of its encoder's outputs for each seeded recogniser of the tests."""

import json
import sys
from pathlib import Path

import numpy as np

from tools.speech_models import RATE, Reference

KEPT = 24
# Seconds, language and prompt. Each second case takes more than one batch, and Whisper's fills its window.
PARAKEET = ((1.375, None, None), (21.0, None, None))
WHISPER = ((2.5, "fr", "Bed Lamp, Sofa"), (6.0, None, None))


def main(models: Path, out: Path) -> None:
    babble = np.fromfile(models / "babble.f32", np.float32)
    for folder in sorted(path.parent for path in models.glob("*/config.json")):
        reference = Reference(folder)
        lines = []
        for seconds, language, prompt in WHISPER if reference.is_whisper else PARAKEET:
            samples = babble[: int(seconds * RATE)]
            # The seeded vocabulary's first tokens are the bytes.
            ids = [reference.model.generation_config.prev_sot_token_id, *f" {prompt}".encode()] if prompt else None
            encoded = reference.encode(samples)
            count, width = encoded.shape
            # Each frame's start, by the place of its first value.
            frames = [
                (at * width, [round(float(value), 5) for value in encoded[at, :KEPT]])
                for at in (0, count // 2, count - 1)
            ]
            case = {"seconds": seconds, "language": language, "prompt": prompt, "values": encoded.size}
            case |= {"frames": frames, "tokens": reference.tokens(samples, language, ids)}
            lines.append(json.dumps(case, separators=(",", ":")))
        (out / f"{folder.name}.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
