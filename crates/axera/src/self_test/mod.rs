//! The self-test at each load: a known-answer test, for a device that can be wrong at full speed and report nothing.
//!
//! One known fault gets the first token right and then repeats one or two for ever. So a whole answer is decoded and
//! compared with the known one, and then its logits are computed again the other way, by prefill.

mod probes;
#[cfg(test)]
mod tests;

use std::ops::Range;

use promptd_engine::{ChatModel, Engine, Error, RawContext};
use promptd_model::{DecodeError, Decoder, LogitsRequest};
use promptd_util::CancelToken;

use self::probes::{Probe, probes};
use crate::device::CompiledShapes;
use crate::embedder::AxeraEmbedder;

/// The most tokens decoded for one probe.
const STEPS: usize = 32;

/// So many of them must be right. After that a healthy model may abridge its answer, or begin to muse on it.
const RIGHT_STEPS: usize = 12;

/// A cycle counts if it fills this many tokens with at least two rounds.
const CYCLE_SPAN: usize = 16;

/// A byte-level vocabulary starts with this many that are not special.
const ORDINARY_TOKENS: usize = 256;

/// The least correlation between one position's logits by decode and by prefill. It is loose because the two groups of
/// a healthy build round differently. It has not been tried on hardware.
const AGREEMENT: f64 = 0.9;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SelfTestError {
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("its prompt cannot be made: {}", .0.message.trim_end_matches('.'))]
    Prompt(Error),
    #[error("the logits stay the same from one token to the next")]
    Frozen,
    #[error("the answer falls into a cycle of {0} token{s}", s = if *.0 == 1 { "" } else { "s" })]
    Cycle(usize),
    #[error("it answers known questions wrongly, as with {0:?}")]
    Wrong(String),
    #[error("decoding and prefill disagree after {tokens} tokens, with a correlation of {correlation:.2}")]
    Disagreement { tokens: usize, correlation: f64 },
}

/// One right answer is enough, since a healthy model can lose a near tie. If there is none, the error is the first.
pub fn known_answer(chat: &mut ChatModel, shapes: &CompiledShapes, cancel: &CancelToken) -> Result<(), SelfTestError> {
    let mut verdict = Ok(());
    for probe in probes() {
        match run_probe(chat, &probe, shapes, cancel) {
            Err(error @ (SelfTestError::Wrong(_) | SelfTestError::Cycle(_))) => verdict = verdict.and(Err(error)),
            decisive => {
                verdict = decisive;
                break;
            }
        }
    }
    chat.reset();
    verdict
}

/// Fills the longest prompt. In each prefill group, a chunk's last logits are computed by that group, and by decoding
/// from the keys and values that the group has made.
pub fn every_group(chat: &mut ChatModel, shapes: &CompiledShapes, cancel: &CancelToken) -> Result<(), SelfTestError> {
    let [probe, ..] = probes();
    let mut text = probe.prompt(chat, 0, 0).map_err(SelfTestError::Prompt)?;
    chat.tokenizer().encode_into(&probe.rest, &mut text);
    let ids = Vec::from_iter(text.into_iter().cycle().take(shapes.prompt()));
    let mut context = chat.raw_context();
    for Range { start, end } in chunks(shapes) {
        extend(&mut context, &ids[..start], LogitsRequest::None, cancel)?;
        extend(&mut context, &ids[..end - 1], LogitsRequest::None, cancel)?;
        let decoded = extend(&mut context, &ids[..end], LogitsRequest::Last, cancel)?;
        context.truncate(start);
        extend(&mut context, &ids[..start], LogitsRequest::None, cancel)?;
        compare(&decoded, &extend(&mut context, &ids[..end], LogitsRequest::Last, cancel)?, end)?;
    }
    chat.reset();
    Ok(())
}

/// No answer of an embedding model is known. So its vectors must only follow their texts, and be the same whether the
/// last token is decoded or prefilled.
pub fn embeddings(
    embedder: &mut AxeraEmbedder,
    shapes: &CompiledShapes,
    cancel: &CancelToken,
) -> Result<(), SelfTestError> {
    const SHORT: usize = 8;
    let vocabulary = embedder.sequence.decoder.limits().vocabulary.min(ORDINARY_TOKENS);
    let ids = Vec::from_iter((0..shapes.prompt()).map(|at| (at * 37 % vocabulary) as u32));
    let mut last = Vec::new();
    for end in [SHORT.min(ids.len())].into_iter().chain(chunks(shapes).map(|chunk| chunk.end)) {
        let prefilled = embedder.vector(&ids[..end], 0, cancel)?;
        if prefilled == last {
            return Err(SelfTestError::Frozen);
        }
        compare(&embedder.vector(&ids[..end], usize::from(end > 1), cancel)?, &prefilled, end)?;
        last = prefilled;
    }
    Ok(())
}

