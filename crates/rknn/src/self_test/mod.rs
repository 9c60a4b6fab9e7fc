//! Starts a helper and runs known-answer matmuls: on each core alone, and then on all as requests will.

mod alone;
mod layout;
mod together;
mod way;

use std::time::{Duration, Instant};

use promptd_npu::{Lock, LockError, Stopper};

pub use self::together::Workload;
pub use self::way::Way;
use super::{Call, Cut, Error, Failure, GOOD_DRIVER, Session, Settings, Station, Version, Versions};
use crate::session::Exhaustion;

/// How long a helper that was given up may keep the lock: a job in the driver can outlast SIGKILL by 18 seconds.
const DYING: Duration = Duration::from_secs(25);
const LOCK_POLL: Duration = Duration::from_millis(50);

/// What is wrong with a core.
#[derive(Debug, thiserror::Error)]
pub enum CoreError {
    #[error("{wrong} of {all} numbers were wrong")]
    Wrong { wrong: usize, all: usize },
    #[error("core {core} got {wrong} of {all} rows wrong")]
    WrongRows { core: u8, wrong: usize, all: usize },
    #[error(transparent)]
    Session(#[from] Error),
}

impl CoreError {
    fn failure(&self) -> Option<&Failure> {
        if let Self::Session(Error::Failed(failure)) = self { Some(failure) } else { None }
    }

    fn lost_helper(&self) -> bool {
        matches!(self, Self::Session(Error::Helper(_) | Error::OutOfTurn))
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
    #[error("the NPU failed its self-test with several weights, even one run at a time: {0}")]
    NoWay(CoreError),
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
    /// The fastest that passed, which the session is set to.
    pub way: Way,
    /// The faster ones, with what went wrong.
    pub rejected: Vec<(Way, CoreError)>,
    /// Asked for only if a core failed, or by [`Tested::ask_versions`].
    pub versions: Option<Versions>,
}

impl Tested {
    /// What is wrong with the cores that failed, if any did.
    pub fn faults(&self) -> Option<String> {
        (!self.failed.is_empty()).then(|| describe(&self.failed, self.versions.as_ref()))
    }

    /// Why the fastest way is not used, if it is not.
    pub fn slowdown(&self) -> Option<String> {
        let (way, error) = self.rejected.last()?;
        Some(format!("the NPU runs with {}, since its self-test failed with {way}: {error}", self.way))
    }

    /// This may cost the helper, so it comes last.
    pub fn ask_versions(&mut self) {
        // If a core failed, the question has been put already.
        if self.failed.is_empty() {
            self.versions = in_domain(&mut self.session, self.domain, query).ok().flatten();
        }
    }

    /// The shortest round trip of a few checked matmuls of M, K and N on one core.
    pub fn time(&mut self, core: u8, shape: [usize; 3]) -> Result<Duration, CoreError> {
        in_domain(&mut self.session, self.domain, |session, domain| alone::check(session, domain, core, shape, 3))
    }
}

/// Waits up to `lock_timeout` for the NPU's lock. A core or a way that takes the helper down with it costs a new helper,
/// not the others.
pub fn start(
    settings: &Settings,
    workload: Workload,
    lock_timeout: Duration,
    observer: &dyn StartObserver,
) -> Result<Tested, StartError> {
    let mut tester = Tester { settings, observer, session: Some(launch(settings, lock_timeout, observer)?), domain: 0 };
    let mut cores = Vec::new();
    let mut failed = Vec::new();
    for &core in &settings.cores {
        match tester.attempt(|session, domain| alone::check(session, domain, core, alone::KNOWN_ANSWER, 2))? {
            Ok(_) => cores.push(core),
            Err(error) => failed.push((core, error)),
        }
    }
    if cores.is_empty() {
        return Err(StartError::NoCore(describe(&failed, tester.versions().as_ref())));
    }

    let mut way = Way::fastest(workload.k);
    let mut rejected = Vec::new();
    while let Err(error) = tester.attempt(|session, domain| {
        session.set_method(way.method)?;
        together::check(session, domain, &cores, Workload { k: way.max_k, ..workload })
    })? {
        let Some(plainer) = way.plainer() else { return Err(StartError::NoWay(error)) };
        rejected.push((std::mem::replace(&mut way, plainer), error));
    }

    let versions = if failed.is_empty() { None } else { tester.versions() };
    let mut session = tester.take_session()?;
    session.set_method(way.method)?;
    Ok(Tested { session, cores, failed, domain: tester.domain, way, rejected, versions })
}

/// Runs tests in the first domain that has room, and replaces a helper that one of them has lost.
struct Tester<'a> {
    settings: &'a Settings,
    observer: &'a dyn StartObserver,
    session: Option<Session>,
    domain: u8,
}

impl Tester<'_> {
    fn take_session(&mut self) -> Result<Session, StartError> {
        self.session.take().map_or_else(|| launch(self.settings, DYING, self.observer), Ok)
    }

    /// The inner error is the test's, and the outer one ends all testing.
    fn attempt<T>(
        &mut self,
        test: impl Fn(&mut Session, u8) -> Result<T, CoreError>,
    ) -> Result<Result<T, CoreError>, StartError> {
        loop {
            let mut session = self.take_session()?;
            let result = in_domain(&mut session, self.domain, &test);
            self.session = (!result.as_ref().is_err_and(CoreError::lost_helper)).then_some(session);
            match result.as_ref().err().and_then(CoreError::failure) {
                Some(cause) if cause.may_be_address_space() && !is_bind(cause) => {
                    // Without errno to go by, a second domain is enough to tell address space from memory.
                    let worth_trying = cause.limit().is_some() || self.domain == 0;
                    if !worth_trying || self.domain + 1 >= self.settings.domains {
                        return Err(StartError::NoMemory { cause: cause.clone() });
                    }
                    self.domain += 1;
                }
                Some(cause) if cause.limit().is_some() => return Err(StartError::NoMemory { cause: cause.clone() }),
                _ => return Ok(result),
            }
        }
    }

    fn versions(&mut self) -> Option<Versions> {
        self.attempt(query).ok()?.ok()?
    }
}

/// Runs `test`, and frees all that it made on the device.
fn in_domain<T>(
    session: &mut Session,
    domain: u8,
    test: impl FnOnce(&mut Session, u8) -> Result<T, CoreError>,
) -> Result<T, CoreError> {
    let result = test(session, domain);
    if !result.as_ref().is_err_and(CoreError::lost_helper) {
        session.drain(0)?;
        session.close(domain)?;
    }
    result
}

/// `rknn_query` is not documented for a matmul context, so nothing that serves requests depends on it.
fn query(session: &mut Session, domain: u8) -> Result<Option<Versions>, CoreError> {
    session.prepare(domain, &[Station { cut: Cut { core: 0, k: 32, n: 32 }, lane: 0, rows: 1 }])?;
    Ok(session.versions(domain)?)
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
