//! The chat templates for folders that have none. Each writes the text that its family was trained on.

macro_rules! chatml {
    ($start:literal, $system:literal, $reply:literal) => {
        concat!(
            $start,
            "{% if messages[0].role != 'system' %}",
            $system,
            "{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n",
            "{% endfor %}{{ '<|im_start|>assistant\n' }}",
            $reply
        )
    };
}

macro_rules! qwen {
    ($system:literal, $reply:literal) => {
        concat!(
            "{% set usual_system = '",
            $system,
            "' %}{% set reply_start = ",
            $reply,
            " %}",
            include_str!("qwen.jinja")
        )
    };
}

/// For families that mark each role in their own way. The system text comes first.
macro_rules! turns {
    ($start:literal, $system:literal, $user:literal, $assistant:literal, $reply:literal) => {
        concat!(
            $start,
            "{% for message in messages %}{% set text = message.content %}{% if message.role == 'system' %}{{ ",
            $system,
            " }}{% elif message.role == 'assistant' %}{{ ",
            $assistant,
            " }}{% else %}{{ ",
            $user,
            " }}{% endif %}{% endfor %}{{ ",
            $reply,
            " }}"
        )
    };
}

pub const CHATML: &str = chatml!("", "", "");
pub const MINICPM4: &str = chatml!("<s>", "", "");
pub const MINICPM5: &str = chatml!("<s>", "", "{{ '<think>\n' if enable_thinking else '<think>\n\n</think>\n\n' }}");
pub const SMOLLM2: &str = chatml!(
    "",
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n",
    ""
);

pub const QWEN2: &str = qwen!("You are Qwen, created by Alibaba Cloud. You are a helpful assistant.", "''");
pub const QWEN3: &str = qwen!("", "'' if enable_thinking else '<think>\n\n</think>\n\n'");
pub const QWEN3_VL: &str = qwen!("", "''");
pub const QWEN35: &str = include_str!("qwen35.jinja");

pub const DEEPSEEK: &str = turns!(
    "<｜begin▁of▁sentence｜>",
    "text",
    "'<｜User｜>' ~ text",
    "'<｜Assistant｜>' ~ text ~ '<｜end▁of▁sentence｜>'",
    "'<｜Assistant｜><think>\n'"
);
pub const GLM: &str = turns!(
    "[gMASK]<sop>",
    "'<|system|>' ~ text",
    "'<|user|>' ~ text",
    "'<|assistant|></think>' ~ text",
    "'<|assistant|>' ~ ('<think>' if enable_thinking else '</think>')"
);
pub const HUNYUAN: &str = turns!(
    "<｜hy_begin▁of▁sentence｜>",
    "text ~ '<｜hy_place▁holder▁no▁3｜>'",
    "'<｜hy_User｜>' ~ text",
    "'<｜hy_Assistant｜>' ~ text ~ '<｜hy_place▁holder▁no▁2｜>'",
    "'<｜hy_Assistant｜>'"
);
pub const PADDLE: &str = turns!(
    "<|begin_of_sentence|>",
    "text ~ '\n'",
    "'User: ' ~ text ~ '\n'",
    "'Assistant:\n' ~ text ~ '</s>'",
    "'Assistant:\n'"
);
pub const SMOLVLM: &str = turns!(
    "<|im_start|>",
    "'System: ' ~ text ~ '<end_of_utterance>\n'",
    "'User: ' ~ text ~ '<end_of_utterance>\n'",
    "'Assistant: ' ~ text ~ '<end_of_utterance>\n'",
    "'Assistant:'"
);

/// Without today's date, which would empty the cache at midnight.
pub const SMOLLM3: &str = "<|im_start|>system\n## Metadata\n\nKnowledge Cutoff Date: June 2025\n\
    Reasoning Mode: {{ '/think' if enable_thinking else '/no_think' }}\n\n## Custom Instructions\n\n\
    {{ messages[0].content if messages[0].role == 'system' \
    else 'You are a helpful AI assistant named SmolLM, trained by Hugging Face.' }}\n\n<|im_end|>\n\
    {% set blank = '' if enable_thinking else '<think>\n\n</think>\n' %}\
    {% for message in messages if message.role != 'system' %}<|im_start|>{{ message.role }}\n\
    {{ blank if message.role == 'assistant' else '' }}{{ message.content }}<|im_end|>\n\
    {% endfor %}{{ '<|im_start|>assistant\n' ~ blank }}";

/// Gemma 3 has no system role, and takes that text at the start of the first question.
pub const GEMMA3: &str = "{% set system = messages | selectattr('role', 'eq', 'system') | map(attribute='content') | list %}\
    {% for message in messages if message.role != 'system' %}\
    <start_of_turn>{{ 'model' if message.role == 'assistant' else 'user' }}\n\
    {% if loop.first and system %}{{ system | join('\n\n') ~ '\n\n' }}{% endif %}\
    {{ message.content | trim }}<end_of_turn>\n{% endfor %}{{ '<start_of_turn>model\n' }}";

pub const GEMMA4: &str = "{% if enable_thinking and messages[0].role != 'system' %}<|turn>system\n<|think|>\n<turn|>\n{% endif %}\
    {% for message in messages %}<|turn>{{ 'model' if message.role == 'assistant' else message.role }}\n\
    {% if enable_thinking and loop.first and message.role == 'system' %}<|think|>\n{% endif %}\
    {{ message.content | trim }}<turn|>\n{% endfor %}{{ '<|turn>model\n' }}";
