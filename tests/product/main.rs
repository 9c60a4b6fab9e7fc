//! Tests that run the binary, one file per topic. They are one crate so that they link once.

#[path = "../support/mod.rs"]
pub mod support;

mod store;
mod tokenize;
