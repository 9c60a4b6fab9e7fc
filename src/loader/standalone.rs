//! For a command that opens one model in its own process.

use std::path::Path;

use anyhow::Context;
use promptd_axera::folder::{Folder, is_folder};
use promptd_axera::{Assignment, assign};
use promptd_board::Board;
use promptd_gguf::Gguf;
use promptd_store as store;
use promptd_tokenizer::{Tokenizer, WordPiece};
use tracing::warn;

use super::allot;
use crate::config::{self, Config, Device};

/// Of a GGUF file or a folder of compiled graphs.
pub fn tokenizer(path: &Path) -> anyhow::Result<Tokenizer> {
    let read = || match is_folder(path) {
        true => anyhow::Ok(Folder::open(path)?.tokenizer()?.0),
        false => Ok(Tokenizer::from_gguf(&Gguf::open(&store::follow(path))?)?),
    };
    read().with_context(|| path.display().to_string())
}

/// The ids that `text` has in a message, or as the input of an embedding model.
pub fn tokenize(path: &Path, text: &str) -> anyhow::Result<Vec<u32>> {
    match Gguf::open(&store::follow(path)).ok().filter(WordPiece::is_in) {
        Some(gguf) => Ok(WordPiece::from_gguf(&gguf).with_context(|| path.display().to_string())?.encode(text)),
        None => Ok(tokenizer(path)?.encode(text)),
    }
}

/// The NPU that the daemon would give to a compiled `model`. A GGUF may be moved to the CPU instead.
pub fn assign_npu(model: &mut config::Model, config: &Config, board: &Board) -> Option<Assignment> {
    let site = config.axera_site(board);
    let npu = match config.models.iter().position(|configured| configured == model) {
        Some(index) => assign(&config.axera_models(), &site).swap_remove(index),
        None => assign(&[model.for_axera()], &site).swap_remove(0),
    };
    yield_npu(model, config, board);
    npu
}

/// Keeps a configured model off an NPU that the daemon would give to another.
fn yield_npu(model: &mut config::Model, config: &Config, board: &Board) {
    if config.models.len() < 2 || !matches!(model.device, Device::Auto | Device::Rknpu) {
        return;
    }
    let files = Vec::from_iter(config.models.iter().filter(|model| model.server.is_none()).cloned());
    let allotments = allot(config, &files, &[], board);
    if let Some(own) = allotments.iter().flatten().find(|it| it.config() == model && it.rknpu.is_none()) {
        if let Some(reason) = &own.displaced {
            warn!("model {}: {reason}", model.name);
        }
        model.device = Device::Cpu;
    }
}
