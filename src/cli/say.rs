//! `promptd say`: text to speech in this process.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use promptd_audio::wav_stream_header;
use promptd_voice::{SPEEDS, Sentences};

use super::{Global, model};
use crate::api::{ModelKind, Output, Sound, Style, Task, Utterance};

#[derive(clap::Args)]
pub struct Args {
    /// A voice: an ONNX file, or a name in the configuration or the store
    model: String,
    /// What to say
    text: String,
    /// The WAV file to write, or - for stdout, which gets each sentence as it is made
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// For a voice that has several
    #[arg(long, value_name = "NAME")]
    speaker: Option<String>,
    /// How many times as fast as usual
    #[arg(long, value_name = "FACTOR", value_parser = speed)]
    speed: Option<f32>,
}

fn speed(text: &str) -> Result<f32, String> {
    let valid = text.parse().ok().filter(|speed| SPEEDS.contains(speed));
    valid.ok_or_else(|| format!("it must be a number from {} to {}", SPEEDS.start(), SPEEDS.end()))
}

pub fn run(Args { model, text, output, speaker, speed }: Args, global: &Global) -> anyhow::Result<()> {
    let is_piped = output.as_os_str() == "-";
    ensure!(!text.trim().is_empty(), "the text is empty");
    ensure!(!(is_piped && io::stdout().is_terminal()), "stdout is a terminal; pipe it to a player such as aplay");
    let (mut engine, _) = model::engine(global, &model, ModelKind::Voice)?;
    let style = Style { speaker, speed, rate: None };
    let mut whole = Sound::default();
    for (index, text) in Sentences::of(&text).enumerate() {
        let task = Task::Speech(Utterance { text, style: style.clone() });
        let Output::Speech(speech) = model::perform(&mut *engine, task)? else { bail!("the voice made no speech") };
        let Sound { pcm, rate } = speech.sound;
        if is_piped {
            let header = if index == 0 { wav_stream_header(rate) } else { Vec::new() };
            io::stdout().write_all(&[header, pcm].concat())?;
            io::stdout().flush()?;
        } else {
            whole.pcm.extend(pcm);
            whole.rate = rate;
        }
    }
    if !is_piped {
        fs::write(&output, whole.to_wav()).with_context(|| format!("cannot write {}", output.display()))?;
    }
    Ok(())
}
