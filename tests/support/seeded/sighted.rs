//! Seeded models that see, each with a projector as llama.cpp's converter lays it out.
//!
//! `tests/logits/` keeps a few of transformers' logits for them, so any change here means running `scripts/oracle`.

use std::path::{Path, PathBuf};

use super::super::gguf::GgufBuilder;
use super::super::scripted::{CONTROL, FIRST_PIECE, NORMAL, Scripted};
use super::{Seeded, WIDTH};

/// Of an encoder. Its feed-forward block is no whole number of blocks wide, as in Gemma's.
const ENCODER_WIDTH: usize = 32;
const HIDDEN: usize = 40;
const PATCH: usize = 4;

const QWEN_MARKS: [&str; 3] = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"];

#[derive(Clone)]
pub struct Sighted {
    pub model: Seeded,
    pub projector: Seeded,
}

impl Sighted {
    /// Three tokens for pictures follow the bytes and the markers of turns.
    pub const VOCABULARY: usize = FIRST_PIECE as usize + 3;

    /// Views of 16 by 16 pixels and 4 tokens, and up to three tiles along a side.
    pub fn smolvlm() -> Self {
        let projector = Seeded::encoder("idefics3", 2, 4)
            .set("projector.scale_factor", 2u32)
            .set("preproc_image_size", 48u32)
            .weight("mm.model.fc.weight", &[4 * ENCODER_WIDTH, WIDTH]);
        Self::new(
            Seeded::transformer("llama", 2, 16),
            ["<fake_token_around_image>", "<image>", "<global-img>"],
            projector,
        )
    }

    /// A token for each 8 by 8 pixels. Both layers of the encoder add to the text model's.
    pub fn qwen3vl() -> Self {
        let model = Seeded::transformer("qwen3vl", 3, 32)
            .head_norms(32)
            .set("rope.dimension_sections", vec![6i32, 5, 5, 0])
            .set("n_deepstack_layers", 2u32);
        let projector = (Seeded::qwen_encoder(2).standardiser("v.deepstack.*.norm", 4 * ENCODER_WIDTH))
            .dense("v.deepstack.*.fc1", 4 * ENCODER_WIDTH, 4 * ENCODER_WIDTH)
            .dense("v.deepstack.*.fc2", 4 * ENCODER_WIDTH, WIDTH);
        Self::new(model, QWEN_MARKS, projector)
    }

    pub fn qwen35() -> Self {
        Self::new(Seeded::qwen35(), QWEN_MARKS, Seeded::qwen_encoder(2))
    }

    /// It enlarges a picture to all the tokens that it may have. With 8,000, encoding takes minutes.
    pub fn slow() -> Self {
        Self::new(Seeded::qwen35(), QWEN_MARKS, Seeded::qwen_encoder(200).set("image_min_pixels", 1u32 << 20))
    }

    /// One view of 96 by 96 pixels and 144 tokens, which is longer than the window.
    pub fn gemma3() -> Self {
        let projector = Seeded::encoder("gemma3", 2, 24)
            .set("projector.scale_factor", 2u32)
            .norm("mm.soft_emb_norm.weight", ENCODER_WIDTH)
            .weight("mm.input_projection.weight", &[WIDTH, ENCODER_WIDTH]);
        Self::new(Seeded::gemma3(7, 100), ["<start_of_image>", "<image_soft_token>", "<end_of_image>"], projector)
    }

