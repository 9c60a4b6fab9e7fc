//! What the parts of `promptd doctor` have in common: findings, and the layout of a line.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Findings(pub Vec<Finding>);

#[derive(Serialize)]
pub struct Finding {
    /// One word, for scripts.
    pub subject: &'static str,
    pub problem: String,
    pub fix: String,
}

impl Findings {
    pub fn add(&mut self, subject: &'static str, problem: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Finding { subject, problem: problem.into(), fix: fix.into() });
    }
}

pub fn fact(out: &mut impl Write, name: &str, value: impl Display) -> io::Result<()> {
    writeln!(out, "  {name:<12} {value}")
}

/// A line of the table of where a model's bytes go.
pub fn memory_row(out: &mut impl Write, place: &str, size: &str, what: &str) -> io::Result<()> {
    writeln!(out, "  {place:<12} {size:>9}  {what}")
}

pub fn mib(bytes: u64) -> String {
    format!("{:.1}", bytes as f64 / f64::from(1 << 20))
}
