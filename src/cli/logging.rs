//! Where log lines go: to journald if stderr is the journal, else to stderr.

use std::io;

use tracing::Level;
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

/// The daemon logs its course, with the time. Other commands show only warnings.
pub fn init(is_daemon: bool) {
    // A library's lines could hold what it was given to carry.
    let ours = Targets::new().with_target("promptd", if is_daemon { Level::INFO } else { Level::WARN });
    // Reporting a closed stderr on stderr would panic.
    let stderr = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let output = match journal() {
        Some(journal) => journal.boxed(),
        None if is_daemon => stderr.boxed(),
        None => stderr.without_time().boxed(),
    };
    tracing_subscriber::registry().with(output).with(ours).init();
}

/// Logs a panic's place and not its message, which can quote the text that was being worked on.
pub fn hide_panic_messages() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        tracing::error!("panicked at {place}, which is a bug in promptd");
    }));
}

fn journal() -> Option<tracing_journald::Layer> {
    // Children inherit the variable even when their stderr goes elsewhere, so it must name this very stream.
    let stderr = nix::sys::stat::fstat(io::stderr()).ok()?;
    if std::env::var("JOURNAL_STREAM").ok()? != format!("{}:{}", stderr.st_dev, stderr.st_ino) {
        return None;
    }
    let priorities = PriorityMappings { info: Priority::Informational, ..PriorityMappings::new() };
    Some(tracing_journald::layer().ok()?.with_priority_mappings(priorities))
}
