//! The events of one request, on their way to its caller.
//!
//! A worker, a deadline, a cancellation and a shutdown may all try to end the same request. The first one wins here,
//! which is why there is never a second `Done`. Nor does an answer get in or out once its deadline has passed.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::metrics::Metrics;
use super::{lock, refusal};
use crate::api::{Chunk, Deadline, Error, Event, Reply};

/// Past this many unread chunks, text joins the last one. A slow reader then holds no more than the answer itself.
pub const MAX_UNREAD_CHUNKS: usize = 256;

pub struct Outbox {
    pub deadline: Option<Deadline>,
    state: Mutex<State>,
    changed: Notify,
    metrics: Arc<Metrics>,
    model: String,
}

#[derive(Default)]
struct State {
    chunks: VecDeque<Chunk>,
    next_seq: u32,
    end: End,
    timer: Option<AbortHandle>,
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
    /// The request counts towards `model` in the metrics.
    pub fn new(metrics: &Arc<Metrics>, model: &str, deadline: Option<Deadline>) -> Self {
        metrics.begin(model);
        Self {
            deadline,
            state: Mutex::default(),
            changed: Notify::new(),
            metrics: metrics.clone(),
            model: model.to_owned(),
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

    /// Returns whether `outcome` is how the request ends. It is not if that has ended already, or an answer is late.
    pub fn finish(&self, outcome: Result<Reply, Error>) -> bool {
        let is_late = outcome.is_ok() && self.is_past_deadline();
        let outcome = if is_late { Err(refusal::timeout()) } else { outcome };
        let mut state = lock(&self.state);
        let is_open = matches!(state.end, End::Open);
        if is_open {
            self.metrics.end(&self.model, outcome.as_ref());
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
            {
                let mut state = lock(&self.state);
                let is_late = self.is_past_deadline();
                if is_late {
                    state.chunks.clear();
                }
                if let Some(chunk) = state.chunks.pop_front() {
                    state.next_seq += 1;
                    return Some(Event::Chunk { seq: state.next_seq - 1, chunk });
                }
                match mem::replace(&mut state.end, End::Read) {
                    End::Unread(Ok(_)) if is_late => return Some(Event::Done(Err(Deadline::undelivered()))),
                    End::Unread(outcome) => return Some(Event::Done(outcome)),
                    End::Read => return None,
                    End::Open => state.end = End::Open,
                }
            }
            self.changed.notified().await;
        }
    }
}
