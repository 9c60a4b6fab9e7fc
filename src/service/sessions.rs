//! Conversations that the daemon keeps for callers who send only their next prompt.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::job::Job;
use super::lock;
use crate::api::{Error, FinishReason, Message, Prompt, Reply, Role};

pub const IDLE_LIMIT: Duration = Duration::from_secs(300);
/// Past either of these, the conversation that has been idle longest is forgotten.
pub const MAX_SESSIONS: usize = 1024;
const MAX_TOTAL_BYTES: usize = 32 << 20;
/// Past this, a conversation's oldest turns go.
const MAX_SESSION_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, Session>>);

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
    /// The job's prompt, after the conversation that it goes on with. That is looked up only when the job runs, so
    /// turns that were queued together follow each other.
    pub fn recall(&self, job: &Job) -> Prompt {
        let mut prompt = job.prompt.clone();
        let Some(name) = &job.session else { return prompt };
        let mut sessions = lock(&self.0);
        // Time spent in the queue is not the caller's idleness.
        sessions.retain(|_, session| job.received < session.last_used + IDLE_LIMIT);
        if let Some(session) = sessions.get_mut(name) {
            session.last_used = Instant::now();
            let (system, question) = parts(&job.prompt);
            let all = system.or(session.system.as_ref()).into_iter().chain(session.turns.iter().flatten());
            prompt.messages = all.chain(question).cloned().collect();
        }
        prompt
    }

    /// Ends the job. Its turn is kept only if it succeeded, and the caller is told so.
    pub fn conclude(&self, job: &Job, outcome: Result<Reply, Error>) {
        let is_whole = |reply: &Reply| {
            !matches!(reply.completion.finish_reason, FinishReason::Cancelled | FinishReason::Repetition)
        };
        let (name, mut reply, (system, question)) = match (&job.session, outcome, parts(&job.prompt)) {
            (Some(name), Ok(reply), (system, Some(question))) if is_whole(&reply) => (name, reply, (system, question)),
            (_, outcome, _) => {
                job.outbox.finish(outcome);
                return;
            }
        };
        let mut sessions = lock(&self.0);
        let (count, kept) = sessions.get(name).map_or((0, 0), |session| (session.count, session.turns.len()));
        let dropped = reply.completion.dropped_turns.unwrap_or(0);
        reply.completion.dropped_turns = Some(count - kept + dropped).filter(|&turns| turns > 0);
        reply.turn = Some(count + 1);
        let tool_calls = reply.completion.tool_calls.clone();
        let answer = Message { tool_calls, ..Message::new(Role::Assistant, &reply.completion.text) };
        let now = Instant::now();
        if job.outbox.finish(Ok(reply)) {
            let session = sessions.entry(name.clone()).or_insert_with(Session::new);
            session.add(system, [question.clone(), answer], dropped);
            session.last_used = now;
            forget_idlest(&mut sessions);
        }
    }
}

impl Session {
    fn new() -> Self {
        Self { system: None, turns: VecDeque::new(), count: 0, bytes: 0, last_used: Instant::now() }
    }

    /// The `dropped` turns no longer fitted the model's context, and never will again.
    fn add(&mut self, system: Option<&Message>, turn: [Message; 2], dropped: usize) {
        self.system = system.cloned().or(self.system.take());
        self.turns.drain(..dropped.min(self.turns.len()));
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

fn forget_idlest(sessions: &mut HashMap<String, Session>) {
    while sessions.len() > MAX_SESSIONS || sessions.values().map(|one| one.bytes).sum::<usize>() > MAX_TOTAL_BYTES {
        let idlest = sessions.iter().min_by_key(|(_, session)| session.last_used).map(|(name, _)| name.clone());
        sessions.remove(&idlest.unwrap_or_default());
    }
}

/// A request in a session has a prompt, and perhaps a system text before it.
fn parts(prompt: &Prompt) -> (Option<&Message>, Option<&Message>) {
    (prompt.messages.first().filter(|first| first.role == Role::System), prompt.messages.last())
}
