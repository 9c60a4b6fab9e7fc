//! `promptd transcribe`: speech to text in this process.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use promptd_audio::{MAX_AUDIO_BYTES, Recording};

use super::{Global, model};
use crate::api::{ModelKind, Task, Transcription};

#[derive(clap::Args)]
pub struct Args {
    /// A transcription model: a GGUF file, or a name in the configuration or the store
    model: String,
    /// A WAV, FLAC or MP3 file, or - for stdin
    file: PathBuf,
    /// The language that is spoken, such as fr [default: the model finds out]
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// Names and words to expect, for a model that takes them
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
}

pub fn run(Args { model, file, language, prompt }: Args, global: &Global) -> anyhow::Result<()> {
    let recording = read(&file).with_context(|| file.display().to_string())?;
    let (mut engine, _) = model::engine(global, &model, ModelKind::Transcription)?;
    let output = model::perform(&mut *engine, Task::Transcription(Transcription { recording, language, prompt }))?;
    Ok(writeln!(io::stdout(), "{}", output.text())?)
}

fn read(path: &Path) -> anyhow::Result<Recording> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_AUDIO_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    anyhow::ensure!(bytes.len() <= MAX_AUDIO_BYTES, promptd_audio::AudioError::TooLarge);
    Ok(Recording::from_file(bytes)?)
}
