//! A model whose fallback is another model of the daemon hands its requests to that one's queue.
//!
//! So the fallback runs once, on whatever device it has, and its own callers keep their places.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use promptd_engine::{Engine, Finished, Progress, Sequence, Stage, Timing, Work};
use promptd_model::DeviceUsage;
use promptd_util::CancelToken;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use super::activity::Origin;
use super::routing::Need;
use super::{Scheduler, Shared, Ticket, lock, refusal};
use crate::api::{Chunk, Error, Event, ModelKind, ModelState, Reply, Request, Status};
use crate::config::{Defaults, Device};
use crate::loader::{Health, Siblings, has_vision};

/// How long a step sleeps if the other model has sent nothing.
const STEP_PAUSE: Duration = Duration::from_millis(2);

/// Models begin to load before their scheduler is whole.
#[derive(Default)]
pub struct Handovers(OnceLock<(Weak<Shared>, Handle)>);

struct Handover {
    scheduler: Weak<Shared>,
    runtime: Handle,
    model: String,
    sibling: String,
    /// Reports the sibling's health.
    watcher: Option<AbortHandle>,
}

struct HandedSequence {
    cancel: Arc<CancelToken>,
    /// Dropping it cancels the sibling's request.
    wanted: Option<oneshot::Sender<()>>,
    events: Receiver<Event>,
    started: Instant,
    chunks: VecDeque<Chunk>,
    outcome: Option<Result<Reply, Error>>,
}

impl Handovers {
    pub fn serve(&self, scheduler: &Scheduler) {
        self.0.get_or_init(|| (Arc::downgrade(&scheduler.0), scheduler.0.runtime.clone()));
    }
}

impl Siblings for Handovers {
    fn engage(&self, model: &str, sibling: &str, listener: Box<dyn Fn(Health) + Send>) -> Box<dyn Engine> {
        let (scheduler, runtime) = self.0.wait().clone();
        let watcher = scheduler.upgrade().map(|shared| {
            let mut status = shared.signals.status.subscribe();
            let name = sibling.to_owned();
            let first = health(&status.borrow_and_update(), &name);
            listener(first);
            let watch = async move {
                while status.changed().await.is_ok() {
                    // The listener changes the status, which must not be borrowed then.
                    let new = health(&status.borrow_and_update(), &name);
                    listener(new);
                }
            };
            runtime.spawn(watch).abort_handle()
        });
        Box::new(Handover { scheduler, runtime, model: model.into(), sibling: sibling.into(), watcher })
    }
}

fn health(status: &Status, name: &str) -> Health {
    match status.models.iter().find(|model| model.name == name) {
        Some(model) if model.kind != ModelKind::Chat => Health::Down(format!("{name} is {}", model.kind.noun())),
        Some(model) if model.can_answer() => {
            Health::Serving { device: model.device.clone(), context: model.context, remark: String::new() }
        }
        Some(model) if model.state == ModelState::Failed => Health::Down(model.reason.clone()),
        _ => Health::Loading(String::new()),
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        if let Some(watcher) = &self.watcher {
            watcher.abort();
        }
    }
}

impl Engine for Handover {
    fn start(&mut self, work: Work) -> Box<dyn Sequence> {
        let request = Request {
            model: Some(self.sibling.clone()),
            stream: work.is_streamed,
            streams_details: true,
            priority: work.cancel.priority(),
            ..Request::new((*work.task).clone())
        };
        let (sender, events) = mpsc::channel();
        let (wanted, unwanted) = oneshot::channel();
        let scheduler = self.scheduler.clone();
        let model = self.model.clone();
        // On the thread of reloads, so that none is half done.
        self.runtime.spawn(async move {
            if let Some(ticket) =
                scheduler.upgrade().map(|shared| Scheduler(shared, Origin::Handover).hand_over(&model, request))
            {
                forward(ticket, &sender, unwanted).await;
            }
        });
        let started = Instant::now();
        let chunks = VecDeque::new();
        Box::new(HandedSequence { cancel: work.cancel, wanted: Some(wanted), events, started, chunks, outcome: None })
    }

