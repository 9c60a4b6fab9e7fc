//! Which of an Axera NPU's replies are doubted, and what becomes of a request that it did not answer.

use crate::api::{Completion, Error, ErrorKind, FinishReason, Prompt};

/// A stuck NPU reports nothing, and cycles through a few tokens until something stops it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    None,
    /// A limit, a stop string or a grammar could have hidden a cycle from the loop guard.
    Masked,
    Looped,
}

pub fn doubt(prompt: &Prompt, outcome: &Result<Completion, Error>) -> Doubt {
    let reply = match outcome {
        Ok(reply) => reply,
        // A stuck NPU is very sure of its tokens, and never finishes its JSON.
        Err(error) if matches!(error.kind, ErrorKind::OutOfRange | ErrorKind::Incomplete) => return Doubt::Masked,
        Err(_) => return Doubt::None,
    };
    match reply.finish_reason {
        FinishReason::Repetition => Doubt::Looped,
        FinishReason::Cancelled => Doubt::None,
        // The first token comes from prefill.
        _ if reply.completion_tokens <= 1 => Doubt::None,
        FinishReason::Stop if prompt.schema.is_none() && prompt.options.stop.is_empty() => Doubt::None,
        FinishReason::Stop | FinishReason::Length | FinishReason::ToolCalls => Doubt::Masked,
    }
}

/// Why the NPU did not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    /// The prompt is too long for the compiled graphs.
    TooLong,
    /// The NPU is out of service, or failed and said so. All that it gave before is good.
    Clean,
    /// It was caught computing wrongly, and nobody knows since when.
    Corrupt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// The fallback model answers from the start.
    Restart,
    /// The fallback model goes on from the text that was sent.
    Continue,
    /// The request ends with this error.
    Overflow,
    Incomplete,
    Unavailable,
}

/// `has_sent` is whether the caller has been given any of the answer, which cannot be taken back.
pub fn decide(setback: Setback, has_sent: bool, has_fallback: bool) -> Next {
    match (setback, has_sent, has_fallback) {
        (Setback::Corrupt, true, _) => Next::Incomplete,
        (Setback::TooLong, _, false) => Next::Overflow,
        (_, _, false) => Next::Unavailable,
        (_, true, true) => Next::Continue,
        (_, false, true) => Next::Restart,
    }
}

#[cfg(test)]
mod tests {
    use super::Next::*;
    use super::*;

    #[test]
    fn text_that_was_sent_is_continued_only_if_it_can_be_trusted() {
        // With nothing sent and with some, then the same with no fallback.
        let outcomes =
            |setback| [(false, true), (true, true), (false, false), (true, false)].map(|(s, f)| decide(setback, s, f));
        assert_eq!(outcomes(Setback::Clean), [Restart, Continue, Unavailable, Unavailable]);
        assert_eq!(outcomes(Setback::Corrupt), [Restart, Incomplete, Unavailable, Incomplete]);
        assert_eq!(
            [true, false].map(|has_fallback| decide(Setback::TooLong, false, has_fallback)),
            [Restart, Overflow]
        );
    }
}
