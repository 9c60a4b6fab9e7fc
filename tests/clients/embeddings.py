"""Embeds through the real ollama, openai and LangChain libraries. Run by scripts/check-clients."""

import math
import sys

import ollama
import openai
from langchain_ollama import OllamaEmbeddings
from langchain_openai import OpenAIEmbeddings

TEXTS = ["Switch on the lamp.", "Turn the light on.", "Bread needs flour."]


def cosine(a: list[float], b: list[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))


def assert_same(vectors: list[list[float]], expected: list[list[float]]) -> None:
    assert all(math.isclose(cosine(a, b), 1, abs_tol=1e-5) for a, b in zip(vectors, expected, strict=True))


def main(url: str, key: str) -> None:
    headers = {"Authorization": f"Bearer {key}"}
    as_ollama = ollama.Client(url, headers=headers)
    lamp, light, bread = expected = as_ollama.embed("vectors", TEXTS).embeddings
    assert cosine(lamp, light) > 0.5 > cosine(lamp, bread)
    assert_same([as_ollama.embeddings("vectors", TEXTS[0]).embedding], [lamp])
    assert len(as_ollama.embed("vectors", "word " * 5000, dimensions=64).embeddings[0]) == 64

    as_openai = openai.OpenAI(base_url=f"{url}/v1", api_key=key).embeddings
    for options in ({}, {"encoding_format": "float"}):
        assert_same(
            [entry.embedding for entry in as_openai.create(model="vectors", input=TEXTS, **options).data], expected
        )

    by_ollama = OllamaEmbeddings(model="vectors", base_url=url, client_kwargs={"headers": headers})
    # It would otherwise send the token ids of OpenAI's own tokenizer.
    by_openai = OpenAIEmbeddings(model="vectors", base_url=f"{url}/v1", api_key=key, check_embedding_ctx_length=False)
    for embedder in (by_ollama, by_openai):
        assert_same(embedder.embed_documents(TEXTS), expected)
    print("Embeddings work in each library.")


if __name__ == "__main__":
    main(*sys.argv[1:])
