//! `promptd import`: a Hugging Face folder to a GGUF file.

use std::path::PathBuf;

use anyhow::Context;
use promptd_convert::{Import, Quant};

use super::progress::{Meter, note};

#[derive(clap::Args)]
pub struct Args {
    /// A folder with config.json, tokenizer.json and safetensors weights
    dir: PathBuf,
    /// The GGUF file to write; a model that sees also gets mmproj-FILE beside it
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// How to store the weights
    #[arg(long, value_enum, ignore_case = true, default_value = "f16")]
    quant: Quant,
}

pub fn run(Args { dir, output, quant }: Args) -> anyhow::Result<()> {
    let context = || format!("cannot import {}", dir.display());
    let folder = dir.canonicalize().with_context(context)?;
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let written = Import::plan(&folder, &name, quant).and_then(|import| import.write(&output, &mut Meter::new()));
    if let Some(projector) = written.with_context(context)? {
        note(&format!("its projector is {}; keep the two files together", projector.display()));
    }
    Ok(())
}
