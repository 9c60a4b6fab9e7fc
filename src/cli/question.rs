//! The options that `ask` and `run` share, and how both print an answer.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use promptd_engine::sampling::TEMPERATURES;
use serde_json::{Value, json};
use tracing::warn;

use super::{image, input};
use crate::api::{Error, FinishReason, Reply, parse_json};

#[derive(clap::Args)]
pub struct Options {
    /// An image to show with the prompt, or with a chat's first turn; may be repeated
    #[arg(long, value_name = "FILE")]
    pub image: Vec<PathBuf>,
    /// The system prompt [default: the model's setting]
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// A JSON Schema that the answer must fit: its file, or the JSON itself
    #[arg(long, value_name = "FILE|JSON")]
    schema: Option<String>,
    /// From 0, which always takes the likeliest token, to 2 [default: the model's setting, else 0.7]
    #[arg(long, value_name = "T", value_parser = temperature)]
    temperature: Option<f64>,
    /// The longest answer [default: the model's setting, else 1024]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: Option<u32>,
    /// Print the whole reply, or the error, as one line of JSON
    #[arg(long)]
    pub json: bool,
}

fn temperature(text: &str) -> Result<f64, String> {
    let valid = text.parse().ok().filter(|temperature: &f64| TEMPERATURES.contains(&(*temperature as f32)));
    valid.ok_or_else(|| format!("it must be a number from {} to {}", TEMPERATURES.start(), TEMPERATURES.end()))
}

impl Options {
    /// The fields of a request, but for its prompt and its images.
    pub fn fields(&self) -> anyhow::Result<Value> {
        let schema = self.schema.as_deref().map(read_schema).transpose()?;
        Ok(
            json!({ "system": self.system, "schema": schema, "temperature": self.temperature, "max_tokens": self.max_tokens }),
        )
    }

    pub fn encoded_images(&self) -> anyhow::Result<Value> {
        Ok(image::read_all(&self.image)?.iter().map(|image| STANDARD.encode(image.bytes())).collect())
    }
}

fn read_schema(given: &str) -> anyhow::Result<Value> {
    if given.trim_start().starts_with('{') {
        return parse_json(given.as_bytes()).context("the schema is not valid JSON");
    }
    let text = File::open(given).map_err(anyhow::Error::from).and_then(input::read_from);
    let text = text.with_context(|| format!("cannot read the schema {given}"))?;
    parse_json(text.as_bytes()).with_context(|| format!("{given} is not valid JSON"))
}

/// Writes one answer to stdout: as it comes, or as JSON at its end.
pub struct Printer {
    is_json: bool,
    has_begun: bool,
}

impl Printer {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, has_begun: false }
    }

    pub fn chunk(&mut self, text: &str) -> io::Result<()> {
        if self.is_json || text.is_empty() {
            return Ok(());
        }
        self.has_begun = true;
        write!(io::stdout(), "{text}").and_then(|()| io::stdout().flush())
    }

    pub fn end(self, outcome: anyhow::Result<Reply>) -> anyhow::Result<Reply> {
        match &outcome {
            Ok(reply) if self.is_json => writeln!(io::stdout(), "{}", json!(reply))?,
            Err(error) if self.is_json => {
                error.downcast_ref::<Error>().map(|error| writeln!(io::stdout(), "{}", json!(error))).transpose()?;
            }
            Err(_) if !self.has_begun => {}
            _ => writeln!(io::stdout())?,
        }
        let reply = outcome?;
        match reply.output.finish_reason() {
            FinishReason::Length => warn!("the answer was cut short by the token limit"),
            FinishReason::Repetition => warn!("the answer was cut short because it kept repeating itself"),
            FinishReason::Stop | FinishReason::ToolCalls | FinishReason::Cancelled => {}
        }
        Ok(reply)
    }
}
