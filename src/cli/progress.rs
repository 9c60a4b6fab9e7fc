//! Progress on stderr: a bar on a terminal, and a line per task anywhere else.

use std::io::{self, Write};

use indicatif::{DecimalBytes, ProgressBar, ProgressFinish, ProgressStyle};
use promptd_util::progress::Progress;

const TEMPLATE: &str = "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left";

/// Clears its bar when dropped.
pub struct Meter(ProgressBar);

impl Meter {
    pub fn new() -> Self {
        Self(ProgressBar::hidden())
    }
}

impl Progress for Meter {
    fn start(&mut self, task: &str, done: u64, total: u64) {
        self.0.finish_and_clear();
        let resumed = if done > 0 { format!(", resuming at {}", DecimalBytes(done)) } else { String::new() };
        self.note(&format!("{task} ({}{resumed})", DecimalBytes(total)));
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        self.0 = ProgressBar::new(total).with_style(style).with_position(done).with_finish(ProgressFinish::AndClear);
        // Bytes from an earlier run say nothing of the speed.
        self.0.reset_eta();
    }

    fn advance(&mut self, bytes: u64) {
        self.0.inc(bytes);
    }

    fn note(&mut self, message: &str) {
        self.0.suspend(|| note(message));
    }
}

/// A line for the user that is neither a result nor a warning.
pub fn note(message: &str) {
    // A closed stderr is no reason to give up the job.
    let _ = writeln!(io::stderr(), "{message}");
}
