//! The pre-tokenizer: cuts text into words, in linear time.
//!
//! The families' own patterns end in `\s+(?!\S)|\s+`. A backtracking engine gives up on a long run of spaces there,
//! so this file matches the plain `\s+` with an automaton and hands the last space back itself.

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Gpt2,
    /// GPT-2's, after each digit has been set apart.
    SmolLm,
    /// Digits go in threes, and a word that is a token is not merged.
    Llama3,
    /// Llama 3's with single digits.
    Qwen2,
    /// Qwen2's, with combining marks as letters.
    Qwen35,
    /// Lines, and the runs of newlines between them.
    Gemma4,
}

impl Pattern {
    /// All of the pattern but its closing runs of white space.
    fn words(self) -> String {
        let gpt2 = |digits| format!(r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+");
        let llama3 = |letters, digits| {
            let contractions = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
            let word = format!(r"[^\r\n\p{{L}}\p{{N}}]?[{letters}]+");
            format!(r"{contractions}|{word}|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|\s*[\r\n]+")
        };
        match self {
            Self::Gpt2 => gpt2(r" ?\p{N}+"),
            Self::SmolLm => gpt2(r"\p{N}"),
            Self::Llama3 => llama3(r"\p{L}", r"\p{N}{1,3}"),
            Self::Qwen2 => llama3(r"\p{L}", r"\p{N}"),
            Self::Qwen35 => llama3(r"\p{L}\p{M}", r"\p{N}"),
            Self::Gemma4 => r"[^\n]+|\n+".to_owned(),
        }
    }
}

pub struct Splitter {
    pattern: Pattern,
    regex: Regex,
}

/// The index of the pattern for white space, which matches only where the one for words does not.
const SPACES: usize = 1;

impl Splitter {
    pub fn new(pattern: Pattern) -> Self {
        let regex = Regex::new_many(&[&pattern.words(), r"\s+"]).expect("the split patterns are valid");
        Self { pattern, regex }
    }

    /// The words, which join to `text`.
    pub fn words<'a>(&'a self, mut text: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::from_fn(move || {
            // Every character starts a match, so only the end of the text has none.
            let found = self.regex.search_half(&Input::new(text).anchored(Anchored::Yes))?;
            let mut end = found.offset();
            if found.pattern().as_usize() == SPACES && text[end..].starts_with(|next| self.sees(next)) {
                let last = text.floor_char_boundary(end - 1);
                end = if last > 0 { last } else { end };
            }
            let word;
            (word, text) = text.split_at(end);
            Some(word)
        })
    }

    /// Whether `word` is looked up before it is merged, which can give another result.
    pub fn takes_whole(&self, word: &str) -> bool {
        match self.pattern {
            Pattern::Llama3 => true,
            Pattern::Gemma4 => word.starts_with('\n'),
            _ => false,
        }
    }

    /// Whether a run of spaces can see the character after it. For SmolLM's, the text ends at a digit.
    fn sees(&self, next: char) -> bool {
        self.pattern != Pattern::SmolLm || !next.is_numeric()
    }
}
