//! How a caller's request for a reload reaches the daemon's main loop, and the outcome comes back.

use tokio::sync::{mpsc, oneshot};

use crate::api::{Error, ErrorKind};

/// Callers that wait while a reload runs. The next reload answers them all.
const MAX_WAITING: usize = 64;

#[derive(Clone)]
pub struct Reloader(mpsc::Sender<Caller>);

pub type Caller = oneshot::Sender<Result<(), Error>>;

impl Reloader {
    pub fn new() -> (Self, mpsc::Receiver<Caller>) {
        let (sender, callers) = mpsc::channel(MAX_WAITING);
        (Self(sender), callers)
    }

    /// The reload goes on even if this future is dropped.
    pub async fn reload(&self) -> Result<(), Error> {
        let (caller, outcome) = oneshot::channel();
        if let Err(mpsc::error::TrySendError::Full(_)) = self.0.try_send(caller) {
            return Err(Error::new(ErrorKind::Busy, "Too many callers are waiting for a reload; try again shortly."));
        }
        outcome.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, "The service is shutting down.")))
    }
}
