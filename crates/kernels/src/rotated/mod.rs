//! The CPU's half of an int8 product that an NPU computes: rotating, quantising and packing both sides, then checking
//! and scaling the result.
//!
//! An NPU takes one scale for each row and each column, where a GGUF file has one for every 32 values. One outlier would
//! then crush the rest of its row. So both sides are first turned by the same orthogonal matrix, which spreads outliers
//! and leaves the product as it was.
//!
//! The layouts are the RK3588's native ones, for M rows of K inputs and N outputs:
//!
//! | Matrix | Dimensions |
//! |---|---|
//! | inputs | `[K / 16][M][16]` |
//! | weights | `[N / 32][K / 32][32 outputs][32]` |
//! | results | `[N / 4][M][4]` |

mod checksum;
mod chunk;
mod hadamard;
#[cfg(test)]
mod tests;
mod weights;

pub use chunk::{Chunk, MAX_CHUNK, Mismatch};
pub use hadamard::Rotation;
pub use weights::{Packer, Segment};
