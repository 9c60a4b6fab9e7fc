//! The engine that workers really run: a placed model behind its chat template.

use std::sync::{Arc, OnceLock};

use twox_hash::XxHash3_128;

use super::failover::Staged;
use super::integrity::Suspects;
use super::load::Placed;
use super::placement::Placement;
use super::worker::{Engine, Loaded, Loader};
use crate::api::{Completion, Control, Error, Prompt};
use crate::board::Board;
use crate::chat::{Cache, Chat, Vault};
use crate::config::Config;
use crate::cpu::Pool;
use crate::decoder::Usage;

/// A loader for each model. Building the tokenizers and warming go on side by side.
pub fn loaders(config: &Config, board: &Board, pool: Arc<Pool>, suspects: &Suspects) -> Vec<Loader> {
    let placement = Arc::new(Placement::new(config, board, pool));
    let vault = Arc::new(OnceLock::new());
    let loader = |index| -> Loader {
        let placement = placement.clone();
        let vault = vault.clone();
        let suspects = suspects.clone();
        Box::new(move |control| {
            let Config { state_dir, prompt_cache_mb, .. } = &placement.config;
            let vault = vault.get_or_init(|| Vault::open(state_dir.join("prompts"), prompt_cache_mb << 20));
            match placement.stage(index) {
                Staged::Gguf(placed) => warm(placed.map_err(|error| error.to_string())?, vault, &suspects, control),
                Staged::Axera(pair) => pair.load(Some(vault), &suspects, control),
            }
        })
    };
    (0..config.models.len()).map(loader).collect()
}

fn warm(placed: Placed, vault: &Arc<Vault>, suspects: &Suspects, control: &Control) -> Result<Loaded, String> {
    let (degraded, is_displaced, monitor) = (placed.degraded.clone(), placed.is_displaced, placed.monitor.clone());
    let files = placed.files.clone();
    let chat = warm_chat(placed, Some(vault), suspects, control)?;
    let context = chat.limits().context;
    let engine = Box::new(ChatEngine { chat, is_displaced });
    Ok(Loaded { engine, context, degraded, monitor, files, suspects: suspects.clone() })
}

/// An error names the file.
pub fn warm_chat(
    placed: Placed,
    vault: Option<&Arc<Vault>>,
    suspects: &Suspects,
    control: &Control,
) -> Result<Chat, String> {
    let Placed { gguf, decoder, speculate, prompt_memory, settings, files, .. } = placed;
    files.paths.iter().try_for_each(|path| suspects.vet(path, control))?;
    let path = gguf.path().display();
    let mut chat = Chat::from_gguf(&gguf, decoder).map_err(|error| format!("{path}: {error}"))?;
    chat.warm(control).map_err(|error| format!("{path}: {}", error.message.trim_end_matches('.')))?;
    chat.take_usage();
    chat.speculate(speculate);
    if let Some(vault) = vault {
        let key = format!("{} {:x} {settings}", env!("CARGO_PKG_VERSION"), gguf.fingerprint());
        chat.use_cache(Cache::new(prompt_memory, vault.clone(), XxHash3_128::oneshot(key.as_bytes())));
    }
    Ok(chat)
}

/// For a command that answers with no worker.
pub fn unsupervised(chat: Chat) -> Box<dyn Engine> {
    Box::new(ChatEngine { chat, is_displaced: false })
}

struct ChatEngine {
    chat: Chat,
    /// The model was meant for an NPU that it could not have.
    is_displaced: bool,
}

impl Engine for ChatEngine {
    fn generate(
        &mut self,
        prompt: &Prompt,
        control: &Control,
        on_token: &mut dyn FnMut(&str),
    ) -> Result<Completion, Error> {
        self.chat.generate(prompt, control, on_token)
    }

    fn take_usage(&mut self) -> Usage {
        let usage = self.chat.take_usage();
        Usage { fallback: usage.fallback || self.is_displaced, ..usage }
    }

    fn reset(&mut self) {
        self.chat.reset();
    }

    fn save(&mut self) {
        self.chat.save();
    }
}
