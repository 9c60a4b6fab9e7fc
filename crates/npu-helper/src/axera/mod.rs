//! Axera's NPU, on a PCIe card or on the chip itself. It runs only compiled graphs: one for each layer of a model, and
//! one for the output head. A model on several cards has a helper for each.
//!
//! The walk through the layers happens here, so that a token costs the daemon one round trip.

mod axcl;
mod encoder;
mod layout;
mod masks;
mod model;
mod pass;
pub mod protocol;
mod runner;
mod runtime;
mod server;
mod shapes;
mod soc;
mod states;

pub use server::serve;
