//! Compares values by their words, so that letter case, spacing and the spelling of a number do not count.

use std::cell::OnceCell;
use std::collections::HashSet;

use text2num::{Language, replace_numbers_in_text};

use crate::{Message, Role};

/// Of a conversation's latest text, which is searched for values.
const MAX_MENTION_BYTES: usize = 32 << 10;
/// Those in which a number is known when it is written in words. All are tried, so Danish, whose 2 is "to", is not
/// here.
const LANGUAGES: [fn() -> Language; 7] = [
    Language::english,
    Language::german,
    Language::french,
    Language::spanish,
    Language::italian,
    Language::dutch,
    Language::portugese,
];
/// The definite articles of those languages, which a model copies along with a name.
const ARTICLES: [&str; 17] =
    ["the", "der", "die", "das", "den", "dem", "le", "la", "les", "el", "los", "las", "il", "lo", "de", "het", "o"];
/// What asks for a repeat without a number, in those languages.
const REPEAT_WORDS: [&str; 16] = [
    "twice", "thrice", "times", "again", "keep", "repeat", "zweimal", "dreimal", "viermal", "mal", "fois", "veces",
    "volte", "keer", "maal", "vezes",
];
/// Below this, a number in words may be an article.
const LEAST_SPELLED: f64 = 2.0;
/// Scripts from here on leave no space between words, so each character counts as one.
const FIRST_IDEOGRAPH: char = '\u{2e80}';

/// Whether two values differ only in how they are written, as `Living Room` and `living_room` or `2` and `2.0` do.
pub fn is_same_value(a: &str, b: &str) -> bool {
    let a_words = words(a);
    let b_words = words(b);
    if a_words.is_empty() || b_words.is_empty() {
        return a == b;
    }
    let canonical = |words: &[String]| Vec::from_iter(words.iter().map(|word| canonical(word)));
    a_words.concat() == b_words.concat() || canonical(&a_words) == canonical(&b_words)
}

/// Whether `phrase` is `value` after an article.
pub fn is_value_with_article(phrase: &str, value: &str) -> bool {
    let split = phrase.trim().split_once([' ', '_']);
    split.is_some_and(|(first, rest)| ARTICLES.contains(&&*first.to_lowercase()) && is_same_value(rest, value))
}

/// Whether `phrase` has all the words of `value`, in a row.
pub fn contains_value(phrase: &str, value: &str) -> bool {
    let wanted = words(value);
    !wanted.is_empty() && words(phrase).windows(wanted.len()).any(|run| run == wanted)
}

/// `None` if `text` has no number in words, or is too long to be a command.
pub fn with_numbers_in_digits(text: &str) -> Option<String> {
    let languages = LANGUAGES.iter().filter(|_| text.len() <= MAX_MENTION_BYTES);
    let rewritten = languages.map(|language| replace_numbers_in_text(text, &language(), LEAST_SPELLED));
    rewritten.filter(|rewritten| rewritten != text).min_by_key(String::len)
}

/// Whether `text` has each number that `source` has in digits, with either sign.
pub fn has_numbers_of(text: &str, source: &str) -> bool {
    let numbers = |text: &str| {
        let numbers = words(text).into_iter().filter(|word| is_number(word));
        HashSet::<_>::from_iter(numbers.map(|number| canonical(number.trim_start_matches('-'))))
    };
    numbers(source).is_subset(&numbers(text))
}

/// What the user and the tools have said. A model that writes such a value has not made it up.
pub struct Mentions {
    /// The latest first.
    text: String,
    last_sentence: String,
    /// Few replies ever need them.
    found: OnceCell<Found>,
}

struct Found {
    words: Vec<String>,
    /// Without signs, since "minus" is a word of its own.
    numbers: Vec<String>,
}

