"""Writes a few of llama.cpp's logits for each seeded model of the tests, or of its vectors."""

import sys
from pathlib import Path

import llama_cpp

from tools import peer

# The first token, the second, one in the cache's second page, and one past a full batch and every window.
POSITIONS = (0, 1, 70, 299)
# For a model named "-long": both sides of its window's end, and far beyond.
LONG_POSITIONS = (199, 200, 4100, 8200)
KEPT = 24


def main(models: Path, out: Path) -> None:
    ids = [int(word) for word in (models / "ids").read_text().split()]
    for model in sorted(models.glob("*.gguf")):
        positions = LONG_POSITIONS if model.stem.endswith("-long") else POSITIONS
        fed = ids[: positions[-1] + 1]
        # With an f32 cache the reference adds no rounding of its own.
        exact = {"type_k": llama_cpp.GGML_TYPE_F32, "type_v": llama_cpp.GGML_TYPE_F32}
        if model.stem.endswith("-vector"):
            embedder = peer.Embedder(model, 2, **exact)
            rows = [embedder.vectors([fed[: at + 1]])[0] for at in positions]
        else:
            rows = list(peer.logits(model, fed, **exact)[list(positions)])
        kept = zip(positions, rows, strict=True)
        lines = [" ".join([str(at), *(f"{value:.5f}" for value in row[:KEPT])]) for at, row in kept]
        (out / f"{model.stem}.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
