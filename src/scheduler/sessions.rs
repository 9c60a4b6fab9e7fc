//! Conversations that the daemon keeps for callers who send only their next prompt.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::job::{Job, with_defaults};
use super::lock;
use crate::api::{Error, FinishReason, Message, Output, Prompt, Reply, Role, Task};

pub const IDLE_LIMIT: Duration = Duration::from_secs(300);
/// Past either of these, the conversation that has been idle longest is forgotten.
pub const MAX_SESSIONS: usize = 1024;
const MAX_TOTAL_BYTES: usize = 32 << 20;
/// Past this, a conversation's oldest turns go.
const MAX_SESSION_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Sessions(Mutex<State>);

#[derive(Default)]
struct State {
    sessions: HashMap<String, Session>,
    /// A session with turns that wait or run is not idle, and is never forgotten.
    pending: HashMap<String, Pending>,
}

#[derive(Default)]
struct Pending {
    /// The serial and the priority of each, in order of arrival.
    turns: Vec<(u64, i64)>,
    /// The serial of the one that runs.
    running: Option<u64>,
    has_images: bool,
}

/// Keeps a session alive for a turn that has been accepted. Once that has begun, no other can until this is dropped.
pub struct SessionHold {
    sessions: Arc<Sessions>,
    pub name: String,
    serial: u64,
}

struct Session {
    /// The last one that a request gave.
    system: Option<Message>,
    turns: VecDeque<[Message; 2]>,
    /// Those that were dropped too.
    count: usize,
    bytes: usize,
    last_used: Instant,
}

impl Sessions {
    pub fn hold(self: &Arc<Self>, name: &str, serial: u64, priority: i64, has_images: bool) -> SessionHold {
        let State { sessions, pending } = &mut *lock(&self.0);
        sessions.retain(|name, session| pending.contains_key(name) || session.last_used.elapsed() < IDLE_LIMIT);
        let pending = pending.entry(name.to_owned()).or_default();
        pending.turns.push((serial, priority));
        pending.has_images |= has_images;
        SessionHold { sessions: self.clone(), name: name.to_owned(), serial }
    }

    /// Whether a turn that came now would follow one with images.
    pub fn has_images(&self, name: &str) -> bool {
        let State { sessions, pending } = &*lock(&self.0);
        let pending = pending.get(name);
        let kept = sessions.get(name).filter(|session| pending.is_some() || session.last_used.elapsed() < IDLE_LIMIT);
        pending.is_some_and(|pending| pending.has_images)
            || kept.is_some_and(|session| session.turns.iter().flatten().any(|message| !message.images.is_empty()))
    }

    /// What the model is to do for the job, with its defaults, and with `seed` if it has none.
    pub fn task_of(&self, job: &Job, seed: Option<u64>) -> Task {
        match &job.task {
            Task::Chat(prompt) => {
                let mut prompt = with_defaults(self.recall(job, prompt), &job.defaults());
                prompt.options.seed = prompt.options.seed.or(seed);
                Task::Chat(prompt)
            }
            other => other.clone(),
        }
    }

    /// The job's `own` prompt, after the conversation that it goes on with. That is looked up only when the job runs,
    /// so turns that were queued together follow each other.
    fn recall(&self, job: &Job, own: &Prompt) -> Prompt {
        let mut prompt = own.clone();
        let Some(hold) = &job.session else { return prompt };
        if let Some(session) = lock(&self.0).sessions.get_mut(&hold.name) {
            session.last_used = Instant::now();
            let (system, question) = parts(own);
            let all = system.or(session.system.as_ref()).into_iter().chain(session.turns.iter().flatten());
            prompt.messages = all.chain(question).cloned().collect();
        }
        prompt
    }

