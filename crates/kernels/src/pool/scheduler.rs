//! The core scheduler: who holds the cores, by priority and time slice. Only decisions: the pool does the waiting.

use std::cmp::Reverse;
use std::time::Duration;

/// How long work may keep the cores from other work of the same priority. It gives way only between layers.
const SLICE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    number: u64,
    priority: i64,
}

#[derive(Default)]
pub struct CoreScheduler {
    holder: Option<Ticket>,
    /// In order of arrival.
    waiting: Vec<Ticket>,
    issued: u64,
}

impl CoreScheduler {
    pub fn join(&mut self, priority: i64) -> Ticket {
        self.issued += 1;
        let ticket = Ticket { number: self.issued, priority };
        match self.holder {
            None => self.holder = Some(ticket),
            Some(_) => self.waiting.push(ticket),
        }
        ticket
    }

    pub fn holds(&self, ticket: Ticket) -> bool {
        self.holder == Some(ticket)
    }

    /// Returns whether a waiting ticket got the cores. It gets them whatever its priority, so low-priority work
    /// advances by at least a layer for each batch or token of the work above it.
    pub fn leave(&mut self, ticket: Ticket) -> bool {
        if !self.holds(ticket) {
            self.waiting.retain(|other| *other != ticket);
            return false;
        }
        self.holder = self.next().map(|index| self.waiting.remove(index));
        self.holder.is_some()
    }

    /// Sends the holder, which has had the cores for `elapsed`, back to wait if another ticket is due.
    pub fn give_way(&mut self, elapsed: Duration) -> bool {
        let (Some(holder), Some(index)) = (self.holder, self.next()) else { return false };
        let rival = self.waiting[index].priority;
        let due = rival > holder.priority || (rival == holder.priority && elapsed >= SLICE);
        if due {
            self.holder = Some(self.waiting.remove(index));
            self.waiting.push(holder);
        }
        due
    }

    fn next(&self) -> Option<usize> {
        (0..self.waiting.len()).min_by_key(|&index| Reverse(self.waiting[index].priority))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cores_pass_on_by_priority_and_then_by_arrival() {
        let mut scheduler = CoreScheduler::default();
        let [first, low, early, late] = [0, -1, 5, 5].map(|priority| scheduler.join(priority));
        for (leaving, next) in [(first, early), (early, late), (late, low)] {
            assert!(scheduler.leave(leaving));
            assert!(scheduler.holds(next));
        }
        assert!(!scheduler.leave(low));
    }

    #[test]
    fn a_holder_gives_way_at_once_to_higher_work_after_a_slice_to_equal_work_and_never_to_lower() {
        for (rival, elapsed, expected) in
            [(1, Duration::ZERO, true), (0, Duration::ZERO, false), (0, SLICE, true), (-1, SLICE * 100, false)]
        {
            let mut scheduler = CoreScheduler::default();
            let (holder, other) = (scheduler.join(0), scheduler.join(rival));
            assert_eq!(scheduler.give_way(elapsed), expected, "rival {rival} after {elapsed:?}");
            assert!(scheduler.holds(if expected { other } else { holder }));
        }
    }

    #[test]
    fn a_ticket_that_stops_waiting_is_not_given_the_cores() {
        let mut scheduler = CoreScheduler::default();
        let (holder, gone) = (scheduler.join(0), scheduler.join(9));
        assert!(!scheduler.leave(gone));
        assert!(!scheduler.leave(holder));
        assert!(!scheduler.holds(gone));
    }
}
