//! Sequences that share forward passes, and that leave and join them.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Instant;

use promptd_kernels::{Input, Lease};

use super::*;
use crate::linear::{MatmulBackend, Weight};
use crate::{DeviceUsage, SequenceInput, SequenceState};

const CONTEXT: usize = 700;

/// A sequence that is given batches of these lengths, and asks for these logits.
struct Caller {
    state: SequenceState,
    cancel: CancelToken,
    ids: Vec<u32>,
    /// The last first: where each batch ends.
    script: Vec<(usize, LogitsRequest<'static>)>,
    logits: Vec<Vec<f32>>,
}

impl Caller {
    fn new(decoder: &NativeDecoder, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut end = 0;
        let mut script = Vec::from_iter((0..6).map(|number| {
            let long = if seed == 0 && number == 1 { 300 } else { random.usize(9..70) };
            let (len, request) = match random.u8(..4) {
                _ if long == 300 => (long, LogitsRequest::Last),
                0 => (long, LogitsRequest::None),
                1 => (long, LogitsRequest::Last),
                2 => (random.usize(2..=8), LogitsRequest::All),
                _ => (1, LogitsRequest::Last),
            };
            end += len;
            (end, request)
        }));
        script.reverse();
        let ids = (0..end).map(|_| random.u32(..VOCABULARY as u32)).collect();
        Self { state: SequenceState::new(decoder), cancel: CancelToken::default(), ids, script, logits: Vec::new() }
    }
}

/// One call of the decoder, for each that has a batch left. Returns how many were paused.
fn step<'a>(decoder: &mut NativeDecoder, callers: impl Iterator<Item = &'a mut Caller>) -> usize {
    let mut callers = Vec::from_iter(callers.filter(|caller| !caller.script.is_empty()));
    let mut inputs = Vec::from_iter(callers.iter_mut().map(|Caller { state, cancel, ids, script, .. }| {
        let (end, logits) = script[script.len() - 1];
        SequenceInput { batch: Batch::Tokens(&ids[state.kv.n_past()..end]), state, logits, cancel }
    }));
    let results = decoder.forward(&mut inputs);
    for (caller, result) in callers.into_iter().zip(&results) {
        match result {
            Ok(()) => {
                caller.script.pop();
                caller.logits.push(caller.state.logits.clone());
            }
            Err(DecodeError::Paused) => {}
            Err(error) => panic!("{error}"),
        }
    }
    results.iter().filter(|result| result.is_err()).count()
}

#[test]
fn no_company_and_no_pause_changes_a_bit() {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, model) in Seeded::all() {
        let decoder = &mut *start(&model, CONTEXT, 2).decoder;
        let mut alone = [0, 1, 2, 3].map(|seed| Caller::new(decoder, seed));
        for caller in &mut alone {
            while !caller.script.is_empty() {
                step(decoder, [&mut *caller].into_iter());
            }
        }

        for is_pausing in [false, true] {
            let mut callers = [0, 1, 2, 3].map(|seed| Caller::new(decoder, seed));
            let mut pauses = 0;
            while callers.iter().any(|caller| !caller.script.is_empty()) {
                for caller in callers.iter().filter(|_| is_pausing) {
                    caller.cancel.set_slice_end(random.bool().then(Instant::now));
                    caller.cancel.set_preempted(random.u8(..8) == 0);
                }
                pauses += step(decoder, callers.iter_mut().filter(|_| !is_pausing || random.u8(..4) > 0));
            }
            assert_eq!(pauses > 0, is_pausing, "{name}");
            assert!(callers.iter().zip(&alone).all(|(got, alone)| got.logits == alone.logits), "{name}");
        }
    }
}

/// Leaves every matmul to the CPU, and notes the tokens of each. It says that it takes batches from `least` up.
struct Spy {
    least: usize,
    seen: Arc<Mutex<BTreeSet<usize>>>,
}

impl MatmulBackend for Spy {
    fn register(&mut self, _: &Catalogue) {}

    fn begin_batch(&mut self) {}

    fn takes(&self, tokens: usize) -> bool {
        tokens >= self.least
    }

