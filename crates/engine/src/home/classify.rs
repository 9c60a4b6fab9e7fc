//! Asks the model whether a sentence is a command, where its words do not tell. The prompt is short, and the same in
//! every home.

use serde_json::json;

use super::clause::Mood;
use crate::spec::{GenerationSpec, Purpose};
use crate::{Message, Options, Prompt, Role, Schema};

const COMMAND: &str = "command";
const QUESTION: &str = "question";
const CHAT: &str = "chat";
const TASK: &str = "Classify what is said to a smart home, in any language. A \"command\" tells it to switch, set, \
                    start, stop or add something now. A \"question\" asks for information. All else is \"chat\".";
const EXAMPLES: [(&str, &str); 8] = [
    ("Fire up the sauna", COMMAND),
    ("My uncle never closes the shed", CHAT),
    ("Czy pralka jest włączona?", QUESTION),
    ("Start a story about a dragon", CHAT),
    ("Stäng av bastun", COMMAND),
    ("Thanks a lot", CHAT),
    ("Sprinklers, please", COMMAND),
    ("我喜欢新的洗衣机", CHAT),
];
/// Enough to spell any answer a byte at a time.
const MAX_TOKENS: usize = 16;

pub fn spec(sentence: &str, original: &Prompt) -> GenerationSpec {
    let examples = EXAMPLES.iter().flat_map(|&(said, class)| {
        [Message::new(Role::User, said), Message::new(Role::Assistant, json!(class).to_string())]
    });
    let messages = [Message::new(Role::System, TASK)].into_iter().chain(examples);
    let prompt = Prompt {
        messages: messages.chain([Message::new(Role::User, sentence)]).collect(),
        options: Options { max_tokens: Some(MAX_TOKENS), ..Options::default() },
        schema: Schema::new(&json!({ "enum": [COMMAND, QUESTION, CHAT] })).ok(),
        caller: original.caller.clone(),
        ..Prompt::default()
    };
    GenerationSpec::new(prompt, Purpose::Classify)
}

pub fn mood(answer: &str) -> Mood {
    match answer.trim_matches('"') {
        COMMAND => Mood::Command,
        QUESTION => Mood::Question,
        _ => Mood::Remark,
    }
}
