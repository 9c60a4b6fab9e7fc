//! The CPU's half of a W8A8 matmul that an NPU computes: QuaRot-style rotation, quantising and packing of both sides,
//! then the ABFT check and scaling of the result.
//!
//! An NPU takes one scale for each row and each column, where a GGUF file has one for every 32 values. One outlier
//! would then crush the rest of its row. So both sides are first rotated by the same orthogonal matrix, which spreads
//! outliers and leaves the matmul as it was.
//!
//! The layouts are those that the NPU reads and writes natively, for M rows of K inputs and N outputs:
//!
//! | Matrix | Dimensions |
//! |---|---|
//! | inputs | `[K / 16][M][16]` |
//! | weights | `[N / 32][K / 32][32 outputs][32]` |
//! | results | `[N / 4][M][4]` |

mod checksum;
mod chunk;
mod fused;
mod hadamard;
mod results;
#[cfg(test)]
mod tests;
mod weights;

pub use chunk::{Chunk, MAX_SEGMENTS};
pub use fused::{Hidden, Operand};
pub use hadamard::Rotation;
pub use results::{Mismatch, Results};
pub use weights::{Packer, Segment};