    fn matmul(&mut self, _: &Lease, input: &Input, _: &mut [(&Weight, &mut [f32])], _: &mut DeviceUsage) -> u64 {
        self.seen.lock().unwrap().insert(input.tokens());
        0
    }
}

#[test]
fn batches_share_their_matmuls_unless_that_would_move_one_to_an_npu() {
    for (least, expected) in [(usize::MAX, &[73][..]), (16, &[3, 70]), (3, &[1, 2, 70])] {
        let decoder = &mut *start(&Seeded::llama(), CONTEXT, 1).decoder;
        let seen = Arc::default();
        decoder.use_backend(Box::new(Spy { least, seen: Arc::clone(&seen) }));
        let mut callers = [1, 30, 2, 40].map(|len| Caller {
            ids: ids(len),
            script: vec![(len, LogitsRequest::All)],
            ..Caller::new(decoder, 1)
        });
        step(decoder, callers.iter_mut());
        assert!(seen.lock().unwrap().iter().eq(expected), "{seen:?}");
    }
}

#[test]
fn a_paused_batch_repeats_no_layer() {
    let mut sequence = start(&Seeded::gemma4(), CONTEXT, 1);
    let cancel = CancelToken::default();
    let ids = ids(20);
    sequence.forward(Batch::Tokens(&ids), LogitsRequest::Last, &cancel).unwrap();
    let layers = cancel.steps();

    sequence.rollback(0);
    cancel.set_slice_end(Some(Instant::now()));
    let calls = (1..).find(|_| sequence.forward(Batch::Tokens(&ids), LogitsRequest::Last, &cancel).is_ok());
    assert_eq!(calls, Some(layers));
}

#[test]
fn a_paused_batch_is_forgotten_after_a_rollback_or_if_other_tokens_come() {
    for (name, model) in Seeded::all() {
        let mut sequence = start(&model, CONTEXT, 1);
        let ids = ids(40);
        let expected = forward(&mut sequence, &ids, LogitsRequest::Last);
        let sliced = CancelToken::default();
        sliced.set_slice_end(Some(Instant::now()));
        for paused in [&ids[10..], &ids[10..30], &[7; 30]] {
            sequence.rollback(0);
            forward(&mut sequence, &ids[..10], LogitsRequest::None);
            assert_eq!(sequence.forward(Batch::Tokens(paused), LogitsRequest::Last, &sliced), Err(DecodeError::Paused));
            if paused == &ids[10..] {
                assert_eq!(sequence.rollback(usize::MAX), 10);
            }
            assert!(forward(&mut sequence, &ids[10..], LogitsRequest::Last) == expected, "{name}");
        }
    }
}

#[test]
fn a_sequence_that_is_refused_cancelled_or_not_finite_costs_the_others_nothing() {
    let mut model = Seeded::llama();
    let mut embeddings = Vec::from_iter((0..WIDTH * VOCABULARY).map(|at| (at as f32).sin()));
    embeddings[9 * WIDTH] = f32::NAN;
    model.builder = model.builder.floats("token_embd.weight", &[WIDTH, VOCABULARY], &embeddings);
    let mut sequence = start(&model.random("output.weight", &[WIDTH, VOCABULARY], 0.0, 0.3), 10, 1);
    let expected = forward(&mut sequence, &[1, 2, 3], LogitsRequest::Last);

    let (live, cancelled) = (CancelToken::default(), CancelToken::default());
    cancelled.cancel();
    let batches: [(&[u32], _); 4] = [(&[1; 11], &live), (&[4], &cancelled), (&[9, 2], &live), (&[1, 2, 3], &live)];
    let mut states = batches.map(|_| SequenceState::new(&*sequence.decoder));
    let mut inputs = Vec::from_iter(states.iter_mut().zip(batches).map(|(state, (ids, cancel))| SequenceInput {
        state,
        batch: Batch::Tokens(ids),
        logits: LogitsRequest::Last,
        cancel,
    }));
    let full = DecodeError::ContextFull { needed: 11, context: 10 };
    let results = [Err(full), Err(DecodeError::Cancelled), Err(DecodeError::NotFinite), Ok(())];
    assert_eq!(sequence.decoder.forward(&mut inputs), results);
    assert_eq!(states[3].logits, expected);
}
