//! Continuous batching: one step of a chat model, in which its sequences share a forward pass.
//!
//! Each that is decoding gets a token. Those that read a prompt first take what others have computed of it
//! ([`sharing`]), and then take turns at a time slice ([`prefill`]). None goes on without the [`memory`] for it.

mod memory;
mod prefill;
mod sharing;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

pub use self::prefill::PrefillTurns;
use self::prefill::Reader;
use crate::cache::Grant;
use crate::generation::Pass;
use crate::{ChatModel, ChatSequence, Sequence};

/// How long a step reads prompts. The gap in a stream is this, one layer of a prompt's batch, and a token.
const PREFILL_SLICE: Duration = Duration::from_millis(150);
/// The slice of a short batch, which only preemption is meant to pause.
const DECODE_SLICE: Duration = Duration::from_secs(60);
/// A batch of up to this many tokens costs the others little, as a burst of forced tokens does.
const LONGEST_SHORT: usize = 16;

/// What steps keep about a sequence.
#[derive(Default)]
pub struct Standing {
    pub grant: Option<Grant>,
    pub lacks_memory: bool,
    /// When it last had a turn at reading its prompt.
    last_turn: Option<Instant>,
    /// It was in a pass that panicked, and has passes of its own until one ends well.
    is_suspect: bool,
}

/// `sequences` are in order of precedence.
pub fn run(model: &mut ChatModel, mut sequences: Vec<&mut ChatSequence>) {
    for sequence in &mut sequences {
        if sequence.cancel_token().is_cancelled() {
            sequence.guarded(model, |sequence, model| sequence.plan_pass(model, 1));
        }
        sequence.context.sync();
    }
    sequences.retain(|sequence| !sequence.is_finished());

    let ready = find_ready(model, &mut sequences);
    let now = Instant::now();
    let (readers, decoders): (Vec<_>, Vec<_>) = ready.into_iter().partition(|&index| is_reading(sequences[index]));
    let priority = |index: usize| sequences[index].cancel_token().priority();
    let reader = |index: usize| Reader {
        index,
        priority: priority(index),
        tokens: unread(sequences[index]),
        last_turn: sequences[index].standing.last_turn,
    };
    let above = decoders.iter().map(|&index| priority(index)).max();
    let readers = model.prefill_turns.choose(readers.into_iter().map(reader).collect(), above, now);

    // Drafts share the rows that cost little more than one.
    let max_rows = model.decoder.max_draft() / decoders.len().max(1);
    let mut planned = Vec::new();
    for (index, sequence) in sequences.into_iter().enumerate() {
        let slice = if readers.contains(&index) {
            sequence.standing.last_turn = Some(now);
            PREFILL_SLICE
        } else if decoders.contains(&index) {
            DECODE_SLICE
        } else {
            continue;
        };
        sequence.cancel_token().set_slice_end(Some(now + slice));
        match sequence.guarded(model, |sequence, model| sequence.plan_pass(model, max_rows)).flatten() {
            Some(pass) => planned.push((sequence, pass)),
            None => sequence.cancel_token().set_slice_end(None),
        }
    }
    let (suspects, others): (Vec<_>, Vec<_>) = planned.into_iter().partition(|(it, _)| it.standing.is_suspect);
    forward(model, others);
    for suspect in suspects {
        forward(model, vec![suspect]);
    }
}

/// The indices of those that are not preempted, and wait neither for another's prefix nor for memory.
fn find_ready(model: &mut ChatModel, sequences: &mut [&mut ChatSequence]) -> Vec<usize> {
    let mut ready = Vec::new();
    for index in 0..sequences.len() {
        sequences[index].standing.lacks_memory = false;
        if sequences[index].cancel_token().is_preempted() || sharing::wait_for_leader(sequences, &ready, index) {
            continue;
        }
        sharing::adopt_best(model, sequences, index);
        match memory::reserve(model, sequences, index) {
            true => ready.push(index),
            false => sequences[index].standing.lacks_memory = true,
        }
    }
    ready
}

/// The tokens that its state lacks.
fn unread(sequence: &ChatSequence) -> usize {
    sequence.generation().map_or(0, |generation| generation.next_len().saturating_sub(sequence.context.tokens().len()))
}

fn is_reading(sequence: &ChatSequence) -> bool {
    let n_past = sequence.context.tokens().len();
    unread(sequence) > LONGEST_SHORT || sequence.generation().is_some_and(|it| it.has_images_after(n_past))
}

/// One call of the decoder. A pass that panics has committed nothing, so its sequences can try again one by one.
fn forward(model: &mut ChatModel, mut planned: Vec<(&mut ChatSequence, Pass)>) {
    if planned.is_empty() {
        return;
    }
    let mut inputs = Vec::from_iter(planned.iter_mut().map(|(sequence, pass)| sequence.input(pass)));
    let results = catch_unwind(AssertUnwindSafe(|| model.decoder.forward(&mut inputs)));
    for (sequence, _) in &planned {
        sequence.cancel_token().set_slice_end(None);
    }
    match (results, &mut planned[..]) {
        (Ok(results), planned) => {
            for ((sequence, pass), result) in planned.iter_mut().zip(results) {
                sequence.standing.is_suspect &= result.is_err();
                sequence.guarded(model, |sequence, model| sequence.accept(model, pass, result));
            }
        }
        (Err(_), [(culprit, _)]) => culprit.end_after_panic(model),
        (Err(_), planned) => planned.iter_mut().for_each(|(sequence, _)| sequence.standing.is_suspect = true),
    }
}
