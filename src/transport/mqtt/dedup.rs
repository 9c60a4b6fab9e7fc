//! The dedup cache, which makes requests idempotent: one that is sent again with its reply topic and id does not run
//! again.

use std::collections::{HashMap, VecDeque};
use std::hash::{Hash, Hasher};
use std::time::Duration;

use ring::digest::{Context, Digest, SHA256};
use tokio::time::Instant;

use super::topics::Topic;
use crate::api::{Error, ErrorKind, FinishReason, Id, Reply, Request};

/// Past this, the oldest results are forgotten early. It holds some 20,000 spoken answers.
const MAX_BYTES: usize = 16 << 20;

pub type Key = (Topic, Id);
type Outcome = Result<Reply, Error>;

#[derive(Debug, PartialEq)]
pub enum Seen {
    /// It is now on record as running.
    Never,
    /// Under this serial.
    Running(u64),
    Answered(Box<Outcome>),
    WithAnotherBody,
}

struct Entry {
    body: Digest,
    serial: u64,
    outcome: Option<Box<Outcome>>,
}

#[derive(Default)]
pub struct DedupCache {
    /// How long a result is kept. Zero turns the cache off.
    pub keep: Duration,
    entries: HashMap<Key, Entry>,
    /// When each result came, and its size, oldest first.
    results: VecDeque<(Instant, usize, Key)>,
    bytes: usize,
}

impl DedupCache {
    /// `serial` is what the request will run under, if it is new.
    pub fn admit(&mut self, key: Key, request: &Request, serial: u64, now: Instant) -> Seen {
        self.forget(now);
        if !request.has_own_id || self.keep.is_zero() {
            return Seen::Never;
        }
        let body = fingerprint(request);
        match self.entries.get(&key) {
            Some(entry) if entry.body.as_ref() != body.as_ref() => Seen::WithAnotherBody,
            Some(entry) => entry.outcome.clone().map_or(Seen::Running(entry.serial), Seen::Answered),
            None => {
                self.entries.insert(key, Entry { body, serial, outcome: None });
                Seen::Never
            }
        }
    }

    pub fn settle(&mut self, key: Key, serial: u64, outcome: &Outcome, now: Instant) {
        let Some(entry) = self.entries.get_mut(&key).filter(|entry| entry.serial == serial) else { return };
        if invites_retry(outcome) {
            self.entries.remove(&key);
            return;
        }
        let size = match outcome {
            Err(error) => error.message.len(),
            Ok(reply) => reply.output.bytes() + reply.transcript.as_ref().map_or(0, String::len),
        };
        entry.outcome = Some(Box::new(outcome.clone()));
        let size = size + size_of::<Outcome>() + 2 * (size_of::<(Key, Entry)>() + key.0.as_str().len());
        self.results.push_back((now, size, key));
        self.bytes += size;
        self.forget(now);
    }

    /// Of the stored results.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn forget(&mut self, now: Instant) {
        while let Some((_, size, key)) =
            self.results.pop_front_if(|(at, ..)| *at + self.keep <= now || self.bytes > MAX_BYTES)
        {
            self.entries.remove(&key);
            self.bytes -= size;
        }
    }
}

/// Whether another run could end differently, so that a copy of the request should get one.
fn invites_retry(outcome: &Outcome) -> bool {
    use ErrorKind::*;
    match outcome {
        Ok(reply) => reply.output.finish_reason() == FinishReason::Cancelled,
        Err(error) => match error.kind {
            Busy | Timeout | Unavailable | Incomplete | Internal => true,
            BadRequest | TooLarge | ContextOverflow | ModelNotFound | Unsupported | IdConflict | OutOfRange => false,
        },
    }
}

/// A retry may well have less time left, and may name the same reply topic in another way, so those are left out.
fn fingerprint(request: &Request) -> Digest {
    let Request { model, task, spoken, session, stream, priority, .. } = request;
    let mut hasher = Sha256(Context::new(&SHA256));
    (model, task, spoken, session, stream, priority).hash(&mut hasher);
    hasher.0.finish()
}

