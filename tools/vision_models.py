"""Tiny transformers vision models, of the shapes in tests/fixtures/src/seeded/vision.rs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from numpy.typing import NDArray
from PIL import Image

# What `promptd eval` takes for a slot that an image fills.
IMAGE = -1
COLOURS = {"image_mean": [0.5, 0.4, 0.6], "image_std": [0.5, 0.3, 0.4]}
SIGLIP = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4}
QWEN = {
    "hidden_size": 32,
    "intermediate_size": 40,
    "depth": 2,
    "num_heads": 2,
    "patch_size": 4,
    "out_hidden_size": 64,
    "num_position_embeddings": 36,
}


@dataclass(frozen=True)
class VisionModel:
    model: Any
    processor: Any

    def logits(self, ids: Sequence[int], image_files: Sequence[Path]) -> NDArray[np.float32]:
        """A row for each id."""
        given, kind = torch.tensor([ids]), self.model.config.model_type
        images = [Image.open(path) for path in image_files]
        inputs = dict(self.processor([images] if kind == "idefics3" else images, return_tensors="pt"))
        inputs.pop("num_crops", None)
        inputs.pop("num_soft_tokens_per_image", None)
        if kind != "idefics3":
            inputs["token_type_ids" if kind == "gemma3" else "mm_token_type_ids"] = (given == IMAGE).long()
        with torch.no_grad():
            result = self.model(given.where(given != IMAGE, self.model.config.image_token_id), **inputs)
        return np.asarray(result.logits[0], dtype=np.float32)


def text(vocabulary: int, layers: int, head: int, **more: Any) -> dict[str, Any]:
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    return sizes | {"vocab_size": vocabulary, "num_hidden_layers": layers, "head_dim": head, **more}


def rope(base: float, kind: str = "default", **more: Any) -> dict[str, Any]:
    return {"rope_type": kind, "rope_theta": base, **more}


def qwen_processor() -> Any:
    size = {"shortest_edge": 64 * 8 * 8, "longest_edge": 320 * 8 * 8}
    return hf.Qwen2VLImageProcessor(patch_size=4, size=size, **COLOURS)


def build(name: str, vocabulary: int) -> VisionModel:
    """Its last token stands for images, and its weights are left to the caller."""
    last = vocabulary - 1
    if name == "smolvlm":
        llama = text(vocabulary, 2, 16, model_type="llama", rms_norm_eps=1e-6, pad_token_id=None)
        vision = SIGLIP | {"image_size": 16}
        config = hf.Idefics3Config(text_config=llama, vision_config=vision, scale_factor=2, image_token_id=last)
        processor = hf.Idefics3ImageProcessor(size={"longest_edge": 48}, max_image_size={"longest_edge": 16}, **COLOURS)
    elif name == "qwen3vl":
        qwen3 = text(vocabulary, 3, 32, rope_parameters=rope(1e4, mrope_section=[6, 5, 5], mrope_interleaved=True))
        inner = QWEN | {"deepstack_visual_indexes": [0, 1]}
        config = hf.Qwen3VLConfig(text_config=qwen3, vision_config=inner, image_token_id=last)
        processor = qwen_processor()
    elif name == "qwen35":
        turning = rope(1e4, mrope_section=[3, 3, 2], mrope_interleaved=True, partial_rotary_factor=0.5)
        delta = {f"linear_{part}_head_dim": 32 for part in ("key", "value")}
        heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
        qwen35 = text(vocabulary, 5, 32, rope_parameters=turning, **delta, **heads)
        config = hf.Qwen3_5Config(text_config=qwen35, vision_config=QWEN, image_token_id=last)
        processor = qwen_processor()
    elif name == "gemma4":
        bases = {
            "full_attention": rope(1e6, "proportional", partial_rotary_factor=0.25),
            "sliding_attention": rope(5e3),
        }
        types = ["sliding_attention", "sliding_attention", "full_attention"] * 2
        gemma = text(
            vocabulary, 6, 32, global_head_dim=64, sliding_window=100, layer_types=types, rope_parameters=bases
        )
        gemma |= {"hidden_size_per_layer_input": 0, "final_logit_softcapping": 4.0}
        gemma |= {"use_bidirectional_attention": "vision"}
        vision = SIGLIP | {
            "num_key_value_heads": 2,
            "head_dim": 16,
            "position_embedding_size": 420,
            "standardize": True,
        }
        config = hf.Gemma4Config(text_config=gemma, vision_config=vision, image_token_id=last)
        processor = hf.Gemma4ImageProcessorPil(patch_size=4, max_soft_tokens=140)
    else:
        bases = {"full_attention": rope(1e6, "linear", factor=8.0), "sliding_attention": rope(1e4)}
        gemma = text(vocabulary, 7, 32, sliding_window=100, query_pre_attn_scalar=32, rope_parameters=bases)
        vision = SIGLIP | {"image_size": 96, "vision_use_head": False}
        config = hf.Gemma3Config(
            text_config=gemma, vision_config=vision, mm_tokens_per_image=144, image_token_index=last
        )
        processor = hf.Gemma3ImageProcessor(size={"height": 96, "width": 96}, image_seq_length=144, **COLOURS)
    return VisionModel(hf.AutoModelForImageTextToText.from_config(config).eval(), processor)
