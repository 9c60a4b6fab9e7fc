"""Packs a real model as exl2 and as GPTQ, imports it, and compares its logits with those of the weights it stands for."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
import transformers as hf
from numpy.typing import NDArray
from safetensors.numpy import save_file

from tools.accuracy.text import TEXT, divergence, our_logits

Array: TypeAlias = NDArray[Any]
# From a matrix with a row for each input: its packed parts by name, and the matrix that they stand for.
Packer = Callable[[Array], tuple[dict[str, Array], Array]]

GROUP = 32
# Twice what Q8_0 costs the original weights.
MOST_DIVERGENCE = 0.008
RANDOM = np.random.default_rng(1)


def pack(codes: Array, bits: int) -> Array:
    """Each column becomes one little-endian stream of bits, in 32-bit words."""
    stream = (codes.T[..., None].astype(np.uint8) >> np.arange(bits, dtype=np.uint8) & 1).reshape(codes.shape[1], -1)
    return np.ascontiguousarray(np.packbits(stream, axis=1, bitorder="little")).view("<i4").T


def exl2(matrix: Array) -> tuple[dict[str, Array], Array]:
    """The inputs are shuffled, and the groups fall from 8 bits to 4, with one each of 3 and 2 at the end."""
    order = RANDOM.permutation(len(matrix))
    groups = matrix[order].reshape(-1, GROUP, matrix.shape[1])
    widths = [*sorted(RANDOM.choice([8, 6, 5, 4], len(groups) - 2), reverse=True), 3, 2]
    words, roots, maxima, restored = [], [], [], []
    for group, bits in zip(groups, widths, strict=True):
        middle = 2 ** (bits - 1)
        needed = np.abs(group).max(axis=0) / middle
        maximum = np.float16(needed.max())
        root = np.ceil(np.sqrt(needed / maximum) * 16).clip(1, 16)
        scale = root**2 * np.float32(maximum) / 256
        codes = (np.round(group / scale) + middle).clip(0, 2 * middle - 1)
        words.append(pack(codes, bits))
        roots.append(root - 1)
        maxima.append(maximum)
        restored.append((codes - middle) * scale)
    first_rows = np.cumsum([0, *map(len, words[:-1])])
    places = np.argsort(order)
    parts = {
        "q_weight": np.concatenate(words),
        "q_groups": np.stack([widths, first_rows], axis=1).ravel().astype(np.int16),
        "q_scale": pack(np.array(roots).T, 4).T,
        "q_scale_max": np.array(maxima),
        "q_invperm": places.astype(np.int32),
    }
    return parts, np.concatenate(restored)[places]


def gptq(matrix: Array, *, is_plain: bool) -> tuple[dict[str, Array], Array]:
    """In four bits. A plain one is symmetric and in order; the other has zero points and is shuffled, as by act-order."""
    order = np.arange(len(matrix)) if is_plain else RANDOM.permutation(len(matrix))
    groups = matrix[order].reshape(-1, 2 * GROUP, matrix.shape[1])
    high = np.abs(groups).max(axis=1) if is_plain else groups.max(axis=1).clip(min=0)
    low = -high if is_plain else groups.min(axis=1).clip(max=0)
    scales = ((high - low) / 15).astype(np.float16)
    zeros = np.full(scales.shape, 8) if is_plain else np.round(-low / scales).clip(1, 15)
    group_of = (np.argsort(order) // (2 * GROUP)).astype(np.int32)
    scale, zero = scales.astype(np.float32)[group_of], zeros[group_of]
    codes = (np.round(matrix / scale) + zero).clip(0, 15)
    parts = {"qweight": pack(codes, 4), "qzeros": pack(zeros.T - 1, 4).T, "scales": scales, "g_idx": group_of}
    return parts, (codes - zero) * scale


CASES: dict[str, tuple[str, Packer]] = {
    "exl2, 2 to 8 bits, permuted": ("exl2", exl2),
    "GPTQ, with zero points and act-order": ("gptq", partial(gptq, is_plain=False)),
    "GPTQ, symmetric": ("gptq", partial(gptq, is_plain=True)),
}


def write(reference: str, method: str, packer: Packer, folder: Path) -> Any:
    """Returns the model with the weights that the folder stands for."""
    model = hf.AutoModelForCausalLM.from_pretrained(reference, dtype=torch.float32)
    tensors: dict[str, Array] = {}
    for name, weight in model.named_parameters():
        if name.endswith("_proj.weight"):
            parts, restored = packer(weight.numpy().T)
            tensors |= {name.replace("weight", part): np.ascontiguousarray(value) for part, value in parts.items()}
            weight.copy_(torch.tensor(restored.T))
        else:
            tensors[name] = weight.copy_(weight.half()).half().numpy()
    save_file(tensors, folder / "model.safetensors")
    settings = {"quantization_config": {"quant_method": method, "bits": 4, "group_size": 2 * GROUP}}
    (folder / "config.json").write_text(json.dumps(model.config.to_dict() | settings))
    hf.AutoTokenizer.from_pretrained(reference).save_pretrained(folder)
    return model


def main(promptd: str, reference: str) -> None:
    torch.set_grad_enabled(False)
    hf.logging.disable_progress_bar()
    ids = hf.AutoTokenizer.from_pretrained(reference)(TEXT)["input_ids"]
    options = argparse.Namespace(promptd=promptd, config=None)
    print(f"Mean KL divergence from transformers on the dequantised weights, over {len(ids)} tokens.\n")
    print("| Folder | As F16 | As Q8_0 |\n|---|--:|--:|")
    worst = 0.0
    for case, (method, packer) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            expected = write(reference, method, packer, Path(folder))(torch.tensor([ids])).logits[0].numpy()
            cells = []
            for quant in ("f16", "q8_0"):
                file = Path(folder, f"{quant}.gguf")
                subprocess.run([promptd, "import", folder, "-o", file, "--quant", quant], check=True)
                cells.append(divergence(expected, our_logits(options, file, ids, 64)))
        print(f"| {case} | {cells[0]:.2g} | {cells[1]:.2g} |", flush=True)
        worst = max(worst, *cells)
    if worst > MOST_DIVERGENCE:
        sys.exit(f"a divergence is above {MOST_DIVERGENCE}")


if __name__ == "__main__":
    main(*sys.argv[1:])
