//! A request that was accepted, from its receipt to its end.

use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use futures_util::future::BoxFuture;
use promptd_util::CancelToken;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::model_queue::ModelQueue;
use super::outbox::Outbox;
use super::sessions::SessionHold;
use super::{lock, refusal, reply};
use crate::api::{Deadline, Error, Message, Prompt, Reply, Request, Reservation, Role, Task};
use crate::config::Defaults;

const DEFAULT_IMAGE_PROMPT: &str = "Describe this picture.";
/// How long a job waits to hear whether its caller is still there.
const CALLER_CHECK_LIMIT: Duration = Duration::from_secs(2);
/// How much of that its worker waits between two steps of the other jobs.
const CALLER_CHECK_POLL: Duration = Duration::from_millis(10);

pub struct Job {
    /// Rises with the time of arrival.
    pub serial: u64,
    /// As the request names it.
    pub model: Option<String>,
    pub task: Task,
    pub session: Option<SessionHold>,
    pub stream: bool,
    pub streams_details: bool,
    pub received: Instant,
    pub cancel: Arc<CancelToken>,
    pub outbox: Arc<Outbox>,
    /// Where it waits or runs, and that model's defaults. A reload that is undone moves it.
    post: Mutex<(Weak<ModelQueue>, Defaults)>,
    caller_check: Mutex<Option<CallerCheck>>,
    /// Its share of the memory for requests.
    _room: Reservation,
}

/// Asks a transport whether a request's caller is still there.
pub struct CallerCheck {
    runtime: Handle,
    /// Until it is asked.
    is_present: Option<BoxFuture<'static, bool>>,
    asked: Option<(mpsc::Receiver<bool>, AbortHandle, std::time::Instant)>,
}

impl CallerCheck {
    pub fn new(runtime: Handle, is_present: impl Future<Output = bool> + Send + 'static) -> Self {
        Self { runtime, is_present: Some(Box::pin(is_present)), asked: None }
    }

    /// Blocks briefly, and is `None` while the answer is awaited. With none in time, the caller counts as present.
    fn has_left(&mut self) -> Option<bool> {
        if let Some(is_present) = self.is_present.take() {
            let (sender, answer) = mpsc::channel();
            let task = self.runtime.spawn(async move { sender.send(is_present.await) });
            self.asked = Some((answer, task.abort_handle(), std::time::Instant::now()));
        }
        let (answer, _, since) = self.asked.as_ref()?;
        match answer.recv_timeout(CALLER_CHECK_POLL) {
            Err(mpsc::RecvTimeoutError::Timeout) if since.elapsed() < CALLER_CHECK_LIMIT => None,
            answer => Some(answer == Ok(false)),
        }
    }
}

impl Drop for CallerCheck {
    fn drop(&mut self) {
        if let Some((_, task, _)) = &self.asked {
            task.abort();
        }
    }
}

impl Job {
    pub fn new(
        serial: u64,
        request: Request,
        outbox: Arc<Outbox>,
        session: Option<SessionHold>,
        room: Reservation,
        caller_check: Option<CallerCheck>,
    ) -> Self {
        Self {
            serial,
            model: request.model,
            task: request.task,
            session,
            stream: request.stream,
            streams_details: request.streams_details,
            received: Instant::now(),
            cancel: Arc::new(CancelToken::new(request.priority)),
            outbox,
            post: Mutex::default(),
            caller_check: Mutex::new(caller_check),
            _room: room,
        }
    }

    pub fn priority(&self) -> i64 {
        self.cancel.priority()
    }

    pub fn post(&self, model_queue: &Arc<ModelQueue>, defaults: &Defaults) {
        *lock(&self.post) = (Arc::downgrade(model_queue), defaults.clone());
    }

    pub fn defaults(&self) -> Defaults {
        lock(&self.post).1.clone()
    }

    /// A job that is running is ended by its worker, which has the text so far.
    pub fn cancel(self: &Arc<Self>) {
        self.cancel.cancel();
        if let Some(model_queue) = self.dequeue() {
            self.outbox.finish(Ok(reply::cancelled_unstarted(&model_queue.name, &self.task)));
        }
    }

    pub fn expire(self: &Arc<Self>) {
        self.dequeue();
        self.abort(refusal::timeout());
    }

    /// Returns the model queue in which it was waiting, if it was.
    fn dequeue(self: &Arc<Self>) -> Option<Arc<ModelQueue>> {
        let model_queue = lock(&self.post).0.upgrade();
        model_queue.filter(|model_queue| model_queue.dequeue(self))
    }

    /// Cancels the job if its caller has left. Returns false while that is not yet known.
    pub fn check_caller(&self) -> bool {
        let mut check = lock(&self.caller_check);
        match check.as_mut().filter(|_| !self.cancel.is_cancelled()).map(CallerCheck::has_left) {
            Some(None) => return false,
            Some(Some(true)) => self.cancel.cancel(),
            Some(Some(false)) | None => {}
        }
        *check = None;
        true
    }

    /// Called by the worker just before it starts on the job. Returns its outcome, if it is no longer worth running.
    pub fn outcome_if_moot(&self, model: &str) -> Option<Result<Reply, Error>> {
        if self.outbox.deadline.is_some_and(Deadline::has_passed) {
            return Some(Err(refusal::timeout()));
        }
        self.cancel.is_cancelled().then(|| Ok(reply::cancelled_unstarted(model, &self.task)))
    }

    /// Ends the request now, and leaves a worker to notice in its own time.
    pub fn abort(&self, error: Error) {
        // In the other order, the worker could answer `cancelled` first.
        self.outbox.finish(Err(error));
        self.cancel.cancel();
    }
}

/// However a job is lost, its caller hears of it. That is why there is always a `Done`.
impl Drop for Job {
    fn drop(&mut self) {
        self.outbox.finish(Err(refusal::internal()));
    }
}

/// Fills in what the request left out from the model's configuration. A raw prompt gets only the sampling.
pub fn with_defaults(mut prompt: Prompt, defaults: &Defaults) -> Prompt {
    if prompt.options.raw {
        prompt.options.think.get_or_insert(false);
    } else if let Some(system) = &defaults.system
        && !prompt.messages.iter().any(|message| message.role == Role::System)
    {
        prompt.messages.insert(0, Message::new(Role::System, system));
    }
    let is_wordless =
        |it: &&mut Message| it.role == Role::User && !it.images.is_empty() && it.content.trim().is_empty();
    for message in prompt.messages.iter_mut().filter(is_wordless) {
        message.content += defaults.image_prompt.as_deref().unwrap_or(DEFAULT_IMAGE_PROMPT);
    }
    if prompt.schema.is_none() && !prompt.options.no_schema && !prompt.options.raw {
        prompt.schema.clone_from(&defaults.schema);
    }
    prompt.options = prompt.options.or(&defaults.options);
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
