//! The core scheduler: who holds the cores, by priority and time slice. Only decisions: the pool does the waiting.
//!
//! It is anticipatory. Decoding leaves the cores after every token and is back at once, so they are kept for it a
//! moment. Otherwise each urgent token would wait for a layer of some other model's long prompt.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

/// How long work may keep the cores from other work of the same priority. It gives way only between layers.
const SLICE: Duration = Duration::from_millis(50);
/// How long they are kept for work that has left them.
const ANTICIPATION: Duration = Duration::from_millis(10);
/// They are kept so for this many times as long as lower work last held it up. That leaves lower work a fifth.
const PROTECTION: u32 = 4;
/// Work that has waited this long is next when a lease ends, even if others take turns above it.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    number: u64,
    priority: i64,
}

/// A ticket, and since when it has held the cores or waited for them.
#[derive(Clone, Copy)]
struct Place {
    ticket: Ticket,
    since: Instant,
}

#[derive(Default)]
pub struct CoreScheduler {
    holder: Option<Place>,
    /// In order of arrival.
    waiting: Vec<Place>,
    issued: u64,
    /// The cores are free, but until then only for work of at least this priority.
    kept: Option<(Instant, i64)>,
    protected_until: Option<Instant>,
}

impl CoreScheduler {
    pub fn join(&mut self, priority: i64, now: Instant) -> Ticket {
        self.issued += 1;
        let ticket = Ticket { number: self.issued, priority };
        self.waiting.push(Place { ticket, since: now });
        ticket
    }

    /// Whether `ticket` holds the cores, which it takes if they are free and it is next.
    pub fn acquire(&mut self, ticket: Ticket, now: Instant) -> bool {
        let is_kept = self.kept.is_some_and(|(until, priority)| now < until && ticket.priority < priority);
        if self.holder.is_none()
            && !is_kept
            && let Some(index) = self.best().filter(|&index| self.waiting[index].ticket == ticket)
        {
            self.hand_to(index, now);
        }
        self.holder.is_some_and(|holder| holder.ticket == ticket)
    }

    /// Returns whether others wait, who should then try again.
    pub fn leave(&mut self, ticket: Ticket, now: Instant) -> bool {
        if self.holder.is_none_or(|holder| holder.ticket != ticket) {
            self.waiting.retain(|other| other.ticket != ticket);
            return !self.waiting.is_empty();
        }
        self.release(now);
        let Some(best) = self.best() else { return false };
        let is_protected = self.protected_until.is_some_and(|until| now < until);
        if !is_protected && now - self.waiting[0].since >= PATIENCE {
            self.hand_to(0, now);
        } else if is_protected && self.waiting[best].ticket.priority < ticket.priority {
            self.kept = Some((now + ANTICIPATION, ticket.priority));
        } else {
            self.hand_to(best, now);
        }
        true
    }

    /// Sends the holder back to wait if another ticket is due.
    pub fn give_way(&mut self, now: Instant) -> bool {
        let (Some(holder), Some(index)) = (self.holder, self.best()) else { return false };
        let (own, rival) = (holder.ticket.priority, self.waiting[index].ticket.priority);
        let is_due = rival > own || (rival == own && now - holder.since >= SLICE);
        if is_due {
            self.release(now);
            self.hand_to(index, now);
            self.waiting.push(Place { since: now, ..holder });
        }
        is_due
    }

    fn release(&mut self, now: Instant) {
        if let (Some(holder), Some(index)) = (self.holder.take(), self.best())
            && self.waiting[index].ticket.priority > holder.ticket.priority
        {
            self.protected_until = Some(now + PROTECTION * (now - self.waiting[index].since.max(holder.since)));
        }
    }

    fn hand_to(&mut self, index: usize, now: Instant) {
        self.holder = Some(Place { since: now, ..self.waiting.remove(index) });
        self.kept = None;
    }

    fn best(&self) -> Option<usize> {
        (0..self.waiting.len()).min_by_key(|&index| Reverse(self.waiting[index].ticket.priority))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAYER: Duration = Duration::from_millis(100);

    fn held_by(priority: i64, now: Instant) -> (CoreScheduler, Ticket) {
        let mut scheduler = CoreScheduler::default();
        let holder = scheduler.join(priority, now);
        assert!(scheduler.acquire(holder, now));
        (scheduler, holder)
    }

    #[test]
    fn the_cores_pass_on_by_priority_and_then_by_arrival() {
        let now = Instant::now();
        let (mut scheduler, first) = held_by(0, now);
        let [low, early, late] = [-1, 5, 5].map(|priority| scheduler.join(priority, now));
        for (leaving, next) in [(first, early), (early, late), (late, low)] {
            assert!(!scheduler.acquire(next, now));
            assert!(scheduler.leave(leaving, now));
            assert!(scheduler.acquire(next, now));
        }
        assert!(!scheduler.leave(low, now));
    }

    #[test]
    fn a_holder_gives_way_at_once_to_higher_work_after_a_slice_to_equal_work_and_never_to_lower() {
        for (rival, elapsed, expected) in
            [(1, Duration::ZERO, true), (0, Duration::ZERO, false), (0, SLICE, true), (-1, SLICE * 100, false)]
        {
            let start = Instant::now();
            let (mut scheduler, holder) = held_by(0, start);
            let other = scheduler.join(rival, start);
            assert_eq!(scheduler.give_way(start + elapsed), expected, "rival {rival} after {elapsed:?}");
            assert!(scheduler.acquire(if expected { other } else { holder }, start + elapsed));
        }
    }

    #[test]
    fn a_ticket_that_stops_waiting_is_not_given_the_cores() {
        let now = Instant::now();
        let (mut scheduler, holder) = held_by(0, now);
        let gone = scheduler.join(9, now);
        assert!(!scheduler.leave(gone, now));
        assert!(!scheduler.leave(holder, now));
        assert!(!scheduler.acquire(gone, now));
    }

    #[test]
    fn urgent_tokens_keep_the_cores_between_them_but_leave_lower_work_a_fifth() {
        let mut now = Instant::now();
        let (mut scheduler, low) = held_by(0, now);
        let mut layers = 0;
        for _ in 0..40 {
            let token = scheduler.join(1, now);
            if !scheduler.acquire(token, now) {
                now += LAYER;
                layers += 1;
                assert!(scheduler.give_way(now) && scheduler.acquire(token, now));
            }
            now += LAYER;
            scheduler.leave(token, now);
        }
        assert_eq!(layers, 10);

        let last = scheduler.join(1, now);
        now += LAYER;
        scheduler.give_way(now);
        scheduler.leave(last, now);
        assert!(!scheduler.acquire(low, now) && scheduler.acquire(low, now + ANTICIPATION));
    }

    #[test]
    fn work_below_two_that_take_turns_does_not_starve() {
        let start = Instant::now();
        let (mut scheduler, first) = held_by(5, start);
        let [low, _second] = [0, 5].map(|priority| scheduler.join(priority, start));
        scheduler.leave(first, start + PATIENCE);
        assert!(scheduler.acquire(low, start + PATIENCE));
    }
}
