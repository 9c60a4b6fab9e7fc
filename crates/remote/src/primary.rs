//! A model on a server as the primary of a failover: carries each relay's queries there, and tells whose fault it is when
//! one goes wrong.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use hyper::StatusCode;
use promptd_engine::failover::{Attempt, Primary, Setback};
use promptd_engine::relay::{Ending, Piece, Query, Relay, Stop};
use promptd_engine::{Chunk, Error, ErrorKind, Progress, Sequence, Stage, Work};
use promptd_util::CancelToken;
use tokio::sync::mpsc::{self, error::TryRecvError};
use tokio::task::AbortHandle;

use crate::fault::{Fault, Refusal};
use crate::probe::Link;
use crate::supervisor::Supervisor;
use crate::{DEVICE, Listener, Settings, exchange, request};

/// The longest that a step waits for the server. New requests, cancellations and the fallback wait as long.
const STEP_LIMIT: Duration = Duration::from_millis(2);
/// Past this many unread pieces, the server has to wait.
const MAX_UNREAD: usize = 8;

pub struct RemoteModel {
    name: String,
    supervisor: Supervisor,
    /// Rung whenever an exchange has news.
    bell: (SyncSender<()>, Receiver<()>),
}

struct RemoteSequence {
    cancel: Arc<CancelToken>,
    relay: Relay,
    exchange: Option<Exchange>,
}

/// Dropping it closes the connection.
struct Exchange {
    link: Arc<Link>,
    news: mpsc::Receiver<News>,
    task: AbortHandle,
    /// How many alternatives each log-probability was to have.
    alternatives: usize,
    has_begun: bool,
}

enum News {
    Piece(Piece),
    End(Result<Ending, Fault>),
}

