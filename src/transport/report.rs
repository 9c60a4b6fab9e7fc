//! All that the control socket and the status page tell of the daemon.

use serde::{Deserialize, Serialize};

use super::LinkStatus;
use crate::api::{EndedRequest, MemoryUse, OpenRequest, Status};
use crate::scheduler::Scheduler;

/// A daemon of an earlier release, which a new package finds running, leaves out the last three.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub status: Status,
    pub transports: Vec<LinkStatus>,
    #[serde(default)]
    pub requests: Vec<OpenRequest>,
    #[serde(default)]
    pub recent: Vec<EndedRequest>,
    #[serde(default)]
    pub memory: MemoryUse,
}

impl Report {
    pub fn new(scheduler: &Scheduler, status: Status, transports: Vec<LinkStatus>) -> Self {
        let (requests, recent) = (scheduler.open_requests(), scheduler.recent_requests());
        Self { status, transports, requests, recent, memory: scheduler.memory_use() }
    }
}
