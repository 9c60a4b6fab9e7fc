//! Notices a reply that has fallen into a cycle.
//!
//! Only an exact, unbroken cycle counts. The items of a list and the rows of a table differ somewhere, which starts
//! the count again.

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
    /// The newest token first, so that index `i` is where a cycle of `i + 1` tokens would repeat from.
    recent: [u32; LONGEST_CYCLE],
    /// For each length, how many tokens in a row have equalled the one that far back.
    runs: [u32; LONGEST_CYCLE],
    /// The run at which each length trips. A cycle's first round repeats nothing, so is not in it.
    limits: [u32; LONGEST_CYCLE],
}

impl LoopGuard {
    pub fn new() -> Self {
        let limits = std::array::from_fn(|index| (span(index + 1) - (index + 1)) as u32);
        Self { recent: [u32::MAX; LONGEST_CYCLE], runs: [0; LONGEST_CYCLE], limits }
    }

    /// Takes the next token, and says whether the reply is now a loop.
    pub fn trips_on(&mut self, token: u32) -> bool {
        let mut tripped = false;
        for ((run, &earlier), &limit) in self.runs.iter_mut().zip(&self.recent).zip(&self.limits) {
            *run = if earlier == token { *run + 1 } else { 0 };
            tripped |= *run >= limit;
        }
        self.recent.copy_within(..LONGEST_CYCLE - 1, 1);
        self.recent[0] = token;
        tripped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After how many tokens the guard trips.
    fn trips_after(tokens: impl IntoIterator<Item = u32>) -> Option<usize> {
        let mut guard = LoopGuard::new();
        tokens.into_iter().position(|token| guard.trips_on(token)).map(|index| index + 1)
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
