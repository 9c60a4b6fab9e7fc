//! Voice activity detection (VAD), and the windows that a recording is cut into at its pauses.
//!
//! A small network says how much a frame sounds like a voice. It goes by loudness too, so it would miss a quiet speaker
//! and take a loud fan for one. Hence quiet parts are amplified for it, and speech must also stand out from the sound
//! both before and after it, as a syllable does and steady noise does not.

use std::ops::Range;

use earshot::Detector;
use promptd_kernels::{Cancelled, Lease};

use crate::SECOND;

/// The samples that get one score: 16 ms.
const FRAME: usize = 256;
const THRESHOLD: f32 = 0.5;

/// The frames of the shortest word. Clicks and knocks are shorter.
const SYLLABLE: usize = 6;

/// The frames on each side that a syllable is compared with, and the factor by which its power must exceed their least.
const SURROUNDINGS: usize = 96;
const PROMINENCE: f32 = 3.0;

/// The loudest syllable around a frame is amplified to this power, which is -26 dBFS, by up to 40 dB.
const NOMINAL_POWER: f32 = 0.0025;
const MOST_GAIN: f32 = 100.0;

/// The samples that are kept on each side of speech, whose soft beginning and end a detector misses.
const MARGIN: usize = SECOND;

/// The frames over which a pause is judged: more than the gap inside a word.
const PAUSE: usize = 16;

/// The frames between two chances for other work to have the cores.
const STEP: usize = 1024;

pub struct Activity {
    /// How much each frame sounds like a voice.
    scores: Vec<f32>,
    /// The frames at which a syllable of speech starts, in order.
    syllables: Vec<usize>,
    samples: usize,
}

impl Activity {
    pub fn detect(lease: &mut Lease<'_>, samples: &[f32]) -> Result<Self, Cancelled> {
        let frames = samples.as_chunks::<FRAME>().0;
        let powers = syllable_powers(frames);
        let before = |frame: usize| powers.iter().take(frame + 1).skip(frame.saturating_sub(SURROUNDINGS)).copied();
        let after = |frame: usize| powers.iter().skip(frame).take(SURROUNDINGS + 1).copied();

        let mut detector = Detector::default_boxed();
        let mut scores = Vec::with_capacity(frames.len());
        for (frame, values) in frames.iter().enumerate() {
            if frame % STEP == 0 {
                lease.yield_point()?;
            }
            let loudest = before(frame).chain(after(frame)).fold(0.0, f32::max);
            let gain = (NOMINAL_POWER / loudest).sqrt().clamp(1.0, MOST_GAIN);
            scores.push(detector.predict_f32(&values.map(|value| (value * gain).clamp(-1.0, 1.0))));
        }

        let is_voiced = |frame: &usize| scores[*frame..][..SYLLABLE].iter().all(|score| *score >= THRESHOLD);
        let stands_out = |&frame: &usize| {
            let is_far_below = |power: f32| PROMINENCE * power < powers[frame];
            // A recording may begin with its first syllable.
            (frame < SURROUNDINGS || before(frame).any(is_far_below)) && after(frame).any(is_far_below)
        };
        let syllables = (0..powers.len()).filter(is_voiced).filter(stands_out).collect();
        Ok(Self { scores, syllables, samples: samples.len() })
    }

    /// Ranges of at most `longest` samples that hold all the speech, in order.
    pub fn windows(&self, longest: usize) -> Vec<Range<usize>> {
        let mut windows: Vec<Range<usize>> = Vec::new();
        for mut stretch in self.stretches() {
            if let Some(last) = windows.last_mut().filter(|last| stretch.end - last.start <= longest) {
                last.end = stretch.end;
                continue;
            }
            while stretch.len() > longest {
                let cut = self.pause(stretch.start + longest / 2..stretch.start + longest);
                windows.push(stretch.start..cut);
                stretch.start = cut;
            }
            windows.push(stretch);
        }
        windows.retain(|window| self.has_speech(window));
        windows
    }

    /// Those of a window's two parts that hold speech.
    pub fn halves(&self, window: &Range<usize>) -> Vec<Range<usize>> {
        let third = window.len() / 3;
        let cut = self.pause(window.start + third..window.end - third);
        [window.start..cut, cut..window.end].into_iter().filter(|half| self.has_speech(half)).collect()
    }

