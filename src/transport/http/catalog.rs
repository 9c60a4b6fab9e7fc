//! The configured models as both APIs list them, known before any has loaded.

use std::sync::Arc;

use jiff::Timestamp;
use promptd_store as store;
use ring::digest::{SHA256, digest};

use super::App;
use crate::api::{Error, ModelKind};
use crate::config::Model;
use crate::loader::{self, ModelInfo};

pub struct Entry {
    pub name: String,
    pub kind: ModelKind,
    /// In bytes; 0 if the file cannot be found.
    pub size: u64,
    pub modified: Timestamp,
    /// Changes with the file's size or date. Reading gigabytes for a true checksum would hold up the list.
    pub digest: String,
    pub has_vision: bool,
    /// Known while the model can answer.
    pub context: Option<usize>,
    /// Known once it has loaded. Opening its file here could block the transports.
    pub info: Option<Arc<ModelInfo>>,
}

impl App {
    pub fn catalog(&self) -> Vec<Entry> {
        self.scheduler.models().iter().map(|model| self.entry(model)).collect()
    }

    /// Ollama's clients offer each model that it lists for a chat or for embeddings, and it has no other kind.
    pub fn ollama_catalog(&self) -> Vec<Entry> {
        let mut entries = self.catalog();
        entries.retain(|entry| matches!(entry.kind, ModelKind::Chat | ModelKind::Embedding));
        entries.sort_by_key(|entry| entry.kind != ModelKind::Chat);
        entries
    }

    pub fn entry(&self, model: &Model) -> Entry {
        let file = store::follow(&model.path).metadata().ok();
        let size = file.as_ref().map_or(0, |file| file.len());
        let modified = file.and_then(|file| Timestamp::try_from(file.modified().ok()?).ok()).unwrap_or_default();
        let sum = digest(&SHA256, format!("{} {size} {modified}", model.name).as_bytes());
        let status = self.scheduler.status().borrow().models.iter().find(|status| status.name == model.name).cloned();
        let info = self.scheduler.model_info(&model.name);
        let longest_text = info.as_ref().and_then(|info| info.longest_text);
        Entry {
            name: model.name.clone(),
            kind: status.as_ref().map(|status| status.kind).unwrap_or_default(),
            size,
            modified,
            digest: sum.as_ref().iter().map(|byte| format!("{byte:02x}")).collect(),
            has_vision: loader::has_vision(model),
            context: status.filter(|status| status.can_answer()).map(|status| longest_text.unwrap_or(status.context)),
            info,
        }
    }

    /// The model that a request means. No name, or an empty one, means the default.
    pub fn model(&self, name: Option<&str>) -> Result<Model, Error> {
        let name = name.filter(|name| !name.is_empty());
        let untagged = name.map(|name| name.strip_suffix(":latest").unwrap_or(name));
        self.scheduler.find_model(name).or_else(|_| self.scheduler.find_model(untagged))
    }
}
