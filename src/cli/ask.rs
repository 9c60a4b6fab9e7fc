//! `promptd ask`: one prompt to the running daemon.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::bail;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tracing::warn;

use super::{Global, image};
use crate::api::{Chunk, Event, FinishReason, Reply};
use crate::config::Config;
use crate::transport::control::Client;

#[derive(clap::Args)]
pub struct Args {
    prompt: String,
    /// An image to show with the prompt; may be repeated
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// A model's name in the configuration [default: the default model]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// 0 always takes the likeliest token [default: the model's setting, else 0.7]
    #[arg(long, value_name = "T")]
    temperature: Option<f64>,
    /// The longest answer [default: the model's setting, else 1024]
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let socket_dirs = Config::find_socket_dirs(global.config.as_deref())?;
    // JSON would turn it into null, which means absent.
    if args.temperature.is_some_and(|temperature| !temperature.is_finite()) {
        bail!("the temperature must be a number");
    }
    let request = json!({
        "prompt": args.prompt,
        "images": Vec::from_iter(image::read_all(&args.image)?.iter().map(|image| STANDARD.encode(image.bytes()))),
        "model": args.model,
        "temperature": args.temperature,
        "max_tokens": args.max_tokens,
    });
    print_answer(&socket_dirs, &request).map(drop)
}

/// Prints the answer as it comes.
pub fn print_answer(socket_dirs: &[PathBuf], request: &Value) -> anyhow::Result<Reply> {
    let mut request = request.clone();
    request["stream"] = true.into();
    let mut client = Client::ask(socket_dirs, &request)?;
    let mut stdout = io::stdout().lock();
    let mut has_printed = false;
    let outcome = loop {
        match client.next_event() {
            Ok(Event::Chunk { chunk: Chunk { text, .. }, .. }) => {
                write!(stdout, "{text}")?;
                stdout.flush()?;
                has_printed = true;
            }
            Ok(Event::Audio { .. }) => {}
            Ok(Event::Done(outcome)) => break outcome.map_err(anyhow::Error::from),
            Err(error) => break Err(error.into()),
        }
    };
    if has_printed || outcome.is_ok() {
        writeln!(stdout)?;
    }
    let reply = outcome?;
    match reply.output.finish_reason() {
        FinishReason::Stop | FinishReason::ToolCalls => {}
        FinishReason::Length => warn!("the answer was cut short by the token limit"),
        FinishReason::Repetition => warn!("the answer was cut short because it had begun to repeat itself"),
        FinishReason::Cancelled => bail!("the request was cancelled"),
    }
    Ok(reply)
}
