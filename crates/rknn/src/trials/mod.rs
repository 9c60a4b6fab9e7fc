//! Tries each faster way on a model's own shapes, against a known answer and the clock.

mod attention;
mod layer;
mod sample;

use std::time::Duration;

use promptd_kernels::Pool;
use promptd_kernels::npu_attention::HeadShape;
use promptd_model::linear::Catalogue;
use promptd_util::CancelToken;

pub use self::attention::Crossover;
pub use self::sample::Sample;
use crate::harness::{Harness, StartError};
use crate::ops::{Fault, LoadError};
use crate::self_test::Tested;
use crate::ways::Ways;
use crate::{Target, Way};

/// The best of these counts. The first pays for page faults and for waking the NPU.
const ROUNDS: usize = 3;

#[derive(Clone, Debug)]
pub struct Trial {
    pub way: Way,
    /// For attention, which has a trial for each.
    pub shape: Option<HeadShape>,
    pub verdict: Verdict,
    pub times: Option<Times>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It gave the known answer, and the plain way was no faster.
    Won,
    /// It is used untimed, for this reason.
    Untimed(&'static str),
    Slower,
    Failed(String),
    /// It was not tried, for this reason.
    Skipped(&'static str),
}

impl Verdict {
    const TURNED_ON: Self = Self::Untimed("the configuration turns it on");
    const TURNED_OFF: Self = Self::Skipped("the configuration turns it off");

    pub fn is_used(&self) -> bool {
        matches!(self, Self::Won | Self::Untimed(_))
    }
}

/// Of the same work, done each way.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    /// `None` if that failed.
    pub plain: Option<Duration>,
    pub faster: Duration,
    /// The NPU's share of the faster one, by reported rates.
    pub predicted: Duration,
}

pub struct Outcome {
    pub ways: Ways,
    /// The attention that goes to the NPU.
    pub attention: Vec<(HeadShape, Crossover)>,
    pub trials: Vec<Trial>,
}

/// What every trial works with.
pub struct Rig<'a, 'h> {
    pub harness: &'a mut Harness<'h>,
    pub tested: &'a Tested,
    pub target: &'a Target,
    pub pool: &'a Pool,
    pub cancel: &'a CancelToken,
}

pub fn run(rig: &mut Rig<'_, '_>, catalogue: &Catalogue) -> Result<Outcome, StartError> {
    let (ways, mut trials) = layer::choose(rig, catalogue)?;
    let mut attention = Vec::new();
    for &kind in catalogue.attention() {
        let (trial, crossover) = attention::try_kind(rig, ways, kind)?;
        attention.extend(crossover.map(|crossover| (kind.shape, crossover)));
        trials.push(trial);
    }
    Ok(Outcome { ways: ways.with(Way::Attention, !attention.is_empty()), attention, trials })
}

/// Parts what ends all trials from what fails one.
fn unless_stopped<T>(result: Result<T, LoadError>) -> Result<Result<T, Fault>, StartError> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(LoadError::Fault(fault)) => Ok(Err(fault)),
        Err(LoadError::Stopped) => Err(StartError::Stopped),
    }
}

/// Fails unless `found` differs from `expected` by at most this share of its length.
fn check_close(found: &[f32], expected: &[f32], tolerance: f32) -> Result<(), String> {
    let squares: f32 = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum();
    let length = expected.iter().map(|value| value * value).sum::<f32>().sqrt();
    if squares.sqrt() <= tolerance * length {
        return Ok(());
    }
    Err(format!("its answer is {:.0}% off", 100.0 * squares.sqrt() / length))
}
