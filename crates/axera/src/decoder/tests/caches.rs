//! Several sequences on one NPU.

use promptd_model::SequenceState;

use super::*;
use crate::device::budget::SPARE;

/// Sequences of one decoder, each with its tokens.
struct Sequences {
    decoder: Box<AxeraDecoder>,
    states: Vec<(SequenceState, Vec<u32>)>,
    tiny: Tiny,
}

impl Sequences {
    fn new(rig: &Rig, tiny: &Tiny, count: usize) -> Self {
        let decoder = rig.load().unwrap().decoder;
        let states = (0..count).map(|_| (SequenceState::new(&*decoder), Vec::new())).collect();
        Self { decoder, states, tiny: tiny.clone() }
    }

    fn n_past(&self) -> Vec<usize> {
        self.states.iter().map(|(state, _)| state.kv.n_past()).collect()
    }

    /// Gives the first few sequences so many more tokens in one step, and checks their logits.
    #[track_caller]
    fn step(&mut self, counts: &[usize]) {
        let cancel = CancelToken::default();
        let mut inputs = Vec::new();
        for (seed, ((state, ids), &count)) in (0..).zip(self.states.iter_mut().zip(counts)) {
            ids.extend(tokens(seed + 10 * ids.len() as u64, count));
            let batch = Batch::Tokens(&ids[state.kv.n_past()..]);
            inputs.push(SequenceInput { state, batch, logits: LogitsRequest::Last, cancel: &cancel });
        }
        assert!(self.decoder.forward(&mut inputs).iter().all(Result::is_ok));
        for (state, ids) in &self.states[..counts.len()] {
            let error = worst_error(&state.logits, &self.tiny.logits(ids)[ids.len() - 1..]);
            assert!(error < TOLERANCE, "{} after {} tokens: {error}", self.tiny.layers, ids.len());
        }
    }
}

#[test]
fn sequences_that_take_turns_keep_their_slots() {
    for (tiny, target) in [Tiny::SHARED, Tiny::LINEAR].iter().flat_map(|tiny| targets().map(move |it| (tiny, it))) {
        let rig = Rig::on(target, tiny);
        let mut sequences = Sequences::new(&rig, tiny, 4);
        sequences.step(&[70, 70, 3, 20]);
        sequences.step(&[1; 4]);
        sequences.step(&[1, 9]);
        assert_eq!(sequences.n_past(), [72, 80, 4, 21]);
        drop(sequences);
        rig.assert_clean();
    }
}

#[test]
fn a_long_batch_pauses_between_its_chunks_and_goes_on_after_another_sequence() {
    let (tiny, ids) = (Tiny::SHARED, tokens(1, 100));
    let rig = Rig::on(targets().next().unwrap(), &tiny);
    let mut sequences = Sequences::new(&rig, &tiny, 2);
    let cancel = &CancelToken::default();
    cancel.set_slice_end(Some(std::time::Instant::now()));
    let (state, own) = &mut sequences.states[1];
    let mut input = SequenceInput { state, batch: Batch::Tokens(&ids), logits: LogitsRequest::Last, cancel };
    assert_eq!(sequences.decoder.forward_one(&mut input), Err(DecodeError::Paused));
    *own = ids;
    sequences.step(&[20]);
    assert_eq!(sequences.n_past(), [20, 64]);
    sequences.step(&[1, 0]);
}

#[test]
fn a_copy_of_a_prefix_goes_its_own_way() {
    for (tiny, target) in [Tiny::SHARED, Tiny::LINEAR].iter().flat_map(|tiny| targets().map(move |it| (tiny, it))) {
        let rig = Rig::on(target, tiny);
        let mut sequences = Sequences::new(&rig, tiny, 2);
        sequences.step(&[100, 30]);
        let [(source, ids), (copy, own)] = &mut sequences.states[..] else { unreachable!() };
        let copied = copy.kv.copy_from(&*source.kv, 90);
        assert_eq!(copied, if tiny.layers.contains('l') { 64 } else { 90 });
        *own = ids[..copied].to_vec();
        sequences.step(&[1, 1]);
        drop(sequences);
        rig.assert_clean();
    }
}

#[test]
fn with_too_few_caches_the_least_recent_goes_and_every_answer_is_still_right() {
    // The graphs, the buffers and one cache take 0.73 MB, and each further cache 0.25 MB.
    let rig = Rig::new(CARD, &format!("cmm={}", SPARE + 1_450_000), &Tiny::PLAIN);
    let mut sequences = Sequences::new(&rig, &Tiny::PLAIN, 3);
    sequences.step(&[30, 20, 10]);
    assert_eq!(sequences.n_past(), [0, 20, 10]);
    assert!(!sequences.states[0].0.kv.reserve());
    sequences.step(&[1; 3]);
    assert_eq!(sequences.n_past(), [31, 0, 11]);

    sequences.states.pop();
    assert!(sequences.states[1].0.kv.reserve());
    sequences.step(&[1; 2]);
    assert_eq!(sequences.n_past(), [32, 22]);
}
