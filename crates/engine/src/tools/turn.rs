//! The calls since the user last spoke, and what may follow those that failed.

use serde_json::Value;

use crate::template::pair;
use crate::values::words;
use crate::{Message, Role, ToolCall};

/// As they stand in the names of tools and in their arguments.
const OPPOSITES: [(&str, &str); 15] = [
    ("on", "off"),
    ("true", "false"),
    ("lock", "unlock"),
    ("open", "close"),
    ("start", "stop"),
    ("enable", "disable"),
    ("activate", "deactivate"),
    ("arm", "disarm"),
    ("add", "remove"),
    ("create", "delete"),
    ("up", "down"),
    ("increase", "decrease"),
    ("mute", "unmute"),
    ("pause", "unpause"),
    ("pause", "resume"),
];
/// How a result in plain text says that its call failed.
const FAILURE_WORDS: [&str; 4] = ["error", "failed", "failure", "exception"];
/// A longer result is data.
const MAX_FAILURE_BYTES: usize = 64 << 10;

pub struct Turn<'a> {
    /// The user's last message.
    pub request: &'a str,
    pub exchanges: Vec<Exchange<'a>>,
}

pub struct Exchange<'a> {
    pub call: &'a ToolCall,
    /// JSON, which for plain text is a string. It is null if the result is missing or very long.
    pub result: Value,
}

impl<'a> Turn<'a> {
    pub fn last_of(messages: &'a [Message]) -> Self {
        let asked = messages.iter().rposition(|message| message.role == Role::User);
        let request = asked.map_or("", |index| &messages[index].content);
        let mut exchanges = Vec::new();
        for group in messages[asked.map_or(0, |index| index + 1)..].chunk_by(|_, next| next.role == Role::Tool) {
            let calls = Vec::from_iter(group[0].tool_calls.iter().enumerate());
            let (answers, _) = pair(&calls, &Vec::from_iter(&group[1..]));
            exchanges.extend(calls.iter().zip(answers).map(|(&(_, call), answer)| Exchange::new(call, answer)));
        }
        Self { request, exchanges }
    }

    /// False for a call that has just failed, and for the opposite of one unless the user asked for it.
    pub fn permits(&self, call: &ToolCall) -> bool {
        // Only a success since then, as of a call that logs in, gives the same call a new chance.
        let mut latest = self.exchanges.iter().rev().take_while(|exchange| exchange.has_failed());
        let mut failed = self.exchanges.iter().filter(|exchange| exchange.has_failed());
        let is_asked = |word: &str| words(self.request).iter().any(|said| said == word);
        !latest.any(|exchange| exchange.call.repeats(call))
            && failed.all(|exchange| opposing_word(exchange.call, call).is_none_or(is_asked))
    }

    /// For a model that will not say how its calls went.
    pub fn summary(&self) -> Option<&'static str> {
        let has_failed = self.exchanges.iter().any(Exchange::has_failed);
        self.exchanges.first().map(|_| if has_failed { "That did not work." } else { "Done." })
    }
}

impl<'a> Exchange<'a> {
    fn new(call: &'a ToolCall, answer: Option<&Message>) -> Self {
        let text = answer.map(|answer| &answer.content).filter(|text| text.len() <= MAX_FAILURE_BYTES);
        let result = text.map(|text| serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()));
        Self { call, result: result.unwrap_or_default() }
    }

    /// No protocol has a field for this, so it goes by the usual ways of saying so.
    pub fn has_failed(&self) -> bool {
        let starts_badly = |text: &Value| {
            let start = text.as_str().and_then(|text| text.split(|c: char| !c.is_alphabetic()).find(|w| !w.is_empty()));
            start.is_some_and(|word| FAILURE_WORDS.contains(&&*word.to_lowercase()) || word.ends_with("Error"))
        };
        let is_set = |value: &Value| !(value.is_null() || value == false || value == "" || value == 0);
        let result = &self.result;
        starts_badly(result)
            || ["status", "response_type"].iter().any(|key| starts_badly(&result[key]))
            || ["error", "isError", "is_error"].iter().any(|key| is_set(&result[key]))
            || ["success", "ok"].iter().any(|key| result[key] == false)
    }
}

/// The word that makes `next` undo what `first` was to do, if the two have the same subject.
fn opposing_word(first: &ToolCall, next: &ToolCall) -> Option<&'static str> {
    let first_arguments = first.arguments.to_map();
    let next_arguments = next.arguments.to_map();
    let mut opposing = opposite(&name_words(&first.name), &name_words(&next.name));
    if opposing.is_none() && first.name != next.name {
        return None;
    }
    for (key, value) in &next_arguments {
        let Some(earlier) = first_arguments.get(key) else { continue };
        let (earlier, value) = (words(&earlier.to_string()), words(&value.to_string()));
        if earlier != value {
            // Any other difference makes it a call about something else.
            opposing = Some(opposite(&earlier, &value)?);
        }
    }
    opposing
}

/// The word of `b`, if the two differ in one word and those are opposites.
fn opposite(a: &[String], b: &[String]) -> Option<&'static str> {
    let differing = Vec::from_iter(a.iter().zip(b).filter(|(a, b)| a != b));
    let [(a_word, b_word)] = differing[..] else { return None };
    let mut both_ways = OPPOSITES.into_iter().flat_map(|(one, other)| [(one, other), (other, one)]);
    both_ways.find(|&(one, other)| a.len() == b.len() && one == a_word && other == b_word).map(|(_, other)| other)
}

/// The words of a name in snake case or camel case.
pub fn name_words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for character in name.chars() {
        if character.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(character);
    }
    words(&spaced)
}
