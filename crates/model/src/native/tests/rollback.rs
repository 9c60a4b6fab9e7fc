//! How far back layers that forget can go, and what that costs.

use std::sync::Mutex;

use super::*;
use crate::Snapshot;

/// A model with window layers, and one with each kind of recurrent layer.
fn forgetful() -> [(&'static str, Seeded); 3] {
    [("gemma3", Seeded::gemma3(2, 70)), ("qwen35", Seeded::qwen35_fused()), ("lfm2", Seeded::lfm2())]
}

fn generate(decoder: &mut SingleSequence<NativeDecoder>, count: usize) {
    ids(count).chunks(1).for_each(|token| drop(forward(decoder, token, LogitsRequest::None)));
}

#[test]
fn a_draft_can_be_rolled_back_slot_by_slot() {
    for (name, model) in forgetful() {
        let mut decoder = start(&model, 400, 2);
        let ids = ids(300);
        let expected = forward(&mut decoder, &ids, LogitsRequest::All);
        let mut n_past = decoder.rollback(0);
        for accepted in (0..=8).cycle().take(70) {
            let draft = [&ids[n_past..n_past + accepted], &[7; 8][accepted..]].concat();
            let logits = forward(&mut decoder, &draft, LogitsRequest::All);
            assert!(
                logits[..accepted * VOCABULARY] == expected[n_past * VOCABULARY..][..accepted * VOCABULARY],
                "{name}"
            );
            n_past += accepted;
            assert_eq!(decoder.rollback(n_past), n_past, "{name}");
        }
    }
}

#[test]
fn the_end_of_the_last_prompt_outlasts_a_long_reply() {
    for (name, model) in forgetful() {
        let mut decoder = start(&model, 1000, 1);
        forward(&mut decoder, &ids(500), LogitsRequest::None);
        generate(&mut decoder, 400);
        let reached = [900, 899, 700, 500, 496, 436].map(|keep| decoder.rollback(keep));
        assert!(matches!(reached, [900, 899, 500..700, 500, 496, 436]), "{name}: {reached:?}");
    }
}

#[test]
fn a_long_system_prompt_outlasts_the_turns_after_it() {
    for (name, model) in forgetful() {
        let mut decoder = start(&model, 2000, 1);
        forward(&mut decoder, &ids(900), LogitsRequest::None);
        for _ in 0..6 {
            generate(&mut decoder, 30);
            forward(&mut decoder, &ids(90), LogitsRequest::None);
        }
        assert_eq!(decoder.rollback(880), 880, "{name}");
    }
}

#[test]
fn a_place_that_could_not_be_reached_can_be_the_next_time() {
    for (name, model) in forgetful() {
        let mut decoder = start(&model, 1000, 1);
        forward(&mut decoder, &ids(1000), LogitsRequest::None);
        assert_eq!(decoder.rollback(300), 0, "{name}");
        for _ in 0..3 {
            let n_past = decoder.rollback(usize::MAX);
            forward(&mut decoder, &ids(1000)[n_past..], LogitsRequest::None);
            assert_eq!(decoder.rollback(298), 298, "{name}");
        }
    }
}

#[test]
fn a_full_batch_has_room_to_replay_what_a_rollback_has_left() {
    for (name, model) in forgetful() {
        let (mut decoder, ids) = (start(&model, 700, 1), ids(700));
        let expected = forward(&mut decoder, &ids, LogitsRequest::Last);
        decoder.rollback(0);
        forward(&mut decoder, &ids[..200], LogitsRequest::None);
        assert_eq!(decoder.rollback(199), 199, "{name}");
        assert!(forward(&mut decoder, &ids[199..], LogitsRequest::Last) == expected, "{name}");
    }
}

#[test]
fn memory_stops_growing_once_the_window_is_full() {
    let model = load(&Seeded::gemma3(5, 70).builder).unwrap();
    assert_eq!(model.working_bytes(2048, KvType::F16), model.working_bytes(16_384, KvType::F16));
    assert!(model.working_bytes(256, KvType::F16) < model.working_bytes(2048, KvType::F16));
}

#[test]
fn any_mix_of_batches_rollbacks_and_snapshots_gives_the_logits_of_a_fresh_start() {
    const CONTEXT: usize = 1500;
    for (name, model) in forgetful() {
        let (mut decoder, mut fresh) = (start(&model, CONTEXT, 1), start(&model, CONTEXT, 1));
        let budget = load(&model.builder).unwrap().needs.layout.bytes(CONTEXT);
        let mut random = fastrand::Rng::with_seed(9);
        let mut history = Vec::new();
        let mut saved = None;
        for step in 1..=200 {
            match random.u8(..12) {
                0 => saved = Some((decoder.state.kv.snapshot().unwrap(), history.clone())),
                1 if saved.is_some() => {
                    let (snapshot, tokens) = saved.take().unwrap();
                    assert!(decoder.state.kv.restore(&snapshot));
                    history = tokens;
                }
                2..=4 => {
                    let most = random.choice([3, 10, 80, 600]).unwrap();
                    let keep = history.len().saturating_sub(random.usize(..most));
                    history.truncate(decoder.rollback(keep));
                    assert!(history.len() <= keep);
                }
                _ => {
                    let most = random.choice([1, 1, 8, 8, 70, 400]).unwrap();
                    let count = random.usize(1..=most).min(CONTEXT - 1 - history.len());
                    let tokens: Vec<_> = (0..count).map(|_| random.u32(..VOCABULARY as u32)).collect();
                    forward(&mut decoder, &tokens, LogitsRequest::None);
                    history.extend(tokens);
                }
            }
            assert!(Snapshot::bytes_of(&decoder.state.kv.snapshot()) <= budget, "{name} at step {step}");
            if step % 20 == 0 {
                fresh.rollback(0);
                forward(&mut fresh, &history, LogitsRequest::None);
                assert!(
                    forward(&mut decoder, &[1], LogitsRequest::Last) == forward(&mut fresh, &[1], LogitsRequest::Last),
                    "{name} {step}"
                );
                assert_eq!(decoder.rollback(history.len()), history.len());
            }
        }
    }
}

/// Stands among the layers, and cancels the work that reaches it if it has been told to.
struct Tripwire(Arc<Mutex<Option<Arc<CancelToken>>>>);

impl layer::Layer for Tripwire {
    fn forward(&self, _: &mut pass::Pass<'_>) {
        if let Some(cancel) = self.0.lock().unwrap().take() {
            cancel.cancel();
        }
    }
}

#[test]
fn a_batch_cancelled_after_some_layers_leaves_the_state_as_it_was() {
    for (name, model) in forgetful() {
        let armed = Arc::new(Mutex::new(None));
        let ids = ids(600);
        let expected = forward(&mut start(&model, 600, 1), &ids, LogitsRequest::Last);
        let mut model = load(&model.builder).unwrap();
        model.network.layers.insert(1, Box::new(Tripwire(armed.clone())));
        let mut decoder = SingleSequence::new(Box::new(model.start(600, KvType::F16, Pool::for_tests(1, Isa::best()))));
        forward(&mut decoder, &ids[..210], LogitsRequest::None);
        decoder.rollback(200);
        for count in [1, 5, 100, 400] {
            let cancel = Arc::new(CancelToken::default());
            *armed.lock().unwrap() = Some(cancel.clone());
            let outcome = decoder.forward(Batch::Tokens(&vec![3; count]), LogitsRequest::Last, &cancel);
            assert_eq!(outcome, Err(DecodeError::Cancelled));
        }
        assert!(forward(&mut decoder, &ids[200..], LogitsRequest::Last) == expected, "{name}");
    }
}
