//! The driver renices only the thread that calls it. Raising a priority takes a privilege, so the double lowers it.

use std::sync::OnceLock;

use crate::{script, violation};

unsafe extern "C" {
    /// Adds to the calling thread's nice value, and returns the sum.
    safe fn nice(increment: i32) -> i32;
}

static GIVEN: OnceLock<i32> = OnceLock::new();

pub fn renice() {
    if script::has("renice") {
        GIVEN.get_or_init(|| nice(1));
    }
}

pub fn check() {
    if GIVEN.get().is_some_and(|&given| nice(0) != given) {
        violation("a run on a thread that missed the driver's priority");
    }
}
