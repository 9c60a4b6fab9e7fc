//! What `promptd pull` lists when it is given no model.

use std::io::{self, Write};
use std::path::PathBuf;

use indicatif::DecimalBytes;
use promptd_board::{Board, Demand};

use super::progress::note;
use super::table;
use crate::config::Config;

const MB: u64 = 1_000_000;

struct Suggestion {
    reference: &'static str,
    /// Of its files as they are stored, in MB.
    size: u64,
    /// What it needs beside them, with a context of 4,096 for a chat model: as `doctor` gives it, or else an estimate.
    working: u64,
    purpose: &'static str,
}

const fn model(reference: &'static str, size: u64, working: u64, purpose: &'static str) -> Suggestion {
    Suggestion { reference, size, working, purpose }
}

/// Those with a star have not been run with their released weights.
const MODELS: [Suggestion; 13] = [
    model("HuggingFaceTB/SmolLM2-360M-Instruct", 390, 200, "chat: a first test"),
    model("HuggingFaceTB/SmolLM2-1.7B-Instruct:q4_0", 1020, 470, "chat: Home Assistant and robots"),
    model("HuggingFaceTB/SmolLM3-3B:q4_0", 1870, 210, "chat: six languages, and reasoning"),
    model("LiquidAI/LFM2.5-1.2B-Instruct-GGUF", 730, 90, "chat: made for small boards *"),
    model("mistralai/Ministral-3-3B-Instruct-2512-GGUF", 2150, 290, "chat: good with tools *"),
    model("unsloth/Qwen3.5-4B-GGUF", 3100, 600, "chat: good with tools, and sees *"),
    model("ggml-org/gpt-oss-20b-GGUF", 12_110, 300, "chat: the best with tools, and slow *"),
    model("HuggingFaceTB/SmolVLM-256M-Instruct", 280, 260, "chat about pictures"),
    model("nvidia/parakeet-tdt-0.6b-v3", 670, 210, "speech to text: 25 European languages"),
    model("openai/whisper-base", 80, 165, "speech to text: 99 languages, less exact"),
    model("rhasspy/piper-voices:en_US-ljspeech-medium", 65, 135, "text to speech"),
    model("sentence-transformers/all-MiniLM-L6-v2", 25, 8, "embeddings"),
    model("cross-encoder/ms-marco-MiniLM-L6-v2", 25, 8, "reranking"),
];

impl Suggestion {
    fn fits(&self, board: &Board) -> bool {
        board.budget(&[Demand::fixed(PathBuf::new(), self.size * MB, self.working * MB)])[0].is_ok()
    }
}

pub fn print(config: &Config) -> anyhow::Result<()> {
    let board = Board::probe(&config.board)?;
    let (fitting, too_large): (Vec<_>, Vec<_>) = MODELS.iter().partition(|model| model.fits(&board));
    let row =
        |model: &&Suggestion| [model.reference.into(), DecimalBytes(model.size * MB).to_string(), model.purpose.into()];
    for line in table::lines(["MODEL", ">SIZE", "FOR"], fitting.iter().map(row)) {
        writeln!(io::stdout(), "{line}")?;
    }
    if fitting.iter().any(|model| model.purpose.ends_with('*')) {
        note("* checked only on a small model of its architecture");
    }
    if let Some(limit) = board.describe_memory() {
        note(&format!("each fits by itself in {limit}; {} more would not", too_large.len()));
    }
    note("to fetch one and put it in service: promptd pull --use MODEL");
    Ok(())
}
