//! Small things that many of the other crates need.

mod cancel;
pub mod disk;
pub mod progress;
pub mod suggest;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::cancel::CancelToken;

/// Locks a mutex that a panic may have poisoned. No lock in promptd is held across code that could leave its data half
/// changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
