//! Fixtures for the tests.

pub mod broker;
pub mod bus;
pub mod checkpoint;
pub mod daemon;
pub mod freeze;
pub mod gguf;
pub mod hub;
pub mod process;
pub mod scripted;
pub mod seeded;
