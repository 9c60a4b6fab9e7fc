//! The built-in templates, through the chat layer that renders them.

use std::sync::{Arc, Mutex};

use super::super::family::Family;
use crate::api::{Control, Message, Options, Prompt, Role};
use crate::chat::Chat;
use crate::decoder::{Batch, DecodeError, Decoder, Limits, Usage, Wanted};
use crate::format::tokenizer::fixture::byte_level;

/// Keeps the prompt, a token a byte, and goes no further.
struct Recorder(Arc<Mutex<Vec<u8>>>);

impl Decoder for Recorder {
    fn limits(&self) -> Limits {
        Limits { context: 1000, prompt: 1000, vocabulary: 256 }
    }

    fn feed(&mut self, batch: Batch<'_>, _: Wanted, _: &Control) -> Result<&[f32], DecodeError> {
        let tokens = batch.ids();
        self.0.lock().unwrap().extend(tokens.iter().map(|&token| token as u8));
        Err(DecodeError::Cancelled)
    }

    fn rollback(&mut self, _: usize) -> usize {
        0
    }

    fn take_usage(&mut self) -> Usage {
        Usage::default()
    }
}

/// Each of `roles` is a message: `s`ystem, `u`ser or `a`ssistant, which says its own letter.
fn render(family: &str, roles: &str, think: bool) -> String {
    let (template, fed) = (Family::named(family).unwrap().template, Arc::<Mutex<Vec<u8>>>::default());
    let mut chat = Chat::new(byte_level(&[], template), Some(template), Box::new(Recorder(fed.clone()))).unwrap();
    let role = |letter| [Role::System, Role::User, Role::Assistant]["sua".find(letter).unwrap()];
    let messages = roles.chars().map(|letter| Message::new(role(letter), letter)).collect();
    let prompt =
        Prompt { messages, options: Options { think: Some(think), ..Options::default() }, ..Prompt::default() };
    chat.generate(&prompt, &Control::default(), &mut |_| ()).unwrap();
    String::from_utf8(fed.lock().unwrap().clone()).unwrap()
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
