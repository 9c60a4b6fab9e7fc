//! The self-test at each load: a known-answer test, for a device that can be wrong at full speed and report nothing.
//!
//! One known fault gets the first token right and then repeats one or two for ever. So a whole answer is decoded and
//! compared with the known one, and then its logits are computed again the other way, by prefill.

#[cfg(test)]
mod tests;

use promptd_engine::{ChatModel, Engine, Error, Message, Role};
use promptd_model::{DecodeError, Limits, LogitsRequest};
use promptd_util::CancelToken;

/// The tokens decoded for one probe.
const STEPS: usize = 32;

/// A cycle counts if it fills this many tokens with at least two rounds.
const CYCLE_SPAN: usize = 16;

/// The least correlation between one position's logits by decode and by prefill. It is loose because the two groups of
/// a healthy build round differently. It has not been tried on hardware.
const AGREEMENT: f64 = 0.9;

/// Lengthens a prompt.
const FILLER: &str = "This is a test of the device, and it has a plain answer. ";

/// A question, and an answer whose start is prefilled, so that even the smallest chat model knows the rest.
struct Probe {
    question: &'static str,
    begun: &'static str,
    rest: String,
}

fn probes() -> [Probe; 2] {
    let list = |items: &mut dyn Iterator<Item = String>| items.flat_map(|item| [", ".to_owned(), item]).collect();
    [
        Probe {
            question: "Count from 1 to 40.",
            begun: "1, 2, 3, 4, 5, 6",
            rest: list(&mut (7..=40).map(|number| number.to_string())),
        },
        Probe {
            question: "Say the whole alphabet, from A to Z.",
            begun: "A, B, C, D, E, F",
            rest: list(&mut ('G'..='Z').map(String::from)),
        },
    ]
}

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
    #[error("decoding and prefill disagree, with a correlation of {0:.2} between their logits")]
    Disagreement(f64),
}

/// `compiled` are the decoder's limits, whatever context was configured. The prompts are longer than `chunk` if
/// those allow. One right answer is enough, since a healthy model can lose a near tie.
pub fn run(chat: &mut ChatModel, compiled: Limits, chunk: usize, cancel: &CancelToken) -> Result<(), SelfTestError> {
    let room = compiled.prompt.min(compiled.context.saturating_sub(STEPS));
    let [first, second] = probes();
    let verdict = match run_probe(chat, &first, chunk, room, cancel) {
        Err(SelfTestError::Wrong(_)) => run_probe(chat, &second, chunk, room, cancel),
        verdict => verdict,
    };
    chat.reset();
    verdict
}

/// A quick look after a reply: whether its last step gives the same logits by decode as by prefill. It is false
/// too if `compiled` has no prefill that far in. The KV cache has the same tokens afterwards.
pub fn last_step_agrees(chat: &mut ChatModel, compiled: Limits, cancel: &CancelToken) -> Result<bool, DecodeError> {
    let mut context = chat.raw_context();
    let ids = context.tokens().to_vec();
    if !(2..=compiled.prompt).contains(&ids.len()) {
        return Ok(false);
    }
    let (before, last) = ids.split_at(ids.len() - 1);
    context.truncate(before.len());
    // Not every layer can roll back by one token.
    if let missing @ [_, ..] = &before[context.tokens().len()..] {
        context.forward(missing, LogitsRequest::None, cancel)?;
    }
    let decoded = context.forward(last, LogitsRequest::Last, cancel)?.to_vec();
    context.truncate(before.len() - 1);
    let prefilled = context.forward(&ids[context.tokens().len()..], LogitsRequest::Last, cancel)?;
    Ok(correlation(&decoded, prefilled) >= AGREEMENT)
}

fn run_probe(
    chat: &mut ChatModel,
    probe: &Probe,
    chunk: usize,
    room: usize,
    cancel: &CancelToken,
) -> Result<(), SelfTestError> {
    let mut ids = probe_prompt(chat, probe, chunk, room).map_err(SelfTestError::Prompt)?;
    let start = ids.len();
    let tokenizer = chat.tokenizer().clone();
    chat.reset();
    let mut context = chat.raw_context();
    // The logits of the last step, and of the one halfway.
    let mut last = Vec::new();
    let mut middle = Vec::new();
    let mut n_past = 0;
    for step in 0..STEPS {
        let logits = context.forward(&ids[n_past..], LogitsRequest::Last, cancel)?;
        let logits = &logits[..logits.len().min(tokenizer.size())];
        if logits == last {
            return Err(SelfTestError::Frozen);
        }
        logits.clone_into(&mut last);
        if step == STEPS / 2 {
            middle.clone_from(&last);
        }
        n_past = ids.len();
        ids.extend((0..).zip(&last).max_by(|a, b| a.1.total_cmp(b.1)).map(|(id, _)| id));
    }

    let answer = &ids[start..];
    let bytes: Vec<u8> = answer.iter().flat_map(|&id| tokenizer.bytes(id)).copied().collect();
    let text = String::from_utf8_lossy(&bytes);
    if let Some(length) = cycle(answer) {
        return Err(SelfTestError::Cycle(length));
    } else if !probe.rest.replace(' ', "").starts_with(&text.replace(char::is_whitespace, "")) {
        return Err(SelfTestError::Wrong(format!("{}{}", probe.begun, text.chars().take(40).collect::<String>())));
    }

    chat.reset();
    let mut context = chat.raw_context();
    let halfway = start + STEPS / 2;
    for (tokens, decoded) in [(&ids[..halfway], middle), (&ids[halfway..n_past], last)] {
        let agreement = correlation(&decoded, context.forward(tokens, LogitsRequest::Last, cancel)?);
        if agreement.is_nan() || agreement < AGREEMENT {
            return Err(SelfTestError::Disagreement(agreement));
        }
    }
    Ok(())
}

fn probe_prompt(chat: &ChatModel, probe: &Probe, chunk: usize, room: usize) -> Result<Vec<u32>, Error> {
    let encode = |fillers: usize| {
        let question = Message::new(Role::User, FILLER.repeat(fillers) + probe.question);
        let mut ids = chat.prompt_ids(&question)?;
        chat.tokenizer().encode_into(probe.begun, &mut ids);
        Ok::<_, Error>(ids)
    };
    let mut ids = encode(0)?;
    // Each filler adds a token at least, unless the template drops the question.
    for fillers in 1..=chunk {
        let longer = encode(fillers)?;
        if ids.len() > chunk || longer.len() > room {
            break;
        }
        ids = longer;
    }
    Ok(ids)
}

/// The length of the cycle that `tokens` end in.
fn cycle(tokens: &[u32]) -> Option<usize> {
    let end = &tokens[tokens.len().saturating_sub(CYCLE_SPAN)..];
    (1..=end.len() / 2).find(|&length| end[length..] == end[..end.len() - length])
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
