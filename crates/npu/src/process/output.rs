//! Turns what a helper writes to stdout and stderr into log lines of bounded length and rate.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use promptd_util::lock;

/// Bytes kept of one line.
pub const MAX_LINE: usize = 400;

/// Lines logged in a minute. The rest are read and counted, so that the helper never blocks on its pipe.
const MAX_LINES_A_MINUTE: u64 = 50;

/// Lines remembered for error messages and reports.
pub const RECENT_LINES: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Output(Arc<(Mutex<Tail>, Condvar)>);

#[derive(Debug, Default)]
struct Tail {
    lines: VecDeque<String>,
    ended: bool,
}

impl Output {
    pub fn capture(pipe: PipeReader, device: String) -> io::Result<Self> {
        let output = Self::default();
        let reader = output.clone();
        thread::Builder::new().name("helper-output".into()).spawn(move || reader.drain(pipe, &device))?;
        Ok(output)
    }

    fn drain(&self, pipe: PipeReader, device: &str) {
        let mut pipe = BufReader::new(pipe);
        let mut quota = Quota { since: Instant::now(), lines: 0 };
        while let Ok(Some(line)) = next_line(&mut pipe) {
            if line.is_empty() {
                continue;
            }
            match quota.count(Instant::now()) {
                ..=MAX_LINES_A_MINUTE => tracing::info!("{device} wrote: {line}"),
                count if count == MAX_LINES_A_MINUTE + 1 => {
                    tracing::warn!("{device} writes too much: the rest of this minute's lines are dropped");
                }
                _ => {}
            }
            let mut tail = self.tail();
            if tail.lines.len() == RECENT_LINES {
                tail.lines.pop_front();
            }
            tail.lines.push_back(line);
        }
        self.tail().ended = true;
        self.0.1.notify_all();
    }

    pub fn recent(&self) -> Vec<String> {
        self.tail().lines.iter().cloned().collect()
    }

    /// The last line, once the pipe has closed or `deadline` has passed.
    pub fn last_line(&self, deadline: Instant) -> Option<String> {
        let left = deadline.saturating_duration_since(Instant::now());
        let waited = self.0.1.wait_timeout_while(self.tail(), left, |tail| !tail.ended);
        waited.unwrap_or_else(PoisonError::into_inner).0.lines.back().cloned()
    }

    fn tail(&self) -> MutexGuard<'_, Tail> {
        lock(&self.0.0)
    }
}

/// The start of the next line, with no control characters.
fn next_line(pipe: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    if pipe.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if !line.ends_with(b"\n") {
        pipe.skip_until(b'\n')?;
    }
    Ok(Some(String::from_utf8_lossy(&line).replace(char::is_control, " ").trim().to_owned()))
}

struct Quota {
    since: Instant,
    lines: u64,
}

impl Quota {
    /// Counts a line, and returns how many this minute has had.
    fn count(&mut self, now: Instant) -> u64 {
        if now.saturating_duration_since(self.since) >= Duration::from_secs(60) {
            *self = Self { since: now, lines: 0 };
        }
        self.lines += 1;
        self.lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quota_starts_afresh_each_minute() {
        let start = Instant::now();
        let mut quota = Quota { since: start, lines: 0 };
        assert_eq!(
            [0, 30, 59, 60, 61].map(|seconds| quota.count(start + Duration::from_secs(seconds))),
            [1, 2, 3, 1, 2]
        );
    }
}
