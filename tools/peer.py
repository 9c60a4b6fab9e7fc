"""llama.cpp, as the peer that promptd's speed and logits are compared with."""

import ctypes
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import llama_cpp
import numpy as np
from gguf import GGUFReader
from numpy.typing import NDArray

Logits: TypeAlias = NDArray[np.float32]

VERSION = f"llama.cpp in llama-cpp-python {llama_cpp.__version__}"


def load(model: Path, context: int, threads: int, **options: Any) -> Any:
    return llama_cpp.Llama(
        str(model), n_ctx=context, n_threads=threads, n_threads_batch=threads, verbose=False, **options
    )


def logits(model: Path, ids: Sequence[int], **options: Any) -> Logits:
    """A row for each id."""
    engine = load(model, len(ids) + 1, 2, logits_all=True, **options)
    engine.eval(list(ids))
    return np.array(engine.scores[: len(ids)], dtype=np.float32)


class Timer:
    """Times prefill and decoding as `promptd bench` does: each starts at `depth`, with the weights warm."""

    def __init__(self, model: Path, threads: int, depth: int, longest: int, flash_attention: bool) -> None:
        self.engine = load(model, depth + longest + 1, threads, flash_attn=flash_attention)
        self.depth = depth
        self.tokens = np.random.default_rng(0).integers(self.engine.n_vocab(), size=depth + longest).tolist()
        self.engine.eval(self.tokens[: max(depth, 1)])

    def tokens_per_second(self, count: int, batch: int) -> float:
        # `eval` forgets whatever lies beyond this count.
        self.engine.n_tokens = self.depth
        start = time.perf_counter()
        for first in range(self.depth, self.depth + count, batch):
            self.engine.eval(self.tokens[first : first + batch])
        return count / (time.perf_counter() - start)


class Embedder:
    """Pools texts that are given as ids."""

    def __init__(self, model: Path, threads: int, **options: Any) -> None:
        self.engine = load(model, 512, threads, embedding=True, n_batch=512, n_ubatch=512, **options)

    def vectors(self, texts: Sequence[Sequence[int]]) -> Logits:
        self.engine.tokenize = lambda index, *_, **__: list(texts[int(index)])
        return np.array(self.engine.embed([str(index) for index in range(len(texts))]), dtype=np.float32)


def even_importance(source: Path) -> Any:
    """The smallest types cannot be made without an importance matrix."""
    matrices = [tensor for tensor in GGUFReader(source).tensors if len(tensor.shape) == 2]
    entries = (llama_cpp.llama_model_imatrix_data * (len(matrices) + 1))()
    for entry, matrix in zip(entries, matrices, strict=False):
        size = int(matrix.shape[0])
        entry.name, entry.data, entry.size = matrix.name.encode(), (ctypes.c_float * size)(*[1.0] * size), size
    return entries


def quantise(source: Path, quant: str, folder: Path) -> Path:
    """The file as `llama-quantize` writes it, made once."""
    result = folder / f"{source.stem.removesuffix('-f16')}-{quant}.gguf"
    if not result.exists():
        print(f"Quantising {result.name}", file=sys.stderr)
        llama_cpp._logger.set_verbose(False)
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{quant.upper().replace('MXFP4', 'MXFP4_MOE')}")
        # This type alone is otherwise kept for experts.
        settings.pure = quant.upper() == "MXFP4"
        if quant.upper().startswith(("IQ2", "IQ3")):
            settings.imatrix = even_importance(source)
        partial = result.with_suffix(".part")
        if llama_cpp.llama_model_quantize(bytes(source), bytes(partial), ctypes.byref(settings)):
            sys.exit(f"llama.cpp could not quantise {source}")
        partial.rename(result)
    return result