/// The slots of one chunk in each prefill group.
fn chunks(shapes: &CompiledShapes) -> impl Iterator<Item = Range<usize>> {
    let limits = shapes.histories.iter().skip(1).copied().chain([usize::MAX]);
    let chunks = shapes
        .histories
        .iter()
        .zip(limits)
        .map(|(&start, limit)| start..(start + shapes.chunk).min(limit).min(shapes.prompt()));
    // A single token would not go through prefill.
    chunks.filter(|chunk| chunk.len() >= 3)
}

/// A quick look after a reply: whether its last step gives the same logits by decode as by prefill. It is false
/// too if no prefill group reaches that far. The KV cache has the same tokens afterwards.
pub fn last_step_agrees(
    chat: &mut ChatModel,
    shapes: &CompiledShapes,
    cancel: &CancelToken,
) -> Result<bool, DecodeError> {
    let mut context = chat.raw_context();
    let ids = context.tokens().to_vec();
    if !(2..=shapes.prompt()).contains(&ids.len()) {
        return Ok(false);
    }
    let before = &ids[..ids.len() - 1];
    context.truncate(before.len());
    // Not every layer can roll back by one token.
    extend(&mut context, before, LogitsRequest::None, cancel)?;
    let decoded = extend(&mut context, &ids, LogitsRequest::Last, cancel)?;
    context.truncate(before.len() - 1);
    Ok(compare(&decoded, &extend(&mut context, &ids, LogitsRequest::Last, cancel)?, ids.len()).is_ok())
}

fn run_probe(
    chat: &mut ChatModel,
    probe: &Probe,
    shapes: &CompiledShapes,
    cancel: &CancelToken,
) -> Result<(), SelfTestError> {
    let room = shapes.prompt().saturating_sub(STEPS);
    let mut ids = probe.prompt(chat, shapes.chunk, room).map_err(SelfTestError::Prompt)?;
    let start = ids.len();
    let tokenizer = chat.tokenizer().clone();
    chat.reset();
    let mut context = chat.raw_context();
    // The logits of the last step, and of an early one.
    let mut last = Vec::new();
    let mut early = Vec::new();
    for step in 0..STEPS {
        let mut logits = extend(&mut context, &ids, LogitsRequest::Last, cancel)?;
        logits.truncate(tokenizer.size());
        if logits == last {
            return Err(SelfTestError::Frozen);
        }
        last = logits;
        if step == RIGHT_STEPS / 2 {
            early.clone_from(&last);
        }
        let token = (0..).zip(&last).max_by(|a, b| a.1.total_cmp(b.1)).map_or(0, |(id, _)| id);
        ids.push(token);
        if tokenizer.ends_turn(token) {
            break;
        }
    }

    let answer = &ids[start..];
    let text = |ids: &[u32]| {
        String::from_utf8_lossy(&Vec::from_iter(ids.iter().flat_map(|&id| tokenizer.bytes(id)).copied())).into_owned()
    };
    if let Some(length) = cycle(answer) {
        return Err(SelfTestError::Cycle(length));
    } else if !answer.get(..RIGHT_STEPS).is_some_and(|first| probe.goes_on_with(&text(first))) {
        return Err(SelfTestError::Wrong(probe.quote(&text(answer))));
    }

    chat.reset();
    let mut context = chat.raw_context();
    for (end, decoded) in [(start + RIGHT_STEPS / 2, early), (ids.len() - 1, last)] {
        compare(&decoded, &extend(&mut context, &ids[..end], LogitsRequest::Last, cancel)?, end)?;
    }
    Ok(())
}

/// Forwards what the context lacks of `ids`.
fn extend(
    context: &mut RawContext<'_>,
    ids: &[u32],
    logits: LogitsRequest<'_>,
    cancel: &CancelToken,
) -> Result<Vec<f32>, DecodeError> {
    match &ids[context.tokens().len()..] {
        [] => Ok(Vec::new()),
        missing => context.forward(missing, logits, cancel).map(Vec::from),
    }
}

fn compare(decoded: &[f32], prefilled: &[f32], tokens: usize) -> Result<(), SelfTestError> {
    let correlation = correlation(decoded, prefilled);
    if correlation >= AGREEMENT { Ok(()) } else { Err(SelfTestError::Disagreement { tokens, correlation }) }
}

/// The length of the cycle that `tokens` end in.
fn cycle(tokens: &[u32]) -> Option<usize> {
    let end = tokens.last_chunk::<CYCLE_SPAN>()?;
    (1..=CYCLE_SPAN / 2).find(|&length| end[length..] == end[..CYCLE_SPAN - length])
}

/// Pearson's, over as many values as `a` has.
fn correlation(a: &[f32], b: &[f32]) -> f64 {
    let mean = |term: &dyn Fn(f64, f64) -> f64| {
        a.iter().zip(b).map(|(&a, &b)| term(a.into(), b.into())).sum::<f64>() / a.len() as f64
    };
    let of_a = mean(&|a, _| a);
    let of_b = mean(&|_, b| b);
    let spread = mean(&|a, _| (a - of_a).powi(2)) * mean(&|_, b| (b - of_b).powi(2));
    mean(&|a, b| (a - of_a) * (b - of_b)) / spread.sqrt()
}
