//! Takes each request once while two connections are subscribed to the same topic. There is no I/O here.
//!
//! A marker is published when both subscriptions stand. What precedes it belongs to the older connection. What follows
//! it reaches both, and is taken from whichever has it first. Payloads are counted, since plain text has no id.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::mem;

use twox_hash::XxHash3_128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The connection that publishes.
    Main,
    /// The one that is about to take its place, or has just given it up.
    Spare,
}

#[derive(Default)]
pub struct Overlap {
    /// Set for as long as there are two connections.
    marker: Option<String>,
    main: Inbox,
    spare: Inbox,
    /// What the main connection has yet to bring of an overlap that has ended.
    leftovers: Duplicates,
}

#[derive(Default)]
struct Inbox {
    is_past_marker: bool,
    /// They follow the marker, so nothing before it is one of them.
    duplicates: Duplicates,
}

/// How many copies of each payload were taken from one connection, and have yet to come on the other.
#[derive(Default)]
struct Duplicates(HashMap<u128, usize>);

impl Duplicates {
    fn add(&mut self, hash: u128, copies: usize) {
        *self.0.entry(hash).or_default() += copies;
    }

    /// Returns whether there was one.
    fn remove(&mut self, hash: u128) -> bool {
        let Entry::Occupied(mut copies) = self.0.entry(hash) else { return false };
        *copies.get_mut() -= 1;
        if *copies.get() == 0 {
            copies.remove();
        }
        true
    }
}

impl Overlap {
    /// For a new spare connection. Returns the marker to publish.
    pub fn begin(&mut self) -> String {
        self.marker.insert(format!("promptd-handover-{:016x}", fastrand::u64(..))).clone()
    }

    /// Returns whether `payload` is the marker.
    pub fn note_marker(&mut self, side: Side, payload: &[u8]) -> bool {
        let is_marker = self.marker.as_ref().is_some_and(|marker| marker.as_bytes() == payload);
        self.inboxes(side).0.is_past_marker |= is_marker;
        is_marker
    }

    /// Whether the older connection has delivered all that only it was sent.
    pub fn are_both_past_marker(&self) -> bool {
        self.main.is_past_marker && self.spare.is_past_marker
    }

    /// Whether a request that came on `side` is to be taken.
    pub fn admits(&mut self, side: Side, payload: &[u8]) -> bool {
        if self.marker.is_none() && self.leftovers.0.is_empty() {
            return true;
        }
        let hash = XxHash3_128::oneshot(payload);
        if side == Side::Main && self.leftovers.remove(hash) {
            return false;
        }
        let (own, other) = self.inboxes(side);
        if !own.is_past_marker {
            return side == Side::Main;
        }
        let is_first = !own.duplicates.remove(hash);
        if is_first {
            other.duplicates.add(hash, 1);
        }
        is_first
    }

    /// The connections have changed places.
    pub fn swap(&mut self) {
        mem::swap(&mut self.main, &mut self.spare);
    }

    /// The spare connection is gone. The main one may still bring copies of what that delivered.
    pub fn end(&mut self) {
        self.marker = None;
        self.spare = Inbox::default();
        for (hash, copies) in mem::take(&mut self.main).duplicates.0 {
            self.leftovers.add(hash, copies);
        }
    }

    /// That of `side`, and the other.
    fn inboxes(&mut self, side: Side) -> (&mut Inbox, &mut Inbox) {
        match side {
            Side::Main => (&mut self.main, &mut self.spare),
            Side::Spare => (&mut self.spare, &mut self.main),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn each_request_is_taken_once_however_the_connections_interleave() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let mut overlap = Overlap::default();
            let mut published: Vec<_> = (0..20).map(|_| random.char('a'..='c').to_string()).collect();
            let mut expected = published.clone();
            let marker_at = random.usize(..=published.len());
            published.insert(marker_at, overlap.begin());
            let mut old = VecDeque::from_iter(&published[..random.usize(marker_at + 1..=published.len())]);
            let mut new = VecDeque::from_iter(&published[random.usize(..=marker_at)..]);

            let (mut old_side, mut new_side) = (Side::Main, Side::Spare);
            let mut taken = Vec::new();
            while !old.is_empty() || !new.is_empty() {
                let (side, queue) = if random.bool() { (old_side, &mut old) } else { (new_side, &mut new) };
                if let Some(payload) = queue.pop_front()
                    && !overlap.note_marker(side, payload.as_bytes())
                    && overlap.admits(side, payload.as_bytes())
                {
                    taken.push(payload.clone());
                }
                if old_side == Side::Main && overlap.are_both_past_marker() {
                    overlap.swap();
                    mem::swap(&mut old_side, &mut new_side);
                } else if old_side == Side::Spare && old.is_empty() {
                    overlap.end();
                }
            }
            taken.sort();
            expected.sort();
            assert_eq!(taken, expected);
        }
    }
}