struct Sha256(Context);

impl Hasher for Sha256 {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.clone().finish().as_ref().first_chunk().map_or(0, |first| u64::from_le_bytes(*first))
    }
}

#[cfg(test)]
mod tests {
    use super::super::topics::Topics;
    use super::*;

    const KEEP: Duration = Duration::from_secs(600);

    fn admit(dedup: &mut DedupCache, payload: &str, serial: u64, now: Instant) -> (Key, Seen) {
        let request = Request::parse(payload.as_bytes()).unwrap();
        let topic = Topics::new("hall".into(), vec![String::new()]).for_replies(None, request.reply_to.as_deref());
        let key = (topic.unwrap(), request.id.clone());
        (key.clone(), dedup.admit(key, &request, serial, now))
    }

    #[test]
    fn a_request_is_the_same_whatever_its_deadlines_and_its_spelling() {
        let (mut dedup, now) = (DedupCache { keep: KEEP, ..DedupCache::default() }, Instant::now());
        let cases = [
            (r#"{"id": 1, "prompt": "Go"}"#, Seen::Never),
            (r#"{"prompt":"Go","id":1,"timeout_ms":5,"deadline_unix_ms":9,"seed":null}"#, Seen::Running(0)),
            (r#"{"id": 1, "prompt": "Stop"}"#, Seen::WithAnotherBody),
            (r#"{"id": 1, "prompt": "Go", "seed": 2}"#, Seen::WithAnotherBody),
            (r#"{"id": 1, "prompt": "Go", "top_p": 0.5}"#, Seen::WithAnotherBody),
            (r#"{"id": 1, "prompt": "Go", "schema": {}}"#, Seen::WithAnotherBody),
            (r#"{"id": 1, "prompt": "Go", "logit_bias": {"7": 1}}"#, Seen::WithAnotherBody),
            (r#"{"id": "1", "prompt": "Stop"}"#, Seen::Never),
            (r#"{"id": 1, "prompt": "Stop", "reply_to": "arm"}"#, Seen::Never),
        ];
        for (serial, (payload, expected)) in (0..).zip(cases) {
            assert_eq!(admit(&mut dedup, payload, serial, now).1, expected, "{payload}");
        }
    }

    #[test]
    fn a_result_is_kept_for_its_time_unless_it_asks_for_a_retry() {
        use ErrorKind::*;
        for kind in [BadRequest, OutOfRange, Busy, Timeout, Unavailable, Incomplete, Internal] {
            let is_kept = matches!(kind, BadRequest | OutOfRange);
            let (mut dedup, now) = (DedupCache { keep: KEEP, ..DedupCache::default() }, Instant::now());
            let (payload, outcome) = (r#"{"id": 1, "prompt": "Go"}"#, Err(Error::new(kind, "No.")));
            let key = admit(&mut dedup, payload, 0, now).0;
            dedup.settle(key, 0, &outcome, now);
            let again = admit(&mut dedup, payload, 1, now + KEEP / 2).1;
            assert_eq!(again, if is_kept { Seen::Answered(outcome.into()) } else { Seen::Never });
            assert_eq!(admit(&mut dedup, payload, 2, now + KEEP).1 == Seen::Never, is_kept);
        }
    }

    #[test]
    fn the_oldest_results_make_room() {
        let (mut dedup, now) = (DedupCache { keep: KEEP, ..DedupCache::default() }, Instant::now());
        let payload = |id: u64| format!(r#"{{"id": {id}, "prompt": "Go"}}"#);
        for id in 0..40 {
            let key = admit(&mut dedup, &payload(id), id, now).0;
            dedup.settle(key, id, &Err(Error::new(ErrorKind::BadRequest, "a".repeat(1 << 20))), now);
        }
        assert_eq!(dedup.entries.len(), 15);
        assert_eq!([0, 39].map(|id| admit(&mut dedup, &payload(id), 99, now).1 == Seen::Never), [true, false]);
    }
}
