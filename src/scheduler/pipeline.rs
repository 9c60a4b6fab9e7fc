//! A request with speech in it, run as several: its audio is transcribed, the words are answered, and the answer is cut
//! into sentences and spoken.
//!
//! Each stage is an ordinary request to its own model. A task on the transports' thread joins them, and ends the whole
//! through one outbox like any other request.

use std::sync::Arc;

use promptd_voice::Sentences;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::job::CallerCheck;
use super::model_set::ModelSet;
use super::order::{Lines, Place};
use super::outbox::Outbox;
use super::routing::Need;
use super::{Scheduler, Speaker, Ticket, refusal, reply};
use crate::api::{Chunk, Error, Event, FinishReason, ModelKind, Output, Reply, Request, Reservation, Spoken, Task};

/// The lines that keep pipelines in order.
#[derive(Default)]
pub struct PipelineLines {
    /// By session: the turns that have yet to reach their chat model.
    turns: Lines,
    /// By reply topic: the answers that have yet to be spoken.
    answers: Lines,
    /// By reply topic, whatever their priority: those that are ready to speak. Only the first does.
    floors: Lines,
}

pub struct Pipeline {
    scheduler: Scheduler,
    outbox: Arc<Outbox>,
    /// The last stage before speech: the kind of the model that the request names, or else chat.
    kind: ModelKind,
    /// That model's name.
    model: String,
    /// For the first stage.
    caller_check: Option<CallerCheck>,
    turn: Option<Place>,
    speech: Option<Speaking>,
    speech_error: Option<String>,
    is_cancelled: watch::Receiver<bool>,
    room: Reservation,
}

/// The last stage.
struct Speaking {
    speaker: Speaker,
    /// Only where several requests share a topic.
    queue: Option<SpeechQueue>,
    has_text: bool,
    /// The voice's own, for the first sentence.
    first_reply: Option<Reply>,
}

struct SpeechQueue {
    place: Place,
    floors: Lines,
    topic: String,
    floor: Option<Place>,
}

impl Scheduler {
    /// A turn goes this way too if it would otherwise overtake one of its session that does.
    pub(super) fn needs_pipeline(&self, request: &Request) -> bool {
        let is_behind = |session: &String| !self.0.pipeline_lines.turns.is_empty(session, request.priority);
        !request.spoken.is_plain() || request.session.as_ref().is_some_and(is_behind)
    }

    /// Refuses now what any stage surely would, so that none runs in vain.
    pub(super) fn start_pipeline(
        &self,
        model_set: &ModelSet,
        request: Request,
        outbox: &Arc<Outbox>,
        topic: Option<&str>,
        caller_check: Option<CallerCheck>,
    ) -> Result<Ticket, Error> {
        let (kind, model) = self.answering_stage(model_set, &request)?;
        outbox.entry.assign(kind, &model);
        let scheduler = self.with_origin(outbox.entry.stages);
        if let Some(audio) = request.spoken.audio.as_ref().filter(|_| kind == ModelKind::Chat) {
            let need = Need { kind: ModelKind::Transcription, vision: false, language: audio.language.as_deref() };
            model_set.route(None, need)?;
        }
        let lines = &self.0.pipeline_lines;
        let join = |lines: &Lines, name: &str| {
            lines
                .join(name, request.priority, model_set.capacity(), Arc::default())
                .ok_or_else(|| refusal::busy(&model))
        };
        let turn = request.session.as_deref().map(|session| join(&lines.turns, session)).transpose()?;
        let speech = request.spoken.voice.clone().map(|mut voice| {
            if kind == ModelKind::Voice {
                voice.model = Some(model.clone());
            }
            let queue = |topic: &str| {
                let place = join(&lines.answers, topic)?;
                Ok::<_, Error>(SpeechQueue {
                    place,
                    floors: lines.floors.clone(),
                    topic: topic.to_owned(),
                    floor: None,
                })
            };
            let queue = topic.map(queue).transpose()?;
            let speaker = scheduler.speaker(voice, request.priority)?;
            Ok::<_, Error>(Speaking { speaker, queue, has_text: false, first_reply: None })
        });
        let speech = speech.transpose()?;
        let room = self.reserve_for(&request)?;

        let (cancel, is_cancelled) = watch::channel(false);
        let pipeline = Pipeline {
            scheduler,
            outbox: outbox.clone(),
            kind,
            model,
            caller_check,
            turn,
            speech,
            speech_error: None,
            is_cancelled,
            room,
        };
        self.0.runtime.spawn(pipeline.run(request));
        Ok(Ticket::of_pipeline(outbox, cancel))
    }

