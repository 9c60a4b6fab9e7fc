//! The ways to drive the NPU, from the fastest to the one that assumes least of the library.

use std::fmt;

use crate::geometry::SHORT_K;
use crate::{Binding, Method};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Way {
    pub method: Method,
    /// The largest K of a run.
    pub max_k: usize,
}

impl Way {
    pub fn fastest(max_k: usize) -> Self {
        Self { method: Method { binding: Binding::Changed, is_serial: false }, max_k }
    }

    /// Gives up one more assumption, the cheapest that is left.
    pub fn plainer(mut self) -> Option<Self> {
        match self.method {
            Method { binding: Binding::Changed, .. } => self.method.binding = Binding::All,
            _ if self.max_k > SHORT_K => self.max_k = SHORT_K,
            Method { is_serial: false, .. } => self.method.is_serial = true,
            Method { binding: Binding::All, .. } => self.method.binding = Binding::NewContext,
            Method { binding: Binding::NewContext, .. } => return None,
        }
        Some(self)
    }
}

impl fmt::Display for Way {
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
