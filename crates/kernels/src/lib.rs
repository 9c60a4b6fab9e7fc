//! The pinned thread pool and the kernels.
//!
//! Kernels know no model. Each is written once against [`simd::Simd`], and each gives a token the same bits whatever
//! batch it arrives in and however many threads run, so a cached prefix or a draft never changes an answer.

pub mod altup;
pub mod attention;
pub mod bidirectional;
pub mod convolution;
pub mod delta;
mod dense;
mod granules;
pub mod input;
pub mod matmul;
pub mod npu_attention;
mod pool;
pub mod relative;
pub mod rope;
pub mod rotated;
pub mod simd;
pub mod vector;
mod walsh;

pub use input::Input;
pub use matmul::Matrix;
pub use pool::{Cancelled, Lease, Pool};

/// The most tokens that a kernel takes at once. A slice of this many quantised rows stays in a 512 KiB L2 cache.
pub const MAX_BATCH: usize = 256;
