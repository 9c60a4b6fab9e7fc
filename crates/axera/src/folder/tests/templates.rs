//! The built-in templates, through the chat layer that renders them.

use std::sync::{Arc, Mutex};

use promptd_engine::mock::{TokenList, generate};
use promptd_engine::{ChatModel, Message, Options, Prompt, Role};
use promptd_model::{DecodeError, Decoder, KvState, Limits, SequenceInput};
use promptd_tokenizer::fixture::byte_level;

use super::super::family::Family;

/// Keeps the prompt, a token a byte, and goes no further.
struct Recorder(Arc<Mutex<Vec<u8>>>);

impl Decoder for Recorder {
    fn limits(&self) -> Limits {
        Limits { context: 1000, prompt: 1000, vocabulary: 256 }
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
    let (template, recorded) = (Family::named(family).unwrap().template, Arc::<Mutex<Vec<u8>>>::default());
    let mut chat =
        ChatModel::new(byte_level(&[], template), Some(template), Box::new(Recorder(recorded.clone()))).unwrap();
    let role = |letter| [Role::System, Role::User, Role::Assistant]["sua".find(letter).unwrap()];
    let messages = roles.chars().map(|letter| Message::new(role(letter), letter)).collect();
    let prompt =
        Prompt { messages, options: Options { think: Some(think), ..Options::default() }, ..Prompt::default() };
    generate(&mut chat, &prompt, "", &Arc::default(), &mut |_| ()).unwrap();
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
