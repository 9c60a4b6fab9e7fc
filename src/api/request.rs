//! A request, whichever transport brought it.

use std::time::Duration;

use super::{Caller, Id, Task};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub id: Id,
    /// The caller chose the id, and so may send it again.
    pub has_own_id: bool,
    /// `None` asks the default model.
    pub model: Option<String>,
    pub task: Task,
    /// The conversation that a chat goes on with.
    pub session: Option<String>,
    pub stream: bool,
    /// Chunks bring reasoning and log-probabilities too, and so may have no text.
    pub streams_details: bool,
    /// Higher runs first.
    pub priority: i64,
    /// From receipt to the last token.
    pub timeout: Option<Duration>,
    pub deadline_unix_ms: Option<u64>,
    pub reply_to: Option<String>,
}

impl Request {
    /// Records whom the transport got it from. A request in a session belongs to that session, whoever sends it.
    pub fn sent_by(mut self, sender: Caller) -> Self {
        let Task::Chat(prompt) = &mut self.task;
        prompt.caller = self.session.clone().map_or(sender, Caller::Session);
        self
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.task.bytes()
    }

    #[cfg(any(test, feature = "fuzzing"))]
    pub fn into_prompt(self) -> super::Prompt {
        let Task::Chat(prompt) = self.task;
        prompt
    }
}
