use promptd_engine::mock::TokenList;
use promptd_model::{Decoder, KvState, SequenceInput};
use promptd_tokenizer::fixture::byte_level;

use super::*;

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
struct FlawedDecoder {
    flaw: Flaw,
}

impl Decoder for FlawedDecoder {
    fn limits(&self) -> Limits {
        LIMITS
    }

    fn new_kv_state(&self) -> Box<dyn KvState> {
        Box::<TokenList>::default()
    }

    fn forward_one(&mut self, input: &mut SequenceInput<'_>) -> Result<(), DecodeError> {
        let (tokens, TokenList(past)) = (input.batch.ids(), input.state.kv.downcast());
        past.extend(tokens);
        assert!((CHUNK + 1..=LIMITS.prompt).contains(&past.len()), "{}", past.len());
        let (text, is_decoding) = (String::from_iter(past.iter().map(|&id| char::from(id as u8))), tokens.len() == 1);
        if self.flaw == Flaw::Freezes && is_decoding {
            return Ok(());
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
        input.state.logits = (0..=255).map(|byte| random.f32() + 2.0 * f32::from(byte == next)).collect();
        Ok(())
    }
}

fn verdict(flaw: Flaw) -> Result<(), SelfTestError> {
    let decoder = FlawedDecoder { flaw };
    let mut chat = ChatModel::new(byte_level(&[], ""), Some("{{ messages[0].content }}\n"), Box::new(decoder)).unwrap();
    run(&mut chat, LIMITS, CHUNK, &CancelToken::default())
}

#[test]
fn one_right_answer_passes() {
    assert_eq!([Flaw::None, Flaw::CannotCount].map(verdict), [Ok(()), Ok(())]);
}

#[test]
fn a_right_first_token_is_not_enough() {
    assert_eq!(verdict(Flaw::CyclesAfter(1)), Err(SelfTestError::Cycle(2)));
    assert_eq!(verdict(Flaw::Freezes), Err(SelfTestError::Frozen));
    assert!(matches!(verdict(Flaw::CyclesAfter(STEPS - 1)), Err(SelfTestError::Wrong(_))));
    assert!(matches!(verdict(Flaw::KnowsNothing), Err(SelfTestError::Wrong(_))));
    assert!(matches!(verdict(Flaw::Diverges), Err(SelfTestError::Disagreement(_))));
}
