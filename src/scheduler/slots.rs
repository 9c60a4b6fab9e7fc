//! Priority scheduling with preemption: which of a model's requests have its slots. Only decisions.
//!
//! The most urgent have them, and among equals the oldest. So that none starves, time without a slot earns the oldest
//! outranked request a turn, in which it ranks with those that kept it out.

use std::cmp::Reverse;
use std::time::Duration;

use tokio::time::Instant;

/// How many requests can have been displaced at once. Each holds memory, so any more that are urgent wait for a slot.
pub const MAX_DISPLACED: usize = 8;
/// How long something more urgent has the passes to itself. Then others share them, for at least as long.
pub const HEAD_START: Duration = Duration::from_millis(500);
/// Long enough to repay a change of sequence on an NPU.
pub const TURN: Duration = Duration::from_secs(2);
/// A turn is earned by waiting this many times as long, which gives outranked requests a fifth of a slot.
pub const WAIT_PER_TURN: u32 = 4;

#[derive(Clone, Copy)]
pub struct Contender {
    pub priority: i64,
    /// Rises with the time of arrival.
    pub serial: u64,
    /// It has had a slot before.
    pub is_admitted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seat {
    None,
    /// It has a slot, but something more urgent has a head start.
    Held,
    Running,
}

#[derive(Default)]
pub struct Slots {
    assigned_at: Option<Instant>,
    /// The highest priority then.
    top: Option<i64>,
    head_start_ends: Option<Instant>,
    relief: Relief,
    /// The part of a turn that has been earned.
    owed: Duration,
}

#[derive(Clone, Copy, Default)]
enum Relief {
    #[default]
    Needless,
    Earning,
    /// The turn is being taken, at this priority.
    Taking(i64),
}

impl Slots {
    /// A seat for each of `contenders`, of whom `parallel` get a slot.
    pub fn assign(&mut self, contenders: &[Contender], parallel: usize, now: Instant) -> Vec<Seat> {
        self.keep_account(now);
        let has_room = contenders.iter().filter(|it| it.is_admitted).count() < parallel + MAX_DISPLACED;
        let ranked = contenders.iter().enumerate().filter(|(_, it)| it.is_admitted || has_room);
        let mut ranked = Vec::from_iter(ranked.map(|(index, contender)| (index, *contender)));
        ranked.sort_by_key(|(_, it)| (Reverse(it.priority), !it.is_admitted, it.serial));
        self.relieve(&mut ranked, parallel);

        let top = ranked.first().map(|(_, first)| first.priority);
        let is_more_urgent =
            top > std::mem::replace(&mut self.top, top) && ranked.iter().any(|(_, it)| Some(it.priority) < top);
        if is_more_urgent && self.head_start_ends.is_none_or(|end| now >= end + HEAD_START) {
            self.head_start_ends = Some(now + HEAD_START);
        }
        let is_head_start = self.head_start_ends.is_some_and(|end| now < end);
        let mut seats = vec![Seat::None; contenders.len()];
        for (index, contender) in ranked.into_iter().take(parallel) {
            seats[index] = if is_head_start && Some(contender.priority) < top { Seat::Held } else { Seat::Running };
        }
        seats
    }

    /// Ends a turn that its request cannot use.
    pub fn forgo_turn(&mut self) {
        self.owed = Duration::ZERO;
    }

    fn keep_account(&mut self, now: Instant) {
        let elapsed = now - self.assigned_at.replace(now).unwrap_or(now);
        self.owed = match self.relief {
            Relief::Earning => TURN.min(self.owed + elapsed / WAIT_PER_TURN),
            Relief::Needless | Relief::Taking(_) => self.owed.saturating_sub(elapsed),
        };
    }

