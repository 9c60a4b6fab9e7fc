//! How long a draft should be, from what drafts have cost and gained so far. Only decisions.
//!
//! A further token is drafted while the time that it is expected to save exceeds the time to draft and to verify it.

/// Acceptance is counted for this many ranges of the drafter's own confidence.
const RANGES: usize = 5;
/// The samples that a mean remembers.
const MEMORY: f32 = 32.0;
/// A time of more than this many times the expected one was spent waiting for something else.
const OUTLIER: f32 = 1.5;
/// What a further row is first taken to add to a pass.
const ROW_SHARE: f32 = 0.1;
/// The variance of recent passes' rows at which they count as much as what was known before.
const ROW_SHARE_WEIGHT: f32 = 0.1;
/// The part of its doubts that a pacer forgets with each token that it drafts nothing for, so that it tries again.
const FORGETTING: f32 = 1.0 / 1024.0;

/// An exponential moving average, which starts as a plain one.
#[derive(Clone, Copy, Default)]
struct Mean {
    value: f32,
    samples: f32,
}

impl Mean {
    fn guessed(value: f32) -> Self {
        Self { value, samples: 4.0 }
    }

    fn add(&mut self, sample: f32) {
        self.samples = MEMORY.min(self.samples + 1.0);
        self.value += (sample - self.value) / self.samples;
    }
}

/// A least-squares line through the seconds of recent passes, over their drafted rows.
#[derive(Default)]
struct PassTimes {
    rows: Mean,
    seconds: Mean,
    squares: Mean,
    products: Mean,
    /// The slope over the seconds. It is remembered through passes that all have the same rows, and so show none.
    row_share: Mean,
}

impl PassTimes {
    fn add(&mut self, rows: f32, seconds: f32) {
        self.rows.add(rows);
        self.seconds.add(seconds);
        self.squares.add(rows * rows);
        self.products.add(rows * seconds);
        if rows > 0.0 && self.seconds.value > 0.0 {
            self.row_share.add(self.per_row() / self.seconds.value);
        }
    }

    fn per_row(&self) -> f32 {
        let (rows, seconds) = (self.rows.value, self.seconds.value);
        let covariance = self.products.value - rows * seconds + ROW_SHARE_WEIGHT * self.row_share.value * seconds;
        (covariance / (self.squares.value - rows * rows + ROW_SHARE_WEIGHT)).max(0.0)
    }

    fn at(&self, rows: f32) -> f32 {
        self.seconds.value + self.per_row() * (rows - self.rows.value)
    }
}

pub struct Pacer {
    /// The share of drafted tokens that were right, given that those before them were: in all, and by confidence.
    acceptance: Mean,
    by_confidence: [Mean; RANGES],
    step_seconds: Mean,
    passes: PassTimes,
    /// Of a draft with its pass.
    round_seconds: Mean,
    round_tokens: Mean,
}

/// A draft and the pass that verified it.
pub struct Round {
    pub drafted: usize,
    /// Those that were accepted, and one more.
    pub tokens: usize,
    pub steps: usize,
    pub pass_seconds: f32,
}

impl Pacer {
    pub fn new() -> Self {
        Self {
            acceptance: Mean::guessed(0.6),
            by_confidence: std::array::from_fn(|range| Mean::guessed((range as f32 + 0.75) / RANGES as f32)),
            step_seconds: Mean::default(),
            passes: PassTimes { row_share: Mean::guessed(ROW_SHARE), ..PassTimes::default() },
            round_seconds: Mean::default(),
            round_tokens: Mean::default(),
        }
    }

    /// Whether to draft another token after some that are all right with this `chance`.
    pub fn is_worth_a_step(&self, chance: f32) -> bool {
        chance * self.acceptance.value * self.token_seconds() > self.step_seconds.value + self.passes.per_row()
    }

    /// Whether to verify a token that has been drafted, and is accepted with this `chance`.
    pub fn is_worth_a_row(&self, chance: f32) -> bool {
        chance * self.token_seconds() > self.passes.per_row()
    }

    /// The chance that a token is right, to which the drafter gave the probability `confidence`.
    pub fn chance(&self, confidence: f32) -> f32 {
        self.by_confidence[range_of(confidence)].value
    }

    pub fn learn_token(&mut self, confidence: f32, was_right: bool) {
        self.acceptance.add(f32::from(was_right));
        self.by_confidence[range_of(confidence)].add(f32::from(was_right));
    }

