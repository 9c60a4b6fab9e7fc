//! What `tokenizer_type` stands for. The vendor builds this into its runner, so no file of a folder says it.

use promptd_tokenizer::Pattern;

use super::templates as t;

#[derive(Clone, Copy)]
pub(super) struct Family {
    /// The start of its names. What follows tells only what else the model takes besides text.
    name: &'static str,
    /// For a byte-level vocabulary whose file names none.
    pub split: Option<Pattern>,
    /// For a folder that has no template of its own.
    pub template: &'static str,
}

const fn family(name: &'static str, split: Option<Pattern>, template: &'static str) -> Family {
    Family { name, split, template }
}

const QWEN: Option<Pattern> = Some(Pattern::Qwen2);

/// A name comes before any that it starts with.
const FAMILIES: [Family; 23] = [
    family("Qwen3_5", Some(Pattern::Qwen35), t::QWEN35),
    family("Qwen3VL", QWEN, t::QWEN3_VL),
    family("Qwen3Omni", QWEN, t::QWEN3_VL),
    family("Qwen3", QWEN, t::QWEN3),
    family("Qwen2_5", QWEN, t::QWEN2),
    family("DeepSeek", QWEN, t::DEEPSEEK),
    family("InternVL", QWEN, t::CHATML),
    family("FastVLM", QWEN, t::CHATML),
    family("LocateAnything", QWEN, t::CHATML),
    family("MiniCPMV46", Some(Pattern::Qwen35), t::QWEN35),
    family("MiniCPMO4_5", QWEN, t::QWEN3),
    family("MiniCPM5", Some(Pattern::MiniCpm5), t::MINICPM5),
    family("MiniCPM4", None, t::MINICPM4),
    family("MiniCPMV4", None, t::MINICPM4),
    family("SmolLM2", Some(Pattern::SmolLm), t::SMOLLM2),
    family("SmolLM3", Some(Pattern::Llama3), t::SMOLLM3),
    family("SmolVLM", Some(Pattern::SmolLm), t::SMOLVLM),
    family("Gemma3", None, t::GEMMA3),
    family("Gemma4", None, t::GEMMA4),
    family("HunYuan", Some(Pattern::Hunyuan), t::HUNYUAN),
    family("PaddleOCR", None, t::PADDLE),
    family("GLM5", Some(Pattern::Llama3), t::GLM),
    family("ChatML", None, t::CHATML),
];

/// The special tokens by which a family is known where no `tokenizer_type` is given. The first that fits counts.
const SIGNS: [(&str, &[&str]); 11] = [
    ("DeepSeek", &["<｜User｜>"]),
    ("HunYuan", &["<｜hy_User｜>"]),
    ("Gemma4", &["<|turn>"]),
    ("Gemma3", &["<start_of_turn>"]),
    ("MiniCPM5", &["<|im_start|>", "<s>", "<think>"]),
    ("MiniCPM4", &["<|im_start|>", "<s>"]),
    ("SmolLM3", &["<|im_start|>", "<|begin_of_text|>"]),
    ("Qwen3", &["<|im_start|>", "<think>"]),
    ("Qwen2_5", &["<|im_start|>", "<tool_call>"]),
    ("SmolLM2", &["<|im_start|>", "<jupyter_script>"]),
    ("ChatML", &["<|im_start|>"]),
];

impl Family {
    pub fn named(name: &str) -> Option<Self> {
        let starts = |family: &Self| name.get(..family.name.len()).is_some_and(|s| s.eq_ignore_ascii_case(family.name));
        FAMILIES.into_iter().find(starts)
    }

    /// `has` tells whether the vocabulary has a special token. To the vendor a `tokenizer_type` is only a layout of
    /// turns, so MiniCPM5 is also published under Qwen's.
    pub fn of(name: Option<&str>, has: impl Fn(&str) -> bool) -> Option<Self> {
        let by_signs = SIGNS.into_iter().find(|(_, signs)| signs.iter().all(|sign| has(sign))).map(|(name, _)| name);
        match (name, by_signs) {
            (Some(name), Some(own @ ("MiniCPM5" | "DeepSeek"))) if name.starts_with("Qwen") => Self::named(own),
            _ => Self::named(name.or(by_signs)?),
        }
    }

    /// Whether its SentencePiece vocabulary expects a space before every text.
    pub fn has_space_prefix(self) -> bool {
        !["Gemma3", "Gemma4", "PaddleOCR"].contains(&self.name)
    }

    pub fn unknown(name: Option<&str>) -> String {
        let advice = "put the model's tokenizer.json and chat_template.jinja in a subfolder called tokenizer";
        match name {
            Some(name) => format!(
                "no chat template is built in for the tokenizer_type {name:?}; {advice}, or use one of {}",
                FAMILIES.map(|family| family.name).join(", ")
            ),
            None => format!("no chat template is built in for this vocabulary; {advice}"),
        }
    }
}
