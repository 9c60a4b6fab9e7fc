//! What is wrong with a file, and where.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// Past this many, further problems are only counted.
const MAX_SHOWN: usize = 20;

/// The place where a value was written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub file: Arc<Path>,
    /// Counts from 1. `None` stands for the file as a whole.
    pub line: Option<usize>,
}

impl Origin {
    pub fn file(file: &Path) -> Self {
        Self { file: file.into(), line: None }
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { origin: self.clone(), message: message.into() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// A value that can be judged only later, with the place to blame if it turns out wrong.
#[derive(Clone, Debug, Eq)]
pub struct Located<T> {
    pub value: T,
    pub origin: Origin,
}

/// A value that has only moved to another line has not changed.
impl<T: PartialEq> PartialEq for Located<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

/// One error or warning.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{origin}: {message}")]
pub struct Problem {
    origin: Origin,
    message: String,
}

/// Every problem found, a line each, so that one round of editing can fix them all.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError(pub Vec<Problem>);

impl From<Problem> for ConfigError {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<_> = self.0.iter().take(MAX_SHOWN).map(Problem::to_string).collect();
        if self.0.len() > MAX_SHOWN {
            lines.push(format!("and {} more problems", self.0.len() - MAX_SHOWN));
        }
        f.write_str(&lines.join("\n"))
    }
}
