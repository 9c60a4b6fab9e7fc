//! An Axera model, with the CPU model that takes over when its NPU lets it down.
//!
//! The NPU runs only compiled layers, which the CPU cannot read. So the unit of fallback is a request, and the fallback
//! is another model, with its own tokenizer and template.

mod assign;
mod keeper;
mod policy;
mod proven;
mod stage;

use std::io;
use std::path::PathBuf;
use std::time::Instant;

pub use assign::{Assignment, assign};
pub use proven::Recipe;
pub use stage::{Staged, on_cpu, stage};

use super::refusal;
use super::worker::Engine;
use crate::api::{Completion, Control, Error, ErrorKind, Prompt};
use crate::chat::Chat;
use crate::decoder::Usage;
use crate::decoder::axera::Fault;
use crate::npu::{Condition, Monitor};
use keeper::Keeper;
use policy::{Doubt, Next, Setback};
use proven::Proven;

pub struct Failover {
    name: String,
    /// Or why the model has no NPU to try.
    keeper: Result<Keeper, String>,
    fallback: Option<Chat>,
    /// The folder or the fallback, if it could not be used at the start.
    refused: Vec<PathBuf>,
    usage: Usage,
}

/// How the NPU's attempt at a request ended.
enum Attempt {
    Over(Result<Completion, Error>),
    TooLong(Error),
    Lost(Setback),
}

impl Failover {
    /// Returns once the first attempt at the NPU has ended. `monitor` hears of that and of every later change.
    /// `fallback` is an error if one is configured and cannot be used.
    fn start(
        name: &str,
        recipe: Result<Recipe, String>,
        fallback: Option<Result<Chat, String>>,
        monitor: &Monitor,
        control: &Control,
    ) -> io::Result<Self> {
        let (monitor, device) =
            (monitor.clone(), recipe.as_ref().ok().map(|recipe| recipe.settings.device.to_string()));
        let spare =
            fallback.as_ref().map(|chat| chat.as_ref().map(|chat| chat.limits().context).map_err(String::clone));
        let report =
            move |health: Result<usize, &str>| monitor.publish(condition(device.clone(), health, spare.as_ref()));
        let keeper = match recipe {
            Ok(recipe) => Ok(Keeper::start(recipe, Box::new(report), control)?),
            Err(reason) => {
                report(Err(&reason));
                Err(reason)
            }
        };
        let fallback = fallback.and_then(Result::ok);
        Ok(Self { name: name.to_owned(), keeper, fallback, refused: Vec::new(), usage: Usage::default() })
    }

    /// `is_streamed` says whether what `on_token` gets reaches the caller.
    fn answer(
        &mut self,
        prompt: &Prompt,
        control: &Control,
        is_streamed: bool,
        on_token: &mut dyn FnMut(&str),
    ) -> Result<Completion, Error> {
        let mut sent = String::new();
        let mut first_token = None;
        let (attempt, reason) = match &self.keeper {
            Ok(keeper) => keeper.with(|proven| {
                let attempt = attempt(proven, prompt, control, &mut |text| {
                    first_token.get_or_insert_with(Instant::now);
                    sent.push_str(if is_streamed { text } else { "" });
                    on_token(text);
                });
                self.usage = proven.chat.take_usage();
                attempt
            }),
            Err(reason) => (None, Some(reason.clone())),
        };
        let (setback, error) = match attempt.unwrap_or(Attempt::Lost(Setback::Clean)) {
            Attempt::Over(result) => return result,
            Attempt::TooLong(error) => (Setback::TooLong, error),
            Attempt::Lost(setback) => (setback, refusal::failed(&self.name, reason.as_deref().unwrap_or_default())),
        };
        match (policy::decide(setback, !sent.is_empty(), self.fallback.is_some()), &mut self.fallback) {
            (next @ (Next::Restart | Next::Continue), Some(fallback)) => {
                self.usage = Usage { npu: self.usage.npu.take().filter(|_| next == Next::Continue), fallback: true };
                let mut completion = fallback.continue_answer(prompt, &sent, control, on_token)?;
                if next == Next::Continue {
                    completion.timing.first_token = first_token;
                }
                Ok(completion)
            }
            (Next::Incomplete, _) => Err(refusal::corrupt()),
            _ => Err(error),
        }
    }
}

fn attempt(proven: &mut Proven, prompt: &Prompt, control: &Control, on_token: &mut dyn FnMut(&str)) -> Attempt {
    proven.chat.take_usage();
    let result = proven.chat.generate(prompt, control, on_token);
    // A model can loop by itself. It is the device that does if it now fails the test that it passed at load.
    let verdict = match policy::doubt(prompt, &result) {
        _ if proven.witness.get().is_some() => Ok(()),
        Doubt::Looped => proven.test(control),
        Doubt::Masked => proven.test_if_suspect(control),
        Doubt::None => Ok(()),
    };
    if let Some(failure) = verdict.err().filter(|failure| !failure.is_cancelled()) {
        proven.witness.get_or_init(|| Fault { cause: format!("after a reply, {failure}"), is_corrupt: true });
        return Attempt::Lost(Setback::Corrupt);
    }
    match (result, proven.witness.get()) {
        (Err(_), Some(fault)) => Attempt::Lost(if fault.is_corrupt { Setback::Corrupt } else { Setback::Clean }),
        (Err(error), None) if error.kind == ErrorKind::ContextOverflow => Attempt::TooLong(error),
        (result, _) => Attempt::Over(result),
    }
}

/// `health` and `fallback` each hold a context, or the reason why that model cannot answer.
fn condition(
    device: Option<String>,
    health: Result<usize, &str>,
    fallback: Option<&Result<usize, String>>,
) -> Condition {
    let unusable =
        fallback.and_then(|fallback| fallback.as_ref().err()).map(|why| format!("its fallback failed: {why}"));
    let reason = health.err().map(String::from).into_iter().chain(unusable).collect::<Vec<_>>().join("; ");
    let context = health.ok().or(fallback.and_then(|fallback| fallback.as_ref().ok().copied()));
    let device = device.filter(|_| health.is_ok() || context.is_none());
    Condition { device, degraded: !reason.is_empty(), reason, context, is_down: context.is_none() }
}

impl Engine for Failover {
    fn generate(
        &mut self,
        prompt: &Prompt,
        control: &Control,
        on_token: &mut dyn FnMut(&str),
    ) -> Result<Completion, Error> {
        self.answer(prompt, control, true, on_token)
    }

    fn generate_unseen(
        &mut self,
        prompt: &Prompt,
        control: &Control,
        on_token: &mut dyn FnMut(&str),
    ) -> Result<Completion, Error> {
        self.answer(prompt, control, false, on_token)
    }

    fn take_usage(&mut self) -> Usage {
        std::mem::take(&mut self.usage)
    }

    fn reset(&mut self) {
        self.fallback.iter_mut().for_each(Chat::reset);
        self.keeper.iter().for_each(|keeper| drop(keeper.with(|proven| proven.chat.reset())));
    }

    fn refused_paths(&self) -> Vec<PathBuf> {
        self.refused.iter().cloned().chain(self.keeper.iter().filter_map(Keeper::refused_folder)).collect()
    }

    fn save(&mut self) {
        self.fallback.iter_mut().for_each(Chat::save);
    }
}
