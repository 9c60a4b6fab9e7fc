//! The steps down from the fastest method of driving the library to the one that assumes least of it.

use std::fmt;

use crate::geometry::SHORT_K;
use crate::{Binding, Method};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub method: Method,
    /// The largest K of a run.
    pub max_k: usize,
    /// Whether a larger K has failed.
    pub limits_k: bool,
}

impl Step {
    pub fn first(max_k: usize, may_keep_bindings: bool) -> Self {
        let binding = if may_keep_bindings { Binding::Changed } else { Binding::All };
        Self { method: Method { binding, is_serial: false }, max_k, limits_k: false }
    }

    /// Gives up one more assumption, the cheapest that is left.
    pub fn plainer(mut self) -> Option<Self> {
        match self.method {
            Method { binding: Binding::Changed, .. } => self.method.binding = Binding::All,
            _ if self.max_k > SHORT_K => (self.max_k, self.limits_k) = (SHORT_K, true),
            Method { is_serial: false, .. } => self.method.is_serial = true,
            Method { binding: Binding::All, .. } => self.method.binding = Binding::NewContext,
            Method { binding: Binding::NewContext, .. } => return None,
        }
        Some(self)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binding = match self.method.binding {
            Binding::Changed => "only changed operands bound",
            Binding::All => "all operands bound",
            Binding::NewContext => "a new context for each run",
        };
        let cores = if self.method.is_serial { "one run at a time" } else { "all cores at once" };
        write!(formatter, "{binding}, K up to {} and {cores}", self.max_k)
    }
}