    /// The runs of speech with their margins, joined where those meet.
    fn stretches(&self) -> Vec<Range<usize>> {
        let mut stretches: Vec<Range<usize>> = Vec::new();
        for frame in &self.syllables {
            let start = (frame * FRAME).saturating_sub(MARGIN);
            let end = self.samples.min((frame + SYLLABLE) * FRAME + MARGIN);
            match stretches.last_mut() {
                Some(last) if start <= last.end => last.end = end,
                _ => stretches.push(start..end),
            }
        }
        stretches
    }

    fn has_speech(&self, samples: &Range<usize>) -> bool {
        let first = self.syllables.partition_point(|frame| frame * FRAME < samples.start);
        self.syllables.get(first).is_some_and(|frame| frame * FRAME < samples.end)
    }

    /// The middle of the least voiced part of these `samples`, or of the last such.
    fn pause(&self, samples: Range<usize>) -> usize {
        let first = samples.start / FRAME;
        let sums = self.scores[first..samples.end / FRAME].windows(PAUSE).map(|scores| scores.iter().sum::<f32>());
        let quietest = sums.enumerate().rev().min_by(|(_, a), (_, b)| a.total_cmp(b));
        quietest.map_or(samples.end, |(frame, _)| (first + frame + PAUSE / 2) * FRAME)
    }
}

/// The mean power over a syllable from each frame on, between about 300 and 3,000 Hz, where that of speech lies.
fn syllable_powers(frames: &[[f32; FRAME]]) -> Vec<f32> {
    // The steps of two one-pole low-pass filters, whose difference is that band.
    const STEPS: [f32; 2] = [0.11, 0.69];
    let [mut low, mut high] = [frames.first().map_or(0.0, |frame| frame[0]); 2];
    let mut power = |value: &f32| {
        // The offsets keep both out of the slow subnormals in digital silence.
        low += STEPS[0] * (value + 1e-10 - low);
        high += STEPS[1] * (value + 2e-10 - high);
        (high - low).powi(2)
    };
    let sums = Vec::from_iter(frames.iter().map(|frame| frame.iter().map(&mut power).sum::<f32>()));
    sums.windows(SYLLABLE).map(|sums| sums.iter().sum::<f32>() / (SYLLABLE * FRAME) as f32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From the frames of a pause, of speech, of a pause and so on.
    fn activity(runs: &[usize]) -> Activity {
        let scores = runs.iter().zip([0.1, 0.9].into_iter().cycle()).flat_map(|(&len, score)| vec![score; len]);
        let scores = Vec::from_iter(scores);
        let is_speech = |frame: &usize| scores[*frame..][..SYLLABLE] == [0.9; SYLLABLE];
        let syllables = (0..=scores.len() - SYLLABLE).filter(is_speech).collect();
        Activity { samples: scores.len() * FRAME + 100, syllables, scores }
    }

    #[test]
    fn long_silence_is_left_out() {
        let around = |frames: Range<usize>| frames.start * FRAME - MARGIN..frames.end * FRAME + MARGIN;
        let windows = activity(&[500, 50, 300, 50, 5000, 50, 500]).windows(30 * SECOND);
        assert_eq!(windows, [around(500..900), around(5900..5950)]);
    }

    #[test]
    fn long_speech_is_cut_in_a_pause() {
        let activity = activity(&[0, 1200, PAUSE, 300, 5, 1000]);
        let cut = (1200 + PAUSE / 2) * FRAME;
        assert_eq!(activity.windows(30 * SECOND), [0..cut, cut..activity.samples]);
        assert_eq!(activity.halves(&(0..activity.samples)), [0..cut, cut..activity.samples]);
    }

    #[test]
    fn windows_fit_and_hold_all_the_speech_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            // Speech comes in runs that no cut can leave too little of.
            let runs = [0; 6].map(|_| [random.usize(PAUSE..400), random.usize(3 * PAUSE..100)]);
            let activity = activity(runs.as_flattened());
            let longest = random.usize(4 * SECOND..30 * SECOND);
            let windows = activity.windows(longest);
            assert!(windows.iter().all(|window| window.len() <= longest && window.end <= activity.samples));
            for (frame, _) in activity.scores.iter().enumerate().filter(|(_, score)| **score > THRESHOLD) {
                assert_eq!(windows.iter().filter(|window| window.contains(&(frame * FRAME))).count(), 1);
            }
        }
    }
}
