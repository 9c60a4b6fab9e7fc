"""Writes a few of transformers' logits for the seeded vision models."""

import re
import sys
from pathlib import Path

import gguf
import torch

from tools import vision_models

KEPT = 24
# Applied in turn, these take a name in transformers to that in a GGUF file.
RENAMINGS = {
    r"^model\.(text|language)_model\.|^model\.": "",
    r"^(vision_tower\.vision_model|vision_tower|vision_model|visual)\.(encoder\.|embeddings\.)?": "v.",
    r"\b(layers|blocks)\.": "blk.",
    r"^(embed_tokens|lm_head)": "token_embd",
    r"^norm": "output_norm",
    r"input_layernorm": "attn_norm",
    r"pre_feedforward_layernorm": "ffn_norm",
    r"post_feedforward_layernorm": "post_ffw_norm",
    r"post_attention_layernorm": "post_attention_norm",
    r"self_attn\.o_proj": "attn_output",
    r"self_attn\.(\w+?)(_proj)?\.": r"attn_\1.",
    r"attn\.qkv": "attn_qkv",
    r"attn\.proj": "attn_out",
    r"mlp\.(\w+)_proj": r"ffn_\1",
    r"mlp\.(linear_)?fc1": "ffn_up",
    r"mlp\.(linear_)?fc2": "ffn_down",
    r"(layer_)?norm([12])": r"ln\2",
    r"patch_embed(ding|\.proj)": "patch_embd",
    r"position_embedding|pos_embed": "position_embd",
    r"post_layernorm|merger\.norm": "post_ln",
    r"v\.merger\.linear_fc1": "mm.0",
    r"v\.merger\.linear_fc2": "mm.2",
    r"deepstack_merger_list(\.\d\.)(linear_)?": r"deepstack\1",
    r"connector.*proj": "mm.model.fc",
    r"multi_modal_projector\.mm_(\w+)[._]weight": r"mm.\1.weight",
}

# Before those, for Gemma 4's tower and scalars.
GEMMA4_RENAMINGS = {
    r"\.linear\.": ".",
    r"(vision_tower.*)input_layernorm": r"\1ln1",
    r"(vision_tower.*)post_attention_layernorm": r"\1attn_post_norm",
    r"(vision_tower.*)pre_feedforward_layernorm": r"\1ln2",
    r"(vision_tower.*)post_feedforward_layernorm": r"\1ffn_post_norm",
    r"(vision_tower.*)self_attn\.o_proj": r"\1attn_out",
    r"patch_embedder\.input_proj": "patch_embd",
    r"patch_embedder\.position_embedding_table": "position_embd.weight",
    r"embed_vision\.embedding_projection": "mm.input_projection",
    r"layer_scalar": "layer_output_scale.weight",
}


def weight(family: str, name: str, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
    """Undoes what llama.cpp's converter would have done to it."""
    for pattern, replacement in ((GEMMA4_RENAMINGS if family == "gemma4" else {}) | RENAMINGS).items():
        name = re.sub(pattern, replacement, name)
    values = tensors[name if family.startswith("gemma") else name.replace("post_attention", "ffn")]
    if family == "gemma4" and name == "v.patch_embd.weight":
        return values.permute(0, 2, 3, 1).flatten(1)
    if name == "token_embd.weight":
        return torch.cat([values, torch.zeros_like(values[:1])])
    if f"{name}.1" in tensors:
        return torch.stack([values, tensors[f"{name}.1"]], dim=2)
    if family == "smolvlm" and re.match(r"blk\.\d\.attn_[qk]\.", name):
        return values.unflatten(0, (-1, 8, 2)).transpose(1, 2).flatten(0, 2)
    return values - 1 if family == "gemma3" and name.endswith("norm.weight") else values


def main(models: Path, out: Path) -> None:
    for family in ("smolvlm", "qwen3vl", "gemma3", "gemma4"):
        files = [gguf.GGUFReader(models / f"{prefix}{family}.gguf") for prefix in ("", "mmproj-")]
        tensors = {tensor.name: torch.tensor(tensor.data) for file in files for tensor in file.tensors}
        reference = vision_models.build(family, len(tensors["token_embd.weight"]) + 1)
        reference.model.load_state_dict({name: weight(family, name, tensors) for name in reference.model.state_dict()})

        ids = [int(word) for word in (models / f"{family}.ids").read_text().split()]
        logits = reference.logits(ids, sorted(models.glob("*.png")))
        # The first and the last slot that an image fills, the text just after each of their tiles, and the end.
        slots = [slot for slot, token in enumerate(ids) if token == vision_models.IMAGE]
        after = next(slot + 1 for slot in slots if ids[slot + 1] != vision_models.IMAGE)
        kept = (slots[0], after, slots[-1], slots[-1] + 1, len(ids) - 1)
        lines = [" ".join([str(at), *(f"{logit:.5f}" for logit in logits[at, :KEPT])]) for at in kept]
        (out / f"{family}-vision.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
