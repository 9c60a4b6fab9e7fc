//! Decides what follows each generation of a request: its outcome, or another generation. It runs none itself.

use std::sync::Arc;

use promptd_tokenizer::Tokenizer;

use crate::generation::Generated;
use crate::home::{Assist, Move};
use crate::spec::{GenerationSpec, Purpose};
use crate::tools::Turn;
use crate::values::{has_numbers_of, with_numbers_in_digits};
use crate::{Error, ErrorKind, FinishReason, Prompt, Role, ToolChoice, Work};

pub enum Next {
    Generate(GenerationSpec),
    Finish(Result<Generated, Error>),
}

pub struct Review {
    work: Work,
    tokenizer: Option<Arc<Tokenizer>>,
    assist: Option<Assist>,
    /// The outcome that stands unless the generation under way overturns it.
    standing: Option<Result<Generated, Error>>,
}

impl Review {
    pub fn start(work: Work, tokenizer: Option<Arc<Tokenizer>>) -> (Self, Next) {
        let spec = GenerationSpec::of_task(work.task.clone());
        let mut assist = Assist::new(&spec, work.task.begun());
        let first = assist.as_mut().map_or(Move::Generate(spec), Assist::first_move);
        let review = Self { work, tokenizer, assist, standing: None };
        let next = review.make(first);
        (review, next)
    }

    /// What the caller may be given now, of the answer's text up to this `chunk`.
    pub fn screen(&mut self, chunk: String) -> String {
        match &mut self.assist {
            Some(assist) => assist.screen(&chunk),
            None => chunk,
        }
    }

    /// Whether all that the generation may still write would be withheld.
    pub fn has_heard_enough(&self) -> bool {
        self.assist.as_ref().is_some_and(Assist::has_heard_enough)
    }

    pub fn after(&mut self, spec: &GenerationSpec, outcome: Result<Generated, Error>) -> Next {
        match (&spec.purpose, self.standing.take(), &mut self.assist) {
            (Purpose::Recheck(_), Some(Ok(answer)), _) => Next::Finish(self.judge(answer, outcome.err())),
            (Purpose::InDigits, Some(refusal), _) if !overturns(spec.prompt(), &outcome) => Next::Finish(refusal),
            (.., Some(assist)) => {
                let timing = outcome.as_ref().map(|made| made.timing).unwrap_or_default();
                match assist.after(spec, outcome.map(|made| made.completion)) {
                    Move::Reply(completion) if completion.prompt_tokens > 0 => {
                        Next::Finish(Ok(Generated { completion, timing, suspect: None }))
                    }
                    other => self.make(other),
                }
            }
            _ => self.after_answer(spec, outcome),
        }
    }

    fn make(&self, next: Move) -> Next {
        match next {
            Move::Generate(spec) => Next::Generate(spec),
            Move::Reply(completion) => Next::Finish(Ok(Generated::composed(completion, self.tokenizer.as_deref()))),
            Move::Fail(error) => Next::Finish(Err(error)),
        }
    }

    fn after_answer(&mut self, spec: &GenerationSpec, outcome: Result<Generated, Error>) -> Next {
        let prompt = spec.prompt();
        // Small models misread "two hundred" as 20, which would be refused although the user's value is allowed.
        if is_out_of_range(&outcome)
            && spec.purpose == Purpose::Answer
            && !self.work.is_streamed
            && let Some(prompt) = in_digits(prompt)
        {
            self.standing = Some(outcome);
            return Next::Generate(GenerationSpec::new(prompt, Purpose::InDigits));
        }
        let Ok(mut answer) = outcome else { return Next::Finish(outcome) };
        let turn = Turn::last_of(&prompt.messages);
        let completion = &mut answer.completion;
        if prompt.tool_choice == ToolChoice::Auto && !completion.tool_calls.is_empty() {
            completion.tool_calls.retain(|call| turn.permits(call));
            if completion.tool_calls.is_empty() {
                completion.finish_reason = FinishReason::Stop;
                completion.confidence = None;
                answer.suspect = None;
            }
        }
        if completion.is_silent() && prompt.involves_tools() && prompt.split_prefill().1.is_empty() {
            if spec.purpose != Purpose::Words {
                return Next::Generate(spec.with_purpose(Purpose::Words));
            }
            let Some(summary) = turn.summary() else {
                return Next::Finish(Err(Error::new(ErrorKind::Incomplete, "The model had nothing to say.")));
            };
            completion.text += summary;
        }
        match answer.suspect.take().and_then(|suspect| suspect.recheck(prompt)) {
            Some(recheck) => {
                self.standing = Some(Ok(answer));
                Next::Generate(recheck)
            }
            None => Next::Finish(Ok(answer)),
        }
    }

    /// What becomes of `answer` once its recheck is over. One that merely ran out of room proves nothing.
    fn judge(&self, mut answer: Generated, failure: Option<Error>) -> Result<Generated, Error> {
        let is_final =
            |error: &Error| matches!(error.kind, ErrorKind::OutOfRange | ErrorKind::Internal | ErrorKind::Unavailable);
        if let Some(error) = failure.filter(is_final) {
            return Err(error);
        }
        if self.work.cancel.is_cancelled() {
            answer.completion = answer.completion.into_cancelled();
        }
        Ok(answer)
    }
}

fn is_out_of_range(outcome: &Result<Generated, Error>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::OutOfRange)
}

/// Whether a second try at a refused value stands. Only one with all the user's numbers has read them better.
fn overturns(prompt: &Prompt, outcome: &Result<Generated, Error>) -> bool {
    let Ok(Generated { completion, .. }) = outcome else { return !is_out_of_range(outcome) };
    let arguments = completion.tool_calls.iter().map(|call| call.arguments.as_str());
    let written = Vec::from_iter(arguments.chain([completion.text.as_str()])).join(" ");
    completion.finish_reason == FinishReason::Cancelled
        || has_numbers_of(&written, Turn::last_of(&prompt.messages).request)
}

/// The prompt with the numbers of the user's last message in digits, if it has any in words.
fn in_digits(prompt: &Prompt) -> Option<Prompt> {
    let index = prompt.messages.iter().rposition(|message| message.role == Role::User)?;
    // An image has its place in the text as it is.
    let message = Some(&prompt.messages[index]).filter(|message| message.images.is_empty())?;
    let content = with_numbers_in_digits(&message.content)?;
    let mut prompt = prompt.clone();
    prompt.messages[index].content = content;
    Some(prompt)
}