    /// Ends the job. Its turn is kept only if it succeeded, and the caller is told so.
    pub fn conclude(&self, job: &Job, outcome: Result<Reply, Error>) {
        let Task::Chat(prompt) = &job.task else {
            job.outbox.finish(outcome);
            return;
        };
        let is_whole =
            |reply: &Reply| !matches!(reply.output.finish_reason(), FinishReason::Cancelled | FinishReason::Repetition);
        let (name, mut reply, (system, question)) = match (&job.session, outcome, parts(prompt)) {
            (Some(hold), Ok(reply), (system, Some(question))) if is_whole(&reply) => {
                (&hold.name, reply, (system, question))
            }
            (_, outcome, _) => {
                job.outbox.finish(outcome);
                return;
            }
        };
        let mut state = lock(&self.0);
        let (count, kept) = state.sessions.get(name).map_or((0, 0), |session| (session.count, session.turns.len()));
        let mut completion = reply.output.into_completion();
        let dropped = completion.dropped_turns.unwrap_or(0);
        completion.dropped_turns = Some(count - kept + dropped).filter(|&turns| turns > 0);
        reply.turn = Some(count + 1);
        let tool_calls = completion.tool_calls.clone();
        let answer = Message { tool_calls, ..Message::new(Role::Assistant, &completion.text) };
        reply.output = Output::Chat(completion);
        let now = Instant::now();
        if job.outbox.finish(Ok(reply)) {
            let session = state.sessions.entry(name.clone()).or_insert_with(Session::new);
            session.add(system, [question.clone(), answer]);
            session.last_used = now;
            state.forget_idlest();
        }
    }
}

impl SessionHold {
    /// Whether no turn that came earlier has at least its priority, whichever model that is for.
    pub fn is_next(&self) -> bool {
        self.with_pending(|pending| pending.is_next(self.serial))
    }

    pub fn may_begin(&self) -> bool {
        self.with_pending(|pending| pending.running.is_none() && pending.is_next(self.serial))
    }

    /// Returns false if another turn has just begun.
    pub fn begin(&self) -> bool {
        self.with_pending(|pending| *pending.running.get_or_insert(self.serial) == self.serial)
    }

    fn with_pending<T>(&self, work: impl FnOnce(&mut Pending) -> T) -> T {
        work(lock(&self.sessions.0).pending.get_mut(&self.name).expect("a hold keeps its session pending"))
    }
}

impl Drop for SessionHold {
    fn drop(&mut self) {
        let all = &mut lock(&self.sessions.0).pending;
        if let Some(pending) = all.get_mut(&self.name) {
            pending.turns.retain(|(serial, _)| *serial != self.serial);
            pending.running.take_if(|serial| *serial == self.serial);
            if pending.turns.is_empty() {
                all.remove(&self.name);
            }
        }
    }
}

impl Pending {
    fn is_next(&self, serial: u64) -> bool {
        let (earlier, rest) = self.turns.split_at(self.turns.partition_point(|(other, _)| *other < serial));
        rest.first().is_some_and(|(_, own)| earlier.iter().all(|(_, priority)| priority < own))
    }
}

impl State {
    fn forget_idlest(&mut self) {
        let Self { sessions, pending } = self;
        while sessions.len() > MAX_SESSIONS || sessions.values().map(|one| one.bytes).sum::<usize>() > MAX_TOTAL_BYTES {
            let idle = sessions.iter().filter(|(name, _)| !pending.contains_key(*name));
            let Some((idlest, _)) = idle.min_by_key(|(_, session)| session.last_used) else { return };
            sessions.remove(&idlest.clone());
        }
    }
}

impl Session {
    fn new() -> Self {
        Self { system: None, turns: VecDeque::new(), count: 0, bytes: 0, last_used: Instant::now() }
    }

    /// Turns that did not fit this time are kept: a shorter answer or a larger model may have room for them.
    fn add(&mut self, system: Option<&Message>, turn: [Message; 2]) {
        self.system = system.cloned().or(self.system.take());
        self.turns.push_back(turn);
        self.count += 1;
        self.bytes = self.system.iter().chain(self.turns.iter().flatten()).map(Message::bytes).sum();
        while self.bytes > MAX_SESSION_BYTES
            && let Some(oldest) = self.turns.pop_front()
        {
            self.bytes -= oldest.iter().map(Message::bytes).sum::<usize>();
        }
    }
}

/// A request in a session has a prompt, and perhaps a system text before it.
fn parts(prompt: &Prompt) -> (Option<&Message>, Option<&Message>) {
    (prompt.messages.first().filter(|first| first.role == Role::System), prompt.messages.last())
}
