//! Greedy decoding with a guard against loops. It knows the network only as a source of logits.
//!
//! People repeat themselves too, so a repetition counts as a loop only once it is more than the audio could hold. The
//! reference then samples again at a higher temperature. Going back and forbidding the repetition costs less, and gives
//! the same audio the same words.

use crate::TranscribeError;
use crate::network::{Decoded, argmax};

/// Tokens in a second of fast speech, and in a script that is spelled byte by byte.
const USUAL_RATE: f32 = 8.0;
const HIGHEST_RATE: f32 = 30.0;

const LOOP_REPEATS: usize = 3;
const LOOP_TOKENS: usize = 12;

/// The loop after so many ends the text.
const MOST_RETRIES: usize = 2;

pub struct Search<'a> {
    /// The token that ends the text. None after it is ever chosen.
    pub end: u32,
    pub suppressed: &'a [u32],
    pub suppressed_first: &'a [u32],
    /// The tokens that the context has room for.
    pub room: usize,
    /// Of the audio.
    pub seconds: f32,
}

impl Search<'_> {
    /// `logits` gives those for the token after the ones that it is given.
    pub fn run(
        &self,
        mut logits: impl FnMut(&[u32]) -> Result<Vec<f32>, TranscribeError>,
    ) -> Result<Decoded, TranscribeError> {
        let [usual, most] = [USUAL_RATE, HIGHEST_RATE].map(|rate| (rate * (self.seconds + 1.0)) as usize);
        let (mut tokens, mut forbidden, mut retries) = (Vec::new(), None, 0);
        while tokens.len() < most.min(self.room) {
            let mut logits = logits(&tokens)?;
            logits.truncate(self.end as usize + 1);
            let first = if tokens.is_empty() { self.suppressed_first } else { &[] };
            for &token in self.suppressed.iter().chain(first).chain(&forbidden.take()) {
                if let Some(logit) = logits.get_mut(token as usize) {
                    *logit = f32::NEG_INFINITY;
                }
            }
            match argmax(&logits) as u32 {
                token if token == self.end => break,
                token => tokens.push(token),
            }
            if let Some(repetition) = (tokens.len() >= usual.min(self.room)).then(|| find_loop(&tokens)).flatten() {
                forbidden = Some(tokens[repetition]);
                tokens.truncate(repetition);
                retries += 1;
                if retries > MOST_RETRIES {
                    break;
                }
            }
        }
        Ok(Decoded { is_cut_short: tokens.len() == self.room, tokens })
    }
}

/// If the tokens end by repeating a phrase, where its first repetition starts.
fn find_loop(tokens: &[u32]) -> Option<usize> {
    (1..=tokens.len() / LOOP_REPEATS).find_map(|period| {
        let backwards = tokens.iter().rev();
        let repeated = backwards.clone().zip(backwards.skip(period)).take_while(|(late, early)| late == early).count();
        (repeated + period >= LOOP_TOKENS.max(LOOP_REPEATS * period)).then(|| tokens.len() - repeated)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: u32 = 200;

    /// `choices` gives the best tokens after so many, the best first.
    fn decode(seconds: f32, room: usize, choices: impl Fn(u32) -> Vec<u32>) -> Decoded {
        let search = Search { end: END, suppressed: &[199, 9999], suppressed_first: &[END], room, seconds };
        let logits = |tokens: &[u32]| {
            let mut logits = vec![-9.0; 210];
            (0i8..).zip(choices(tokens.len() as u32)).for_each(|(rank, id)| logits[id as usize] = -f32::from(rank));
            Ok(logits)
        };
        search.run(logits).unwrap()
    }

    #[test]
    fn markers_and_suppressed_tokens_are_never_written_nor_is_the_text_empty() {
        assert_eq!(decode(3.0, 400, |_| vec![205, 199, END, 7]).tokens, [7]);
    }

    #[test]
    fn a_loop_is_cut_to_its_first_round_and_the_text_goes_on() {
        let looping = |at| vec![if at < 2 { 50 + at } else { (at - 2) % 4 }, 77];
        assert_eq!(decode(3.0, 400, |at| vec![looping(at)[0], END]).tokens, [50, 51, 0, 1, 2, 3]);
        let decoded = decode(3.0, 400, looping);
        assert_eq!(decoded.tokens[..7], [50, 51, 0, 1, 2, 3, 77]);
        assert!(decoded.tokens.len() < 20 && !decoded.is_cut_short);
    }

    #[test]
    fn a_phrase_that_there_was_time_to_repeat_stays() {
        assert_eq!(decode(10.0, 400, |at| vec![if at < 40 { at % 8 } else { END }]).tokens.len(), 40);
    }

    #[test]
    fn a_text_ends_with_the_audio_or_the_context() {
        let length = |decoded: Decoded| (decoded.tokens.len(), decoded.is_cut_short);
        assert_eq!(length(decode(1.0, 100, |at| vec![at])), (60, false));
        assert_eq!(length(decode(30.0, 100, |at| vec![at])), (100, true));
    }
}
