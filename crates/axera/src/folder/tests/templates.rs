//! The built-in templates, through the chat layer that renders them.

use std::sync::{Arc, Mutex};

use promptd_engine::mock::{TokenList, generate};
use promptd_engine::{ChatModel, JsonObject, Message, Options, Prompt, Role, Schema, Tool, ToolCall};
use promptd_model::{DecodeError, Decoder, KvState, Limits, SequenceInput};
use promptd_tokenizer::fixture::byte_level;
use serde_json::json;

use super::super::family::Family;

/// Keeps the prompt, a token a byte, and goes no further.
struct Recorder(Arc<Mutex<Vec<u8>>>);

impl Decoder for Recorder {
    fn limits(&self) -> Limits {
        Limits { context: 4000, prompt: 4000, vocabulary: 256 }
    }

    fn new_kv_state(&self) -> Box<dyn KvState> {
        Box::<TokenList>::default()
    }

    fn forward_one(&mut self, input: &mut SequenceInput<'_>) -> Result<(), DecodeError> {
        self.0.lock().unwrap().extend(input.batch.ids().iter().map(|&token| token as u8));
        Err(DecodeError::Cancelled)
    }
}

/// Each of `roles` is a message: `s`ystem, `u`ser or `a`ssistant, which says its own letter.
fn render(family: &str, roles: &str, think: bool) -> String {
    let role = |letter| [Role::System, Role::User, Role::Assistant]["sua".find(letter).unwrap()];
    let messages = roles.chars().map(|letter| Message::new(role(letter), letter)).collect();
    rendered(
        family,
        &Prompt { messages, options: Options { think: Some(think), ..Options::default() }, ..Prompt::default() },
    )
}

fn rendered(family: &str, prompt: &Prompt) -> String {
    let (template, recorded) = (Family::named(family).unwrap().template, Arc::<Mutex<Vec<u8>>>::default());
    let mut chat =
        ChatModel::new(byte_level(&[], template), Some(template), Box::new(Recorder(recorded.clone()))).unwrap();
    generate(&mut chat, prompt, "", &Arc::default(), &mut |_| ()).unwrap();
    String::from_utf8(recorded.lock().unwrap().clone()).unwrap()
}

#[test]
fn each_family_gets_its_own_markup() {
    let question = "<|im_start|>user\nu<|im_end|>\n<|im_start|>assistant\n";
    assert_eq!(render("Qwen3", "u", false), format!("{question}<think>\n\n</think>\n\n"));
    assert_eq!([render("qwen3", "u", true), render("Qwen3VL", "u", false)], [question; 2]);
    assert_eq!(render("Qwen3_5VL", "u", true), format!("{question}<think>\n"));
    assert_eq!(render("Qwen2_5", "su", false), format!("<|im_start|>system\ns<|im_end|>\n{question}"));
    assert!(render("SmolLM2", "u", false).ends_with(&format!("trained by Hugging Face<|im_end|>\n{question}")));
    assert_eq!(
        render("Gemma3", "suau", false),
        "<start_of_turn>user\ns\n\nu<end_of_turn>\n<start_of_turn>model\na<end_of_turn>\n\
         <start_of_turn>user\nu<end_of_turn>\n<start_of_turn>model\n"
    );
    let question = "<|turn>user\nu<turn|>\n<|turn>model\n";
    assert_eq!(render("Gemma4VL", "uau", false), format!("{question}a<turn|>\n{question}"));
    assert_eq!(render("Gemma4VL", "su", true), format!("<|turn>system\n<|think|>\ns<turn|>\n{question}"));
    assert_eq!(render("Gemma4VL", "u", true), format!("<|turn>system\n<|think|>\n<turn|>\n{question}"));
}

#[test]
fn the_vendors_other_layouts_are_built_in() {
    let cases = [
        (
            "MiniCPM5",
            "<s><|im_start|>system\ns<|im_end|>\n<|im_start|>user\nu<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
        ),
        ("HunYuan", "<｜hy_begin▁of▁sentence｜>s<｜hy_place▁holder▁no▁3｜><｜hy_User｜>u<｜hy_Assistant｜>"),
        ("PaddleOCRVL", "<|begin_of_sentence|>s\nUser: u\nAssistant:\n"),
        ("SmolVLM2", "<|im_start|>System: s<end_of_utterance>\nUser: u<end_of_utterance>\nAssistant:"),
        ("GLM5", "[gMASK]<sop><|system|>s<|user|>u<|assistant|></think>"),
    ];
    for (family, expected) in cases {
        assert_eq!(render(family, "su", false), expected);
    }
    assert_eq!(render("DeepSeek", "su", true), "<｜begin▁of▁sentence｜>s<｜User｜>u<｜Assistant｜><think>\n");
    assert_eq!(render("MiniCPMV46VL", "su", false), render("Qwen3_5", "su", false));
    assert!(render("SmolLM3", "su", false).ends_with(
        "/no_think\n\n## Custom Instructions\n\ns\n\n<|im_end|>\n<|im_start|>user\nu<|im_end|>\n\
         <|im_start|>assistant\n<think>\n\n</think>\n"
    ));
}

#[test]
fn qwen_sees_tools_and_calls_as_it_was_trained_to() {
    let arguments = JsonObject::new(json!({"room": "hall", "levels": [1, 2]}).as_object().unwrap());
    let call = ToolCall { id: "1".into(), name: "dim".into(), arguments };
    let messages = vec![
        Message::new(Role::System, "s"),
        Message::new(Role::User, "u"),
        Message { tool_calls: vec![call], ..Message::new(Role::Assistant, "") },
        Message { tool_call_id: Some("1".into()), ..Message::new(Role::Tool, "done") },
    ];
    let tool =
        Tool { name: "dim".into(), description: None, parameters: Schema::new(&json!({"type": "object"})).unwrap() };
    let prompt = Prompt { messages, tools: vec![tool], ..Prompt::default() };
    let json =
        "\n<tool_call>\n{\"name\": \"dim\", \"arguments\": {\"room\": \"hall\", \"levels\": [1, 2]}}\n</tool_call>";
    let xml = "\n<tool_call>\n<function=dim>\n<parameter=room>\nhall\n</parameter>\n<parameter=levels>\n[1, 2]\n</parameter>\n\
               </function>\n</tool_call>";
    let cases = [("Qwen2_5", "s\n\n# Tools", json), ("Qwen3", "s\n\n# Tools", json), ("Qwen3_5VL", "# Tools", xml)];
    for (family, start, call) in cases {
        let text = rendered(family, &prompt);
        let result =
            "<|im_end|>\n<|im_start|>user\n<tool_response>\ndone\n</tool_response><|im_end|>\n<|im_start|>assistant\n";
        assert!(text.starts_with(&format!("<|im_start|>system\n{start}")), "{text}");
        assert!(
            text.contains("<tools>\n{\"type\": \"function\"") && text.contains(&format!("{call}{result}")),
            "{text}"
        );
    }
}
