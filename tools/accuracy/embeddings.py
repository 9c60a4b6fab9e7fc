"""Compares the daemon's vectors and scores with those of transformers, and its speed with llama.cpp's."""

import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from urllib.request import ProxyHandler, build_opener

import numpy as np
import torch
import transformers as hf

from tools import peer, serving
from tools.accuracy.text import TEXT

EMBEDDERS = ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2")
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
LEAST_COSINES = {"f16": 0.999, "q8_0": 0.995}
PAIRS = 9

PARAGRAPHS = TEXT.split("\n\n")
SENTENCES = re.split(r"(?<=\.)\s+", TEXT)
AWKWARD = ["Éteins la lumière, s'il te plaît !", "打开客厅的灯", "🫠 21.5°C\tin\u00a0the\u200b hall", "x" * 150, "ok"]
QUERIES = ["why did the boat slow down", "oven temperature for a loaf", "what makes a room too warm", "who is on board"]
WORKLOADS = {"one sentence": SENTENCES[:1], "64 sentences": (SENTENCES * 5)[:64], "24 paragraphs": PARAGRAPHS * 8}

Post = Callable[[str, serving.Fields], Any]


def pull(promptd: str, store: str, reference: str) -> Path:
    return Path(subprocess.check_output([promptd, "--config", store, "pull", reference], text=True).strip())


@contextmanager
def served(promptd: str, model: Path) -> Iterator[Post]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    opener = build_opener(ProxyHandler({}))
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "promptd.toml")
        tables = f'[[model]]\nname = "m"\npath = {json.dumps(str(model))}\n[http]\nlisten = "{address}"\n'
        config.write_text(f'state_dir = "."\nruntime_dir = "."\n{tables}')
        with serving.daemon(promptd, config):
            yield lambda route, body: json.load(opener.open(f"http://{address}{route}", json.dumps(body).encode()))


def reference_vectors(name: str, texts: list[str]) -> peer.Logits:
    tokenizer, model = hf.AutoTokenizer.from_pretrained(name), hf.AutoModel.from_pretrained(name)
    means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in texts]
    return np.asarray(torch.nn.functional.normalize(torch.stack(means)), dtype=np.float32)


def check_vectors(promptd: str, name: str, files: dict[str, Path]) -> bool:
    texts = SENTENCES + PARAGRAPHS + AWKWARD + [TEXT]
    expected = reference_vectors(name, texts)
    is_close = True
    for quant, file in files.items():
        with served(promptd, file) as post:
            cosine = (post("/api/embed", {"input": texts})["embeddings"] * expected).sum(axis=1).min()
        print(f"{name} in {quant.upper()}: the least cosine of {len(texts)} texts is {cosine:.6f}.")
        is_close &= bool(cosine >= LEAST_COSINES[quant])
    return is_close


def check_ranking(promptd: str, files: dict[str, Path]) -> bool:
    """F16 must give the whole order. Q8_0 swaps documents that nearly tie, and must give the best one."""
    tokenizer = hf.AutoTokenizer.from_pretrained(RERANKER)
    model = hf.AutoModelForSequenceClassification.from_pretrained(RERANKER)
    pairs = [tokenizer([query] * len(SENTENCES), SENTENCES, padding=True, return_tensors="pt") for query in QUERIES]
    expected = torch.stack([model(**inputs).logits[:, 0] for inputs in pairs]).double()
    is_same = True
    for quant, file in files.items():
        with served(promptd, file) as post:
            results = [post("/v1/rerank", {"query": query, "documents": SENTENCES})["results"] for query in QUERIES]
        order = torch.tensor([[entry["index"] for entry in ranked] for ranked in results])
        scores = torch.tensor(
            [[entry["relevance_score"] for entry in ranked] for ranked in results], dtype=torch.double
        )
        logits = expected.gather(1, order)
        error, swapped = (scores.logit() - logits).abs().max(), (logits - logits.cummin(dim=1).values).max()
        agrees = order == expected.argsort(descending=True)
        places = f"{agrees.sum()} of {agrees.numel()} places agree"
        print(f"{RERANKER} in {quant.upper()}: {places}; logits within {error:.4f}, swaps within {swapped:.4f}.")
        is_same &= bool((agrees if quant == "f16" else agrees[:, 0]).all())
    return is_same


def seconds(work: Callable[..., object], *arguments: object) -> float:
    # The other engine's threads have stopped spinning by then.
    time.sleep(0.05)
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def compare_speed(promptd: str, name: str, quant: str, file: Path) -> None:
    """The daemon's time includes HTTP and tokenizing. llama.cpp gets ids in this process, in the better of two settings."""
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    peers = [peer.Embedder(file, 2, flash_attn=flash) for flash in (False, True)]
    with served(promptd, file) as post:
        for workload, texts in WORKLOADS.items():
            ids, body = tokenizer(texts)["input_ids"], {"input": texts, "encoding_format": "base64"}
            rounds = [
                (seconds(post, "/v1/embeddings", body), min(seconds(engine.vectors, ids) for engine in peers))
                for _ in range(PAIRS)
            ]
            ours, theirs = (median(times) * 1000 for times in zip(*rounds, strict=True))
            ratio = median(other / own for own, other in rounds)
            print(f"| {quant.upper()} | {workload} | {sum(map(len, ids))} | {ours:.1f} | {theirs:.1f} | {ratio:.2f} |")


def main(promptd: str, store: str) -> None:
    torch.set_grad_enabled(False)
    hf.logging.disable_progress_bar()
    names = (*EMBEDDERS, RERANKER)
    files = {name: {quant: pull(promptd, store, f"{name}:{quant}") for quant in LEAST_COSINES} for name in names}
    checks = [check_vectors(promptd, name, files[name]) for name in EMBEDDERS]
    checks.append(check_ranking(promptd, files[RERANKER]))
    print(f"\n{EMBEDDERS[0]} beside {peer.VERSION}, as medians of {PAIRS} pairs.\n")
    print("| Type | Request | Tokens | promptd, ms | llama.cpp, ms | Ratio |\n|---|---|--:|--:|--:|--:|")
    for quant, file in files[EMBEDDERS[0]].items():
        compare_speed(promptd, EMBEDDERS[0], quant, file)
    if not all(checks):
        sys.exit("some results are further from transformers' than their type allows")


if __name__ == "__main__":
    main(*sys.argv[1:])
