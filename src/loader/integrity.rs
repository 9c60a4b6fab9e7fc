//! Checks pulled models against their hashes while they serve, and keeps damaged ones from serving again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

use promptd_store as store;
use promptd_store::Model;
use promptd_util::{CancelToken, lock};
use tracing::{info, warn};

use super::stamps::Stamps;

/// The configured paths at which damage was found. They outlast a reload, and serve again only after they pass a check.
#[derive(Clone, Default)]
pub struct Suspects(Arc<Mutex<HashMap<PathBuf, Option<Damage>>>>);

/// A finding that no load has been told of yet, with the files that it holds for.
struct Damage {
    reason: String,
    stamps: Stamps,
}

/// Dropping it stops the check.
pub struct BackgroundCheck(Arc<CancelToken>);

impl Suspects {
    /// Returns at once unless `path` is a suspect. An error names the file, the cause and the remedy.
    pub fn vet(&self, path: &Path, cancel: &CancelToken) -> Result<(), String> {
        let Some(found) = lock(&self.0).get_mut(path).map(Option::take) else { return Ok(()) };
        let found = found.filter(|damage| damage.stamps == damage.stamps.renewed());
        if let Some(reason) = found.map(|damage| damage.reason).or_else(|| find_damage(path, cancel)) {
            return Err(reason);
        }
        if !cancel.is_cancelled() {
            lock(&self.0).remove(path);
        }
        Ok(())
    }

    /// Checks those of `paths` that have hashes, on a thread of the lowest priority. `on_damage` hears of the first
    /// that fails. It gets no reason if the files changed meanwhile, as the next load then has to find out.
    pub fn check(&self, paths: &[PathBuf], on_damage: impl FnOnce(Option<&str>) + Send + 'static) -> BackgroundCheck {
        let check = BackgroundCheck(Arc::default());
        let paths: Vec<_> = paths.iter().filter(|path| store::record_for(path).is_some()).cloned().collect();
        if paths.is_empty() {
            return check;
        }
        let suspects = self.clone();
        let cancel = check.0.clone();
        let work = move || {
            lower_priority();
            for path in paths {
                let stamps = Stamps::of([&path]);
                let found = find_damage(&path, &cancel);
                // One that was removed meanwhile serves on.
                let Some(reason) = found.filter(|_| !cancel.is_cancelled() && store::follow(&path).exists()) else {
                    continue;
                };
                let damage = (stamps == stamps.renewed()).then(|| Damage { reason: reason.clone(), stamps });
                let reason = damage.is_some().then_some(reason);
                lock(&suspects.0).insert(path, damage);
                return on_damage(reason.as_deref());
            }
        };
        if let Err(error) = thread::Builder::new().name("verify".into()).spawn(work) {
            warn!("cannot start a thread to check a model's hashes: {error}");
        }
        check
    }
}

impl Drop for BackgroundCheck {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

fn find_damage(path: &Path, cancel: &CancelToken) -> Option<String> {
    let model = Model::pulled_at(path)?;
    let findings = model.verify_part(path, cancel);
    let path = path.display();
    if let Some(damage) = findings.damaged {
        return Some(format!("{path}: it is damaged, as {damage}; {}", model.remedy()));
    }
    match findings.doubt() {
        _ if cancel.is_cancelled() => {}
        Some(doubt) => info!("{path} is unverified: {doubt}"),
        None => info!("{path} is verified"),
    }
    None
}

/// On Linux a nice value is the calling thread's own, and also sets its share of the disk.
#[allow(unsafe_code, reason = "process set-up, for which no safe binding exists")]
fn lower_priority() {
    const NICEST: i32 = 19;
    // SAFETY: it takes only integers. If it is refused, the check merely competes as an equal.
    unsafe { nix::libc::setpriority(nix::libc::PRIO_PROCESS, 0, NICEST) };
}
