use promptd_engine::mock::TokenList;
use promptd_model::{Decoder, KvState, Limits, SequenceInput};
use promptd_tokenizer::fixture::byte_level;

use super::*;

const LIMITS: Limits = Limits { context: 512, prompt: 428, vocabulary: 256 };
const CHUNK: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    CannotCount,
    /// Like a model for translation, it can only copy.
    OnlyCopies,
    KnowsNothing,
    /// It goes its own way after this many tokens, in no cycle.
    StraysAfter(usize),
    /// It takes whatever is in an open reasoning block for its own thoughts.
    AlwaysReasons,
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
        let said_of = |probe: Probe| Some((text.split_once(&probe.begun)?.1.len(), probe));
        let (said, probe) = probes().into_iter().find_map(said_of).unwrap();
        let stray = b'A' + said as u8;
        let next = match self.flaw {
            Flaw::CyclesAfter(good) if said >= good => b"ab"[said % 2],
            Flaw::CannotCount if probe.begun.starts_with('1') => stray,
            Flaw::OnlyCopies if probe.begun.contains(',') => b"..."[said % 3],
            Flaw::StraysAfter(good) if said >= good => stray,
            Flaw::AlwaysReasons if !text.contains("</think>") => stray,
            Flaw::KnowsNothing => stray,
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
    let opening = if flaw == Flaw::AlwaysReasons { "{{ '<think>\n' }}" } else { "" };
    let template = format!("{{{{ messages[0].content }}}}\n{opening}");
    let mut chat = ChatModel::new(byte_level(&[], ""), Some(&template), Box::new(decoder)).unwrap();
    let shapes = CompiledShapes { chunk: CHUNK, histories: vec![0, 300], capacities: vec![512], has_mrope: false };
    known_answer(&mut chat, &shapes, &CancelToken::default())
}

#[test]
fn one_answer_that_starts_rightly_passes() {
    for flaw in [Flaw::None, Flaw::CannotCount, Flaw::OnlyCopies, Flaw::StraysAfter(RIGHT_STEPS), Flaw::AlwaysReasons] {
        assert_eq!(verdict(flaw), Ok(()), "{flaw:?}");
    }
}

#[test]
fn a_right_first_token_is_not_enough() {
    assert_eq!([1, RIGHT_STEPS + 4].map(Flaw::CyclesAfter).map(verdict), [2, 2].map(SelfTestError::Cycle).map(Err));
    assert_eq!(verdict(Flaw::Freezes), Err(SelfTestError::Frozen));
    assert!(matches!(verdict(Flaw::StraysAfter(RIGHT_STEPS - 1)), Err(SelfTestError::Wrong(_))));
    assert!(matches!(verdict(Flaw::KnowsNothing), Err(SelfTestError::Wrong(_))));
    assert!(matches!(verdict(Flaw::Diverges), Err(SelfTestError::Disagreement { .. })));
}
