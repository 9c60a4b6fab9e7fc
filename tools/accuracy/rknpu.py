"""Compares logits through the RKNN double with those of transformers."""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tools import peer
from tools.accuracy import text as accuracy

LIMIT = 0.02
BATCH = 256
# Of the model's 135 million weights, a byte each.
THIRD = 45_000_000
# The self-test makes these before any request.
SELF_TEST_RUNS = 30


def through_double(
    options: argparse.Namespace, model: Path, ids: list[int], script: str
) -> tuple[peer.Logits, dict[str, list[str]]]:
    """The logits, and the double's journal by kind of line."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "libdouble.so").symlink_to(Path(options.double).resolve())
        (folder / "script").write_text(script)
        options.config = folder / "promptd.toml"
        options.config.write_text(
            f'runtime_dir = "."\n[[model]]\nname = "model"\npath = "{model.resolve()}"\ndevice = "rknpu"\n'
            '[rknpu]\nlibrary = "./libdouble.so"\noffload = "always"\n'
        )
        logits = accuracy.our_logits(options, Path("model"), ids, BATCH)
        journal = defaultdict(list)
        for line in (folder / "journal").read_text().splitlines():
            kind, _, detail = line.partition(" ")
            journal[kind].append(detail)
        return logits, journal


def main() -> None:
    parser = argparse.ArgumentParser()
    for internal in ("--promptd", "--reference", "--source", "--double"):
        parser.add_argument(internal, required=True)
    options = parser.parse_args()
    ids, reference = accuracy.reference_logits(options.reference)
    source = Path(options.source)
    model = peer.quantise(source, "q8_0", source.parent)

    healthy = through_double(options, model, ids, "")
    runs, binds = (int(healthy[1][kind][0]) for kind in ("runs", "binds"))
    # Each NPU's script, and whether the journal must show that a fault was injected.
    cases = {
        "is healthy": ("", False),
        "has no memory": ("ram=0", False),
        "has room for a third of the model": (f"ram={THIRD}", False),
        "fails a bind while weights are placed": ("fail_bind=300", True),
        "fails a bind in mid-run": (f"fail_bind={binds // 2}", True),
        "aborts in mid-run": (f"abort={runs // 2}", True),
        "hangs in mid-run": (f"hang={runs // 2}", True),
        "returns only zeros after its self-test": (f"zeros={SELF_TEST_RUNS + 1}..", True),
        "returns one stale result": (f"stale={runs // 2}", True),
        "gets one element wrong in its last run": (f"wrong={runs}", True),
    }
    print(f"Mean KL divergence from transformers over {len(ids)} tokens.\n\n| The NPU | KL divergence |\n|---|--:|")
    failures = []
    for name, (script, injects) in cases.items():
        logits, journal = through_double(options, model, ids, script) if script else healthy
        divergence = accuracy.divergence(reference, logits)
        print(f"| {name} | {divergence:.4f} |", flush=True)
        if not divergence <= LIMIT or journal["violation"] or bool(journal["injected"]) != injects:
            failures.append(f"the NPU that {name}: {journal['violation']}, injected {journal['injected'][:1]}")
    if failures:
        sys.exit("failed with " + "; ".join(failures))


if __name__ == "__main__":
    main()
