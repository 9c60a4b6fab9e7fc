//! The questions of the self-test.

use promptd_engine::{ChatModel, Error, Message, Role};

/// Lengthens a prompt.
const FILLER: &str = "This is a test of the device, and it has a plain answer. ";

/// Longer than any cycle that the test looks for.
const WORDS: &str = "river lamp seven green horse window paper stone cloud table bread garden";

/// A question, and an answer whose start is prefilled, so that even the smallest chat model knows the rest.
pub struct Probe {
    question: String,
    pub begun: String,
    pub rest: String,
}

pub fn probes() -> [Probe; 3] {
    let list = |items: &mut dyn Iterator<Item = String>| items.flat_map(|item| [", ".to_owned(), item]).collect();
    [
        Probe {
            question: "Count from 1 to 40.".into(),
            begun: "1, 2, 3, 4, 5, 6".into(),
            rest: list(&mut (7..=40).map(|number| number.to_string())),
        },
        Probe {
            question: "Say the whole alphabet, from A to Z.".into(),
            begun: "A, B, C, D, E, F".into(),
            rest: list(&mut ('G'..='Z').map(String::from)),
        },
        // A model for translation or OCR may know neither of those, but any model goes on copying.
        Probe {
            question: format!("Write this five times: {WORDS}"),
            begun: format!("{WORDS}\n{WORDS}\nriver"),
            rest: format!("{}\n{WORDS}\n{WORDS}", WORDS.trim_start_matches("river")),
        },
    ]
}

impl Probe {
    /// It is longer than `chunk`, if it can be within `room`.
    pub fn prompt(&self, chat: &ChatModel, chunk: usize, room: usize) -> Result<Vec<u32>, Error> {
        let mut ids = self.encode(chat, 0)?;
        // Each filler adds a token at least, unless the template drops the question.
        for fillers in 1..=chunk {
            let longer = self.encode(chat, fillers)?;
            if ids.len() > chunk || longer.len() > room {
                break;
            }
            ids = longer;
        }
        Ok(ids)
    }

    /// Whether `text` is a start of the rest, whatever its spacing. Spaces alone are none.
    pub fn goes_on_with(&self, text: &str) -> bool {
        let bare = |text: &str| text.replace(char::is_whitespace, "");
        !text.trim().is_empty() && bare(&self.rest).starts_with(&bare(text))
    }

    /// A wrong answer, with the end of what it followed.
    pub fn quote(&self, text: &str) -> String {
        self.begun.lines().last().unwrap_or_default().chars().chain(text.chars().take(40)).collect()
    }

    fn encode(&self, chat: &ChatModel, fillers: usize) -> Result<Vec<u32>, Error> {
        let tokenizer = chat.tokenizer();
        let mut ids = chat.prompt_ids(&Message::new(Role::User, FILLER.repeat(fillers) + &self.question))?;
        // The template of a model that always reasons leaves that block open, and an answer belongs after it.
        let bytes = Vec::from_iter(ids.iter().flat_map(|&id| tokenizer.bytes(id)).copied());
        if bytes.trim_ascii_end().ends_with(b"<think>") {
            tokenizer.encode_into("\n", &mut ids);
            match tokenizer.find_markup("</think>").next() {
                Some((_, id)) => ids.push(id),
                None => tokenizer.encode_into("</think>", &mut ids),
            }
            tokenizer.encode_into("\n\n", &mut ids);
        }
        tokenizer.encode_into(&self.begun, &mut ids);
        Ok(ids)
    }
}
