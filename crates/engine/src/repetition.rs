//! Repetition detection: notices a reply that has fallen into a cycle.
//!
//! Only an exact, unbroken cycle counts. The items of a list and the rows of a table differ somewhere, which starts
//! the count again. Nor is a loop a fault while the model is copying it from the prompt.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::sync::Arc;

use promptd_tokenizer::Tokenizer;
use twox_hash::XxHash3_64;

const LONGEST_CYCLE: usize = 256;

/// How many tokens in a row must follow a cycle of `length`: 16 rounds, but more of a short cycle, since people do
/// ask for a word fifty times, and fewer of a long one, which is no accident and costs seconds a round.
const fn span(length: usize) -> usize {
    match length {
        ..=8 => 128,
        9..=24 => 16 * length,
        25..=96 => 384,
        _ => 4 * length,
    }
}

/// Finds cycles among tokens of any kind.
struct Cycles {
    /// The newest token first, so that index `i` is where a cycle of `i + 1` tokens would repeat from.
    recent: [u32; LONGEST_CYCLE],
    /// For each length, how many tokens in a row have equalled the one that far back.
    runs: [u32; LONGEST_CYCLE],
    /// The run at which each length trips. A cycle's first round repeats nothing, so is not in it.
    limits: [u32; LONGEST_CYCLE],
}

/// The shortest cycle that has tripped.
struct Cycle {
    length: usize,
    rounds: usize,
}

impl Cycles {
    fn new() -> Self {
        let limits = std::array::from_fn(|index| (span(index + 1) - (index + 1)) as u32);
        Self { recent: [u32::MAX; LONGEST_CYCLE], runs: [0; LONGEST_CYCLE], limits }
    }

    fn push(&mut self, token: u32) -> Option<Cycle> {
        let mut is_looping = false;
        for ((run, &earlier), &limit) in self.runs.iter_mut().zip(&self.recent).zip(&self.limits) {
            *run = if earlier == token { *run + 1 } else { 0 };
            is_looping |= *run >= limit;
        }
        self.recent.copy_within(..LONGEST_CYCLE - 1, 1);
        self.recent[0] = token;
        let index = is_looping.then(|| self.runs.iter().zip(&self.limits).position(|(run, limit)| run >= limit))??;
        Some(Cycle { length: index + 1, rounds: self.runs[index] as usize / (index + 1) + 1 })
    }
}

/// Whether `prompt` has these `rounds`, which are half of a loop's. Models count badly, and may put other punctuation
/// between them.
fn is_copied(rounds: &str, prompt: &str) -> bool {
    let letters = |text: &str| String::from_iter(text.chars().filter(|character| character.is_alphanumeric()));
    let round_letters = letters(rounds);
    let rounds = rounds.trim_matches(char::REPLACEMENT_CHARACTER);
    if round_letters.is_empty() {
        !rounds.is_empty() && prompt.contains(rounds)
    } else {
        letters(prompt).contains(&round_letters)
    }
}

pub struct LoopGuard {
    tokenizer: Arc<Tokenizer>,
    prompt: Vec<u32>,
    /// Made when the first loop shows.
    prompt_text: OnceCell<String>,
    cycles: Cycles,
}

impl LoopGuard {
    pub fn new(tokenizer: Arc<Tokenizer>, prompt: Vec<u32>) -> Self {
        Self { tokenizer, prompt, prompt_text: OnceCell::new(), cycles: Cycles::new() }
    }

    /// Takes the next token, and says whether the reply is now a loop.
    pub fn trips_on(&mut self, token: u32) -> bool {
        self.cycles.push(token).is_some_and(|Cycle { length, rounds }| {
            let half = self.text(self.cycles.recent[..length].iter().rev().cycle().take(length * (rounds / 2)));
            !is_copied(&half, self.prompt_text.get_or_init(|| self.text(self.prompt.iter())))
        })
    }

    /// The ids of images have no text.
    fn text<'t>(&self, ids: impl Iterator<Item = &'t u32>) -> String {
        let tokens = ids.filter(|&&id| (id as usize) < self.tokenizer.size());
        String::from_utf8_lossy(&Vec::from_iter(tokens.flat_map(|&id| self.tokenizer.bytes(id)).copied())).into_owned()
    }
}

/// The same for text from a tokenizer that is not known. The pieces in which it comes are usually its tokens, but may
/// be cut anywhere, so its words are watched too.
pub struct TextLoopGuard {
    prompt: String,
    pieces: TextCycles,
    words: TextCycles,
    /// Until it is known to be whole.
    word: String,
}

struct TextCycles {
    cycles: Cycles,
    /// The newest last.
    recent: VecDeque<String>,
    /// How many rounds the prompt is known to excuse, of the loop that is under way.
    excused: usize,
}

impl TextLoopGuard {
    pub fn new(prompt: String) -> Self {
        let cycles = || TextCycles { cycles: Cycles::new(), recent: VecDeque::new(), excused: 0 };
        Self { prompt, pieces: cycles(), words: cycles(), word: String::new() }
    }

