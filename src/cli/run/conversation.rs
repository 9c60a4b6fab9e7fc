//! A chat with a model in this process.

use std::collections::VecDeque;
use std::sync::Arc;

use promptd_engine::{Engine, Work};
use promptd_image::Image;
use tokio::time::Instant;

use super::interrupt::Interrupt;
use crate::api::{Message, Prompt, Role, Task};
use crate::cli::question::Printer;
use crate::config::Defaults;
use crate::scheduler::{reply_of, with_defaults};

/// Past this, a chat's oldest turns go.
const MAX_HISTORY_BYTES: usize = 8 << 20;

pub struct Conversation {
    pub model: String,
    pub engine: Box<dyn Engine>,
    pub defaults: Defaults,
    /// Every turn's options, and any system message.
    pub opening: Prompt,
    pub is_json: bool,
    pub history: VecDeque<[Message; 2]>,
    /// For the next turn.
    pub images: Vec<Image>,
    pub interrupt: Interrupt,
}

impl Conversation {
    /// Prints the answer. A turn that fails is not remembered.
    pub fn say(&mut self, text: String) -> anyhow::Result<()> {
        let mut question = Message::new(Role::User, text);
        question.prepend_images(std::mem::take(&mut self.images));
        let mut prompt = self.opening.clone();
        prompt.messages.extend(self.history.iter().flatten().chain([&question]).cloned());
        let task = Arc::new(Task::Chat(with_defaults(prompt, &self.defaults)));

        let (cancel, asked) = (self.interrupt.token(), Instant::now());
        let (mut printer, mut written) = (Printer::new(self.is_json), Ok(()));
        let finished = self.engine.run(Work { task, cancel: cancel.clone(), is_streamed: true }, &mut |chunk| {
            if let Err(error) = printer.chunk(&chunk.text) {
                written = Err(error);
                cancel.cancel();
            }
        });
        written?;
        let reply = printer.end(finished.map(|finished| reply_of(&self.model, finished, asked)).map_err(Into::into))?;

        // Turns that did not fit this time are kept: a shorter line may leave room for them.
        self.history.push_back([question, Message::new(Role::Assistant, reply.output.text())]);
        while self.history.iter().flatten().map(Message::bytes).sum::<usize>() > MAX_HISTORY_BYTES {
            self.history.pop_front();
        }
        Ok(())
    }
}
