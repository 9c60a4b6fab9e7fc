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
    /// Llama 3's, after digits have been set apart in threes.
    MiniCpm5,
    /// Also DeepSeek V3's. Digits in threes and runs of Han and kana are set apart first.
    Hunyuan,
    /// Mistral's: a word also ends where lower case gives way to upper, and digits stand alone.
    Tekken,
    /// OpenAI's o200k: Tekken's with contractions attached, and digits in threes.
    Gpt4o,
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
        let cased = |ending, digits| {
            let (lead, upper, lower) =
                (r"[^\r\n\p{L}\p{N}]?", r"[\p{L}\p{M}--\p{Ll}]", r"[\p{L}\p{M}--[\p{Lu}\p{Lt}]]");
            let words = format!("{lead}{upper}*{lower}+{ending}|{lead}{upper}+{lower}*{ending}");
            format!(r"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|\s*[\r\n]+")
        };
        match self {
            Self::Tekken => cased("", r"\p{N}"),
            Self::Gpt4o => cased("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}"),
            Self::Gpt2 => gpt2(r" ?\p{N}+"),
            Self::SmolLm => gpt2(r"\p{N}"),
            Self::Llama3 | Self::MiniCpm5 => llama3(r"\p{L}", r"\p{N}{1,3}"),
            Self::Qwen2 => llama3(r"\p{L}", r"\p{N}"),
            Self::Qwen35 => llama3(r"\p{L}\p{M}", r"\p{N}"),
            Self::Hunyuan => {
                r"[[:punct:]][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+"
                    .to_owned()
            }
            Self::Gemma4 => r"[^\n]+|\n+".to_owned(),
        }
    }

    /// What is cut out of the text before its words are looked for.
    fn set_apart(self) -> Option<&'static str> {
        match self {
            Self::MiniCpm5 => Some(r"\p{N}{1,3}"),
            Self::Hunyuan => Some(r"\p{N}{1,3}|[\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+"),
            _ => None,
        }
    }
}

pub struct Splitter {
    pattern: Pattern,
    regex: Regex,
    apart: Option<Regex>,
}

/// The index of the pattern for white space, which matches only where the one for words does not.
const SPACES: usize = 1;

impl Splitter {
    pub fn new(pattern: Pattern) -> Self {
        let regex = Regex::new_many(&[&pattern.words(), r"\s+"]).expect("the split patterns are valid");
        let apart = pattern.set_apart().map(|apart| Regex::new(apart).expect("the split patterns are valid"));
        Self { pattern, regex, apart }
    }

    /// The words, which join to `text`.
    pub fn words<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a str> {
        let cuts = self.apart.iter().flat_map(move |apart| apart.find_iter(text));
        let mut start = 0;
        let ends = cuts.flat_map(|cut| [cut.start(), cut.end()]).chain([text.len()]);
        ends.flat_map(move |end| self.words_within(&text[std::mem::replace(&mut start, end)..end]))
    }

    fn words_within<'a>(&'a self, mut text: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::from_fn(move || {
            let Some(found) = self.regex.search_half(&Input::new(text).anchored(Anchored::Yes)) else {
                // What no pattern matches is a word too.
                let end = self.regex.find(text).map_or(text.len(), |next| next.start());
                let word;
                (word, text) = text.split_at(end);
                return Some(word).filter(|word| !word.is_empty());
            };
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
            Pattern::Llama3 | Pattern::MiniCpm5 | Pattern::Tekken | Pattern::Gpt4o => true,
            Pattern::Gemma4 => word.starts_with('\n'),
            _ => false,
        }
    }

    /// Whether a run of spaces can see the character after it. For SmolLM's, the text ends at a digit.
    fn sees(&self, next: char) -> bool {
        self.pattern != Pattern::SmolLm || !next.is_numeric()
    }
}
