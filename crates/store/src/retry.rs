//! When a request that failed is made again.

use std::thread;
use std::time::Duration;

use promptd_util::progress::Progress;
use ureq::http::{HeaderMap, StatusCode, header};

use super::hub::HubError;

/// Exponential back-off between attempts that get nowhere.
const BACK_OFF_MS: [u64; 3] = [250, 1000, 4000];
/// Of those whose time the server names.
const MAX_NAMED_WAITS: usize = 5;
/// Twice the window of the hub's rate limits.
const MAX_NAMED_SECONDS: u64 = 600;

/// Counts the failures in a row of one request.
#[derive(Default)]
pub(super) struct Retries {
    back_offs: usize,
    named_waits: usize,
}

impl Retries {
    /// Pauses before another attempt, or gives `error` back if another would not help.
    pub fn wait(&mut self, error: HubError, progress: &mut dyn Progress) -> Result<(), HubError> {
        let Some(delay) = self.delay(&error) else { return Err(error) };
        progress.note(&match error {
            HubError::Interrupted(cause) => format!("{cause}; trying again"),
            HubError::Later { .. } => format!("{error}; waiting"),
            _ => format!("{error}; trying again"),
        });
        thread::sleep(delay);
        Ok(())
    }

    pub fn delay(&mut self, error: &HubError) -> Option<Duration> {
        match error {
            HubError::Later { seconds, .. } => {
                self.named_waits += 1;
                // The server has rounded its time to whole seconds.
                let is_bearable = self.named_waits <= MAX_NAMED_WAITS && *seconds <= MAX_NAMED_SECONDS;
                is_bearable.then(|| Duration::from_secs(seconds + 1))
            }
            HubError::Status { status, .. } if !is_transient(*status) => None,
            HubError::Status { .. } | HubError::Interrupted(_) | HubError::Connection { .. } => {
                self.back_offs += 1;
                BACK_OFF_MS.get(self.back_offs - 1).copied().map(Duration::from_millis)
            }
            _ => None,
        }
    }
}

/// The seconds that a response asks us to wait, in `RateLimit: "api";r=0;t=55` or in `Retry-After`. A date there is not
/// read, since a board's clock can be far off.
pub(super) fn named_wait(status: StatusCode, headers: &HeaderMap) -> Option<u64> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let rate_limit = |key: &str| {
        let mut parameters = text("ratelimit")?.split([';', ',']).filter_map(|parameter| parameter.split_once('='));
        parameters.find(|(name, _)| name.trim() == key)?.1.trim().parse().ok()
    };
    let reset = rate_limit("t").filter(|_| status == StatusCode::TOO_MANY_REQUESTS && rate_limit("r") == Some(0));
    reset.or_else(|| text(header::RETRY_AFTER.as_str())?.trim().parse().ok()).filter(|_| is_transient(status))
}

fn is_transient(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500..)
}
