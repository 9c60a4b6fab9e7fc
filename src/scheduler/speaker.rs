//! Speaks a text that may still be arriving: each sentence is a request to the voice.
//!
//! It keeps one sentence ahead of its reader. So a reader that stalls holds little memory, and one that leaves has
//! cancelled all that was left.

use promptd_voice::Sentences;

use super::activity::{Entry, Origin};
use super::routing::Need;
use super::{Scheduler, Ticket};
use crate::api::{
    Error, ErrorKind, ModelKind, Output, Reply, Request, Reservation, Sound, Style, Task, Utterance, VoiceChoice,
};

/// More than an hour of speech.
const MAX_TEXT_BYTES: usize = 64 << 10;
/// About what a byte of text becomes, at the usual speed.
const SOUND_BYTES_PER_BYTE: f32 = 8192.0;

pub struct Speaker {
    scheduler: Scheduler,
    /// Chosen once, and after the first sentence with its rate, so that a reload changes neither.
    voice: String,
    style: Style,
    priority: i64,
    sentences: Sentences,
    text_bytes: usize,
    /// The sentence that is being made, and the memory for its sound.
    next: Option<Result<(Ticket, Reservation), Error>>,
    /// For the sound that the reader has.
    _last: Option<Reservation>,
    /// Unless it is a stage of another request.
    entry: Option<Entry>,
    /// Of the latest sentence, without its sound.
    outcome: Option<Result<Reply, Error>>,
}

impl Scheduler {
    /// Fails if there is no such voice, or it is out of service.
    pub fn speaker(&self, choice: VoiceChoice, priority: i64) -> Result<Speaker, Error> {
        let model_set = self.0.current();
        let need = Need { kind: ModelKind::Voice, vision: false, language: choice.language.as_deref() };
        let queue = &model_set.model_queues[model_set.route(choice.model.as_deref(), need)?];
        queue.check_service()?;
        let is_whole = matches!(self.1, Origin::Transport(_));
        let entry = is_whole.then(|| self.0.activity.open(self.1, ModelKind::Voice, &queue.name, priority));
        Ok(Speaker {
            scheduler: self.with_origin(entry.as_ref().map_or(self.1, |entry| entry.stages)),
            entry,
            outcome: None,
            voice: queue.name.clone(),
            style: choice.style,
            priority,
            sentences: Sentences::default(),
            text_bytes: 0,
            next: None,
            _last: None,
        })
    }
}

impl Speaker {
    pub fn push(&mut self, text: &str) -> Result<(), Error> {
        self.text_bytes += text.len();
        if self.text_bytes > MAX_TEXT_BYTES {
            let message = format!("The text to speak is longer than the limit of {MAX_TEXT_BYTES} bytes.");
            let error = Error::new(ErrorKind::TooLarge, message);
            self.outcome = Some(Err(error.clone()));
            return Err(error);
        }
        self.sentences.push(text);
        Ok(())
    }

    /// Whether all of the text has been read as sound.
    pub fn is_done(&self) -> bool {
        self.next.is_none() && self.sentences.is_spent()
    }

    /// No more text will come.
    pub fn finish(&mut self) {
        self.sentences.finish();
    }

    /// The voice's reply for the next sentence, and the sound from that, which is empty if there was nothing to
    /// pronounce. It waits for ever if the sentence has yet to be pushed, and is safe to use in `select!`.
    pub async fn next(&mut self) -> Option<Result<(Reply, Sound), Error>> {
        self.submit();
        let outcome = match &mut self.next {
            Some(Ok((ticket, _))) => ticket.outcome().await,
            Some(Err(error)) => Err(error.clone()),
            None if self.sentences.is_spent() => return None,
            None => std::future::pending().await,
        };
        self._last = self.next.take().and_then(Result::ok).map(|(_, room)| room);
        let made = outcome.and_then(|mut reply| {
            let Output::Speech(speech) = &mut reply.output else { return Err(Error::fault()) };
            let sound = std::mem::take(&mut speech.sound);
            self.style.rate = Some(sound.rate);
            self.submit();
            Ok((reply, sound))
        });
        self.outcome = Some(made.as_ref().map(|(reply, _)| reply.clone()).map_err(Error::clone));
        Some(made)
    }

    fn submit(&mut self) {
        if self.next.is_none()
            && let Some(text) = self.sentences.next()
        {
            let bytes = text.len() as f32 * SOUND_BYTES_PER_BYTE / self.style.speed.unwrap_or(1.0);
            let task = Task::Speech(Utterance { text, style: self.style.clone() });
            let request = Request { model: Some(self.voice.clone()), priority: self.priority, ..Request::new(task) };
            let room = self.scheduler.memory().reserve(bytes as usize);
            self.next = Some(room.map(|room| (self.scheduler.submit(request), room)));
        }
    }
}

impl Drop for Speaker {
    fn drop(&mut self) {
        let outcome = self.outcome.as_ref().filter(|outcome| outcome.is_err() || self.is_done());
        if let Some(entry) = &self.entry {
            entry.close(outcome.map(Result::as_ref));
        }
    }
}
