//! `promptd tokenize`: prints the token ids of standard input.

use std::io::{self, BufWriter, Read, Write};

use anyhow::{Context, ensure};

use super::{Global, model};
use crate::loader;

const MAX_INPUT_BYTES: usize = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, of which a vocabulary will do, an Axera folder, or a name in the configuration or the store
    model: String,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let (model, _) = model::find(global, &args.model)?;
    ensure!(model.server.is_none(), "{} runs on a server, which has its tokenizer", model.name);

    let mut input = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut input).context("cannot read standard input")?;
    ensure!(input.len() <= MAX_INPUT_BYTES, "standard input is larger than {} MiB", MAX_INPUT_BYTES >> 20);
    let text = str::from_utf8(&input).context("standard input is not UTF-8 text")?;

    let mut out = BufWriter::new(io::stdout().lock());
    for (index, id) in loader::tokenize(&model.path, text)?.into_iter().enumerate() {
        write!(out, "{}{id}", if index > 0 { " " } else { "" })?;
    }
    writeln!(out)?;
    Ok(out.flush()?)
}