    /// During a turn, moves the oldest request that all in the slots outrank ahead of those that it then equals.
    fn relieve(&mut self, ranked: &mut Vec<(usize, Contender)>, parallel: usize) {
        let lowest_seated = ranked.get(parallel - 1).map_or(i64::MIN, |(_, last)| last.priority);
        let outranked = (parallel..ranked.len()).filter(|&place| ranked[place].1.priority < lowest_seated);
        let oldest = outranked.min_by_key(|&place| ranked[place].1.serial);
        self.relief = match self.relief {
            _ if oldest.is_none() => Relief::Needless,
            Relief::Taking(priority) if !self.owed.is_zero() => Relief::Taking(priority),
            _ if self.owed == TURN => Relief::Taking(lowest_seated),
            _ => Relief::Earning,
        };
        if let (Some(place), Relief::Taking(priority)) = (oldest, self.relief) {
            let (index, contender) = ranked.remove(place);
            let ahead = ranked.partition_point(|(_, other)| other.priority > priority);
            ranked.insert(ahead, (index, Contender { priority, ..contender }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Seat::{Held, Running};
    use super::*;

    const TICK: Duration = Duration::from_millis(100);

    /// In order of arrival.
    fn admitted(priorities: &[i64]) -> Vec<Contender> {
        (0..).zip(priorities).map(|(serial, &priority)| Contender { priority, serial, is_admitted: true }).collect()
    }

    #[test]
    fn an_urgent_request_displaces_the_newest_of_the_lowest_and_has_a_head_start() {
        let (mut slots, now) = (Slots::default(), Instant::now());
        assert_eq!(slots.assign(&admitted(&[0, 0, 0]), 2, now), [Running, Running, Seat::None]);
        let with_urgent = admitted(&[0, 0, 0, 9]);
        assert_eq!(slots.assign(&with_urgent, 2, now), [Held, Seat::None, Seat::None, Running]);
        assert_eq!(slots.assign(&with_urgent, 2, now + HEAD_START), [Running, Seat::None, Seat::None, Running]);
    }

    #[test]
    fn urgent_requests_one_after_another_leave_those_in_free_slots_half_the_time() {
        let (mut slots, start) = (Slots::default(), Instant::now());
        let is_running = |tick: &u32| {
            slots.assign(&admitted(&[0]), 2, start + *tick * TICK);
            slots.assign(&admitted(&[0, 1]), 2, start + *tick * TICK)[0] == Running
        };
        assert_eq!((0..100).filter(is_running).count(), 50);
    }

    #[test]
    fn an_equal_never_displaces_one_that_has_begun_and_few_are_displaced_at_once() {
        let mut contenders = admitted(&[0, 0]);
        contenders[0].is_admitted = false;
        assert_eq!(Slots::default().assign(&contenders, 1, Instant::now()), [Seat::None, Running]);

        let mut contenders = admitted(&Vec::from_iter(0..MAX_DISPLACED as i64 + 2));
        contenders[MAX_DISPLACED + 1].is_admitted = false;
        assert_eq!(Slots::default().assign(&contenders, 1, Instant::now())[MAX_DISPLACED..], [Running, Seat::None]);
    }

    #[test]
    fn the_oldest_outranked_request_gets_a_fifth_of_a_slot_but_never_at_the_cost_of_a_more_urgent_one() {
        let (mut slots, start) = (Slots::default(), Instant::now());
        let contenders = admitted(&[-5, 0, 1, 1]);
        let runner = |tick: u32| slots.assign(&contenders, 1, start + tick * TICK).iter().position(|it| *it == Running);
        let runners = Vec::from_iter((0..490).flat_map(runner));
        let ticks = |index| runners.iter().filter(|runner| **runner == index).count();
        assert_eq!([0, 1, 2, 3].map(ticks), [90, 0, 400, 0]);

        let now = start + 490 * TICK;
        assert_eq!(slots.assign(&admitted(&[-5, 0, 1, 1, 2]), 1, now)[4], Running);
        assert_eq!(slots.assign(&contenders, 1, now)[0], Running);
        slots.forgo_turn();
        assert_eq!(slots.assign(&contenders, 1, now)[2], Running);
    }
}
