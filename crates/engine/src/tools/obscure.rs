//! Puts off the arguments that a model can only make up.
//!
//! A small model tends to go down a tool's list and fill in each argument, such as a `floor` in a home that has none.
//! An argument is obscure if it is optional, has no description, and is named nowhere in the conversation. Where the
//! model hesitates between that and another, the other comes first. It can still add the obscure one afterwards.

use std::collections::HashSet;

use promptd_tokenizer::Tokenizer;
use serde_json::Value;

use super::ToolCallFormat;
use crate::{Message, Tool};

/// As a difference of logits: an obscure argument comes first only if it is ten times as likely as any other.
const ODDS: f32 = std::f32::consts::LN_10;

pub struct Obscure {
    call_format: ToolCallFormat,
    names: HashSet<String>,
    others: HashSet<String>,
}

impl Obscure {
    pub(super) fn new<'a>(
        call_format: ToolCallFormat,
        tools: impl Iterator<Item = &'a Tool>,
        messages: &[Message],
    ) -> Self {
        let mut names = HashSet::new();
        let mut others = HashSet::new();
        for keywords in tools.map(|tool| tool.parameters.keywords()) {
            let required = keywords.get("required").and_then(Value::as_array).into_iter().flatten();
            let required = HashSet::<_>::from_iter(required.filter_map(Value::as_str));
            for (name, schema) in keywords.get("properties").and_then(Value::as_object).into_iter().flatten() {
                let is_described = schema["description"].as_str().is_some_and(|text| !text.is_empty());
                let is_explained = is_described || required.contains(name.as_str());
                let set = if is_explained { &mut others } else { &mut names };
                set.insert(name.clone());
            }
        }
        let mut unsaid = HashSet::<_>::from_iter(names.iter().flat_map(|name| words(name)));
        let mut said = messages.iter().flat_map(|message| words(&message.content));
        while !unsaid.is_empty()
            && let Some(word) = said.next()
        {
            unsaid.remove(&word);
        }
        others.extend(names.extract_if(|name| words(name).all(|word| !unsaid.contains(&word))));
        Self { call_format, names, others }
    }

    /// Whether `token` would begin an obscure name, after the text of a call so far.
    pub fn begins(&self, written: &[u8], token: u32, tokenizer: &Tokenizer) -> bool {
        let before_name: &[&str] = match self.call_format {
            ToolCallFormat::Json | ToolCallFormat::Llama => &["{\"", ", \"", ",\""],
            ToolCallFormat::Xml => &["<parameter="],
            ToolCallFormat::Gemma => &["{", ","],
        };
        before_name.iter().any(|text| written.ends_with(text.as_bytes()))
            && starts_one(&self.names, tokenizer.bytes(token))
            && !starts_one(&self.others, tokenizer.bytes(token))
    }

    /// The likeliest of the `allowed` tokens that begins another name, if it is not far behind `token`.
    pub fn rival(
        &self,
        token: u32,
        logits: &[f32],
        allowed: impl Iterator<Item = u32>,
        tokenizer: &Tokenizer,
    ) -> Option<u32> {
        let least = logits[token as usize] - ODDS;
        let close = allowed.filter_map(|id| Some((id, *logits.get(id as usize).filter(|&&logit| logit > least)?)));
        let rivals = close.filter(|&(id, _)| starts_one(&self.others, tokenizer.bytes(id)));
        rivals.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(id, _)| id)
    }
}

fn starts_one(names: &HashSet<String>, bytes: &[u8]) -> bool {
    names.iter().any(|name| name.as_bytes().starts_with(bytes))
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}
