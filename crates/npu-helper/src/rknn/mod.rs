//! Rockchip's NPU, through the matmul API of `librknnrt.so`.

mod abi;
mod lane;
mod library;
pub mod protocol;
mod server;

pub use server::serve;
