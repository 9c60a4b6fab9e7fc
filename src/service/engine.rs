//! The engine that workers really run: a placed model behind its chat template.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use super::failover::{Staged, assign, stage};
use super::load::Placed;
use super::lock;
use super::worker::{Engine, Loaded, Loader};
use crate::api::{Completion, Control, Error, Prompt};
use crate::board::Board;
use crate::chat::Chat;
use crate::config::{self, Config};
use crate::cpu::Pool;
use crate::decoder::{Decoder, Usage};
use crate::format::gguf::Gguf;

/// How long to wait for the helper of a daemon that has just ended to let go of an Axera NPU.
const HANDOVER: Duration = Duration::from_secs(20);

/// A loader for each model. The first to run places them all, which reads only their headers. Building the
/// tokenizers and warming then go on side by side.
pub fn loaders(config: &Config, board: &Board, pool: Arc<Pool>) -> Vec<Loader> {
    let (all, board) = (config.clone(), board.clone());
    let place_all = move || {
        let models = all.models.iter().zip(assign(&all.models, &board.axera())).collect();
        stage(&all, models, &board, &pool, HANDOVER).into_iter().map(Some).map(Mutex::new).collect::<Vec<_>>()
    };
    let placed = Arc::new(LazyLock::new(place_all));
    let loader = |(index, model): (usize, &config::Model)| -> Loader {
        let (placed, model) = (placed.clone(), model.clone());
        Box::new(move |control| {
            let own = lock(&placed[index]).take().expect("each loader runs once");
            let own = match own {
                Staged::Gguf(placed) => placed.map_err(|error| error.to_string())?,
                Staged::Axera(pair) => return pair.load(control),
            };
            warm(own, control).map_err(|cause| format!("{}: {cause}", model.path.display()))
        })
    };
    config.models.iter().enumerate().map(loader).collect()
}

fn warm(placed: Placed, control: &Control) -> Result<Loaded, String> {
    let Placed { gguf, decoder, degraded, is_displaced, monitor } = placed;
    let chat = warm_chat(&gguf, decoder, control)?;
    let context = chat.limits().context;
    Ok(Loaded { engine: Box::new(ChatEngine { chat, is_displaced }), context, degraded, monitor })
}

pub fn warm_chat(gguf: &Gguf, decoder: Box<dyn Decoder>, control: &Control) -> Result<Chat, String> {
    let mut chat = Chat::from_gguf(gguf, decoder).map_err(|error| error.to_string())?;
    chat.warm(control).map_err(|error| error.message.trim_end_matches('.').to_owned())?;
    chat.take_usage();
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
}
