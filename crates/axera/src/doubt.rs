//! Which replies call for another self-test.

use promptd_engine::{Completion, Error, ErrorKind, FinishReason, Prompt};

/// A stuck NPU reports nothing, and cycles through a few tokens until something stops it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    None,
    /// A limit, a stop string or a grammar could have hidden a cycle from the loop guard.
    Masked,
    Looped,
}

pub fn doubt(prompt: &Prompt, outcome: Result<&Completion, &Error>) -> Doubt {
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
