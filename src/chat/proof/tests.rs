use super::*;
use crate::decoder::{Batch, Decoder, Usage, Wanted};
use crate::format::tokenizer::fixture::byte_level;

const LIMITS: Limits = Limits { context: 512, prompt: 300, vocabulary: 256 };
const CHUNK: usize = 128;

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    CannotCount,
    KnowsNothing,
    /// From this many tokens into the answer, two take turns.
    CyclesAfter(usize),
    Freezes,
    /// Decoding picks the right tokens from logits that are otherwise noise.
    Diverges,
}

/// Knows the probes' answers, a byte at a time.
struct Pupil {
    flaw: Flaw,
    held: Vec<u8>,
    logits: Vec<f32>,
}

impl Decoder for Pupil {
    fn limits(&self) -> Limits {
        LIMITS
    }

    fn feed(&mut self, batch: Batch<'_>, _: Wanted, _: &Control) -> Result<&[f32], DecodeError> {
        let tokens = batch.ids();
        self.held.extend(tokens.iter().map(|&token| token as u8));
        assert!((CHUNK + 1..=LIMITS.prompt).contains(&self.held.len()), "{}", self.held.len());
        let (text, is_decoding) = (String::from_utf8_lossy(&self.held), tokens.len() == 1);
        if self.flaw == Flaw::Freezes && is_decoding {
            return Ok(&self.logits);
        }
        let (probe, said) = probes()
            .into_iter()
            .find_map(|p| Some((text.split_once(p.begun)?.1.len(), p)))
            .map(|(n, p)| (p, n))
            .unwrap();
        let next = match self.flaw {
            Flaw::CyclesAfter(good) if said >= good => b"ab"[said % 2],
            Flaw::CannotCount if probe.begun.starts_with('1') => b'A' + said as u8,
            Flaw::KnowsNothing => b'A' + said as u8,
            _ => probe.rest.as_bytes()[said],
        };
        let mut random =
            fastrand::Rng::with_seed(said as u64 + 100 * u64::from(self.flaw == Flaw::Diverges && is_decoding));
        self.logits = (0..=255).map(|byte| random.f32() + 2.0 * f32::from(byte == next)).collect();
        Ok(&self.logits)
    }

    fn rollback(&mut self, keep: usize) -> usize {
        self.held.truncate(keep);
        self.held.len()
    }

    fn take_usage(&mut self) -> Usage {
        Usage::default()
    }
}

fn verdict(flaw: Flaw) -> Result<(), Disproof> {
    let pupil = Pupil { flaw, held: Vec::new(), logits: Vec::new() };
    let mut chat = Chat::new(byte_level(&[], ""), Some("{{ messages[0].content }}\n"), Box::new(pupil)).unwrap();
    chat.prove(LIMITS, CHUNK, &Control::default())
}

#[test]
fn one_right_answer_passes() {
    assert_eq!([Flaw::None, Flaw::CannotCount].map(verdict), [Ok(()), Ok(())]);
}

#[test]
fn a_right_first_token_is_not_enough() {
    assert_eq!(verdict(Flaw::CyclesAfter(1)), Err(Disproof::Cycle(2)));
    assert_eq!(verdict(Flaw::Freezes), Err(Disproof::Frozen));
    assert!(matches!(verdict(Flaw::CyclesAfter(STEPS - 1)), Err(Disproof::Wrong(_))));
    assert!(matches!(verdict(Flaw::KnowsNothing), Err(Disproof::Wrong(_))));
    assert!(matches!(verdict(Flaw::Diverges), Err(Disproof::Disagreement(_))));
}
