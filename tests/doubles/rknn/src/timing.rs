//! The timed double, whose runs take as long as a board's are reported to.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use crate::script;

/// These are for one core of three that are all at work.
const FIXED_SECONDS: f64 = 33e-6;
const INT8_OPERATIONS_PER_SECOND: f64 = 1.2e12;
const F16_OPERATIONS_PER_SECOND: f64 = 574e9;
const BYTES_PER_SECOND: f64 = 26.6e9 / 3.0;

/// B is read once for each block of A that fits on the chip: 128 rows of 2,048 bytes, or 64 of 4,096.
const BLOCK_BYTES: usize = 256 << 10;

pub fn is_on() -> bool {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| script::has("timed"));
    *IS_ON
}

/// Arithmetic or memory, whichever takes longer. `sizes` are those of A, B and C in bytes.
pub fn of_run(multiply_adds: usize, is_f16: bool, [a, b, c]: [usize; 3]) -> Duration {
    let rate = if is_f16 { F16_OPERATIONS_PER_SECOND } else { INT8_OPERATIONS_PER_SECOND };
    let traffic = a + a.div_ceil(BLOCK_BYTES) * b + c;
    Duration::from_secs_f64(
        FIXED_SECONDS + f64::max(2.0 * multiply_adds as f64 / rate, traffic as f64 / BYTES_PER_SECOND),
    )
}

/// Sleeps until a run that began at `start` has taken its `time`.
pub fn pace(start: Instant, core: usize, time: Duration) {
    nix::sys::prctl::set_timerslack(1).expect("a thread may set its timer slack");
    let now = SystemTime::UNIX_EPOCH.elapsed().expect("a clock that is set");
    script::note("ran", format_args!("{} {core} {}", now.as_micros(), time.as_nanos()));
    std::thread::sleep(time.saturating_sub(start.elapsed()));
}
