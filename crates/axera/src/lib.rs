//! Axera's NPUs, which run whole models from a [`folder`] of compiled graphs.
//!
//! [`assign`] gives each model its NPUs. A [`LoadSpec`] loads it there as a decoder and runs its self-test, and an
//! [`NpuModel`] keeps it in service as the primary of a failover.

mod assign;
mod decoder;
mod device;
pub mod doctor;
mod doubt;
mod embedder;
pub mod folder;
mod hardware;
mod primary;
mod self_test;
mod settings;
mod supervisor;
mod verified;

pub use self::assign::{Assignment, assign};
pub use self::hardware::Hardware;
pub use self::primary::NpuModel;
pub use self::settings::{DeviceRequest, Libraries, ModelSettings, Npu, Npus, Site};
pub use self::supervisor::{InService, Listener};
pub use self::verified::LoadSpec;