    pub fn trips_on(&mut self, piece: &str) -> bool {
        let is_looping = !piece.is_empty() && self.pieces.trips_on(piece.to_owned(), &self.prompt);
        is_looping
            || piece.chars().any(|next| {
                let whole = (!extends(&self.word, next)).then(|| std::mem::take(&mut self.word));
                self.word.push(next);
                whole.is_some_and(|word| self.words.trips_on(word, &self.prompt))
            })
    }
}

/// Cuts text about as a tokenizer does: into a few letters with the space before them, single digits, and runs of a sign.
fn extends(word: &str, next: char) -> bool {
    const LONGEST_WORD: usize = 8;
    let is_alike = |last: char| match next {
        _ if next.is_alphabetic() => last.is_alphabetic() || word == " ",
        _ => last == next && !next.is_numeric(),
    };
    word.len() < LONGEST_WORD && word.chars().next_back().is_none_or(is_alike)
}

impl TextCycles {
    fn trips_on(&mut self, token: String, prompt: &str) -> bool {
        let cycle = self.cycles.push(XxHash3_64::oneshot(token.as_bytes()) as u32);
        if self.recent.len() == LONGEST_CYCLE {
            self.recent.pop_front();
        }
        self.recent.push_back(token);
        let Some(Cycle { length, rounds }) = cycle else {
            self.excused = 0;
            return false;
        };
        // The prompt is searched again only once the loop has grown by an eighth.
        if rounds <= self.excused {
            return false;
        }
        self.excused = rounds + rounds / 8;
        let round = String::from_iter(self.recent.iter().skip(self.recent.len().saturating_sub(length)).cloned());
        !is_copied(&round.repeat(rounds / 2), prompt)
    }
}

#[cfg(test)]
mod tests {
    use promptd_tokenizer::fixture::byte_level;

    use super::*;

    /// After how many tokens the guard trips.
    fn trips_after(tokens: impl IntoIterator<Item = u32>) -> Option<usize> {
        trips_after_prompt("", tokens)
    }

    fn trips_after_prompt(prompt: &str, tokens: impl IntoIterator<Item = u32>) -> Option<usize> {
        let (tokenizer, prompt) = (byte_level(&[], ""), Vec::from_iter(prompt.bytes().map(u32::from)));
        let mut guard = LoopGuard::new(tokenizer.into(), prompt);
        tokens.into_iter().position(|token| guard.trips_on(token)).map(|index| index + 1)
    }

    #[test]
    fn a_loop_that_the_prompt_holds_is_copied_but_not_for_ever() {
        for (asked, round) in [("0, ", "0, "), ("0 ", "0, "), ("la ", "la-"), ("-=-", "-=-"), ("龜", "龜")] {
            let prompt = format!("Copy this: {}7", asked.repeat(48));
            let reply = |rounds| round.repeat(rounds).into_bytes().into_iter().map(u32::from);
            assert_eq!(trips_after_prompt(&prompt, reply(50)), None, "{round}");
            assert!(trips_after_prompt(&prompt, reply(110)).is_some(), "{round}");
            assert_eq!(trips_after_prompt(&"1, ".repeat(48), reply(50)), Some(128), "{round}");
        }
    }

    #[test]
    fn a_cycle_trips_after_its_span_whatever_came_before() {
        for (length, span) in [(1, 128), (3, 128), (10, 160), (40, 384), (256, 1024)] {
            assert_eq!(trips_after((1000..1007).chain((0..length).cycle().take(2000))), Some(7 + span), "{length}");
        }
    }

    #[test]
    fn a_loop_in_text_trips_however_it_is_cut_unless_the_prompt_holds_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut trips = |prompt: &str, text: String| {
            let mut guard = TextLoopGuard::new(prompt.into());
            let mut characters = text.chars();
            let pieces = std::iter::repeat_with(|| String::from_iter(characters.by_ref().take(random.usize(1..40))));
            pieces.take_while(|piece| !piece.is_empty()).any(|piece| guard.trips_on(&piece))
        };
        for round in ["la ", "I am sorry, but ", "龜", "0, ", "GGGG", "!!!!"] {
            assert!(trips("Hi", round.repeat(500)), "{round}");
            assert!(!trips(&round.repeat(500), round.repeat(500)), "{round}");
            assert!(trips(&round.repeat(200), round.repeat(2000)), "{round}");
        }
    }

    #[test]
    fn lists_tables_and_requested_repetitions_pass() {
        let texts = [
            (1..200).map(|item| format!("{item}. Turn the light off.\n")).collect::<Vec<_>>().concat(),
            (1..200).map(|row| format!("| lamp {row} | off | 0 | 0 | 0 | 0 |\n")).collect::<Vec<_>>().concat(),
            format!("1{}", "0".repeat(100)),
            "hello, ".repeat(15),
            "I will not throw paper planes.\n".repeat(10),
            "[0, 0, 0, 0, 0, 0, 0, 0, 0, 0],\n".repeat(10),
        ];
        for text in texts {
            // A token a byte is the hardest case.
            assert_eq!(trips_after(text.bytes().map(u32::from)), None, "{text}");
            assert!(!TextLoopGuard::new(String::new()).trips_on(&text), "{text}");
        }
    }
}
