//! How long jobs on files say what they are doing.

/// Watches a job made of tasks, each measured in bytes.
pub trait Progress {
    /// Starts a task of which `done` bytes are behind it already, and ends the one before.
    fn start(&mut self, task: &str, done: u64, total: u64);

    fn advance(&mut self, bytes: u64);

    /// Tells of something that the user may be waiting on.
    fn note(&mut self, message: &str);
}

/// For a job that nobody watches.
impl Progress for () {
    fn start(&mut self, _: &str, _: u64, _: u64) {}

    fn advance(&mut self, _: u64) {}

    fn note(&mut self, _: &str) {}
}
