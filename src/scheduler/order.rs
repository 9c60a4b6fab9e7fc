//! Keeps the final messages on a reply topic in the order of their requests, although those run side by side.
//!
//! Requests of equal priority stand in one line. Each leaves it when its transport has taken its final message.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use promptd_util::lock;
use tokio::sync::Notify;

/// A reply topic and a priority.
type Key = (Arc<str>, i64);

/// A request is known in its line by what wakes its reader.
#[derive(Clone, Default)]
pub struct Lines(Arc<Mutex<HashMap<Key, VecDeque<Arc<Notify>>>>>);

/// Dropping it leaves the line.
pub struct Place {
    lines: Lines,
    key: Key,
    waker: Arc<Notify>,
}

impl Lines {
    pub fn is_empty(&self, topic: &str, priority: i64) -> bool {
        !lock(&self.0).contains_key(&(Arc::from(topic), priority))
    }

    /// `None` if the line has `limit` requests already. `waker` hears when the place has become the first.
    pub fn join(&self, topic: &str, priority: i64, limit: usize, waker: Arc<Notify>) -> Option<Place> {
        let key = (Arc::from(topic), priority);
        let mut lines = lock(&self.0);
        if lines.get(&key).is_some_and(|line| line.len() >= limit) {
            return None;
        }
        lines.entry(key.clone()).or_default().push_back(waker.clone());
        Some(Place { lines: self.clone(), key, waker })
    }
}

impl Place {
    /// Returns when it is the first, unless somebody else listens to its waker. It is safe to use in `select!`.
    pub async fn reached(&self) {
        while !self.is_first() {
            self.waker.notified().await;
        }
    }

    pub fn is_first(&self) -> bool {
        lock(&self.lines.0)[&self.key].front().is_some_and(|first| Arc::ptr_eq(first, &self.waker))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut lines = lock(&self.lines.0);
        let Some(line) = lines.get_mut(&self.key) else { return };
        line.retain(|other| !Arc::ptr_eq(other, &self.waker));
        match line.front() {
            Some(first) => first.notify_one(),
            None => drop(lines.remove(&self.key)),
        }
    }
}
