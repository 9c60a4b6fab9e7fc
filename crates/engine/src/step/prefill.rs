//! Chunked prefill: which prompts are read in a step's time slice. Only decisions.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

/// Short prompts are read together, up to the tokens of one batch.
const SHARED_TOKENS: usize = 256;
/// While something more urgent runs, prompts get a slice this often.
const OUTRANKED_PERIOD: Duration = Duration::from_secs(1);

/// A sequence with a prompt to read.
#[derive(Clone, Copy)]
pub struct Reader {
    pub index: usize,
    pub priority: i64,
    pub tokens: usize,
    pub last_turn: Option<Instant>,
}

#[derive(Default)]
pub struct PrefillTurns {
    /// Since when some prompts have had no slice because of more urgent work.
    outranked_since: Option<Instant>,
}

impl PrefillTurns {
    /// Round robin among the most urgent, so that a short prompt does not wait for a long one. `decoding` is the highest
    /// priority among the sequences that decode.
    pub fn choose(&mut self, readers: Vec<Reader>, decoding: Option<i64>, now: Instant) -> Vec<usize> {
        let top = readers.iter().map(|reader| reader.priority).max().max(decoding);
        let (urgent, outranked): (Vec<_>, Vec<_>) = readers.into_iter().partition(|it| Some(it.priority) == top);
        self.outranked_since = self.outranked_since.or(Some(now)).filter(|_| !outranked.is_empty());
        let is_due = self.outranked_since.take_if(|since| now - *since >= OUTRANKED_PERIOD).is_some();

        let mut readers = if is_due { outranked } else { urgent };
        readers.sort_by_key(|reader| (reader.last_turn, Reverse(reader.priority)));
        let mut chosen = Vec::new();
        let mut tokens = 0;
        for reader in readers {
            if chosen.is_empty() || tokens + reader.tokens <= SHARED_TOKENS {
                tokens += reader.tokens;
                chosen.push(reader.index);
            }
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn readers(all: &[(i64, usize)]) -> Vec<Reader> {
        let reader = |(index, &(priority, tokens))| Reader { index, priority, tokens, last_turn: None };
        all.iter().enumerate().map(reader).collect()
    }

    #[test]
    fn a_long_prompt_takes_turns_with_short_ones_which_are_read_together() {
        let (mut turns, now) = (PrefillTurns::default(), Instant::now());
        let mut readers = readers(&[(0, 4000), (0, 100), (0, 200), (0, 100)]);
        let mut round = (0..4).map(|step| {
            let chosen = turns.choose(readers.clone(), Some(0), now);
            chosen.iter().for_each(|&index| readers[index].last_turn = Some(now + step * OUTRANKED_PERIOD));
            chosen
        });
        assert_eq!(Vec::from_iter(&mut round), [&[0][..], &[1, 3], &[2], &[0]]);
    }

    #[test]
    fn a_prompt_below_more_urgent_work_gets_a_slice_now_and_then() {
        let start = Instant::now();
        for (all, decoding, usual) in [(&[(0, 500)][..], Some(1), &[][..]), (&[(0, 500), (1, 500)], None, &[1])] {
            let mut turns = PrefillTurns::default();
            let chosen =
                [0, 1, 2, 3].map(|half| turns.choose(readers(all), decoding, start + half * OUTRANKED_PERIOD / 2));
            assert_eq!(chosen, [usual, usual, &[0], usual]);
        }
    }
}
