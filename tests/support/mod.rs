//! Fixtures for the tests.

pub mod broker;
pub mod bus;
pub mod daemon;
pub mod gguf;
pub mod process;
pub mod scripted;
pub mod seeded;
