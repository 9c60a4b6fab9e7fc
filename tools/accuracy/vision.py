"""Compares images' embeddings and logits with those of transformers."""

import argparse
import itertools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from tools import vision_models

# The most that the median and the worst row may differ by, as a share of the row's norm.
EXACT = (0.01, 0.05)
# For each family: the token that shows that a model has vision, and the tokens of the two images below.
TINY = {
    "qwen3vl": ("<|vision_start|>", (294, 66)),
    "qwen35": ("<|vision_start|>", (294, 66)),
    "gemma3": ("<start_of_image>", (144, 144)),
}
# Runs the converter. It knows a tokenizer by its output, which transformers changes to suit some families.
CONVERT = """
import os, runpy, sys
sys.argv.pop(0)
sys.path.insert(0, os.path.dirname(sys.argv[0]))
from conversion.base import TextModel
TextModel.get_vocab_base_pre = lambda *_: "smollm"
runpy.run_path(sys.argv[0], run_name="__main__")
"""
QUESTION = "What shapes are in this picture, and what colours do they have?"


def draw(path: Path, width: int, height: int) -> Path:
    """A red disc and a blue square, under a sky that gets lighter."""
    image = Image.merge("RGB", [Image.linear_gradient("L").point(lambda level: 150 + level // 3)] * 3)
    image = image.resize((width, height))
    pen = ImageDraw.Draw(image)
    pen.circle((width * 0.3, height * 0.5), min(width, height) * 0.22, fill="red")
    pen.regular_polygon((width * 0.75, height * 0.5, min(width, height) * 0.25), 4, fill="blue")
    image.save(path)
    return path


def run(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], check=False, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def convert(options: argparse.Namespace, folder: Path, model: Path, kind: str) -> Path:
    for output, flags in (
        (model, ["--no-mtp"] if folder.name == "qwen35" else []),
        (model.with_name(f"mmproj-{model.name}"), ["--mmproj"]),
    ):
        run(sys.executable, "-c", CONVERT, options.converter, folder, "--outtype", kind, "--outfile", output, *flags)
    return model


def evaluate(
    options: argparse.Namespace, model: Path, ids: Sequence[int], images: Sequence[Path]
) -> list[NDArray[np.float32]]:
    """The embeddings and the logits."""
    given, *outputs = (model.with_name(name) for name in ("ids", "embeddings", "logits"))
    given.write_text(" ".join(map(str, ids)))
    flags = [word for image in images for word in ("--image", image)]
    run(*options.command, "eval", model, "--ids", given, *flags, "--embeddings", outputs[0], "--logits", outputs[1])
    return [np.fromfile(output, dtype="<f4") for output in outputs]


def report(subject: str, expected: Any, got: NDArray[np.float32], limits: tuple[float, float] | None) -> bool:
    expected = np.asarray(expected).reshape(-1, expected.shape[-1])
    errors = np.linalg.norm(got.reshape(expected.shape) - expected, axis=1) / np.linalg.norm(expected, axis=1)
    median, worst = np.median(errors), errors.max()
    print(f"| {subject} | {len(errors)} | {median:.2g} | {worst:.2g} |", flush=True)
    return limits is None or bool(median <= limits[0] and worst <= limits[1])


def check_tiny(options: argparse.Namespace, source: Path, work: Path) -> Iterator[bool]:
    """They borrow SmolVLM's tokenizer."""
    images = [draw(work / "wide.png", 211, 140), draw(work / "tall.png", 23, 41)]
    vocabulary = hf.AutoConfig.from_pretrained(source).text_config.vocab_size
    for family, (mark, sizes) in TINY.items():
        torch.manual_seed(0)
        reference, folder = vision_models.build(family, vocabulary), work / family
        for values in reference.model.parameters():
            spread = 0.2 if values.dim() == 1 else values[0].numel() ** -0.5
            values.data += spread * torch.randn_like(values)
        reference.model.save_pretrained(folder)
        # The converter expects the names of Gemma's released files, which transformers no longer writes.
        weights = safetensors.torch.load_file(folder / "model.safetensors")
        weights = {name.replace("vision_tower.", "vision_tower.vision_model."): it for name, it in weights.items()}
        safetensors.torch.save_file(weights, folder / "model.safetensors")
        reference.processor.save_pretrained(folder)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            (folder / name).write_text((source / name).read_text().replace("<fake_token_around_image>", mark))

        words = iter(torch.randint(vocabulary - 1, (200,)).tolist())
        ids = list(itertools.islice(words, 130))
        for size in sizes:
            ids += [vision_models.IMAGE] * size + list(itertools.islice(words, 35))
        _, logits = evaluate(options, convert(options, folder, work / "tiny.gguf", "f32"), ids, images)
        yield report(f"Tiny {family}, F32: logits", reference.logits(ids, images), logits, EXACT)
        shutil.rmtree(folder)


def check_smolvlm(options: argparse.Namespace, source: Path, work: Path) -> Iterator[bool]:
    image = draw(work / "frame.png", 640, 480)
    # Two tiles along a side are what promptd's default of 320 tokens allows.
    processor = hf.AutoProcessor.from_pretrained(source, size={"longest_edge": 1024})
    model = hf.AutoModelForImageTextToText.from_pretrained(source, dtype=torch.float32)
    content = [{"type": "image"}, {"type": "text", "text": QUESTION}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    inputs = processor(text=prompt, images=[Image.open(image)], return_tensors="pt")
    with torch.no_grad():
        result = model(**inputs)
    ids = [
        vision_models.IMAGE if token == model.config.image_token_id else token for token in inputs.input_ids[0].tolist()
    ]

    imported = work / "imported.gguf"
    run(*options.command, "import", source, "-o", imported, "--quant", "f16")
    for kind, file, limits in (
        ("F32", convert(options, source, work / "exact.gguf", "f32"), EXACT),
        ("F16", imported, None),
    ):
        embeddings, logits = evaluate(options, file, ids, [image])
        yield report(
            f"SmolVLM-256M, {kind}: embeddings", torch.cat(result.image_outputs.pooler_output), embeddings, limits
        )
        last = logits.reshape(len(ids), -1)[-16:]
        yield report(f"SmolVLM-256M, {kind}: logits after the image", result.logits[0, -16:], last, limits)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/tool accuracy-vision")
    parser.add_argument("--config", help="for promptd, to choose a device")
    for internal in ("--promptd", "--converter", "--reference"):
        parser.add_argument(internal, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.command = [options.promptd, *(["--config", options.config] if options.config else [])]

    source = Path(snapshot_download(options.reference, ignore_patterns=["onnx/*"]))
    print(f"Each row's distance from that of transformers {hf.__version__}, over its norm.\n")
    print("| What | Rows | Median | Worst |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as work:
        passed = [*check_tiny(options, source, Path(work)), *check_smolvlm(options, source, Path(work))]
    if not all(passed):
        sys.exit(f"An F32 file is off by more than {EXACT[0]} in the median, or {EXACT[1]} at worst.")


if __name__ == "__main__":
    main()
