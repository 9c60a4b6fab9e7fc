//! Measures time to first token and decode speed by forward passes, since forced and drafted tokens come in bursts that
//! take no time.

use std::time::Instant;

use crate::Timing;

#[derive(Default)]
pub struct Stopwatch {
    /// The end of the prompt's pass.
    first_token: Option<Instant>,
    /// The tokens that came of that pass, once another has followed.
    first_burst: Option<usize>,
}

impl Stopwatch {
    /// A pass has ended. `tokens` is how many the earlier ones gave.
    pub fn lap(&mut self, tokens: usize, now: Instant) {
        match self.first_token {
            None => self.first_token = Some(now),
            Some(_) => self.first_burst = self.first_burst.or(Some(tokens)),
        }
    }

    /// `tokens` is how many the reply has.
    pub fn stop(&self, tokens: usize, now: Instant) -> Timing {
        let rate = self
            .first_token
            .zip(self.first_burst)
            .map(|(start, burst)| (tokens - burst) as f64 / (now - start).as_secs_f64());
        Timing {
            // A reply that is all forced needs no pass.
            first_token: self.first_token.or((tokens > 0).then_some(now)),
            tokens_per_second: rate.filter(|rate| rate.is_finite()).unwrap_or(0.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_rate_leaves_out_the_prompts_pass_and_all_that_came_of_it() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let mut stopwatch = Stopwatch::default();
        assert_eq!(stopwatch.stop(9, at(1)), Timing { first_token: Some(at(1)), tokens_per_second: 0.0 });
        stopwatch.lap(0, at(2000));
        assert_eq!(stopwatch.stop(9, at(2001)), Timing { first_token: Some(at(2000)), tokens_per_second: 0.0 });
        stopwatch.lap(5, at(2100));
        stopwatch.lap(6, at(2250));
        assert_eq!(stopwatch.stop(9, at(2250)), Timing { first_token: Some(at(2000)), tokens_per_second: 16.0 });
    }
}