    pub fn all() -> [(&'static str, Self); 4] {
        [
            ("smolvlm", Self::smolvlm()),
            ("qwen3vl", Self::qwen3vl()),
            ("qwen35", Self::qwen35()),
            ("gemma3", Self::gemma3()),
        ]
    }

    /// Writes the model as `name`, and the projector beside it. Returns both paths.
    pub fn write(&self, folder: &Path, name: &str) -> [PathBuf; 2] {
        let paths = [format!("{name}.gguf"), format!("mmproj-{name}.gguf")].map(|file| folder.join(file));
        self.model.builder.write(&paths[0]);
        self.projector.builder.write(&paths[1]);
        paths
    }

    fn new(model: Seeded, marks: [&str; 3], projector: Seeded) -> Self {
        let (mut model, tokens) =
            (model.weight("token_embd.weight", &[WIDTH, Self::VOCABULARY]), Scripted::says(marks).tokens());
        let kinds = Vec::from_iter((0..tokens.len()).map(|id| if id < 256 { NORMAL } else { CONTROL }));
        model.builder = model.builder.set("tokenizer.ggml.tokens", tokens).set("tokenizer.ggml.token_type", kinds);
        Self { model, projector }
    }
}

impl Seeded {
    /// With a table of positions for `side` by `side` patches.
    fn encoder(kind: &str, layers: usize, side: usize) -> Self {
        let builder = GgufBuilder::new().set("general.architecture", "clip").set("clip.projector_type", kind);
        Self { builder, architecture: "clip.vision", layers: (0..layers).collect() }
            .set("block_count", layers as u32)
            .set("embedding_length", ENCODER_WIDTH as u32)
            .set("feed_forward_length", HIDDEN as u32)
            .set("attention.head_count", 2u32)
            .set("attention.layer_norm_epsilon", 1e-6f32)
            .set("patch_size", PATCH as u32)
            .set("image_size", (side * PATCH) as u32)
            .set("projection_dim", WIDTH as u32)
            .set("image_mean", vec![0.5f32, 0.4, 0.6])
            .set("image_std", vec![0.5f32, 0.3, 0.4])
            .random("v.patch_embd.weight", &[PATCH, PATCH, 3, ENCODER_WIDTH], 0.0, 0.2)
            .random("v.patch_embd.bias", &[ENCODER_WIDTH], 0.0, 0.3)
            .random("v.position_embd.weight", &[ENCODER_WIDTH, side * side], 0.0, 1.0)
            .standardiser("v.blk.*.ln1", ENCODER_WIDTH)
            .dense("v.blk.*.attn_q", ENCODER_WIDTH, ENCODER_WIDTH)
            .dense("v.blk.*.attn_k", ENCODER_WIDTH, ENCODER_WIDTH)
            .dense("v.blk.*.attn_v", ENCODER_WIDTH, ENCODER_WIDTH)
            .dense("v.blk.*.attn_out", ENCODER_WIDTH, ENCODER_WIDTH)
            .standardiser("v.blk.*.ln2", ENCODER_WIDTH)
            .dense("v.blk.*.ffn_up", ENCODER_WIDTH, HIDDEN)
            .dense("v.blk.*.ffn_down", HIDDEN, ENCODER_WIDTH)
            .standardiser("v.post_ln", ENCODER_WIDTH)
    }

    fn qwen_encoder(layers: usize) -> Self {
        Self::encoder("qwen3vl_merger", layers, 6)
            .random("v.patch_embd.weight.1", &[PATCH, PATCH, 3, ENCODER_WIDTH], 0.0, 0.2)
            .without(&["v.blk.*.attn_q.weight", "v.blk.*.attn_k.weight", "v.blk.*.attn_v.weight"])
            .without(&["v.blk.*.attn_q.bias", "v.blk.*.attn_k.bias", "v.blk.*.attn_v.bias"])
            .dense("v.blk.*.attn_qkv", ENCODER_WIDTH, 3 * ENCODER_WIDTH)
            .dense("mm.0", 4 * ENCODER_WIDTH, 4 * ENCODER_WIDTH)
            .dense("mm.2", 4 * ENCODER_WIDTH, WIDTH)
    }

    fn dense(self, name: &str, from: usize, to: usize) -> Self {
        self.weight(&format!("{name}.weight"), &[from, to]).random(&format!("{name}.bias"), &[to], 0.0, 0.3)
    }

    fn standardiser(self, name: &str, len: usize) -> Self {
        self.norm(&format!("{name}.weight"), len).random(&format!("{name}.bias"), &[len], 0.0, 0.3)
    }
}