    fn step(&mut self, sequences: &mut [&mut dyn Sequence]) {
        let advance = |any, sequence: &mut &mut dyn Sequence| sequence.downcast_mut::<HandedSequence>().advance() | any;
        if !sequences.is_empty() && !sequences.iter_mut().fold(false, advance) {
            std::thread::sleep(STEP_PAUSE);
        }
    }

    fn finish(&mut self, sequence: Box<dyn Sequence>) -> Result<Finished, Error> {
        let HandedSequence { started, outcome, .. } = sequence.downcast();
        let reply = outcome.expect("a sequence is finished only after its end")?;
        let npu = Some(reply.device).filter(|device| *device != Device::Cpu.to_string()).map(Arc::from);
        let first_token = Some(started + Duration::from_millis(reply.ttft_ms));
        let timing = Timing { first_token, tokens_per_second: reply.tokens_per_second };
        Ok(Finished { output: reply.output, usage: DeviceUsage { npu, fallback: true }, timing })
    }

    fn reset(&mut self) {}

    fn takes_images(&self) -> bool {
        self.scheduler
            .upgrade()
            .is_some_and(|shared| shared.current().config.model(&self.sibling).is_some_and(has_vision))
    }
}

async fn forward(mut ticket: Ticket, events: &Sender<Event>, unwanted: oneshot::Receiver<()>) {
    let canceller = ticket.canceller();
    let cancel = async {
        let _ = unwanted.await;
        canceller.cancel();
    };
    tokio::join!(cancel, async { while ticket.next().await.is_some_and(|event| events.send(event).is_ok()) {} });
}

impl HandedSequence {
    /// Returns whether there was news.
    fn advance(&mut self) -> bool {
        self.wanted.take_if(|_| self.cancel.is_cancelled());
        let before = self.chunks.len();
        while self.outcome.is_none() {
            match self.events.try_recv() {
                Ok(Event::Chunk { chunk, .. }) => self.chunks.push_back(chunk),
                Ok(Event::Audio { .. }) => {}
                Ok(Event::Done(outcome)) => self.outcome = Some(outcome),
                Err(TryRecvError::Disconnected) => self.outcome = Some(Err(refusal::stopping())),
                Err(TryRecvError::Empty) => return self.chunks.len() > before,
            }
        }
        true
    }
}

impl Sequence for HandedSequence {
    fn is_finished(&self) -> bool {
        self.outcome.is_some()
    }

    fn next_chunk(&mut self) -> Option<Chunk> {
        self.chunks.pop_front()
    }

    fn progress(&self) -> Progress {
        Stage::Handover.into()
    }
}

impl Scheduler {
    /// For a request that has had the defaults of `model`, and gets no others.
    ///
    /// A reload waits for a model that it replaces, which must therefore use the sibling that it came with.
    fn hand_over(&self, model: &str, request: Request) -> Ticket {
        let leaving = lock(&self.0.leaving).clone();
        let leaving = leaving.filter(|set| set.model_queues.iter().any(|it| it.name == model && it.is_draining()));
        let model_set = leaving.unwrap_or_else(|| self.0.current());
        let sibling = request.model.as_deref().unwrap_or_default();
        let outbox = Arc::new(self.outbox(&request, sibling).counted(&self.0.metrics, sibling));
        let admitted = model_set.route(request.model.as_deref(), Need::default()).and_then(|index| {
            let (job, ticket) = self.admit(request, outbox.clone(), None)?;
            job.post(&model_set.model_queues[index], &Defaults::default());
            model_set.model_queues[index].submit(job);
            Ok(ticket)
        });
        admitted.unwrap_or_else(|error| Ticket::refused(outbox, error))
    }
}
