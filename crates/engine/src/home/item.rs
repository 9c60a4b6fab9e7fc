//! Mends the item of a call for a list. Small models take too much of the sentence for it, or too little.

use serde_json::Value;

use super::lexicon::Sense;
use super::names::Names;
use super::terms::Term;
use crate::{JsonObject, ToolCall};

/// A longer text is left as it is.
const MAX_WORDS: usize = 32;

pub fn mend(call: &ToolCall, sentence: &str, names: &Names<'_>) -> ToolCall {
    let mut arguments = call.arguments.to_map();
    if let Some(Value::String(item)) = arguments.get_mut("item").filter(|_| names.language.is_known()) {
        let words = Vec::from_iter(item.split_whitespace());
        let said = Vec::from_iter(sentence.split_whitespace());
        if (1..=MAX_WORDS).contains(&words.len()) {
            let words = without_list(&words, names);
            *item = [attributes(words, &said, names), words].concat().join(" ");
        }
    }
    ToolCall { arguments: JsonObject::new(&arguments), ..call.clone() }
}

/// "Milk", of "add milk to the list".
fn without_list<'a, 'w>(words: &'a [&'w str], names: &Names<'_>) -> &'a [&'w str] {
    let starts_place = |&at: &usize| {
        let rest = names.language.terms(&words[at..].join(" "));
        rest.first().is_some_and(|term| term.is(Sense::Preposition))
            && rest.iter().any(Term::is_content)
            && rest.iter().all(|term| !term.is_content() || is_of_list(term, names))
    };
    let Some(end) = (1..words.len()).find(starts_place) else { return words };
    let has_verb = end > 1 && names.language.terms(words[0]).iter().any(|term| term.deed().is_some());
    &words[usize::from(has_verb)..end]
}

/// "Oat", where the item is "milk" and the user `said` "add oat milk". The sentence's first word is its verb.
fn attributes<'a, 'w>(item: &[&str], said: &'a [&'w str], names: &Names<'_>) -> &'a [&'w str] {
    let is_item = |run: &[&str]| names.language.terms(&run.join(" ")) == names.language.terms(&item.join(" "));
    let Some(start) = said.windows(item.len()).position(is_item).filter(|&start| start > 0) else { return &[] };
    let is_attribute = |word: &&&str| {
        let terms = names.language.terms(word);
        word.ends_with(char::is_alphanumeric) && terms.iter().all(|term| term.is_content() && !is_of_list(term, names))
    };
    &said[start - said[1..start].iter().rev().take_while(is_attribute).count()..start]
}

fn is_of_list(term: &Term, names: &Names<'_>) -> bool {
    names.entries.iter().any(|entry| entry.device.domain == "todo" && entry.explains(term))
}
