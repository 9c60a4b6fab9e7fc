//! `promptd run`: generates in this process, for one prompt or as a chat with a line for each turn.

mod conversation;
mod interrupt;
mod terminal;

use std::collections::VecDeque;
use std::io::{self, IsTerminal};

use anyhow::{bail, ensure};

use self::conversation::Conversation;
use self::interrupt::Interrupt;
use super::question::Options;
use super::{Global, image, input, model};
use crate::api::{Attachments, ModelKind, Prompt, Request, Role, Task};

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, an Axera folder, or a name in the configuration or the store
    model: String,
    /// What to ask; text that is piped in follows it, and - is that text alone. Without it, each line is a turn of a chat
    #[arg(value_parser = prompt)]
    prompt: Option<String>,
    #[command(flatten)]
    options: Options,
}

fn prompt(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}

pub fn run(Args { model, prompt, options }: Args, global: &Global) -> anyhow::Result<()> {
    let is_interactive = prompt.is_none() && io::stdin().is_terminal();
    let interrupt = Interrupt::default();
    if is_interactive {
        interrupt.listen()?;
    }
    let (opening, images) = (opening(&options)?, image::read_all(&options.image)?);
    let prompt = prompt.as_deref().map(input::prompt).transpose()?;
    ensure!(prompt.as_ref().is_none_or(|prompt| !prompt.is_empty()), "standard input is empty");
    let (engine, defaults) = model::engine(global, &model, ModelKind::Chat)?;
    let (is_json, history) = (options.json, VecDeque::new());
    let mut conversation = Conversation { model, engine, defaults, opening, is_json, history, images, interrupt };
    match prompt {
        Some(prompt) => conversation.say(prompt),
        None if is_interactive => terminal::chat(&mut conversation),
        // A failure ends it, or a script would pair each later answer with the wrong line.
        None => std::iter::from_fn(|| input::read_line().transpose()).try_for_each(|line| conversation.say(line?)),
    }
}

/// What every turn starts from, checked as a request is.
fn opening(options: &Options) -> anyhow::Result<Prompt> {
    let mut fields = options.fields()?;
    fields["prompt"] = "Hi".into();
    let request = Request::from_fields(&serde_json::from_value(fields)?, Attachments::default())?;
    let Task::Chat(mut prompt) = request.task else { bail!("the options make no chat") };
    prompt.messages.retain(|message| message.role == Role::System);
    Ok(prompt)
}
