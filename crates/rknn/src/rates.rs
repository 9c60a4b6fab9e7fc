//! How long a run should take on an RK3588, by what others have measured. Only reports use it, and no decision.

use std::time::Duration;

use promptd_npu_helper::rknn::protocol::Precision;

use crate::ContextKey;

const RUN_OVERHEAD: Duration = Duration::from_micros(33);

/// For one core, while all three are at work.
const BYTES_PER_SECOND: f64 = 26.6e9 / 3.0;

/// The NPU reads B again for each block of A of this size.
const ON_CHIP_BYTES: usize = 256 << 10;

pub fn multiply_adds(key: ContextKey) -> f64 {
    (key.rows * key.cut.k * key.cut.n) as f64
}

/// A roofline: the longer of its arithmetic and its traffic.
pub fn predict(key: ContextKey) -> Duration {
    let multiply_adds_per_second = match key.precision {
        Precision::Int8 => 600e9,
        Precision::Half => 287e9,
    };
    let [a, b, c] = key.bytes();
    let traffic = (a + b * a.div_ceil(ON_CHIP_BYTES) + c) as f64;
    RUN_OVERHEAD
        + Duration::from_secs_f64((multiply_adds(key) / multiply_adds_per_second).max(traffic / BYTES_PER_SECOND))
}
