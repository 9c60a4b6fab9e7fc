//! Versions of the vendor's driver and library.

use std::fmt;
use std::ops::RangeInclusive;

/// The driver that Rockchip asks for. Earlier ones fail on large buffers, and 0.8.2 on every matmul.
pub const GOOD_DRIVER: Version = Version([0, 9, 8]);

/// The libraries whose headers agree with the binding.
pub const KNOWN_RUNTIMES: RangeInclusive<Version> = Version([2, 1, 0])..=Version([2, 3, 2]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version([u32; 3]);

impl Version {
    /// The first three numbers in a text such as `RKNPU driver: v0.9.8` or `2.4.2a2 (build)`.
    pub fn find(text: &str) -> Option<Self> {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
        Some(Self([numbers.next()?, numbers.next()?, numbers.next()?]))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(formatter, "{major}.{minor}.{patch}")
    }
}