    pub fn learn_step(&mut self, seconds: f32) {
        self.step_seconds.add(tamed(seconds, self.step_seconds.value));
    }

    pub fn learn_round(&mut self, round: &Round) {
        let rows = round.drafted as f32;
        let seconds = tamed(round.pass_seconds, self.passes.at(rows));
        self.passes.add(rows, seconds);
        self.round_seconds.add(seconds + round.steps as f32 * self.step_seconds.value);
        self.round_tokens.add(round.tokens as f32);
        if !self.is_worth_a_step(1.0) {
            self.acceptance.value += FORGETTING * (1.0 - self.acceptance.value);
            self.step_seconds.value *= 1.0 - FORGETTING;
            self.passes.row_share.value *= 1.0 - FORGETTING;
        }
    }

    /// What a token takes now, and so what one more from a draft saves. It is 0 until a pass has been timed.
    fn token_seconds(&self) -> f32 {
        self.passes.at(0.0).min(self.round_seconds.value / self.round_tokens.value.max(1.0))
    }
}

fn range_of(confidence: f32) -> usize {
    ((confidence * RANGES as f32) as usize).min(RANGES - 1)
}

fn tamed(seconds: f32, expected: f32) -> f32 {
    if expected > 0.0 { seconds.min(OUTLIER * expected) } else { seconds }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A drafter whose tokens are right with some chance, and its costs in plain passes.
    #[derive(Clone, Copy, Debug)]
    struct World {
        acceptance: f32,
        step: f32,
        row: f32,
    }

    const GOOD: World = World { acceptance: 0.75, step: 0.08, row: 0.08 };

    impl World {
        /// The gain over plain decoding in 2,000 rounds, with noisy times.
        fn gain(self, pacer: &mut Pacer) -> f32 {
            let mut rng = fastrand::Rng::with_seed(1);
            let (mut all_tokens, mut all_seconds) = (0, 0.0);
            for _ in 0..2000 {
                let (mut steps, mut drafted, mut chance) = (0, 0, 1.0);
                while drafted == steps && drafted < 7 && pacer.is_worth_a_step(chance) {
                    pacer.learn_step(self.step * (0.8 + 0.4 * rng.f32()));
                    chance *= pacer.chance(0.5);
                    steps += 1;
                    drafted += usize::from(pacer.is_worth_a_row(chance));
                }
                let right = (0..steps).take_while(|_| rng.f32() < self.acceptance).count();
                (0..steps.min(right + 1)).for_each(|token| pacer.learn_token(0.5, token < right));
                let seconds = 1.0 + self.row * drafted as f32;
                let tokens = right.min(drafted) + 1;
                pacer.learn_round(&Round { drafted, tokens, steps, pass_seconds: seconds * (0.8 + 0.4 * rng.f32()) });
                all_tokens += tokens;
                all_seconds += seconds + self.step * steps as f32;
            }
            all_tokens as f32 / all_seconds
        }

        /// That of the best fixed length, which may be none.
        fn best_gain(self) -> f32 {
            let tokens = |length: i32| (0..=length).map(|power| self.acceptance.powi(power)).sum::<f32>();
            (0..8).map(|length| tokens(length) / (1.0 + (self.step + self.row) * length as f32)).fold(0.0, f32::max)
        }
    }

    #[test]
    fn it_comes_near_the_best_length_whether_that_is_long_or_none() {
        for world in [
            GOOD,
            World { acceptance: 0.95, ..GOOD },
            World { acceptance: 0.4, ..GOOD },
            World { acceptance: 0.0, ..GOOD },
            World { step: 1.0, ..GOOD },
            World { row: 0.9, ..GOOD },
        ] {
            let gain = world.gain(&mut Pacer::new());
            assert!(gain > 0.94 * world.best_gain(), "{gain} of {} in {world:?}", world.best_gain());
        }
    }

    #[test]
    fn it_drafts_again_once_drafts_pay_again() {
        for bad in [World { acceptance: 0.0, ..GOOD }, World { step: 1.0, ..GOOD }] {
            let mut pacer = Pacer::new();
            bad.gain(&mut pacer);
            assert!(GOOD.gain(&mut pacer) > 0.9 * GOOD.best_gain(), "{bad:?}");
        }
    }
}
