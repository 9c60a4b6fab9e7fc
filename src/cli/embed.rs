//! `promptd embed` and `rerank`: texts to vectors or scores, in this process.

use std::io::{self, Write};

use anyhow::{bail, ensure};

use super::{Global, input, model};
use crate::api::{Embedding, ModelKind, Output, Reranking, Task};

#[derive(clap::Args)]
pub struct EmbedArgs {
    /// An embedding model: a GGUF file, an Axera folder, or a name in the configuration or the store
    model: String,
    #[command(flatten)]
    texts: Texts,
}

#[derive(clap::Args)]
pub struct RerankArgs {
    /// A reranker: a GGUF file, or a name in the configuration or the store
    model: String,
    /// What the texts should answer
    query: String,
    #[command(flatten)]
    texts: Texts,
}

#[derive(clap::Args)]
struct Texts {
    /// Each is taken by itself [default: each line of standard input]
    #[arg(value_name = "TEXT")]
    given: Vec<String>,
    /// Cut a text that is too long for the model, instead of refusing it
    #[arg(long)]
    truncate: bool,
}

impl Texts {
    fn read(&self) -> anyhow::Result<Vec<String>> {
        if !self.given.is_empty() {
            return Ok(self.given.clone());
        }
        // A blank line before the end stays, so that each result keeps the number of its line.
        let lines = Vec::from_iter(input::read_text()?.trim_end().lines().map(str::to_owned));
        ensure!(!lines.is_empty(), "standard input is empty");
        Ok(lines)
    }
}

/// Prints a JSON list for each text, one to a line.
pub fn embed(EmbedArgs { model, texts }: EmbedArgs, global: &Global) -> anyhow::Result<()> {
    let task = Task::Embedding(Embedding { texts: texts.read()?, truncates: texts.truncate, dimensions: None });
    let (mut engine, _) = model::engine(global, &model, ModelKind::Embedding)?;
    let Output::Embeddings(made) = model::perform(&mut *engine, task)? else { bail!("the model made no vectors") };
    made.vectors.iter().try_for_each(|vector| Ok(writeln!(io::stdout(), "{}", serde_json::to_string(vector)?)?))
}

/// Prints each text after its score and a tab, the best first.
pub fn rerank(RerankArgs { model, query, texts }: RerankArgs, global: &Global) -> anyhow::Result<()> {
    let documents = texts.read()?;
    let task = Task::Reranking(Reranking { query, documents: documents.clone(), truncates: texts.truncate });
    let (mut engine, _) = model::engine(global, &model, ModelKind::Reranking)?;
    let Output::Scores(made) = model::perform(&mut *engine, task)? else { bail!("the model gave no scores") };
    made.ranked().into_iter().try_for_each(|(at, score)| Ok(writeln!(io::stdout(), "{score:.6}\t{}", documents[at])?))
}
