//! The engine that workers really run: a placed model behind its chat template.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use twox_hash::XxHash3_128;

use super::failover::{Staged, assign, stage};
use super::load::Placed;
use super::lock;
use super::worker::{Engine, Loaded, Loader};
use crate::api::{Completion, Control, Error, Prompt};
use crate::board::Board;
use crate::chat::{Cache, Chat, Vault};
use crate::config::{self, Config};
use crate::cpu::Pool;
use crate::decoder::Usage;

/// How long to wait for the helper of a daemon that has just ended to let go of an Axera NPU.
const HANDOVER: Duration = Duration::from_secs(20);

/// A loader for each model. The first to run places them all, which reads only their headers. Building the
/// tokenizers and warming then go on side by side.
pub fn loaders(config: &Config, board: &Board, pool: Arc<Pool>) -> Vec<Loader> {
    let (all, board) = (config.clone(), board.clone());
    let place_all = move || {
        let models = all.models.iter().zip(assign(&all.models, &board.axera())).collect();
        let staged = stage(&all, models, &board, &pool, HANDOVER).into_iter().map(Some).map(Mutex::new);
        (staged.collect::<Vec<_>>(), Vault::open(all.state_dir.join("prompts"), all.prompt_cache_mb << 20))
    };
    let placed = Arc::new(LazyLock::new(place_all));
    let loader = |(index, model): (usize, &config::Model)| -> Loader {
        let (placed, model) = (placed.clone(), model.clone());
        Box::new(move |control| {
            let (placed, vault) = &**placed;
            let own = lock(&placed[index]).take().expect("each loader runs once");
            let own = match own {
                Staged::Gguf(placed) => placed.map_err(|error| error.to_string())?,
                Staged::Axera(pair) => return pair.load(Some(vault), control),
            };
            warm(own, vault, control).map_err(|cause| format!("{}: {cause}", model.path.display()))
        })
    };
    config.models.iter().enumerate().map(loader).collect()
}

fn warm(placed: Placed, vault: &Arc<Vault>, control: &Control) -> Result<Loaded, String> {
    let (degraded, is_displaced, monitor) = (placed.degraded.clone(), placed.is_displaced, placed.monitor.clone());
    let chat = warm_chat(placed, Some(vault), control)?;
    let context = chat.limits().context;
    Ok(Loaded { engine: Box::new(ChatEngine { chat, is_displaced }), context, degraded, monitor })
}

pub fn warm_chat(placed: Placed, vault: Option<&Arc<Vault>>, control: &Control) -> Result<Chat, String> {
    let Placed { gguf, decoder, speculate, prompt_memory, settings, .. } = placed;
    let mut chat = Chat::from_gguf(&gguf, decoder).map_err(|error| error.to_string())?;
    chat.warm(control).map_err(|error| error.message.trim_end_matches('.').to_owned())?;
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

    fn fails_for_good(&self) -> bool {
        true
    }

    fn save(&mut self) {
        self.chat.save();
    }
}
