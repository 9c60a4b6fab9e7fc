//! What the scheduler shows to those who watch it.

use std::collections::HashSet;

use promptd_board::{Board, field};

use super::{Scheduler, lock};
use crate::api::{EndedRequest, MemoryUse, ModelMemory, OpenRequest};
use crate::config::Config;

impl Scheduler {
    pub fn open_requests(&self) -> Vec<OpenRequest> {
        self.0.activity.open_requests()
    }

    /// The last few that have ended, the oldest first.
    pub fn recent_requests(&self) -> Vec<EndedRequest> {
        self.0.activity.recent()
    }

    pub fn memory_use(&self) -> MemoryUse {
        let model_set = self.0.current();
        let loaded = model_set.model_queues.iter().filter(|queue| !queue.has_failed());
        let mut models = Vec::from_iter(
            loaded.filter_map(|queue| Some(ModelMemory { name: queue.name.clone(), ..queue.info()?.memory.clone()? })),
        );
        let mut files = HashSet::new();
        for sharing in models.iter_mut().filter(|model| !files.insert(model.file.clone())) {
            sharing.mapped_bytes = 0;
        }
        let own = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let resident = |name| field(&own, name).and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0) << 10;
        let board = lock(&self.0.board);
        MemoryUse {
            budget_bytes: board.budget_bytes(),
            limit: board.describe_memory(),
            models,
            anonymous_bytes: resident("RssAnon"),
            file_bytes: resident("RssFile"),
            request_bytes: self.0.memory.held_bytes() as u64,
        }
    }

    /// The configuration in service, and the board as it was before its models took their memory.
    pub fn setting(&self) -> (Config, Board) {
        (self.0.current().config.clone(), lock(&self.0.board).clone())
    }
}
