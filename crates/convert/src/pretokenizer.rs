//! Finds GGUF's name for the pre-tokenizer of a `tokenizer.json`.

use serde_json::{Value, json};

use super::ImportError;

pub(super) const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
pub(super) const QWEN2: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const THREE_DIGITS: &str = r"\p{N}{1,3}";
const HAN_AND_KANA: &str = "[一-龥\u{3040}-ゟ゠-ヿ]+";
const HUNYUAN: &str = r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"##;

/// The value of `tokenizer.ggml.pre`. A guess would give a model that runs and is subtly wrong, so there is none.
///
/// `whole_words` is the BPE model's `ignore_merges`, which the name implies too.
pub(super) fn identify(
    normalizer: &Value,
    pre_tokenizer: &Value,
    whole_words: bool,
) -> Result<&'static str, ImportError> {
    let bytes = |use_regex: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": use_regex});
    let split =
        |regex: &str| json!({"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": false});
    let qwen35 = QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}");
    let known = [
        ("gpt-2", vec![bytes(true)], false),
        ("smollm", vec![json!({"type": "Digits", "individual_digits": true}), bytes(true)], false),
        ("llama-bpe", vec![split(LLAMA3), bytes(false)], true),
        ("smaug-bpe", vec![split(LLAMA3), bytes(false)], false),
        ("qwen2", vec![split(QWEN2), bytes(false)], false),
        ("qwen35", vec![split(&qwen35), bytes(false)], false),
        ("minicpm5", vec![split(THREE_DIGITS), split(&LLAMA3.replace("{1,3}", "+")), bytes(false)], true),
        ("hunyuan-dense", vec![split(THREE_DIGITS), split(HAN_AND_KANA), split(HUNYUAN), bytes(false)], false),
    ];

    // GGUF has no normalizers. Qwen's NFC can go, as it leaves text unchanged in the form in which people type it.
    if let Some(step) = steps(normalizer, "normalizers").iter().find(|step| step["type"] != "NFC") {
        return Err(ImportError::Unsupported(format!("a tokenizer with the normalizer {}", step["type"])));
    }
    let found: Vec<_> = steps(pre_tokenizer, "pretokenizers").iter().map(essentials).collect();
    let name = known.into_iter().find(|(_, steps, whole)| *steps == found && *whole == whole_words);
    name.map(|(name, ..)| name).ok_or_else(|| {
        let summary: String = Value::from(found).to_string().chars().take(300).collect();
        ImportError::Unsupported(format!("a tokenizer with the unknown pre-tokenizer {summary}"))
    })
}

/// The steps of a stage that is absent, a single step, or a sequence under `key`.
pub(super) fn steps<'a>(stage: &'a Value, key: &str) -> &'a [Value] {
    match stage[key].as_array() {
        Some(steps) => steps,
        None if stage.is_null() => &[],
        None => std::slice::from_ref(stage),
    }
}

/// Drops what has no bearing on the ids, and fills in what old files leave out.
fn essentials(step: &Value) -> Value {
    if step["type"] != "ByteLevel" {
        let mut step = step.clone();
        // Some files have the line ends of a pattern as they are, and not as escapes.
        if let Some(Value::String(regex)) = step.pointer_mut("/pattern/Regex") {
            *regex = regex.replace('\r', r"\r").replace('\n', r"\n");
        }
        return step;
    }
    json!({"type": "ByteLevel", "add_prefix_space": step["add_prefix_space"], "use_regex": step["use_regex"] != false})
}
