//! Starts a helper and runs a known-answer matmul on each core.
//!
//! The layouts are spelt out here with plain index arithmetic, apart from the vector kernels that serve requests.

use std::time::{Duration, Instant};

use promptd_npu::{Lock, LockError, Stopper};

use super::plan::DOMAINS;
use super::{Call, Cut, Error, Failure, GOOD_DRIVER, Run, Session, Settings, Station, Version, Versions};
use crate::session::Exhaustion;

/// M, K and N. All differ and span several tiles, so a mistaken layout cannot give the right answer.
const KNOWN_ANSWER: [usize; 3] = [5, 96, 64];

/// How long a helper that was given up may keep the lock: a job in the driver can outlast SIGKILL by 18 seconds.
const DYING: Duration = Duration::from_secs(25);
const LOCK_POLL: Duration = Duration::from_millis(50);

/// What is wrong with a core.
#[derive(Debug, thiserror::Error)]
pub enum CoreError {
    #[error("{wrong} of {all} numbers were wrong")]
    Wrong { wrong: usize, all: usize },
    #[error(transparent)]
    Session(#[from] Error),
}

impl CoreError {
    fn failure(&self) -> Option<&Failure> {
        if let Self::Session(Error::Failed(failure)) = self { Some(failure) } else { None }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Lock(LockError),
    #[error(transparent)]
    Session(#[from] Error),
    #[error("the NPU is {}: {cause}", .cause.limit().map_or("out of memory".into(), |limit| limit.to_string()))]
    NoMemory { cause: Failure },
    #[error("no NPU core passed its self-test ({0})")]
    NoCore(String),
    #[error("stopped")]
    Stopped,
}

/// Lists cores with their faults, a fault that they share only once, and the driver if it may be to blame.
fn describe(failed: &[(u8, CoreError)], versions: Option<&Versions>) -> String {
    let old = versions.and_then(|versions| Version::find(&versions.driver)).filter(|driver| *driver < GOOD_DRIVER);
    let driver = old.map(|old| format!("the driver is {old}, and should be {GOOD_DRIVER}"));
    let alike = failed.chunk_by(|(_, first), (_, second)| first.to_string() == second.to_string());
    let describe = |cores: &[(u8, CoreError)]| {
        let names: Vec<String> = cores.iter().map(|(core, _)| format!("core {core}")).collect();
        format!("{}: {}", names.join(", "), cores[0].1)
    };
    alike.map(describe).chain(driver).collect::<Vec<_>>().join("; ")
}

/// Lets another thread interrupt [`start`].
pub trait StartObserver {
    /// Told of each helper, before any vendor code runs in it.
    fn started(&self, _helper: Stopper) {}

    /// Sleeps, and returns false if the work is no longer wanted.
    fn pause(&self, time: Duration) -> bool {
        std::thread::sleep(time);
        true
    }
}

impl StartObserver for () {}

/// A helper with nothing on the device, and at least one core that works.
#[derive(Debug)]
pub struct Tested {
    pub session: Session,
    pub cores: Vec<u8>,
    pub failed: Vec<(u8, CoreError)>,
    /// The first domain that had room.
    pub domain: u8,
    pub versions: Option<Versions>,
}

impl Tested {
    /// What is wrong with the cores that failed, if any did.
    pub fn faults(&self) -> Option<String> {
        (!self.failed.is_empty()).then(|| describe(&self.failed, self.versions.as_ref()))
    }
}

/// Waits up to `lock_timeout` for the NPU's lock. A core that takes the helper down with it costs a new helper, not the
/// other cores.
pub fn start(settings: &Settings, lock_timeout: Duration, observer: &dyn StartObserver) -> Result<Tested, StartError> {
    let mut session = launch(settings, lock_timeout, observer)?;
    let mut cores = Vec::new();
    let mut failed = Vec::new();
    let mut domain = 0;
    let mut versions = None;
    for (index, &core) in settings.cores.iter().enumerate() {
        let result = loop {
            let result = multiply(&mut session, domain, core, KNOWN_ANSWER, 2, &mut versions);
            match result.as_ref().err().and_then(CoreError::failure) {
                // Without errno to go by, a second domain is enough to tell address space from memory.
                Some(cause) if cause.may_be_address_space() && !is_bind(cause) => {
                    if domain + 1 == if cause.limit().is_some() { DOMAINS } else { 2 } {
                        return Err(StartError::NoMemory { cause: cause.clone() });
                    }
                    domain += 1;
                }
                Some(cause) if cause.limit().is_some() => return Err(StartError::NoMemory { cause: cause.clone() }),
                _ => break result,
            }
        };
        let Err(error) = result else {
            cores.push(core);
            continue;
        };
        let lost = matches!(error, CoreError::Session(Error::Helper(_) | Error::OutOfTurn));
        failed.push((core, error));
        if lost && (index + 1 < settings.cores.len() || !cores.is_empty()) {
            drop(session);
            session = launch(settings, DYING, observer)?;
        }
    }
    if cores.is_empty() {
        return Err(StartError::NoCore(describe(&failed, versions.as_ref())));
    }
    Ok(Tested { session, cores, failed, domain, versions })
}

fn is_bind(failure: &Failure) -> bool {
    matches!(failure, Failure::Call { call: Call::Bind, .. })
}

fn launch(settings: &Settings, lock_timeout: Duration, observer: &dyn StartObserver) -> Result<Session, StartError> {
    let deadline = Instant::now() + lock_timeout;
    let mut pause = Duration::ZERO;
    let lock = loop {
        if !observer.pause(std::mem::replace(&mut pause, LOCK_POLL)) {
            return Err(StartError::Stopped);
        }
        match Lock::acquire(&settings.lock) {
            Ok(lock) => break Some(lock),
            Err(LockError::Busy) if Instant::now() < deadline => {}
            Err(LockError::Busy) => return Err(StartError::Lock(LockError::Busy)),
            // As on a read-only system. If the device itself is out of bounds, the library is about to say so.
            Err(error) => {
                tracing::warn!("{error}; using the NPU with no lock");
                break None;
            }
        }
    };
    let mut session = Session::start(settings, lock)?;
    observer.started(session.helper().stopper());
    session.load(settings)?;
    Ok(session)
}

/// The shortest round trip of a few checked matmuls of M, K and N on one core.
pub fn time(tested: &mut Tested, core: u8, shape: [usize; 3]) -> Result<Duration, CoreError> {
    multiply(&mut tested.session, tested.domain, core, shape, 3, &mut tested.versions)
}

fn multiply(
    session: &mut Session,
    domain: u8,
    core: u8,
    [rows, k, n]: [usize; 3],
    rounds: usize,
    versions: &mut Option<Versions>,
) -> Result<Duration, CoreError> {
    let cut = Cut { core, k, n };
    session.share((k * n).max(rows * (k + 4 * n)))?;
    session.prepare(domain, &[Station { cut, lane: 0, rows }])?;
    if versions.is_none() {
        *versions = session.versions(domain)?;
    }
    let result = check_rounds(session, domain, cut, rows, rounds);
    if !matches!(result, Err(CoreError::Session(Error::Helper(_) | Error::OutOfTurn))) {
        session.close(domain)?;
    }
    result
}

/// Each round has a new A, so a core that leaves its last result in place fails.
fn check_rounds(
    session: &mut Session,
    domain: u8,
    cut: Cut,
    rows: usize,
    rounds: usize,
) -> Result<Duration, CoreError> {
    let Cut { k, n, .. } = cut;
    let mut rng = fastrand::Rng::with_seed(cut.core.into());
    // The first line of each is at full scale, which overflows a sum that is narrower than promised.
    let mut lines = |count: usize, first: i8| -> Vec<i8> {
        (0..count * k).map(|at| if at < k { first } else { rng.i8(-127..=127) }).collect()
    };

    let b = lines(n, -127);
    for (at, &value) in b.iter().enumerate() {
        let (column, i) = (at / k, at % k);
        session.shared_mut()[((column / 32 * (k / 32) + i / 32) * 32 + column % 32) * 32 + i % 32] =
            value.cast_unsigned();
    }
    let run = Run { part: 0, piece: session.upload(domain, cut)?, input: 0, output: rows * k };

    let mut shortest = Duration::MAX;
    for _ in 0..rounds {
        let a = lines(rows, 127);
        for (at, &value) in a.iter().enumerate() {
            let (row, i) = (at / k, at % k);
            session.shared_mut()[(i / 16 * rows + row) * 16 + i % 16] = value.cast_unsigned();
        }
        let started = Instant::now();
        session.submit(domain, 0, rows, &[run])?;
        session.next_part((rows * k * n) as u64)?;
        shortest = shortest.min(started.elapsed());

        let c: &[i32] = bytemuck::cast_slice(&session.shared()[run.output..][..4 * rows * n]);
        let is_wrong = |&at: &usize| {
            let (row, column) = (at / n, at % n);
            let terms = a[row * k..][..k].iter().zip(&b[column * k..][..k]);
            c[(column / 4 * rows + row) * 4 + column % 4]
                != terms.map(|(&x, &y)| i32::from(x) * i32::from(y)).sum::<i32>()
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
