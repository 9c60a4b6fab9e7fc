//! A request that was accepted, from its receipt to its end.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::lane::Lane;
use super::outbox::Outbox;
use super::sessions::SessionHold;
use super::{lock, refusal, reply};
use crate::api::{Control, Error, Message, Prompt, Reply, Request, Role};
use crate::config::Defaults;

const DEFAULT_IMAGE_PROMPT: &str = "Describe this picture.";

pub struct Job {
    /// As the request names it.
    pub model: Option<String>,
    pub prompt: Prompt,
    pub session: Option<SessionHold>,
    pub stream: bool,
    pub received: Instant,
    pub deadline: Option<Instant>,
    pub control: Arc<Control>,
    pub outbox: Arc<Outbox>,
    /// Where it waits or runs, and that model's defaults. A reload that is undone moves it.
    post: Mutex<(Weak<Lane>, Defaults)>,
    /// Its share of the memory for requests.
    _room: OwnedSemaphorePermit,
}

impl Job {
    /// The wall clock is read only here. A board often sets its own after boot, which must not move a deadline.
    pub fn receive(
        request: Request,
        outbox: Arc<Outbox>,
        session: Option<SessionHold>,
        room: OwnedSemaphorePermit,
    ) -> Result<Self, Error> {
        let received = Instant::now();
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let until_stale = request.deadline_unix_ms.map(|ms| Duration::from_millis(ms).saturating_sub(since_epoch));
        if until_stale == Some(Duration::ZERO) {
            return Err(refusal::stale());
        }
        Ok(Self {
            _room: room,
            model: request.model,
            prompt: request.prompt,
            session,
            stream: request.stream,
            received,
            deadline: request.timeout.into_iter().chain(until_stale).min().and_then(|left| received.checked_add(left)),
            control: Arc::new(Control::new(request.priority)),
            outbox,
            post: Mutex::default(),
        })
    }

    pub fn post(&self, lane: &Arc<Lane>, defaults: &Defaults) {
        *lock(&self.post) = (Arc::downgrade(lane), defaults.clone());
    }

    pub fn defaults(&self) -> Defaults {
        lock(&self.post).1.clone()
    }

    /// A job that is running is ended by its worker, which has the text so far.
    pub fn cancel(self: &Arc<Self>) {
        self.control.cancel();
        if let Some(lane) = self.dequeue() {
            self.outbox.finish(Ok(reply::cancelled_unstarted(&lane.name)));
        }
    }

    pub fn expire(self: &Arc<Self>) {
        self.dequeue();
        self.abort(refusal::timeout());
    }

    /// Returns the lane in which it was waiting, if it was.
    fn dequeue(self: &Arc<Self>) -> Option<Arc<Lane>> {
        let lane = lock(&self.post).0.upgrade();
        lane.filter(|lane| lane.dequeue(self))
    }

    /// Called by the worker just before it starts on the job. Returns its outcome, if it is no longer worth running.
    pub fn outcome_if_moot(&self, model: &str) -> Option<Result<Reply, Error>> {
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Some(Err(refusal::timeout()));
        }
        self.control.is_cancelled().then(|| Ok(reply::cancelled_unstarted(model)))
    }

    /// Ends the request now, and leaves a worker to notice in its own time.
    pub fn abort(&self, error: Error) {
        // In the other order, the worker could answer `cancelled` first.
        self.outbox.finish(Err(error));
        self.control.cancel();
    }
}

/// However a job is lost, its caller hears of it. That is why there is always a `Done`.
impl Drop for Job {
    fn drop(&mut self) {
        self.outbox.finish(Err(refusal::internal()));
    }
}

/// Fills in what the request left out from the model's configuration.
pub fn with_defaults(mut prompt: Prompt, defaults: &Defaults) -> Prompt {
    if let Some(system) = &defaults.system
        && !prompt.messages.iter().any(|message| message.role == Role::System)
    {
        prompt.messages.insert(0, Message::new(Role::System, system));
    }
    for message in prompt.messages.iter_mut().filter(|it| !it.images.is_empty() && it.content.trim().is_empty()) {
        message.content += defaults.image_prompt.as_deref().unwrap_or(DEFAULT_IMAGE_PROMPT);
    }
    prompt.schema = prompt.schema.or_else(|| defaults.schema.clone());
    let options = &mut prompt.options;
    options.temperature = options.temperature.or(defaults.temperature);
    options.max_tokens = options.max_tokens.or(defaults.max_tokens);
    options.think = options.think.or(defaults.think);
    prompt
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::Schema;

    #[test]
    fn a_requests_schema_wins_over_the_models() {
        let [own, default] = ["null", "string"].map(|kind| Schema::new(&json!({ "type": kind })).ok());
        let defaults = Defaults { schema: default.clone(), ..Defaults::default() };
        assert_eq!(with_defaults(Prompt::default(), &defaults).schema, default);
        assert_eq!(with_defaults(Prompt { schema: own.clone(), ..Prompt::default() }, &defaults).schema, own);
    }
}