impl Mentions {
    pub fn new(messages: &[Message]) -> Self {
        let last = messages.iter().rfind(|message| message.role == Role::User).map_or("", |it| it.content.trim_end());
        let starts = [". ", "! ", "? ", ": ", "\n"].into_iter().filter_map(|mark| last.rfind(mark));
        let last_sentence = tail(&last[starts.max().unwrap_or(0)..], MAX_MENTION_BYTES).to_owned();
        Self { text: latest_text(messages), last_sentence, found: OnceCell::new() }
    }

    /// Whether all of `value` was given.
    pub fn has(&self, value: &str) -> bool {
        self.has_number(value, true) || self.has_text(value, true)
    }

    pub fn has_any_number(&self) -> bool {
        !self.found().numbers.is_empty()
    }

    /// Whether `value` is a number that was given, in digits or in words, or the start of one unless it `is_whole`.
    pub fn has_number(&self, value: &str, is_whole: bool) -> bool {
        let digits = value.trim().trim_start_matches('-');
        // On its way to 19.0, a model has written 19 with a bare point.
        let so_far = canonical(digits.strip_suffix('.').unwrap_or(digits));
        self.found().numbers.iter().any(|given| *given == so_far || !is_whole && given.starts_with(digits))
    }

    /// Whether the words of `value` were given in that order. Unless it `is_whole`, the last may be half a word.
    pub fn has_text(&self, value: &str, is_whole: bool) -> bool {
        let wanted = words(value);
        let Some((last, others)) = wanted.split_last() else { return !is_whole };
        self.found().words.windows(wanted.len()).any(|said| {
            let said_last = &said[others.len()];
            said.starts_with(others) && if is_whole { said_last == last } else { said_last.starts_with(last) }
        })
    }

    /// Whether the last sentence has `value` only as the end of a longer name, as "the post office" has "office".
    pub fn qualifies(&self, value: &str) -> bool {
        let wanted = words(value);
        let said = words(&self.last_sentence);
        let is_article = |word: &String| ARTICLES.contains(&word.as_str());
        let mut runs = said.windows(wanted.len() + 2).filter(|run| run.ends_with(&wanted)).peekable();
        runs.peek().is_some() && runs.all(|run| is_article(&run[0]) && !is_number(&run[run.len() - 1]))
    }

    /// Whether the user gave a count, or said anything more than once.
    pub fn may_ask_for_repeats(&self) -> bool {
        let said = words(&self.last_sentence);
        let mut seen = HashSet::new();
        let is_repeat = |word: &String| REPEAT_WORDS.contains(&word.as_str());
        self.has_any_number()
            || self.found().words.iter().any(is_repeat)
            || said.iter().any(|word| !ARTICLES.contains(&word.as_str()) && !seen.insert(word))
    }

    /// Whether `value` has several words, and as many as the user's last sentence. Small models repeat a whole command
    /// where one word of it was wanted.
    pub fn is_sentence(&self, value: &str) -> bool {
        words(value).len() >= words(&self.last_sentence).len().max(2)
    }

    fn found(&self) -> &Found {
        self.found.get_or_init(|| {
            let in_digits = LANGUAGES.map(|language| replace_numbers_in_text(&self.text, &language(), 0.0));
            let numbers = in_digits.iter().flat_map(|text| words(text)).filter(|word| is_number(word));
            let mut numbers = Vec::from_iter(numbers.flat_map(|number| readings(number.trim_start_matches('-'))));
            numbers.sort_unstable();
            numbers.dedup();
            Found { words: words(&self.text), numbers }
        })
    }
}

fn latest_text(messages: &[Message]) -> String {
    let mut text = String::new();
    for message in messages.iter().rev().filter(|message| matches!(message.role, Role::User | Role::Tool)) {
        let Some(room) = MAX_MENTION_BYTES.checked_sub(text.len()) else { break };
        text.extend([tail(&message.content, room), ";\n"]);
    }
    text
}

fn tail(text: &str, most_bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(most_bytes))..]
}

