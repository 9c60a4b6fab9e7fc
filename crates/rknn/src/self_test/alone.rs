//! One weight on one core, with its results compared number by number.

use std::time::{Duration, Instant};

use super::CoreError;
use super::layout::{Lines, read_c};
use crate::{ContextKey, Cut, Run, Session};

/// M, K and N. All differ and span several tiles, so a mistaken layout cannot give the right answer.
pub const KNOWN_ANSWER: [usize; 3] = [5, 96, 64];

/// Returns the shortest round trip. Each round has a new A, so a core that leaves its last result in place fails.
pub fn check(
    session: &mut Session,
    domain: u8,
    core: u8,
    [rows, k, n]: [usize; 3],
    rounds: usize,
) -> Result<Duration, CoreError> {
    let context = ContextKey::int8(Cut { core, k, n }, rows);
    let [a_bytes, _, c_bytes] = context.bytes();
    session.prepare(domain, &[context])?;
    let rng = &mut fastrand::Rng::with_seed(core.into());
    let b = Lines::random(rng, n, k, -127);
    b.write_as_b(session.stage(context.cut)?);
    let piece = session.upload(domain, context.cut)?;
    let (mut input, result) = (session.input(domain, a_bytes)?, session.result(domain, core, c_bytes)?);
    let run = Run { context, buffers: [input.number, piece, result.number] };

    let mut shortest = Duration::MAX;
    for _ in 0..rounds {
        let a = Lines::random(rng, rows, k, 127);
        a.write_as_a(&mut input.map);
        let started = Instant::now();
        let ticket = session.submit(domain, &[input.number], &[run])?;
        session.wait(ticket)?;
        shortest = shortest.min(started.elapsed());

        let is_wrong = |&at: &usize| {
            let (row, column) = (at / n, at % n);
            let terms = a.line(row).iter().zip(b.line(column)).map(|(&x, &y)| i32::from(x) * i32::from(y));
            read_c(&result.map, rows, row, column) != terms.sum::<i32>()
        };
        // All of the known answer, and as many rows of a matmul that is only there to be timed.
        let checked = || (0..rows).step_by(rows.div_ceil(KNOWN_ANSWER[0])).flat_map(|row| row * n..(row + 1) * n);
        let wrong = checked().filter(is_wrong).count();
        if wrong > 0 {
            return Err(CoreError::Wrong { wrong, all: checked().count() });
        }
    }
    Ok(shortest)
}
