//! Keeps track of each request for those who watch, and logs its end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use promptd_engine::{Progress, Stage};
use tokio::time::Instant;
use tracing::info;

use super::lock;
use crate::api::{EndedRequest, Error, Label, ModelKind, OpenRequest, Reply, summarise};

/// How many ended requests are kept.
const RECENT: usize = 60;

/// Where the requests of one handle on the scheduler come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Transport(&'static str),
    /// They are stages of the request with this number, which alone is logged.
    StageOf(&'static str, u64),
    /// Another model's, which logs them.
    Handover,
}

#[derive(Default)]
pub struct Activity(Mutex<State>);

#[derive(Default)]
struct State {
    last_key: u64,
    last_number: u64,
    open: BTreeMap<u64, Open>,
    recent: VecDeque<EndedRequest>,
}

struct Open {
    label: Label,
    origin: Origin,
    received: Instant,
    progress: Progress,
    /// When this stage was first seen, and how far it was then.
    first_seen: (Instant, usize),
    tokens_per_second: Option<f64>,
}

/// A request's place in the list. Dropping it before its end counts as a cancellation.
pub struct Entry {
    activity: Arc<Activity>,
    key: u64,
    /// For its stages.
    pub stages: Origin,
}

impl Activity {
    pub fn open(self: &Arc<Self>, origin: Origin, kind: ModelKind, model: &str, priority: i64) -> Entry {
        let mut state = lock(&self.0);
        state.last_key += 1;
        state.last_number += u64::from(!matches!(origin, Origin::StageOf(..)));
        let (transport, number) = match origin {
            Origin::Transport(transport) => (transport, state.last_number),
            Origin::StageOf(transport, number) => (transport, number),
            Origin::Handover => ("fallback", state.last_number),
        };
        let label = Label { number, transport: transport.into(), kind, model: model.into(), priority };
        let (key, now) = (state.last_key, Instant::now());
        let progress = Progress::default();
        state.open.insert(
            key,
            Open { label, origin, received: now, progress, first_seen: (now, 0), tokens_per_second: None },
        );
        Entry { activity: self.clone(), key, stages: Origin::StageOf(transport, number) }
    }

    /// Those that run come first. A request that has stages under way is shown as those.
    pub fn open_requests(&self) -> Vec<OpenRequest> {
        let state = lock(&self.0);
        let staged =
            HashSet::<u64>::from_iter(state.open.values().filter(|it| it.is_stage()).map(|it| it.label.number));
        let shown = state.open.values().filter(|open| open.is_stage() || !staged.contains(&open.label.number));
        let mut shown = Vec::from_iter(shown.map(Open::shown));
        shown.sort_by_key(|it| (it.stage == Stage::Waiting, Reverse(it.label.priority), it.label.number));
        shown
    }

    /// The oldest first.
    pub fn recent(&self) -> Vec<EndedRequest> {
        lock(&self.0).recent.iter().cloned().collect()
    }
}

impl Open {
    fn is_stage(&self) -> bool {
        matches!(self.origin, Origin::StageOf(..))
    }

    fn advance(&mut self, progress: Progress) {
        if progress.stage != self.progress.stage || progress.done < self.progress.done {
            (self.first_seen, self.tokens_per_second) = ((Instant::now(), progress.done), None);
        } else if progress.done > self.progress.done {
            let (since, before) = self.first_seen;
            let speed = (progress.done - before) as f64 / since.elapsed().as_secs_f64();
            self.tokens_per_second = speed.is_finite().then_some((speed * 100.0).round() / 100.0);
        }
        self.progress = progress;
    }

    fn shown(&self) -> OpenRequest {
        let Self { progress: Progress { stage, done, total }, tokens_per_second, .. } = *self;
        let age_ms = self.received.elapsed().as_millis() as u64;
        OpenRequest { label: self.label.clone(), age_ms, stage, done, total, tokens_per_second }
    }

