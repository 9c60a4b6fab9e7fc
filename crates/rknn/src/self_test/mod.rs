//! Runs known-answer matmuls: on each core alone, and then on all as requests will.

mod alone;
mod layout;
mod step;
mod together;

use std::time::Duration;

pub use self::step::Step;
pub use self::together::Workload;
use crate::harness::{Harness, StartError};
use crate::plan::Exhaustion;
use crate::session::Manner;
use crate::ways::Ways;
use crate::{Binding, Call, Error, Failure, GOOD_DRIVER, Method, Session, Version, Versions, Way};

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

/// An NPU with at least one core that works.
#[derive(Debug)]
pub struct Tested {
    pub cores: Vec<u8>,
    pub failed: Vec<(u8, CoreError)>,
    /// The first domain that had room.
    pub domain: u8,
    /// The first that passed.
    pub step: Step,
    /// The earlier ones, with what went wrong.
    pub rejected: Vec<(Step, CoreError)>,
    /// What went wrong in the library's own buffers.
    sharing_error: Option<CoreError>,
    /// Asked for only if a core failed, or by [`Tested::ask_versions`].
    pub versions: Option<Versions>,
}

impl Tested {
    /// What is wrong with the cores that failed, if any did.
    pub fn faults(&self) -> Option<String> {
        (!self.failed.is_empty()).then(|| describe(&self.failed, self.versions.as_ref()))
    }

    /// Why the first step is not used, if it is not.
    pub fn slowdown(&self) -> Option<String> {
        let (step, error) = self.rejected.last()?;
        Some(format!("the NPU runs with {}, since its self-test failed with {step}: {error}", self.step))
    }

    /// How a faster way got its known answer wrong, if it is one of those that are tested here.
    pub fn error_of(&self, way: Way) -> Option<&CoreError> {
        match way {
            Way::SharedBuffers => self.sharing_error.as_ref(),
            Way::KeptBindings => {
                self.rejected.iter().find(|(step, _)| step.method.binding == Binding::Changed).map(|(_, error)| error)
            }
            _ => None,
        }
    }

    /// For a session that uses these ways, which have passed.
    pub fn manner(&self, ways: Ways) -> Manner {
        let binding = match self.step.method.binding {
            Binding::Changed if !ways.has(Way::KeptBindings) => Binding::All,
            binding => binding,
        };
        let method = Method { binding, ..self.step.method };
        Manner { method, shares_buffers: ways.has(Way::SharedBuffers), polls: ways.has(Way::Polling) }
    }

    /// This may cost the helper.
    pub fn ask_versions(&mut self, harness: &mut Harness<'_>) {
        // If a core failed, the question has been put already.
        if self.failed.is_empty() {
            self.versions = versions(harness, self.domain);
        }
    }

    /// The shortest round trip of a few checked matmuls of M, K and N on one core.
    pub fn time(&self, harness: &mut Harness<'_>, core: u8, shape: [usize; 3]) -> Result<Duration, String> {
        let ways = Ways::default().with(Way::SharedBuffers, self.sharing_error.is_none());
        let timed = harness.isolate(self.manner(ways), |session| alone::check(session, self.domain, core, shape, 3));
        timed.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}

/// Tests the cores, and of the `allowed` ways those that need no model.
pub fn run(harness: &mut Harness<'_>, workload: Workload, allowed: Ways) -> Result<Tested, StartError> {
    let mut domain = 0;
    let mut cores = Vec::new();
    let mut failed = Vec::new();
    for &core in &harness.settings.cores {
        let test = |session: &mut Session, domain| alone::check(session, domain, core, alone::KNOWN_ANSWER, 2);
        match attempt(harness, &mut domain, Manner::default(), test)? {
            Ok(_) => cores.push(core),
            Err(error) => failed.push((core, error)),
        }
    }
    if cores.is_empty() {
        return Err(StartError::NoCore(describe(&failed, versions(harness, domain).as_ref())));
    }

    let together = |step: Step| {
        let cores = &cores;
        move |session: &mut Session, domain| {
            together::check(session, domain, cores, Workload { k: step.max_k, ..workload })
        }
    };
    let copying = |step: Step| Manner { method: step.method, ..Manner::default() };
    let mut step = Step::first(workload.k, allowed.has(Way::KeptBindings));
    let mut rejected = Vec::new();
    while let Err(error) = attempt(harness, &mut domain, copying(step), together(step))? {
        let Some(plainer) = step.plainer() else { return Err(StartError::NoStep(error.to_string())) };
        rejected.push((std::mem::replace(&mut step, plainer), error));
    }
    let mut sharing_error = None;
    if allowed.has(Way::SharedBuffers) {
        let sharing = Manner { shares_buffers: true, ..copying(step) };
        sharing_error = harness.isolate(sharing, |session| together(step)(session, domain))?.err();
    }

    let versions = if failed.is_empty() { None } else { versions(harness, domain) };
    Ok(Tested { cores, failed, domain, step, rejected, sharing_error, versions })
}

/// Runs `test` in the first domain that has room. The inner error is the test's, and the outer one ends all testing.
fn attempt<T>(
    harness: &mut Harness<'_>,
    domain: &mut u8,
    manner: Manner,
    test: impl Fn(&mut Session, u8) -> Result<T, CoreError>,
) -> Result<Result<T, CoreError>, StartError> {
    loop {
        let result = harness.isolate(manner, |session| test(session, *domain))?;
        match result.as_ref().err().and_then(CoreError::failure) {
            Some(cause) if cause.may_be_address_space() && !is_bind(cause) => {
                // Without errno to go by, a second domain is enough to tell address space from memory.
                let worth_trying = cause.limit().is_some() || *domain == 0;
                if !worth_trying || *domain + 1 >= harness.settings.domains {
                    return Err(StartError::NoMemory { cause: cause.clone() });
                }
                *domain += 1;
            }
            Some(cause) if cause.limit().is_some() => return Err(StartError::NoMemory { cause: cause.clone() }),
            _ => return Ok(result),
        }
    }
}

/// `rknn_query` is not documented for a matmul context, so nothing that serves requests depends on it.
fn versions(harness: &mut Harness<'_>, domain: u8) -> Option<Versions> {
    harness.isolate(Manner::default(), |session| session.versions(domain)).ok()?.ok()?
}

fn is_bind(failure: &Failure) -> bool {
    matches!(failure, Failure::Call { call: Call::Bind, .. })
}
