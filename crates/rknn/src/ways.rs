//! The faster ways to use the NPU. Each rests on a guess about the hardware, and has a plain way to give way to.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// Rows of over 4,096 values are cut at 2,048, and not at the chip's limit.
    ShortRows,
    /// The daemon maps the library's own buffers, so the helper copies nothing.
    SharedBuffers,
    /// An operand is bound only when it changes.
    KeptBindings,
    /// A feed-forward block is one op, with one pass of the CPU between its matmuls.
    Fusion,
    /// The result for a single token is polled for before sleeping.
    Polling,
    /// Both matmuls of prefill attention run on the NPU, in f16.
    Attention,
}

impl Way {
    pub const ALL: [Self; 6] =
        [Self::ShortRows, Self::SharedBuffers, Self::KeptBindings, Self::Fusion, Self::Polling, Self::Attention];

    /// Its name in the configuration and in reports.
    pub fn key(self) -> &'static str {
        match self {
            Self::ShortRows => "short_rows",
            Self::SharedBuffers => "shared_buffers",
            Self::KeptBindings => "kept_bindings",
            Self::Fusion => "fusion",
            Self::Polling => "polling",
            Self::Attention => "attention",
        }
    }
}

impl fmt::Display for Way {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.key())
    }
}

/// A set of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ways([bool; Way::ALL.len()]);

impl Ways {
    pub fn has(self, way: Way) -> bool {
        self.0[way as usize]
    }

    pub fn with(mut self, way: Way, is_used: bool) -> Self {
        self.0[way as usize] = is_used;
        self
    }
}

/// What the configuration says of each. `None` leaves it to the clock, and even `true` needs a right known answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Choices([Option<bool>; Way::ALL.len()]);

impl Choices {
    pub fn new(choice: impl FnMut(Way) -> Option<bool>) -> Self {
        Self(Way::ALL.map(choice))
    }

    pub fn of(self, way: Way) -> Option<bool> {
        self.0[way as usize]
    }

    /// Those that are not turned off.
    pub fn allowed(self) -> Ways {
        Ways(self.0.map(|choice| choice != Some(false)))
    }
}
