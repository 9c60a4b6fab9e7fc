//! The events of one request, on their way to its caller.
//!
//! A worker, a deadline, a cancellation and a shutdown may all try to end the same request. The first one wins here,
//! which is why there is never a second `Done`. Nor does an answer get in or out once its deadline has passed. An
//! answer with a place in a line waits here for those before it.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::timeout_at;

use super::activity::Entry;
use super::metrics::Metrics;
use super::order::{Lines, Place};
use super::{lock, refusal};
use crate::api::{Chunk, Deadline, Error, ErrorKind, Event, FinishReason, Reply, Sound};

/// Past this many unread chunks, text joins the last one. A slow reader then holds no more than the answer itself.
pub const MAX_UNREAD_CHUNKS: usize = 256;

pub struct Outbox {
    pub deadline: Option<Deadline>,
    pub entry: Entry,
    state: Mutex<State>,
    changed: Arc<Notify>,
    sound_taken: Notify,
    /// With the model that the request counts towards.
    metrics: Option<(Arc<Metrics>, String)>,
}

#[derive(Default)]
struct State {
    chunks: VecDeque<Chunk>,
    next_seq: u32,
    /// A spoken sentence. The next is not sent until the reader has taken this.
    sound: Option<Sound>,
    next_audio_seq: u32,
    end: End,
    timer: Option<AbortHandle>,
    place: Option<Place>,
}

impl State {
    /// Whether it has ended, but must wait for an earlier request's final message. One that says only that nothing
    /// will come of it need not, and is wanted at once.
    fn is_held(&self) -> bool {
        let keeps_order = match &self.end {
            End::Unread(Ok(reply)) => reply.output.finish_reason() != FinishReason::Cancelled,
            End::Unread(Err(error)) => {
                !matches!(error.kind, ErrorKind::Busy | ErrorKind::Timeout | ErrorKind::Unavailable)
            }
            End::Open | End::Read => false,
        };
        keeps_order && self.place.as_ref().is_some_and(|place| !place.is_first())
    }
}

#[derive(Default)]
#[allow(clippy::large_enum_variant, reason = "a request has one, and it ends up holding the reply")]
enum End {
    #[default]
    Open,
    Unread(Result<Reply, Error>),
    Read,
}

impl Outbox {
    /// It is in no metric, which suits a request whose stages count by themselves.
    pub fn new(entry: Entry, deadline: Option<Deadline>) -> Self {
        let (state, changed) = Default::default();
        Self { deadline, entry, state, changed, sound_taken: Notify::new(), metrics: None }
    }

    pub fn counted(self, metrics: &Arc<Metrics>, model: &str) -> Self {
        metrics.begin(model);
        Self { metrics: Some((metrics.clone(), model.to_owned())), ..self }
    }

    /// Returns false if the line is full.
    pub fn join_line(&self, lines: &Lines, topic: &str, priority: i64, limit: usize) -> bool {
        let mut state = lock(&self.state);
        state.place = lines.join(topic, priority, limit, self.changed.clone());
        state.place.is_some()
    }

    pub fn leave_line(&self) {
        lock(&self.state).place = None;
    }

    /// Cancels an answer that waits for those before it, unless it has become a turn of a session.
    pub fn cancel_if_held(&self) {
        let mut state = lock(&self.state);
        if state.is_held() {
            state.end = match mem::take(&mut state.end) {
                End::Unread(Ok(reply)) if reply.turn.is_none() => {
                    End::Unread(Ok(Reply { output: reply.output.into_cancelled(), ..reply }))
                }
                other => other,
            };
            self.changed.notify_one();
        }
    }

    /// Never waits for the reader.
    pub fn send(&self, chunk: Chunk) {
        let mut state = lock(&self.state);
        if chunk.is_empty() || !matches!(state.end, End::Open) {
            return;
        }
        let is_full = state.chunks.len() >= MAX_UNREAD_CHUNKS;
        match state.chunks.back_mut() {
            Some(last) if is_full => last.append(chunk),
            _ => state.chunks.push_back(chunk),
        }
        self.changed.notify_one();
    }

    /// Must follow [`Self::sound_taken`].
    pub fn send_sound(&self, sound: Sound) {
        let mut state = lock(&self.state);
        if !sound.pcm.is_empty() && matches!(state.end, End::Open) {
            state.sound = Some(sound);
            self.changed.notify_one();
        }
    }

    /// Returns when the reader has all the sound so far. It is safe to use in `select!`.
    pub async fn sound_taken(&self) {
        while lock(&self.state).sound.is_some() {
            self.sound_taken.notified().await;
        }
    }

    /// Returns whether `outcome` is how the request ends. It is not if that has ended already, or an answer is late.
    pub fn finish(&self, outcome: Result<Reply, Error>) -> bool {
        let is_late = outcome.is_ok() && self.is_past_deadline();
        let outcome = if is_late { Err(refusal::timeout()) } else { outcome };
        let mut state = lock(&self.state);
        let is_open = matches!(state.end, End::Open);
        if is_open {
            if let Some((metrics, model)) = &self.metrics {
                metrics.end(model, outcome.as_ref());
            }
            self.entry.close(Some(outcome.as_ref()));
            state.sound = None;
            state.end = End::Unread(outcome);
            if let Some(timer) = state.timer.take() {
                timer.abort();
            }
            self.changed.notify_one();
        }
        is_open && !is_late
    }

    fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(Deadline::has_passed)
    }

    pub fn is_finished(&self) -> bool {
        !matches!(lock(&self.state).end, End::Open)
    }

    /// Has `timer` stopped when the request ends, so that none is left to wake an idle daemon.
    pub fn own_timer(&self, timer: AbortHandle) {
        lock(&self.state).timer = Some(timer);
    }

    /// For a single reader. Dropping the future loses nothing.
    pub async fn next(&self) -> Option<Event> {
        loop {
            let is_held = {
                let mut state = lock(&self.state);
                let is_late = self.is_past_deadline();
                if is_late {
                    state.chunks.clear();
                }
                if let Some(chunk) = state.chunks.pop_front() {
                    state.next_seq += 1;
                    return Some(Event::Chunk { seq: state.next_seq - 1, chunk });
                }
                if let Some(sound) = state.sound.take_if(|_| !is_late) {
                    state.next_audio_seq += 1;
                    self.sound_taken.notify_one();
                    return Some(Event::Audio { seq: state.next_audio_seq - 1, sound });
                }
                let is_held = !is_late && state.is_held();
                if !is_held && !matches!(state.end, End::Open) {
                    state.place = None;
                    return match mem::replace(&mut state.end, End::Read) {
                        End::Unread(Ok(_)) if is_late => Some(Event::Done(Err(Deadline::undelivered()))),
                        End::Unread(outcome) => Some(Event::Done(outcome)),
                        End::Open | End::Read => None,
                    };
                }
                is_held
            };
            // An open request has a timer of its own.
            match self.deadline.filter(|_| is_held) {
                Some(deadline) => drop(timeout_at(deadline.at, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }
}
