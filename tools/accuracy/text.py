"""Compares logits with those of transformers, and prints a Markdown table."""

import argparse
import copy
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tools import peer

TEXT = (
    "The ferry left the harbour shortly after six, while the town behind it was still dark. Most of the passengers "
    "were nurses and teachers who made the crossing every day, and they took the same seats without looking. A boy "
    "near the window counted the buoys aloud until his mother asked him to stop. Halfway across, the engine slowed, "
    "and the captain announced that a line of fog lay between them and the island. Nobody seemed worried. Someone "
    "opened a flask of coffee, and the smell of it filled the cabin.\n\n"
    "Bread needs only flour, water, salt and yeast, but the order and the timing matter more than the amounts. Mix "
    "the dough in the evening and leave it in a cool place overnight, so that the yeast works slowly and the flavour "
    "has time to develop. In the morning, shape it gently, let it rise for another hour, and bake it at 230 degrees "
    "for about 35 minutes. If the loaf sounds hollow when you tap the bottom, it is done.\n\n"
    "A thermostat is the simplest example of feedback. It compares the temperature of a room with a target, turns the "
    "heating on when the room is too cold, and turns it off again once the target has been passed. Because the "
    "radiators stay warm for a while afterwards, the temperature overshoots, and a better controller learns to stop "
    "early. The same idea keeps aircraft level, holds a car at a steady speed, and regulates the sugar in our blood."
)


def log_softmax(logits: peer.Logits) -> torch.Tensor:
    return torch.tensor(logits, dtype=torch.float64).log_softmax(dim=1)


def divergence(reference: peer.Logits, logits: peer.Logits) -> float:
    expected = log_softmax(reference)
    return float((expected.exp() * (expected - log_softmax(logits))).sum(dim=1).mean())


def reference_logits(repository: str) -> tuple[list[int], peer.Logits]:
    ids = AutoTokenizer.from_pretrained(repository)(TEXT)["input_ids"]
    model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    return ids, model(torch.tensor([ids])).logits[0].detach().numpy()


def our_logits(options: argparse.Namespace, model: Path, ids: list[int], batch: int) -> peer.Logits:
    with tempfile.TemporaryDirectory() as folder:
        ids_file, out = Path(folder, "ids"), Path(folder, "logits")
        ids_file.write_text(" ".join(map(str, ids)))
        command = [options.promptd, "eval", model, "--ids", ids_file, "--batch", str(batch), "--logits", out]
        config = ["--config", options.config] if options.config else []
        subprocess.run(command + config, check=True, stdout=subprocess.DEVNULL)
        return np.fromfile(out, dtype="<f4").reshape(len(ids), -1)


def widen(options: argparse.Namespace, source: Path) -> Path:
    """A model that computes the same with a third more width and heads, all zeros. Made once."""
    result = source.with_name(f"wide-{source.name}")
    if not result.exists():
        model = AutoModelForCausalLM.from_pretrained(options.reference, dtype=torch.float32)
        config = copy.deepcopy(model.config)
        for key in ("hidden_size", "num_attention_heads", "num_key_value_heads"):
            setattr(config, key, getattr(config, key) * 4 // 3)
        # The zeros lower each mean square by a quarter.
        config.rms_norm_eps *= 0.75
        wide = AutoModelForCausalLM.from_config(config)
        for (name, old), new in zip(model.state_dict().items(), wide.state_dict().values(), strict=True):
            new.zero_()[tuple(map(slice, old.shape))] = old * (0.75**0.5 if "norm" in name else 1)
        with tempfile.TemporaryDirectory() as folder:
            wide.save_pretrained(folder)
            AutoTokenizer.from_pretrained(options.reference).save_pretrained(folder)
            subprocess.run([options.promptd, "import", folder, "-o", result], check=True, stdout=subprocess.DEVNULL)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/tool accuracy")
    parser.add_argument("types", nargs="*", default=["f16", "q8_0", "q4_0", "q4_k_m"])
    parser.add_argument("--config", help="for promptd, to choose a device or a cache type")
    parser.add_argument("--wide", action="store_true", help="pad all rows to multiples of 256")
    for internal in ("--promptd", "--reference", "--source"):
        parser.add_argument(internal, help=argparse.SUPPRESS)
    options = parser.parse_args()

    ids, reference = reference_logits(options.reference)
    print(f"Mean KL divergence from transformers over {len(ids)} tokens, beside {peer.VERSION}.\n")
    print("| Type | promptd, batches of 1 | promptd, batches of 64 | llama.cpp |\n|---|--:|--:|--:|")
    source = widen(options, Path(options.source)) if options.wide else Path(options.source)
    for quant in options.types:
        file = source if quant == "f16" else peer.quantise(source, quant, source.parent)
        engines = [our_logits(options, file, ids, 1), our_logits(options, file, ids, 64), peer.logits(file, ids)]
        cells = [f"{divergence(reference, logits):.3g}" for logits in engines]
        print(f"| {quant.upper()} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
