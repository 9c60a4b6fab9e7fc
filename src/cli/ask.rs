//! `promptd ask`: one prompt to the running daemon.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::ensure;
use clap::error::ErrorKind;
use serde_json::Value;

use super::question::{Options, Printer};
use super::{Global, input};
use crate::api::{Event, FinishReason, Reply};
use crate::config::Config;
use crate::transport::control::Client;

#[derive(clap::Args)]
pub struct Args {
    /// What to ask; text that is piped in follows it [default: standard input]
    prompt: Option<String>,
    /// A model's name in the configuration [default: the default model]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    #[command(flatten)]
    options: Options,
}

pub fn run(Args { prompt, model, options }: Args, global: &Global) -> anyhow::Result<()> {
    let socket_dirs = Config::find_socket_dirs(global.config.as_deref())?;
    let mut request = options.fields()?;
    request["images"] = options.encoded_images()?;
    request["model"] = model.into();
    request["prompt"] = match prompt {
        Some(prompt) => input::prompt(&prompt)?,
        None if !options.image.is_empty() => input::prompt("")?,
        None if io::stdin().is_terminal() => {
            clap::Error::raw(ErrorKind::MissingRequiredArgument, "give a prompt, or pipe one in\n").exit()
        }
        None => input::prompt("-")?,
    }
    .into();
    print_answer(&socket_dirs, &request, Printer::new(options.json)).map(drop)
}

pub fn print_answer(socket_dirs: &[PathBuf], request: &Value, mut printer: Printer) -> anyhow::Result<Reply> {
    let mut request = request.clone();
    request["stream"] = true.into();
    let mut client = Client::ask(socket_dirs, &request)?;
    let outcome = loop {
        match client.next_event() {
            Ok(Event::Chunk { chunk, .. }) => printer.chunk(&chunk.text)?,
            Ok(Event::Audio { .. }) => {}
            Ok(Event::Done(outcome)) => break outcome.map_err(anyhow::Error::from),
            Err(error) => break Err(error.into()),
        }
    };
    let reply = printer.end(outcome)?;
    ensure!(reply.output.finish_reason() != FinishReason::Cancelled, "the request was cancelled");
    Ok(reply)
}
