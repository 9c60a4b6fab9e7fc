//! What became of each request.

use std::collections::BTreeMap;

use serde_json::Value;

use super::kinds::Answers;
use super::order::{DEADLINE, Order, Route};

#[derive(Default)]
pub struct Ledger {
    answers: Answers,
    entries: BTreeMap<usize, Entry>,
    pub resent: usize,
    /// For each board and priority, the last request by MQTT to be answered.
    last_answered: BTreeMap<(usize, u64), usize>,
    /// For each board, the request by MQTT that sent the last chunk.
    last_speaker: BTreeMap<usize, usize>,
    /// How often a stream went on after a chunk of another.
    interleaved: usize,
    /// How many were answered after a later one that was more urgent.
    overtaken: usize,
}

struct Entry {
    order: Order,
    /// One for each board that answered.
    results: Vec<Value>,
    copies: usize,
    /// A copy of the request, or of its answer, can time out beside one that does not.
    has_timed_out: bool,
}

impl Ledger {
    pub fn new(answers: Answers) -> Self {
        Self { answers, ..Self::default() }
    }

    pub fn open(&mut self, order: &Order) {
        self.entries
            .insert(order.id, Entry { order: order.clone(), results: Vec::new(), copies: 0, has_timed_out: false });
    }

    /// Fails on a result that is wrong, late or out of order, or that differs from one which the same board gave before,
    /// even in its timings.
    pub fn enter(&mut self, id: usize, mut result: Value, arrived_unix_ms: u64) {
        let Entry { order, results, copies, has_timed_out } =
            self.entries.get_mut(&id).expect("an answer that nobody asked for");
        assert!(order.admits(&result, &self.answers), "{order:?} got {result}");
        assert!(order.is_timely(&result, arrived_unix_ms), "{order:?} got {result} at {arrived_unix_ms}");
        if result["error"] == "timeout" {
            *has_timed_out = true;
            return;
        }
        // Each copy has its own.
        result.as_object_mut().unwrap().retain(|name, _| name != "replayed" && name != DEADLINE);
        match results.iter().find(|earlier| earlier["node"] == result["node"]) {
            Some(earlier) => {
                assert_eq!(earlier, &result, "{order:?} was answered in two ways");
                *copies += 1;
            }
            None => {
                assert!(results.is_empty() || order.fault.loses_requests(), "{order:?} ran on two boards");
                // One that is sent again takes a later place.
                let has_place = order.route == Route::Mqtt && !order.fault.loses_requests() && !*has_timed_out;
                if has_place && result["error"].is_null() && !(order.is_doubled && order.deadline.is_some()) {
                    let last = self.last_answered.insert((order.board, order.priority), id);
                    assert!(last < Some(id), "{order:?} was answered after {last:?}");
                    let mut more_urgent =
                        self.last_answered.range((order.board, order.priority + 1)..(order.board + 1, 0));
                    self.overtaken += usize::from(more_urgent.any(|(_, &later)| later > id));
                }
                results.push(result);
            }
        }
    }

    pub fn note_chunk(&mut self, id: usize, is_first: bool) {
        let order = &self.entries[&id].order;
        if order.route == Route::Mqtt {
            let last = self.last_speaker.insert(order.board, id);
            self.interleaved += usize::from(!is_first && last != Some(id));
        }
    }

    pub fn assert_requests_shared_their_models(&self) {
        assert!(self.interleaved > 0 && self.overtaken > 0, "{} and {}", self.interleaved, self.overtaken);
    }

    pub fn is_answered(&self, id: usize) -> bool {
        !self.entries[&id].results.is_empty() || self.entries[&id].has_timed_out
    }

    pub fn assert_deadlines_and_the_kill_were_felt(&self) {
        assert!(self.entries.values().any(|entry| entry.has_timed_out));
        let results = || self.entries.values().flat_map(|entry| &entry.results);
        assert!(results().any(|result| result["node"] == "victim" && result["error"] == "unavailable"));
    }

    pub fn assert_each_device_served_and_fell_back(&self) {
        let results: Vec<_> = self.entries.values().flat_map(|entry| &entry.results).collect();
        for (node, device) in [("rknpu", "rknpu"), ("card", "axcl:0")] {
            let of_node = || results.iter().filter(|result| result["node"] == node);
            assert!(of_node().any(|result| result["device"] == device && result["fallback"] == false), "{node}");
            assert!(of_node().any(|result| result["fallback"] == true), "{node}");
        }
    }

    pub fn summary(&self) -> String {
        let mut counts = BTreeMap::<String, usize>::new();
        for Entry { order, results, copies, .. } in self.entries.values() {
            assert!(self.is_answered(order.id), "{order:?} was lost");
            let outcome = results.first().map_or("timeout", |first| first["error"].as_str().unwrap_or("right"));
            *counts.entry(format!("{outcome} over {:?}", order.route)).or_default() += 1;
            let kind = order.kind.map_or("Chat".into(), |(kind, _)| format!("{kind:?}"));
            *counts.entry(format!("{outcome} of the kind {kind}")).or_default() += 1;
            *counts.entry("identical copies".into()).or_default() += copies;
            *counts.entry("answered by two boards".into()).or_default() += results.len().saturating_sub(1);
        }
        let lines: String = counts.iter().map(|(kind, count)| format!("{count:6} {kind}\n")).collect();
        format!(
            "{:6} requests\n{lines}{:6} sent again after a restart of the broker\n",
            self.entries.len(),
            self.resent
        )
    }
}