/// Runs of letters in lower case, numbers with their signs and points, and single symbols. Punctuation is left out.
pub fn words(text: &str) -> Vec<String> {
    let characters = Vec::from_iter(text.chars().flat_map(char::to_lowercase));
    let is_digit_at = |at: usize| characters.get(at).is_some_and(char::is_ascii_digit);
    let is_numeric_at = |at: usize| match characters[at] {
        '-' => is_digit_at(at + 1) && (at == 0 || !characters[at - 1].is_alphanumeric()),
        '.' | ',' => at > 0 && is_digit_at(at - 1) && is_digit_at(at + 1),
        _ => is_digit_at(at),
    };
    let is_letter_at = |at: usize| characters[at].is_alphabetic() && characters[at] < FIRST_IDEOGRAPH;

    let mut words: Vec<String> = Vec::new();
    for (at, &character) in characters.iter().enumerate() {
        let is_punctuation = character.is_whitespace() || "_-.,:;/!?'\"".contains(character);
        let continues =
            at > 0 && (is_numeric_at(at - 1) && is_numeric_at(at) || is_letter_at(at - 1) && is_letter_at(at));
        match words.last_mut() {
            Some(word) if continues => word.push(character),
            _ if is_punctuation && !is_numeric_at(at) => {}
            _ => words.push(character.into()),
        }
    }
    words
}

fn is_number(word: &str) -> bool {
    word.ends_with(|last: char| last.is_ascii_digit())
}

/// `1,500` and `1.500` are each a fraction in one country and a whole number in another.
fn readings(number: &str) -> [String; 2] {
    [canonical(&number.replace(',', "")), canonical(&number.replace('.', "").replace(',', "."))]
}

/// A number without the zeros that say nothing. It stays text, since a double would round a long one.
fn canonical(word: &str) -> String {
    if !is_number(word) {
        return word.to_owned();
    }
    let (sign, digits) = word.split_at(usize::from(word.starts_with('-')));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    match (whole.trim_start_matches('0'), fraction.trim_end_matches('0')) {
        ("", "") => "0".into(),
        ("", fraction) => format!("{sign}0.{fraction}"),
        (whole, "") => format!("{sign}{whole}"),
        (whole, fraction) => format!("{sign}{whole}.{fraction}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_way_of_writing_may_differ() {
        let same = [("Living Room", "living_room"), ("2.0", "2"), ("7:30", "07:30"), ("ab-12", "AB12"), ("-0", "0")];
        for (a, b) in same {
            assert!(is_same_value(a, b), "{a} and {b}");
        }
        let long = "8940123456789012345678";
        let others = [("25", "2.5"), ("-5", "5"), ("8", "80"), ("C++", "C"), ("-", "_"), ("bedroom 2", "bedroom")];
        for (a, b) in others.into_iter().chain([(long, &*long.replace("678", "679")), ("", "a")]) {
            assert!(!is_same_value(a, b), "{a} and {b}");
        }
    }

    #[test]
    fn a_number_is_mentioned_in_digits_or_in_words() {
        for (said, number) in [
            ("Set it to 150%.", "150"),
            ("one hundred and fifty percent", "150.0"),
            ("Go twenty-five metres", "25"),
            ("minus two point five", "-2.5"),
            ("about 1,500 turns", "1500"),
            ("fahre 2,5 Meter", "2.50"),
            ("Stelle auf fünfundzwanzig", "25"),
        ] {
            let messages = [Message::new(Role::System, "Use 7."), Message::new(Role::User, said)];
            let mentions = Mentions::new(&messages);
            assert!(mentions.has_number(number, true), "{said}");
            assert!((1..=number.len()).all(|len| mentions.has_number(&number[..len], false)), "{said}");
            assert!(!mentions.has_number("7", true) && !mentions.has_number("15", true), "{said}");
        }
    }

    #[test]
    fn text_is_mentioned_in_whole_words() {
        let messages = [Message::new(Role::User, "Light the Wine Cellar. 打开车库的灯")];
        let mentions = Mentions::new(&messages);
        let found = ["wine_cellar", "车库", "cell", "cellar wine", ""].map(|value| mentions.has_text(value, true));
        assert_eq!(found, [true, true, false, false, false]);
        assert!(mentions.has_text("wine cell", false));
    }
}
