//! A real `llama` model whose weights make it say chosen pieces, whatever it is asked and at any temperature.
//!
//! Each piece is a token of its own. A token's embedding is the binary code of the token that should follow it, each
//! row of the output head is the code of its own token, and the layers between add zero. So the model is a bigram
//! table that goes through the whole engine. A prompt costs one token a byte, plus one for each ChatML marker.

use std::path::Path;

use half::f16;

use super::gguf::{F16, GgufBuilder};

/// Token ids. The 256 bytes come first, and the pieces last, in order.
pub const END_OF_TEXT: u32 = 256;
pub const TURN_START: u32 = 257;
pub const TURN_END: u32 = 258;
pub const FIRST_PIECE: u32 = 259;

/// Types of tokens.
pub const NORMAL: i32 = 1;
pub const CONTROL: i32 = 3;

pub const CHATML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
                          {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

const CODE_BITS: usize = 16;
/// Each wrong bit of a code costs a token twice this in its logit, which no temperature in use makes up.
const BIT_WEIGHT: f32 = 64.0;
const HEAD_SIZE: usize = 32;

#[derive(Clone)]
pub struct Scripted {
    pieces: Vec<Vec<u8>>,
    /// What follows the last piece.
    last: u32,
    template: String,
    context: u32,
    layers: usize,
    width: usize,
    hidden: usize,
    is_inverted: bool,
}

impl Scripted {
    /// Says these pieces, a token each, then ends its turn. A piece is bytes, so it can be part of a character.
    pub fn says(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let pieces = pieces.into_iter().map(|piece| piece.as_ref().to_vec()).collect();
        let template = CHATML.to_owned();
        Self { pieces, last: TURN_END, template, context: 8192, layers: 1, width: 64, hidden: 64, is_inverted: false }
    }

    /// Says `text` a byte per token.
    pub fn spells(text: &str) -> Self {
        Self::says(text.as_bytes().chunks(1))
    }

    /// Says `w0 w1 w2 ` and so on, a token for each of `words`, which no loop guard takes for repetition.
    pub fn rambles(words: usize) -> Self {
        Self::says((0..words).map(|word| format!("w{word} ")))
    }

    /// After the last piece, goes back to piece number `piece`, for ever.
    pub fn looping_from(self, piece: u32) -> Self {
        Self { last: FIRST_PIECE + piece, ..self }
    }

    /// Sets the trained context, which is otherwise 8,192.
    pub fn context(self, context: u32) -> Self {
        Self { context, ..self }
    }

    pub fn template(self, template: &str) -> Self {
        Self { template: template.to_owned(), ..self }
    }

    /// Makes each token cost about 3 million multiply-adds a layer, so that with 32 layers a prompt of 4,000 tokens
    /// takes seconds. The weights are a hole in the file, but count towards its size.
    pub fn slow(self, layers: usize) -> Self {
        Self { layers, width: 256, hidden: 4096, ..self }
    }

    /// Makes the answer depend on the layer's products, which an NPU takes: each embedding is the opposite of its code,
    /// and the feed-forward block turns it round.
    pub fn inverted(self) -> Self {
        Self { is_inverted: true, layers: 1, hidden: 2 * self.width, ..self }
    }

    pub fn write(&self, path: impl AsRef<Path>) {
        self.builder().write(path);
    }

    /// The model, for a test to amend.
    pub fn builder(&self) -> GgufBuilder {
        let Self { width, hidden, .. } = *self;
        let tokens = FIRST_PIECE + self.pieces.len() as u32;
        assert!(tokens <= 1 << CODE_BITS && self.last < tokens, "the script does not fit the vocabulary");
        let next = |token: u32| match token.max(FIRST_PIECE - 1) + 1 {
            next if next < tokens => next,
            _ => self.last,
        };
        let sign = if self.is_inverted { -1.0 } else { 1.0 };
        let embeddings = (0..tokens).flat_map(|token| self.code(next(token), sign)).collect();
        let head = (0..tokens).flat_map(|token| self.code(token, BIT_WEIGHT / (width / CODE_BITS) as f32)).collect();
        let ones = vec![1.0; width];

        let mut model = (self.vocabulary())
            .set("general.architecture", "llama")
            .set("llama.context_length", self.context)
            .set("llama.block_count", self.layers as u32)
            .set("llama.embedding_length", width as u32)
            .set("llama.feed_forward_length", hidden as u32)
            .set("llama.attention.head_count", (width / HEAD_SIZE) as u32)
            .set("llama.attention.head_count_kv", 1u32)
            .set("llama.attention.layer_norm_rms_epsilon", 1e-5f32)
            .set("llama.rope.freq_base", 10_000f32)
            .tensor("token_embd.weight", &[width, tokens as usize], F16, embeddings)
            .tensor("output.weight", &[width, tokens as usize], F16, head)
            .floats("output_norm.weight", &[width], &ones);
        for layer in 0..self.layers {
            let name = |part: &str| format!("blk.{layer}.{part}.weight");
            model = model
                .floats(&name("attn_norm"), &[width], &ones)
                .zeros(&name("attn_q"), &[width, width])
                .zeros(&name("attn_k"), &[width, HEAD_SIZE])
                .zeros(&name("attn_v"), &[width, HEAD_SIZE])
                .zeros(&name("attn_output"), &[width, width])
                .floats(&name("ffn_norm"), &[width], &ones)
                .zeros(&name("ffn_gate"), &[width, hidden])
                .zeros(&name("ffn_up"), &[width, hidden])
                .zeros(&name("ffn_down"), &[hidden, width]);
        }
        if self.is_inverted { self.invert(model) } else { model }
    }

    /// One half of the gates opens for positive values and the other for negative ones, so the block adds -2x.
    fn invert(&self, model: GgufBuilder) -> GgufBuilder {
        const GATE: f32 = 16.0;
        let Self { width, hidden, .. } = *self;
        let diagonals = |columns: usize, halves: [f32; 2]| -> Vec<f32> {
            let cells = (0..width * hidden).map(|cell| (cell / columns, cell % columns));
            cells.map(|(row, column)| if row % width == column % width { halves[row / width] } else { 0.0 }).collect()
        };
        (model.floats("blk.0.ffn_gate.weight", &[width, hidden], &diagonals(width, [GATE, -GATE])))
            .floats("blk.0.ffn_up.weight", &[width, hidden], &diagonals(width, [1.0; 2]))
            .floats("blk.0.ffn_down.weight", &[hidden, width], &diagonals(hidden, [-2.0 / GATE; 2]))
    }

    /// Only the tokenizer and the template.
    pub fn vocabulary(&self) -> GgufBuilder {
        let tokens = self.tokens();
        let kind = |id| if (END_OF_TEXT..FIRST_PIECE).contains(&id) { CONTROL } else { NORMAL };
        let types: Vec<_> = (0..tokens.len() as u32).map(kind).collect();
        GgufBuilder::new()
            .set("tokenizer.ggml.model", "gpt2")
            .set("tokenizer.ggml.pre", "smollm")
            .set("tokenizer.ggml.tokens", tokens)
            .set("tokenizer.ggml.token_type", types)
            .set("tokenizer.ggml.merges", Vec::<String>::new())
            .set("tokenizer.ggml.bos_token_id", END_OF_TEXT)
            .set("tokenizer.ggml.eos_token_id", TURN_END)
            .set("tokenizer.ggml.add_bos_token", false)
            .set("tokenizer.chat_template", self.template.as_str())
    }

    pub fn tokens(&self) -> Vec<String> {
        let markers = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"].map(String::from);
        let pieces = self.pieces.iter().map(|piece| printable(piece));
        (0..=255).map(|byte| printable(&[byte])).chain(markers).chain(pieces).collect()
    }

    /// A row of F16 values: the bits of `token` as plus or minus `weight`, repeated to fill the width.
    fn code(&self, token: u32, weight: f32) -> impl Iterator<Item = u8> {
        let [one, zero] = [weight, -weight].map(|value| f16::from_f32(value).to_le_bytes());
        (0..self.width).flat_map(move |i| if token >> (i % CODE_BITS) & 1 == 1 { one } else { zero })
    }
}

/// Bytes as a byte-level BPE vocabulary spells them: the unprintable ones become the characters from U+0100 on.
pub fn printable(bytes: &[u8]) -> String {
    let spell = |byte: u32| match byte {
        0..=0x20 => 0x100 + byte,
        0x7f..=0xa0 => 0x121 + byte - 0x7f,
        0xad => 0x143,
        _ => byte,
    };
    bytes.iter().filter_map(|byte| char::from_u32(spell(u32::from(*byte)))).collect()
}
