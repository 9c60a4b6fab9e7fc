//! A record on disk of the requests that are still owed a final message, so that the next daemon can tell their
//! callers if this one is killed.
//!
//! Each is a small file that holds the way back to a caller, and nothing of a prompt. None is synced, since
//! `runtime_dir` is meant to outlive the process and not the machine.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tracing::warn;

use super::inbound::Route;
use super::message::Received;
use super::topics::{Channel, Topics};
use crate::api::{Deadline, Id};
use crate::transport::throttle::Throttle;

const FOLDER: &str = "open-requests";
/// Room for the longest Correlation Data in base64, with an id and a topic.
const MAX_RECORD_BYTES: u64 = 128 << 10;

/// The name of a record's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordId(u64);

#[derive(Serialize, Deserialize)]
struct Record {
    id: Id,
    topic: String,
    /// In base64.
    correlation: Option<String>,
    deadline_unix_ms: Option<u64>,
}

pub struct Journal {
    /// With none, nothing is recorded.
    folder: Option<PathBuf>,
    failures: Throttle,
}

impl Journal {
    pub fn new(runtime_dir: Option<&Path>) -> Self {
        Self { folder: runtime_dir.map(|runtime_dir| runtime_dir.join(FOLDER)), failures: Throttle::default() }
    }

    /// A request that cannot be recorded still runs.
    pub fn add(&mut self, route: &Route) -> Option<RecordId> {
        let folder = self.folder.as_ref()?;
        let record = Record {
            id: route.id.clone(),
            topic: route.topic.as_str().to_owned(),
            correlation: route.correlation.as_ref().map(|data| STANDARD.encode(data)),
            deadline_unix_ms: route.deadline.map(|deadline| deadline.unix_ms),
        };
        let id = RecordId(fastrand::u64(..));
        if let Err(error) = write(folder, id, &record)
            && self.failures.allows()
        {
            warn!("mqtt: cannot record a request in {}, so a crash would lose it: {error}", folder.display());
        }
        Some(id)
    }

    pub fn remove(&self, id: RecordId) {
        if let Some(folder) = &self.folder {
            // It may never have been written. One that stays costs its caller a spare error.
            let _ = fs::remove_file(path(folder, id));
        }
    }

    /// The callers that an earlier daemon left waiting. Their records stay until they have been told.
    pub fn recover(&self, topics: &Topics) -> Vec<Route> {
        let files = self.folder.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
        let mut routes = Vec::new();
        for file in files {
            let Some(id) = file.file_name().to_str().and_then(|name| name.parse().ok()).map(RecordId) else { continue };
            match read(&file.path(), topics) {
                Some(route) => routes.push(Route { record: Some(id), ..route }),
                None => self.remove(id),
            }
        }
        routes
    }
}

fn path(folder: &Path, id: RecordId) -> PathBuf {
    folder.join(id.0.to_string())
}

fn write(folder: &Path, id: RecordId, record: &Record) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    File::create_new(path(folder, id))?.write_all(&serde_json::to_vec(record)?)
}

fn read(path: &Path, topics: &Topics) -> Option<Route> {
    let mut json = Vec::new();
    File::open(path).ok()?.take(MAX_RECORD_BYTES).read_to_end(&mut json).ok()?;
    parse(&json, topics)
}

/// `None` for a record that was cut short. The reply topic is checked again, since the rules may have changed.
pub fn parse(json: &[u8], topics: &Topics) -> Option<Route> {
    let record: Record = serde_json::from_slice(json).ok()?;
    let topic = topics.for_replies(None, Some(&record.topic)).unwrap_or_else(|_| topics.own(Channel::Reply));
    Some(Route {
        correlation: record.correlation.map(|data| STANDARD.decode(data)).transpose().ok()?.map(Into::into),
        deadline: record.deadline_unix_ms.map(|unix_ms| Deadline { at: Instant::now(), unix_ms }),
        ..Route::new(&Received::default(), record.id, topic)
    })
}
