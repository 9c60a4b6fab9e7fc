//! What became of each request.

use std::collections::BTreeMap;

use serde_json::Value;

use super::order::Order;

#[derive(Default)]
pub struct Ledger {
    entries: BTreeMap<usize, Entry>,
    pub resent: usize,
}

struct Entry {
    order: Order,
    /// One for each board that answered.
    results: Vec<Value>,
    copies: usize,
}

impl Ledger {
    pub fn open(&mut self, order: &Order) {
        self.entries.insert(order.id, Entry { order: order.clone(), results: Vec::new(), copies: 0 });
    }

    /// Fails on a result that is wrong, or that differs from one which the same board gave before, even in its timings.
    pub fn enter(&mut self, id: usize, mut result: Value) {
        let Entry { order, results, copies } = self.entries.get_mut(&id).expect("an answer that nobody asked for");
        assert!(order.admits(&result), "{order:?} got {result}");
        result.as_object_mut().unwrap().remove("replayed");
        match results.iter().find(|earlier| earlier["node"] == result["node"]) {
            Some(earlier) => {
                assert_eq!(earlier, &result, "{order:?} was answered in two ways");
                *copies += 1;
            }
            None => {
                assert!(results.is_empty() || order.fault.loses_requests(), "{order:?} ran on two boards");
                results.push(result);
            }
        }
    }

    pub fn is_answered(&self, id: usize) -> bool {
        !self.entries[&id].results.is_empty()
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
        for Entry { order, results, copies } in self.entries.values() {
            let first = results.first().unwrap_or_else(|| panic!("{order:?} was lost"));
            let outcome = first["error"].as_str().unwrap_or("right");
            *counts.entry(format!("{outcome} over {:?}", order.route)).or_default() += 1;
            *counts.entry("identical copies".into()).or_default() += copies;
            *counts.entry("answered by two boards".into()).or_default() += results.len() - 1;
        }
        let lines: String = counts.iter().map(|(kind, count)| format!("{count:6} {kind}\n")).collect();
        format!(
            "{:6} requests\n{lines}{:6} sent again after a restart of the broker\n",
            self.entries.len(),
            self.resent
        )
    }
}
