//! Fixtures for the tests.

pub mod gguf;
pub mod scripted;
