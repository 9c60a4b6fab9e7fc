//! A request, whichever transport brought it.

use std::time::Duration;

use super::{Caller, Id, Style, Task, Transcription};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub id: Id,
    /// The caller chose the id, and so may send it again.
    pub has_own_id: bool,
    /// `None` asks the default model of its kind.
    pub model: Option<String>,
    pub task: Task,
    pub spoken: Spoken,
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

/// What comes before and after a chat.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Spoken {
    /// Its words become the user's last message.
    pub audio: Option<Transcription>,
    /// Speaks the answer.
    pub voice: Option<VoiceChoice>,
    /// Chunks are whole sentences.
    pub by_sentence: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct VoiceChoice {
    /// With none, it is the default voice, unless only another has the `language`.
    pub model: Option<String>,
    pub language: Option<String>,
    pub style: Style,
}

impl Spoken {
    pub fn is_plain(&self) -> bool {
        self.audio.is_none() && self.voice.is_none() && !self.by_sentence
    }
}

impl Request {
    /// For the default model of its kind, with nothing else set.
    pub fn new(task: Task) -> Self {
        Self {
            id: Id::random(),
            has_own_id: false,
            model: None,
            task,
            spoken: Spoken::default(),
            session: None,
            stream: false,
            streams_details: false,
            priority: 0,
            timeout: None,
            deadline_unix_ms: None,
            reply_to: None,
        }
    }

    /// Records whom the transport got it from. A request in a session belongs to that session, whoever sends it.
    pub fn sent_by(mut self, sender: Caller) -> Self {
        if let Task::Chat(prompt) = &mut self.task {
            prompt.caller = self.session.clone().map_or(sender, Caller::Session);
        }
        self
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.task.bytes() + self.spoken.audio.as_ref().map_or(0, |audio| audio.recording.size())
    }

    #[cfg(test)]
    pub fn into_prompt(self) -> super::Prompt {
        self.task.prompt().clone()
    }
}
