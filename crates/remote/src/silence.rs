//! How long a server may send no token.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use promptd_util::lock;
use tokio::time::{Instant, sleep_until};

use crate::fault::Fault;

/// When any of a server's replies last brought a piece.
pub type LastPiece = Arc<Mutex<Instant>>;

/// Watches one reply.
pub struct Silence {
    limit: Duration,
    due: Instant,
    last_piece: LastPiece,
    has_begun: bool,
}

impl Silence {
    pub fn new(limit: Duration, last_piece: &LastPiece) -> Self {
        Self { limit, due: Instant::now() + limit, last_piece: last_piece.clone(), has_begun: false }
    }

    /// The reply has brought a piece.
    pub fn restart(&mut self) {
        let now = Instant::now();
        self.due = now + self.limit;
        self.has_begun = true;
        *lock(&self.last_piece) = now;
    }

    pub fn shorten(&mut self, limit: Duration) {
        self.due = self.due.min(Instant::now() + limit);
        self.has_begun = true;
    }

    /// A reply that has not begun may be in the server's queue, so it waits for as long as others advance.
    pub async fn exceeded(&self) -> Fault {
        let due = || if self.has_begun { self.due } else { self.due.max(*lock(&self.last_piece) + self.limit) };
        while Instant::now() < due() {
            sleep_until(due()).await;
        }
        Fault::Down(format!("has sent no token for {} s", self.limit.as_secs()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_reply_that_has_not_begun_is_excused_by_the_others() {
        let start = Instant::now();
        let last_piece = Arc::new(Mutex::new(start));
        let [queued, mut stalled, mut flowing] = [(); 3].map(|()| Silence::new(Duration::from_secs(10), &last_piece));
        stalled.restart();
        let seconds = async |silence: &Silence| {
            silence.exceeded().await;
            start.elapsed().as_secs()
        };
        let flow = async {
            for _ in 0..5 {
                tokio::time::sleep(Duration::from_secs(6)).await;
                flowing.restart();
            }
        };
        assert_eq!(tokio::join!(seconds(&queued), seconds(&stalled), flow), (40, 10, ()));
    }
}
