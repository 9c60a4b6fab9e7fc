//! Repetition detection: notices a reply that has fallen into a cycle.
//!
//! Only an exact, unbroken cycle counts. The items of a list and the rows of a table differ somewhere, which starts
//! the count again. Nor is a loop a fault while the model is copying it from the prompt.

use std::cell::OnceCell;
use std::sync::Arc;

use promptd_tokenizer::Tokenizer;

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

pub struct LoopGuard {
    tokenizer: Arc<Tokenizer>,
    prompt: Vec<u32>,
    /// Made when the first loop shows.
    prompt_text: OnceCell<String>,
    /// The newest token first, so that index `i` is where a cycle of `i + 1` tokens would repeat from.
    recent: [u32; LONGEST_CYCLE],
    /// For each length, how many tokens in a row have equalled the one that far back.
    runs: [u32; LONGEST_CYCLE],
    /// The run at which each length trips. A cycle's first round repeats nothing, so is not in it.
    limits: [u32; LONGEST_CYCLE],
}

impl LoopGuard {
    pub fn new(tokenizer: Arc<Tokenizer>, prompt: Vec<u32>) -> Self {
        let limits = std::array::from_fn(|index| (span(index + 1) - (index + 1)) as u32);
        let recent = [u32::MAX; LONGEST_CYCLE];
        let runs = [0; LONGEST_CYCLE];
        Self { tokenizer, prompt, prompt_text: OnceCell::new(), recent, runs, limits }
    }

    /// Takes the next token, and says whether the reply is now a loop.
    pub fn trips_on(&mut self, token: u32) -> bool {
        let mut is_looping = false;
        for ((run, &earlier), &limit) in self.runs.iter_mut().zip(&self.recent).zip(&self.limits) {
            *run = if earlier == token { *run + 1 } else { 0 };
            is_looping |= *run >= limit;
        }
        self.recent.copy_within(..LONGEST_CYCLE - 1, 1);
        self.recent[0] = token;
        is_looping && !self.is_copying()
    }

    /// Whether the prompt has at least half as many rounds of the shortest cycle. Models count badly, and may put other
    /// punctuation between the rounds.
    fn is_copying(&self) -> bool {
        let Some(index) = self.runs.iter().zip(&self.limits).position(|(run, limit)| run >= limit) else {
            return false;
        };
        let rounds = self.runs[index] as usize / (index + 1) + 1;
        let cycle = self.text(self.recent[..=index].iter().rev().cycle().take((index + 1) * (rounds / 2)));
        let prompt = self.prompt_text.get_or_init(|| self.text(self.prompt.iter()));
        let letters = |text: &str| String::from_iter(text.chars().filter(|character| character.is_alphanumeric()));
        let cycle_letters = letters(&cycle);
        let cycle = cycle.trim_matches(char::REPLACEMENT_CHARACTER);
        if cycle_letters.is_empty() {
            !cycle.is_empty() && prompt.contains(cycle)
        } else {
            letters(prompt).contains(&cycle_letters)
        }
    }

    /// The ids of images have no text.
    fn text<'t>(&self, ids: impl Iterator<Item = &'t u32>) -> String {
        let tokens = ids.filter(|&&id| (id as usize) < self.tokenizer.size());
        String::from_utf8_lossy(&Vec::from_iter(tokens.flat_map(|&id| self.tokenizer.bytes(id)).copied())).into_owned()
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
        }
    }
}
