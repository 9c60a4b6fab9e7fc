//! What `tokenizer_type` stands for. The vendor builds this into its runner, so no file of a folder says it.

use promptd_tokenizer::Pattern;

#[derive(Clone, Copy)]
pub(super) struct Family {
    /// The start of its names. What follows tells only what else the model takes besides text.
    name: &'static str,
    pub split: Pattern,
    /// For a folder that has no template of its own.
    pub template: &'static str,
}

macro_rules! chatml {
    ($before:literal, $after:literal) => {
        concat!(
            "{% if messages[0].role != 'system' %}",
            $before,
            "{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n",
            "{% endfor %}{{ '<|im_start|>assistant\n' }}",
            $after
        )
    };
}

const PLAIN: &str = chatml!("", "");
const QWEN2: &str =
    chatml!("<|im_start|>system\nYou are Qwen, created by Alibaba Cloud. You are a helpful assistant.<|im_end|>\n", "");
const QWEN3: &str = chatml!("", "{% if not enable_thinking %}{{ '<think>\n\n</think>\n\n' }}{% endif %}");
const QWEN35: &str = chatml!("", "{{ '<think>\n' if enable_thinking else '<think>\n\n</think>\n\n' }}");
const SMOLLM2: &str =
    chatml!("<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n", "");

/// Gemma 3 has no system role, and takes that text at the start of the first question.
const GEMMA3: &str = "{% set system = messages | selectattr('role', 'eq', 'system') | map(attribute='content') | list %}\
    {% for message in messages if message.role != 'system' %}\
    <start_of_turn>{{ 'model' if message.role == 'assistant' else 'user' }}\n\
    {% if loop.first and system %}{{ system | join('\n\n') ~ '\n\n' }}{% endif %}\
    {{ message.content | trim }}<end_of_turn>\n{% endfor %}{{ '<start_of_turn>model\n' }}";

const GEMMA4: &str = "{% if enable_thinking and messages[0].role != 'system' %}<|turn>system\n<|think|>\n<turn|>\n{% endif %}\
    {% for message in messages %}<|turn>{{ 'model' if message.role == 'assistant' else message.role }}\n\
    {% if enable_thinking and loop.first and message.role == 'system' %}<|think|>\n{% endif %}\
    {{ message.content | trim }}<turn|>\n{% endfor %}{{ '<|turn>model\n' }}";

/// A name comes before any that it starts with.
const FAMILIES: [Family; 9] = [
    Family { name: "Qwen3_5", split: Pattern::Qwen35, template: QWEN35 },
    Family { name: "Qwen3VL", split: Pattern::Qwen2, template: PLAIN },
    Family { name: "Qwen3Omni", split: Pattern::Qwen2, template: PLAIN },
    Family { name: "Qwen3", split: Pattern::Qwen2, template: QWEN3 },
    Family { name: "Qwen2_5", split: Pattern::Qwen2, template: QWEN2 },
    Family { name: "InternVL3", split: Pattern::Qwen2, template: PLAIN },
    Family { name: "SmolLM2", split: Pattern::SmolLm, template: SMOLLM2 },
    Family { name: "Gemma3", split: Pattern::Gemma4, template: GEMMA3 },
    Family { name: "Gemma4", split: Pattern::Gemma4, template: GEMMA4 },
];

impl Family {
    pub fn named(name: &str) -> Option<Self> {
        let starts = |family: &Self| name.get(..family.name.len()).is_some_and(|s| s.eq_ignore_ascii_case(family.name));
        FAMILIES.into_iter().find(starts)
    }

    pub fn unknown(name: &str) -> String {
        format!(
            "no chat template is built in for the tokenizer_type {name:?}; put the model's chat_template.jinja in a \
             subfolder called tokenizer, or use one of {}",
            FAMILIES.map(|family| family.name).join(", ")
        )
    }
}
