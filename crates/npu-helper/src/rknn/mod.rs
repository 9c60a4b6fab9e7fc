//! Rockchip's NPU, through the matmul API of `librknnrt.so`.

mod abi;
mod buffer;
mod core;
mod library;
pub mod mapping;
pub mod protocol;
mod server;

pub use server::serve;
