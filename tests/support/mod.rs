//! Fixtures for the tests.

pub mod axera;
pub mod broker;
pub mod bus;
pub mod checkpoint;
pub mod daemon;
pub mod double;
pub mod freeze;
pub mod gguf;
pub mod hub;
pub mod namespace;
pub mod picture;
pub mod port;
pub mod process;
pub mod released;
pub mod rockchip;
pub mod scripted;
pub mod seeded;
