//! Sentence segmentation of a text that is still being written.
//!
//! A sentence is given out once the first letter after it has come, and wherever a full stop is in doubt the sentence
//! goes on: that costs only some delay. The pieces join to the text, and do not depend on how that was cut.

/// A longer sentence is cut after a clause or a word.
const MAX_BYTES: usize = 500;

/// Those that a capital letter usually follows.
const ABBREVIATIONS: [&str; 24] = [
    "approx", "bzw", "ca", "dhr", "dott", "dr", "dra", "fr", "hr", "jr", "mevr", "mlle", "mme", "mr", "mrs", "ms",
    "mt", "nr", "prof", "sig", "sr", "sra", "st", "vs",
];

/// As an iterator, it gives those that are complete so far.
#[derive(Default)]
pub struct Sentences {
    text: String,
    /// How much of it has been given out.
    start: usize,
    is_finished: bool,
}

impl Sentences {
    pub fn of(text: &str) -> Self {
        Self { text: text.to_owned(), start: 0, is_finished: true }
    }

    pub fn push(&mut self, more: &str) {
        self.text.drain(..std::mem::take(&mut self.start));
        self.text += more;
    }

    /// No more will come, so what is left is a sentence too.
    pub fn finish(&mut self) {
        self.is_finished = true;
    }

    /// Whether it has given out all that it ever will.
    pub fn is_spent(&self) -> bool {
        self.is_finished && self.start == self.text.len()
    }
}

impl Iterator for Sentences {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let rest = &self.text[self.start..];
        let head = &rest[..rest.floor_char_boundary(MAX_BYTES)];
        let len = match first_end(head) {
            Some(len) => len,
            None if head.len() < rest.len() => forced_end(head),
            None => Some(rest.len()).filter(|len| self.is_finished && *len > 0)?,
        };
        self.start += len;
        Some(rest[..len].to_owned())
    }
}

/// The length of the first sentence with the spaces after it, if another is seen to follow.
fn first_end(text: &str) -> Option<usize> {
    text.char_indices().find_map(|(at, mark)| {
        let before = &text[..at];
        let after = text[at + mark.len_utf8()..].trim_start_matches(is_closer);
        let next = after.trim_start();
        let first = next.chars().next()?;
        let is_spaced = next.len() < after.len() && !matches!(first, '»' | '”');
        let ends = match mark {
            '\n' => return (!before.trim().is_empty()).then(|| text.len() - text[at..].trim_start().len()),
            '。' | '！' | '？' => !matches!(first, '。' | '！' | '？'),
            '!' | '?' | '…' | '।' | '؟' | '۔' => is_spaced && !first.is_lowercase(),
            '.' => is_spaced && !first.is_lowercase() && !is_abbreviation(before),
            _ => false,
        };
        ends.then(|| text.len() - next.len())
    })
}

/// Whether a full stop after `text` may belong to its last word: an initial, a title, or the number of a day or an item.
fn is_abbreviation(text: &str) -> bool {
    let word = text.rsplit([' ', '\n', '(']).next().unwrap_or_default();
    let last_part = word.rsplit('.').next().unwrap_or_default();
    (last_part.chars().count() == 1 && last_part.chars().all(char::is_alphabetic))
        || (matches!(word.len(), 1..=2) && word.bytes().all(|byte| byte.is_ascii_digit()))
        || ABBREVIATIONS.iter().any(|known| known.eq_ignore_ascii_case(word))
}

fn forced_end(text: &str) -> usize {
    let after_last = |mark: &&str| text.rfind(mark).map(|at| at + mark.len());
    let clause = [", ", "; ", ": ", ". ", "，", "、"].iter().filter_map(after_last).max();
    clause.filter(|&len| len >= MAX_BYTES / 4).or_else(|| after_last(&" ")).unwrap_or(text.len())
}

/// What may stand between a sentence's mark and its end.
pub fn is_closer(c: char) -> bool {
    matches!(c, '"' | '\'' | ')' | ']' | '*' | '_' | '”' | '’' | '“' | '»' | '«' | '」' | '』' | '）')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_cut_only_where_a_sentence_surely_ends() {
        let cases = [
            "It is on. |Is it 21.5 °C?  |Yes!",
            "Ask Dr. Smith, e.g. on Monday. |J. R. Tolkien agrees.",
            "Am 3. Mai ist es z. B. warm. |Gut.",
            "He said \"Stop.\" |**Then** he left... |\"Why?\" she asked.",
            "\nLights:\r\n\n|1. Hall\n|2. Porch\n",
            "« Bonjour ! » dit-il. |Voilà.",
            "灯开了。|还有别的吗？！|好",
            "See example.com/a.b?c=d now",
        ];
        for case in cases {
            assert_eq!(Vec::from_iter(Sentences::of(&case.replace('|', ""))), Vec::from_iter(case.split('|')));
        }
    }

    #[test]
    fn the_pieces_are_short_join_to_the_text_and_do_not_depend_on_how_it_arrives() {
        let parts = ["word", "É", "Dr", " ", " ", ".", ",", "?", "\"", "\n", "。", "7", "字字字字字字字字字字字字"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let known = &parts[random.usize(..parts.len())..];
            let pieces = Vec::from_iter((0..random.usize(..400)).map(|_| known[random.usize(..known.len())]));
            let whole = Vec::from_iter(Sentences::of(&pieces.concat()));
            assert_eq!(whole.concat(), pieces.concat());
            assert!(whole.iter().all(|sentence| (1..=MAX_BYTES).contains(&sentence.len())));

            let (mut sentences, mut streamed) = (Sentences::default(), Vec::new());
            for piece in &pieces {
                sentences.push(piece);
                streamed.extend(&mut sentences);
            }
            sentences.finish();
            streamed.extend(sentences);
            assert_eq!(streamed, whole);
        }
    }
}