    fn ended(self, outcome: Option<Result<&Reply, &Error>>) -> EndedRequest {
        let (name, completion) = outcome.map_or(("cancelled".into(), None), summarise);
        let duration_ms = self.received.elapsed().as_millis() as u64;
        let mut ended = EndedRequest { label: self.label, outcome: name, duration_ms, ..EndedRequest::default() };
        if let Some(Ok(reply)) = outcome {
            ended.label.model.clone_from(&reply.model);
            ended.device.clone_from(&reply.device);
            ended.prompt_tokens = reply.output.prompt_tokens().unwrap_or(0);
            (ended.fallback, ended.ttft_ms, ended.tokens_per_second) =
                (reply.fallback, reply.ttft_ms, reply.tokens_per_second);
        }
        if let Some(made) = completion {
            (ended.prompt_tokens, ended.cached_tokens) = (made.prompt_tokens, made.cached_tokens);
            ended.completion_tokens = made.completion_tokens;
        }
        ended
    }
}

impl Entry {
    pub fn advance(&self, progress: Progress) {
        if let Some(open) = lock(&self.activity.0).open.get_mut(&self.key) {
            open.advance(progress);
        }
    }

    /// For a request whose model was not known when it arrived.
    pub fn assign(&self, kind: ModelKind, model: &str) {
        if let Some(Open { label, .. }) = lock(&self.activity.0).open.get_mut(&self.key) {
            (label.kind, label.model) = (kind, model.into());
        }
    }

    /// Only the first call counts.
    pub fn close(&self, outcome: Option<Result<&Reply, &Error>>) {
        let mut state = lock(&self.activity.0);
        let Some(open) = state.open.remove(&self.key).filter(|it| matches!(it.origin, Origin::Transport(_))) else {
            return;
        };
        let ended = open.ended(outcome);
        if state.recent.len() == RECENT {
            state.recent.pop_front();
        }
        state.recent.push_back(ended.clone());
        drop(state);
        info!("{ended}");
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.close(None);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const MQTT: Origin = Origin::Transport("mqtt");

    #[tokio::test(start_paused = true)]
    async fn a_speed_is_that_of_the_stage_alone() {
        let activity = Arc::new(Activity::default());
        let entry = activity.open(MQTT, ModelKind::Chat, "chat", 0);
        for (stage, done, expected) in [
            (Stage::Prefill, 100, None),
            (Stage::Prefill, 100, None),
            (Stage::Prefill, 356, Some(128.0)),
            (Stage::Prefill, 356, Some(128.0)),
            (Stage::Paused, 356, None),
            (Stage::Decode, 1, None),
            (Stage::Decode, 8, Some(7.0)),
            (Stage::Decode, 2, None),
        ] {
            tokio::time::advance(Duration::from_secs(1)).await;
            entry.advance(Progress { stage, done, total: None });
            assert_eq!(activity.open_requests()[0].tokens_per_second, expected, "{stage} at {done}");
        }
    }

    #[test]
    fn stages_stand_for_their_request_and_only_that_is_kept() {
        let activity = Arc::new(Activity::default());
        let shown = || Vec::from_iter(activity.open_requests().into_iter().map(|it| (it.label.number, it.label.model)));
        let whole = activity.open(MQTT, ModelKind::Chat, "chat", 0);
        let stage = activity.open(whole.stages, ModelKind::Transcription, "ears", 0);
        let urgent = activity.open(MQTT, ModelKind::Chat, "chat", 1);
        assert_eq!(shown(), [(2, "chat".into()), (1, "ears".into())]);
        stage.advance(Stage::Transcribe.into());
        assert_eq!(shown()[0].0, 1);
        drop((stage, urgent));
        assert_eq!(shown(), [(1, "chat".into())]);
        whole.close(Some(Err(&Error::fault())));
        drop(whole);
        assert_eq!(Vec::from_iter(activity.recent().into_iter().map(|it| it.outcome)), ["cancelled", "internal"]);

        (0..2 * RECENT).for_each(|_| drop(activity.open(MQTT, ModelKind::Chat, "chat", 0)));
        assert_eq!(activity.recent().len(), RECENT);
    }
}