    /// A request that names a transcription model only wants its audio transcribed, and one that names a voice only
    /// wants its prompt spoken.
    fn answering_stage(&self, model_set: &ModelSet, request: &Request) -> Result<(ModelKind, String), Error> {
        let named = request.model.as_deref().map(|name| model_set.find(name)).transpose()?;
        let kind = match named.map(|index| model_set.model_queues[index].kind()) {
            Some(kind @ ModelKind::Transcription) if request.spoken.audio.is_some() => kind,
            Some(kind @ ModelKind::Voice) if request.spoken.audio.is_none() && request.spoken.voice.is_some() => kind,
            _ => ModelKind::Chat,
        };
        let need = Need { kind, ..self.need_of(&request.task, request.session.as_deref()) };
        Ok((kind, model_set.model_queues[model_set.route(request.model.as_deref(), need)?].name.clone()))
    }
}

impl Pipeline {
    async fn run(mut self, request: Request) {
        let outcome = match self.outbox.deadline {
            Some(deadline) => timeout_at(deadline.at, self.stages(request)).await.unwrap_or(Err(refusal::timeout())),
            None => self.stages(request).await,
        };
        self.outbox.finish(outcome);
    }

    async fn stages(&mut self, mut request: Request) -> Result<Reply, Error> {
        let received = Instant::now();
        let mut heard = None;
        if let Some(audio) = request.spoken.audio.take() {
            let model = request.model.clone().filter(|_| self.kind == ModelKind::Transcription);
            let task = Task::Transcription(audio);
            // The stage makes a reservation of its own.
            self.room.resize(request.bytes());
            let mut ticket = self.submit(Request { model, priority: request.priority, ..Request::new(task) });
            let mut is_cancelled = self.is_cancelled.clone();
            heard = Some(tokio::select! {
                outcome = ticket.outcome() => outcome?,
                _ = is_cancelled.wait_for(|is_cancelled| *is_cancelled) => return Ok(self.cancelled(&request)),
            });
        }
        let transcript = heard.as_ref().map(|heard| heard.output.text().to_owned());
        let reply = match (self.kind, heard) {
            (ModelKind::Transcription, Some(heard)) => {
                self.say(heard.output.text().to_owned(), Some(heard), &request).await
            }
            (ModelKind::Voice, _) => self.say(last_words(&mut request).clone(), None, &request).await,
            _ if transcript.as_deref().is_some_and(|words| words.trim().is_empty()) => Err(refusal::no_words()),
            _ => {
                *last_words(&mut request) += transcript.as_deref().unwrap_or_default();
                self.answer(request, received).await
            }
        };
        Ok(Reply { transcript, ..reply? })
    }

    /// For a `text` that no chat model has to write.
    async fn say(&mut self, text: String, reply: Option<Reply>, request: &Request) -> Result<Reply, Error> {
        self.turn = None;
        if request.stream {
            Sentences::of(&text).for_each(|sentence| self.outbox.send(Chunk::text(sentence)));
        }
        if let Some(speech) = &mut self.speech {
            speech.push(&text)?;
        }
        if !self.speak_rest().await? {
            return Ok(self.cancelled(request));
        }
        let mut reply =
            reply.or(self.speech.take().and_then(|speech| speech.first_reply)).ok_or_else(refusal::no_words)?;
        if let Output::Speech(speech) = &mut reply.output {
            speech.text = text;
        }
        Ok(reply)
    }