impl From<Piece> for News {
    fn from(piece: Piece) -> Self {
        Self::Piece(piece)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl RemoteModel {
    /// With `wait`, which can cancel that, it returns once the first probe has ended. `listener` hears of that end and of
    /// every later change.
    pub fn start(name: &str, settings: Settings, listener: Listener, wait: Option<&CancelToken>) -> io::Result<Self> {
        let supervisor = Supervisor::start(settings, listener, wait)?;
        Ok(Self { name: name.to_owned(), supervisor, bell: sync_channel(1) })
    }

    /// Takes what has come, and sends what follows from it. Returns whether anything happened.
    fn advance(&self, sequence: &mut RemoteSequence) -> bool {
        let RemoteSequence { cancel, relay, exchange } = sequence;
        let mut has_advanced = false;
        // So many at most, or a server that floods would keep the others from their turn.
        for _ in 0..=MAX_UNREAD {
            if relay.attempt().is_some() {
                break;
            } else if cancel.is_cancelled() {
                // Callers with short deadlines would never wait long enough to find a server frozen.
                if exchange.as_ref().is_some_and(|exchange| !exchange.has_begun) {
                    self.supervisor.shared.doubt();
                }
                relay.end(Ending::of(Stop::Cancelled));
            } else if let Some(query) = relay.take_query() {
                *exchange = self.send(&query).map_err(|(setback, error)| relay.lose(setback, error)).ok();
            } else if !exchange.as_mut().is_some_and(|exchange| self.receive(exchange, relay)) {
                break;
            }
            has_advanced = true;
        }
        if let Some(attempt) = relay.attempt() {
            *exchange = None;
            if matches!(attempt, Attempt::Lost { setback: Setback::Corrupt, .. }) {
                self.supervisor.shared.doubt();
            }
        }
        has_advanced
    }

    fn send(&self, query: &Query) -> Result<Exchange, (Setback, Error)> {
        let shared = &self.supervisor.shared;
        let link = shared.link().map_err(|reason| (Setback::Clean, Error::out_of_service(&self.name, &reason)))?;
        let call = request::call(query, &link.dialect).map_err(|error| (Setback::Declined, error))?;
        let (sender, news) = mpsc::channel(MAX_UNREAD);
        let bell = self.bell.0.clone();
        let silence = shared.silence();
        let own = link.clone();
        let task = self.supervisor.runtime.spawn(async move {
            // A bell that is full has been rung already.
            let ring = || bell.try_send(()).unwrap_or_default();
            let ending = exchange::run(&own.client, call, silence, &sender, ring).await;
            let _ = sender.send(News::End(ending)).await;
            ring();
        });
        let alternatives = query.options.top_logprobs.unwrap_or(0);
        Ok(Exchange { link, news, task: task.abort_handle(), alternatives, has_begun: false })
    }

    /// Returns whether there was news.
    fn receive(&self, exchange: &mut Exchange, relay: &mut Relay) -> bool {
        match exchange.news.try_recv() {
            Err(TryRecvError::Empty) => return false,
            Err(TryRecvError::Disconnected) => relay.lose(Setback::Clean, Error::fault()),
            Ok(News::Piece(mut piece)) => {
                exchange.has_begun = true;
                for alternatives in piece.logprobs.iter_mut().flat_map(|token| &mut token.top_logprobs) {
                    alternatives.truncate(exchange.alternatives);
                }
                relay.push(piece);
            }
            Ok(News::End(Ok(ending))) if exchange.link.has_cut_prompt(&ending) => {
                let context = exchange.link.context.unwrap_or_default();
                let message = format!("The prompt leaves no room for a reply in the server's context of {context}.");
                relay.overflow(Error::new(ErrorKind::ContextOverflow, message));
            }
            Ok(News::End(Ok(ending))) => relay.end(ending),
            Ok(News::End(Err(fault))) => self.blame(fault, &exchange.link, relay),
        }
        true
    }

    fn blame(&self, fault: Fault, link: &Arc<Link>, relay: &mut Relay) {
        let shared = &self.supervisor.shared;
        let error = |kind| Error::new(kind, format!("The server {fault}."));
        match &fault {
            Fault::Down(_) => {
                relay.lose(Setback::Clean, Error::out_of_service(&self.name, &shared.settings.blame(&fault)));
                shared.lose(link, fault);
            }
            Fault::Garbled(_) => relay.lose(Setback::Corrupt, error(ErrorKind::Incomplete)),
            Fault::Refused(Refusal { is_overflow: true, .. }) => relay.overflow(error(ErrorKind::ContextOverflow)),
            Fault::Refused(Refusal { status, .. }) => match status.and_then(kind_of) {
                Some(kind) => relay.lose(Setback::Declined, error(kind)),
                None => {
                    relay.lose(Setback::Clean, error(ErrorKind::Unavailable));
                    shared.doubt();
                }
            },
        }
    }
}

/// For a status that says nothing against the server.
fn kind_of(status: StatusCode) -> Option<ErrorKind> {
    match status {
        StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => Some(ErrorKind::BadRequest),
        StatusCode::PAYLOAD_TOO_LARGE => Some(ErrorKind::TooLarge),
        StatusCode::TOO_MANY_REQUESTS => Some(ErrorKind::Busy),
        StatusCode::NOT_IMPLEMENTED => Some(ErrorKind::Unsupported),
        _ => None,
    }
}

impl Link {
    /// Ollama cuts a prompt down to its context, and says nothing.
    fn has_cut_prompt(&self, ending: &Ending) -> bool {
        self.dialect.is_ollama
            && self.context.zip(ending.prompt_tokens).is_some_and(|(context, read)| read + 1 >= context)
    }
}

impl Sequence for RemoteSequence {
    fn is_finished(&self) -> bool {
        self.relay.attempt().is_some()
    }

    fn next_chunk(&mut self) -> Option<Chunk> {
        self.relay.next_chunk()
    }

    fn progress(&self) -> Progress {
        Stage::Remote.into()
    }
}

impl Primary for RemoteModel {
    fn start(&mut self, work: Work) -> Box<dyn Sequence> {
        let cancel = work.cancel.clone();
        let mut sequence = RemoteSequence { cancel, relay: Relay::start(work, DEVICE.into()), exchange: None };
        self.advance(&mut sequence);
        Box::new(sequence)
    }

    /// The server does its own batching, so even a sequence that is preempted goes on.
    fn step(&mut self, sequences: &mut [&mut dyn Sequence]) {
        let mut advance_all =
            || sequences.iter_mut().fold(false, |any, sequence| self.advance(sequence.downcast_mut()) | any);
        if !advance_all() && self.bell.1.recv_timeout(STEP_LIMIT).is_ok() {
            advance_all();
        }
    }

    fn max_parallel(&self) -> usize {
        usize::MAX
    }

    fn finish(&mut self, sequence: Box<dyn Sequence>) -> Attempt {
        sequence.downcast::<RemoteSequence>().relay.into_attempt()
    }

    fn reset(&mut self) {}

    fn refused_path(&self) -> Option<PathBuf> {
        None
    }
}
