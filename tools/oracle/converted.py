"""Builds a seeded model of each newer architecture in transformers, and puts it through llama.cpp's converter.

Beside each NAME.gguf go NAME.ids, and in NAME.out what transformers computes for them, as f32: a row of logits for each
id, or an embedding model's one vector. A vision model also gets its projector and a picture, for which ids of 259 stand.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from PIL import Image

Settings = dict[str, Any]

VOCABULARY = 260
IMAGE = VOCABULARY - 1
# Past a full batch, every window, and each original context.
TOKENS = 300
# The precision of a half.
TIE = 2**-10
SIZES: Settings = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = SIZES | {"num_key_value_heads": 2}
HYBRID = ["conv", "full_attention", "full_attention", "conv"]
WINDOWED = ["sliding_attention", "full_attention"] * 2
YARN: Settings = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 8.0, "original_max_position_embeddings": 128}
GEMMA4 = GROUPED | {"head_dim": 32, "global_head_dim": 64, "sliding_window": 100, "layer_types": WINDOWED}
TOWER: Settings = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "position_embedding_size": 1024,
}
# In the names of Nomic's own code, which the converter reads.
NOMIC: Settings = {
    "n_positions": 8192,
    "activation_function": "swiglu",
    "rotary_emb_fraction": 1.0,
    "rotary_emb_scale_base": None,
} | dict.fromkeys(
    ["causal", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "prenorm", "rotary_emb_interleaved"], False
)


def phi3(original_context: int, window: int | None) -> Any:
    rope = {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.75,
        "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
        "long_factor": [1.0, 2.0, 3.0, 5.0, 8.0, 13.0],
    }
    limits = {"original_max_position_embeddings": original_context, "sliding_window": window}
    return hf.Phi3ForCausalLM(hf.Phi3Config(**GROUPED, **limits, rope_parameters=rope))


def gemma4(text: Settings, tower: Settings) -> Any:
    config = hf.Gemma4Config(
        text_config=GEMMA4 | {"vocab_size_per_layer_input": VOCABULARY} | text,
        vision_config=TOWER | tower,
        image_token_id=IMAGE,
    )
    return hf.Gemma4ForConditionalGeneration(config)


def gemma4_unified() -> Any:
    config = hf.Gemma4UnifiedConfig(
        text_config=GEMMA4,
        vision_config={"mm_embed_dim": 64, "output_proj_dims": 64},
        audio_config={"audio_embed_dim": 32},
        image_token_id=IMAGE,
    )
    return hf.Gemma4UnifiedForConditionalGeneration(config)


CHAT: dict[str, Callable[[], Any]] = {
    "mistral3": lambda: hf.Ministral3ForCausalLM(
        hf.Ministral3Config(
            **GROUPED,
            head_dim=32,
            rope_parameters=YARN | {"mscale": 1.0, "mscale_all_dim": 0.5, "llama_4_scaling_beta": 0.3},
        )
    ),
    "lfm2": lambda: hf.Lfm2ForCausalLM(hf.Lfm2Config(**GROUPED, layer_types=HYBRID, block_multiple_of=32)),
    "lfm2moe": lambda: hf.Lfm2MoeForCausalLM(
        hf.Lfm2MoeConfig(
            **GROUPED,
            layer_types=HYBRID,
            num_dense_layers=1,
            num_experts=6,
            num_experts_per_tok=3,
            moe_intermediate_size=32,
        )
    ),
    "lfm3": lambda: hf.Lfm3ForCausalLM(
        hf.Lfm3Config(**GROUPED, layer_types=["conv", *WINDOWED[:2], "conv"], head_dim=32, sliding_window=20)
    ),
    "granite": lambda: hf.GraniteForCausalLM(
        hf.GraniteConfig(
            **GROUPED, embedding_multiplier=12.0, residual_multiplier=0.3, attention_multiplier=0.1, logits_scaling=8.0
        )
    ),
    "qwen35moe": lambda: hf.Qwen3_5MoeForCausalLM(
        hf.Qwen3_5MoeTextConfig(
            **GROUPED,
            head_dim=64,
            linear_key_head_dim=32,
            linear_value_head_dim=32,
            linear_num_key_heads=2,
            linear_num_value_heads=4,
            num_experts=6,
            num_experts_per_tok=3,
            moe_intermediate_size=32,
            shared_expert_intermediate_size=64,
        )
    ),
    "gpt-oss": lambda: hf.GptOssForCausalLM(
        hf.GptOssConfig(
            **GROUPED,
            head_dim=32,
            sliding_window=20,
            num_local_experts=6,
            num_experts_per_tok=3,
            rope_parameters=YARN | {"truncate": False},
        )
    ),
    "phi3-short": lambda: phi3(512, 20),
    "phi3-long": lambda: phi3(128, None),
}
VISION: dict[str, Callable[[], Any]] = {
    "gemma4-small": lambda: gemma4({"hidden_size_per_layer_input": 32}, {"use_clipped_linears": True}),
    "gemma4-large": lambda: gemma4(
        {"hidden_size_per_layer_input": 0, "use_bidirectional_attention": "vision"}, {"standardize": True}
    ),
    "gemma4-unified": gemma4_unified,
}
# Each with its pooling, as sentence-transformers names it.
EMBEDDING: dict[str, tuple[Callable[[], Any], str]] = {
    "bert": (lambda: hf.BertModel(hf.BertConfig(**SIZES)), "cls_token"),
    "nomic-bert": (lambda: hf.NomicBertModel(hf.NomicBertConfig(**SIZES, **NOMIC)), "mean_tokens"),
    "gemma-embedding": (
        lambda: hf.Gemma3TextModel(
            hf.Gemma3TextConfig(
                **GROUPED | {"num_hidden_layers": 7},
                head_dim=32,
                query_pre_attn_scalar=32,
                sliding_window=40,
                use_bidirectional_attention=True,
            )
        ),
        "mean_tokens",
    ),
    "qwen3-embedding": (lambda: hf.Qwen3Model(hf.Qwen3Config(**GROUPED, head_dim=32)), "lasttoken"),
}


def seeded(build: Callable[[], Any], folder: Path) -> Any:
    """Saves a model with weights large enough for every part to matter, and returns it as it loads again."""
    torch.manual_seed(1)
    model = build()
    for name, tensor in model.state_dict().items():
        if name.endswith(("_min", "_max")):
            tensor.fill_((-1 if name.endswith("_min") else 1) * (1.5 + torch.rand(()).item()))
        elif tensor.dim() > 1 and not name.endswith("_bias"):
            tensor.normal_(std=tensor.shape[-1] ** -0.5)
        elif tensor.is_floating_point():
            tensor += 0.2 * torch.randn_like(tensor)
        if name.endswith("gate_up_proj_bias"):
            # So that gpt-oss's clamps have work to do.
            tensor[:, ::5] *= 25
        elif name.endswith("q_norm.weight") and "gemma4" in model.config.model_type:
            # Its scores have no scale of their own.
            tensor *= 0.2
    model.save_pretrained(folder)
    return type(model).from_pretrained(folder, attn_implementation="eager").eval()


def convert(folder: Path, out: Path, *, is_projector: bool = False) -> None:
    """The converter, with a stand-in for the tokenizer that these models lack."""
    import conversion
    import gguf

    tokenizer = {"model": {"type": "WordPiece", "vocab": list(range(VOCABULARY))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    hparams = conversion.ModelBase.load_hparams(folder, False)
    kind = conversion.ModelType.MMPROJ if is_projector else conversion.ModelType.TEXT
    model_class = conversion.get_model_class(conversion.get_model_architecture(hparams, kind), mmproj=is_projector)
    model_class.no_mtp = True
    converter = model_class(folder, gguf.LlamaFileType.ALL_F32, out, eager=True)
    converter = getattr(converter, "impl", converter)
    converter.set_vocab = lambda: converter.gguf_writer.add_token_list(["<|image>"])
    converter.write()


def write(stem: Path, ids: torch.Tensor, results: torch.Tensor) -> None:
    stem.with_suffix(".ids").write_text(" ".join(map(str, ids[0].tolist())))
    stem.with_suffix(".out").write_bytes(results.float().numpy().tobytes())


def some_ids() -> torch.Tensor:
    return torch.randint(3, IMAGE, (1, TOKENS))


def routing_ties(model: Any, ids: torch.Tensor) -> torch.Tensor:
    """The places where rounding the KV cache to halves could change which experts a token gets."""
    scores = torch.stack(model(ids, output_router_logits=True).router_logits)
    best = scores.topk(model.config.num_experts_per_tok + 1).values
    return (best[..., -2] - best[..., -1]).amin(dim=0) < TIE


def chat(name: str, folder: Path, out: Path) -> None:
    model = seeded(CHAT[name], folder)
    convert(folder, out / f"{name}.gguf")
    ids = some_ids()
    while name == "gpt-oss" and (ties := routing_ties(model, ids)).any():
        ids = torch.where(ties, some_ids(), ids)
    write(out / name, ids, model(ids).logits)


def vision(name: str, folder: Path, out: Path) -> None:
    model = seeded(VISION[name], folder)
    processor = hf.Gemma4ImageProcessorPil(
        **({"patch_size": 48, "pooling_kernel_size": 1} if "unified" in name else {})
    )
    processor.save_pretrained(folder)
    convert(folder, out / f"{name}.gguf")
    convert(folder, out / f"mmproj-{name}.gguf", is_projector=True)
    # Of 17 by 15 tokens, whether the limit is 256 or 280.
    picture = Image.fromarray(torch.randint(256, (100, 113, 3), dtype=torch.uint8).numpy())
    picture.save(out / f"{name}.png")
    pixels = processor(picture, return_tensors="pt")
    count = int(pixels.pop("num_soft_tokens_per_image")[0])
    ids = torch.cat([some_ids()[:, :30], torch.full((1, count), IMAGE), some_ids()[:, :30]], dim=1)
    # The masks of `generate`, since a bare forward pass of the unified model makes other ones.
    embedded, kinds = model.get_input_embeddings()(ids), (ids == IMAGE).long()
    masks = model.create_masks_for_generate(model.config, embedded, None, None, None, kinds)
    write(out / name, ids, model(ids, attention_mask=masks, **pixels).logits)


def embedding(name: str, folder: Path, out: Path) -> None:
    build, pooling = EMBEDDING[name]
    model = seeded(build, folder)
    (folder / "pooling").mkdir()
    modes = {f"pooling_mode_{mode}": mode == pooling for mode in ("mean_tokens", "cls_token", "lasttoken")}
    (folder / "pooling/config.json").write_text(json.dumps(modes))
    (folder / "modules.json").write_text(
        json.dumps([{"type": "sentence_transformers.models.Pooling", "path": "pooling"}])
    )
    convert(folder, out / f"{name}.gguf")
    ids = some_ids()
    rows = model(ids).last_hidden_state[0]
    write(out / name, ids, {"mean_tokens": rows.mean(0), "cls_token": rows[0], "lasttoken": rows[-1]}[pooling])


def main(llama_cpp: Path, out: Path, only: list[str]) -> None:
    sys.path[:0] = [str(llama_cpp), str(llama_cpp / "gguf-py")]
    hf.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    for names, make in (CHAT, chat), (VISION, vision), (EMBEDDING, embedding):
        for name in (name for name in names if name in only or not only):
            with tempfile.TemporaryDirectory() as folder:
                make(name, Path(folder), out)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