    async fn answer(&mut self, request: Request, received: Instant) -> Result<Reply, Error> {
        let mut is_cancelled = self.is_cancelled.clone();
        if let Some(turn) = &self.turn {
            tokio::select! {
                () = turn.reached() => {}
                _ = is_cancelled.wait_for(|is_cancelled| *is_cancelled) => return Ok(self.cancelled(&request)),
            }
        }
        let is_streamed = request.stream;
        let mut sentences = request.spoken.by_sentence.then(Sentences::default);
        let waited_ms = received.elapsed().as_millis() as u64;
        let stream = is_streamed || self.speech.is_some();
        self.room.resize(0);
        let mut ticket = self.submit(Request { stream, spoken: Spoken::default(), ..request });
        self.turn = None;

        let mut has_passed_on_cancel = false;
        let reply = loop {
            tokio::select! {
                biased;
                _ = is_cancelled.wait_for(|is_cancelled| *is_cancelled), if !has_passed_on_cancel => {
                    has_passed_on_cancel = true;
                    self.speech = None;
                    ticket.canceller().cancel();
                }
                event = ticket.next() => match event {
                    Some(Event::Chunk { chunk, .. }) => self.relay(chunk, is_streamed, sentences.as_mut()),
                    Some(Event::Done(outcome)) => break outcome?,
                    Some(Event::Audio { .. }) | None => return Err(refusal::internal()),
                },
                Some(Err(error)) = async { Some(self.speech.as_mut()?.speak(&self.outbox).await) } => {
                    self.give_up_speech(error);
                }
            }
        };
        if let Some(mut rest) = sentences {
            rest.finish();
            rest.for_each(|sentence| self.outbox.send(Chunk::text(sentence)));
        }

        if reply.output.finish_reason() == FinishReason::Cancelled {
            self.speech = None;
        }
        let ttft_ms = if reply.ttft_ms > 0 { reply.ttft_ms + waited_ms } else { 0 };
        let mut reply = Reply { ttft_ms, ..reply };
        match self.speak_rest().await {
            // A turn of a session has been kept, so it stands.
            Ok(false) if reply.turn.is_none() => reply.output = reply.output.into_cancelled(),
            Ok(_) => {}
            Err(error) => self.give_up_speech(error),
        }
        Ok(Reply { speech_error: self.speech_error.take(), ..reply })
    }

    /// The answer is still right, and may hold calls, so it is delivered all the same.
    fn give_up_speech(&mut self, error: Error) {
        self.speech = None;
        self.speech_error = Some(error.message);
    }

    fn relay(&mut self, chunk: Chunk, is_streamed: bool, sentences: Option<&mut Sentences>) {
        if let Some(Err(error)) = self.speech.as_mut().map(|speech| speech.push(&chunk.text)) {
            self.give_up_speech(error);
        }
        match sentences {
            Some(sentences) => {
                sentences.push(&chunk.text);
                sentences.for_each(|sentence| self.outbox.send(Chunk::text(sentence)));
            }
            None if is_streamed => self.outbox.send(chunk),
            None => {}
        }
    }

    /// Returns false if the request is cancelled first.
    async fn speak_rest(&mut self) -> Result<bool, Error> {
        let Some(speech) = self.speech.as_mut().filter(|speech| speech.has_text) else { return Ok(true) };
        speech.speaker.finish();
        tokio::select! {
            biased;
            _ = self.is_cancelled.wait_for(|is_cancelled| *is_cancelled) => Ok(false),
            outcome = speech.speak(&self.outbox) => outcome.map(|()| true),
        }
    }

    /// The stage gets what is left of the time.
    fn submit(&mut self, request: Request) -> Ticket {
        let timeout = self.outbox.deadline.map(|deadline| deadline.at.saturating_duration_since(Instant::now()));
        let request = Request { timeout, deadline_unix_ms: None, ..request };
        self.scheduler.enqueue_job(request, None, self.caller_check.take())
    }

    fn cancelled(&self, request: &Request) -> Reply {
        reply::cancelled_unstarted(&self.model, &request.task)
    }
}

/// However a pipeline is lost, its caller hears of it.
impl Drop for Pipeline {
    fn drop(&mut self) {
        self.outbox.finish(Err(refusal::internal()));
    }
}

impl Speaking {
    fn push(&mut self, text: &str) -> Result<(), Error> {
        self.has_text |= !text.trim().is_empty();
        self.speaker.push(text)
    }

    /// Sends each sentence's sound, and returns once the reader has the last. It is safe to use in `select!`.
    async fn speak(&mut self, outbox: &Outbox) -> Result<(), Error> {
        if !self.has_text {
            return std::future::pending().await;
        }
        if let Some(queue) = &mut self.queue {
            queue.reached().await;
        }
        loop {
            outbox.sound_taken().await;
            let Some((reply, sound)) = self.speaker.next().await.transpose()? else { return Ok(()) };
            outbox.send_sound(sound);
            self.first_reply.get_or_insert(reply);
        }
    }
}

impl SpeechQueue {
    /// Waits for the earlier answers of its priority, and then for any other that has begun to speak.
    async fn reached(&mut self) {
        self.place.reached().await;
        if self.floor.is_none() {
            self.floor = self.floors.join(&self.topic, 0, usize::MAX, Arc::default());
        }
        if let Some(floor) = &self.floor {
            floor.reached().await;
        }
    }
}

/// The text of the last message, which a request with audio has left empty.
fn last_words(request: &mut Request) -> &mut String {
    let Task::Chat(prompt) = &mut request.task else { unreachable!("only a chat has speech in it") };
    &mut prompt.messages.last_mut().expect("a request has a message").content
}
