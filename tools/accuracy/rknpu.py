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
WAYS = ("short_rows", "shared_buffers", "kept_bindings", "fusion", "polling", "attention")
# With every way on, the self-test and attention's known answers make these before any request.
SELF_TEST_RUNS, SELF_TEST_F16_RUNS = 78, 24


def through_double(
    options: argparse.Namespace, model: Path, ids: list[int], script: str, off: tuple[str, ...] = ()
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
            + "".join(f"{way} = {str(way not in off).lower()}\n" for way in WAYS)
        )
        logits = accuracy.our_logits(options, Path("model"), ids, BATCH)
        journal = defaultdict(list)
        for line in (folder / "journal").read_text().splitlines():
            kind, _, detail = line.partition(" ")
            journal[kind].append(detail)
        return logits, journal


def faults(healthy: dict[str, list[str]]) -> dict[str, tuple[str, bool]]:
    """Each NPU's script, and whether the journal must show that a fault was injected. `healthy` is a journal."""
    runs, binds, f16_runs = (int(healthy[kind][0]) for kind in ("runs", "binds", "f16_runs"))
    cases = {
        "is healthy": ("", False),
        "has no memory": ("ram=0", False),
        "has room for a third of the model": (f"ram={THIRD}", False),
        "fails a bind while weights are placed": ("fail_bind=400", True),
        "fails a bind in mid-run": (f"fail_bind={binds // 2}", True),
        "aborts in mid-run": (f"abort={runs // 2}", True),
        "hangs in mid-run": (f"hang={runs // 2}", True),
        "returns only zeros after its self-test": (f"zeros={SELF_TEST_RUNS + 1}..", True),
        "returns one stale result": (f"stale={runs // 2}", True),
        "gets one element wrong in its last run": (f"wrong={runs}", True),
    }
    if f16_runs:
        cases |= {
            "refuses to share its buffers": ("no_export", False),
            "has no f16": ("no_f16", False),
            "gets one attention result wrong": (f"wrong_f16={f16_runs // 2}", True),
            "gets all of attention wrong after its trial": (f"wrong_f16={SELF_TEST_F16_RUNS + 1}..", True),
        }
    return cases


def main() -> None:
    parser = argparse.ArgumentParser()
    for internal in ("--promptd", "--reference", "--source", "--double"):
        parser.add_argument(internal, required=True)
    options = parser.parse_args()
    ids, reference = accuracy.reference_logits(options.reference)
    source = Path(options.source)
    model = peer.quantise(source, "q8_0", source.parent)

    print(f"Mean KL divergence from transformers over {len(ids)} tokens.\n")
    print("| The NPU | Every way on | Every way off |\n|---|--:|--:|")
    failures = []

    def score(name: str, script: str, injects: bool, off: tuple[str, ...]) -> str:
        logits, journal = through_double(options, model, ids, script, off)
        divergence = accuracy.divergence(reference, logits)
        if not divergence <= LIMIT or journal["violation"] or bool(journal["injected"]) != injects:
            failures.append(f"the NPU that {name}: {journal['violation']}, injected {journal['injected'][:1]}")
        return f"{divergence:.4f}"

    faster, plain = (faults(through_double(options, model, ids, "", off)[1]) for off in ((), WAYS))
    for name, case in faster.items():
        without = score(name, *plain[name], WAYS) if name in plain else ""
        print(f"| {name} | {score(name, *case, ())} | {without} |", flush=True)
    for way in WAYS:
        print(f"| is healthy, without `{way}` | {score(f'lacks {way}', '', False, (way,))} | |", flush=True)
    if failures:
        sys.exit("failed with " + "; ".join(failures))


if __name__ == "__main__":
    main()
