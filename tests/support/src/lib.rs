//! Runs the daemon, and a broker, a bus and a hub for it, in tests and benchmarks of the binary.
#![allow(clippy::unwrap_used, reason = "all of this crate is test code")]

pub mod broker;
pub mod bus;
pub mod daemon;
pub mod freeze;
pub mod hub;
pub mod namespace;
pub mod port;
pub mod process;
pub mod terminal;
