//! The trials of the ways to run matmuls. Each way is added in turn to those that have won, and the first layer is
//! placed and timed anew.

use std::time::Duration;

use promptd_model::linear::{Catalogue, shapes};

use super::sample::{Measured, Sample};
use super::{ROUNDS, Rig, Times, Trial, Verdict, check_close, unless_stopped};
use crate::harness::StartError;
use crate::ops::Placer;
use crate::session::Meter;
use crate::ways::Ways;
use crate::{Session, Way};

/// Short rows come first, since the plain way has rows that the self-test has not tried.
const ORDER: [Way; 5] = [Way::ShortRows, Way::SharedBuffers, Way::KeptBindings, Way::Fusion, Way::Polling];

/// Times vary, so the plain way has to win by this much.
const MARGIN: f64 = 1.05;

/// Most ways leave every bit as it was. Other segments round differently, by up to 3% for each of a block's matmuls.
const TOLERANCE: f32 = 0.1;

#[derive(Clone)]
enum Attempt {
    Timed(Measured, Duration),
    Failed(String),
    /// The layer does not fit, so two ways might not be timed on the same work.
    NoRoom,
}

pub fn choose(rig: &mut Rig<'_, '_>, catalogue: &Catalogue) -> Result<(Ways, Vec<Trial>), StartError> {
    let sample = Sample::of(catalogue, &rig.target.geometry(rig.tested, Ways::default()));
    let settled = ORDER.map(|way| settle(rig, &sample, way));
    let is_used = |verdict: &Option<Verdict>| verdict.as_ref().is_some_and(Verdict::is_used);
    let ways = ORDER.iter().zip(&settled).fold(Ways::default(), |ways, (&way, it)| ways.with(way, is_used(it)));

    let mut contest = Contest { rig, sample, ways, leader: None };
    let mut trials = Vec::new();
    for (way, settled) in ORDER.into_iter().zip(settled) {
        let (verdict, times) = settled.map_or_else(|| contest.race(way), |verdict| Ok((verdict, None)))?;
        contest.ways = contest.ways.with(way, verdict.is_used());
        trials.push(Trial { way, shape: None, verdict, times });
    }
    Ok((contest.ways, trials))
}

/// The verdict on a way that needs no race.
fn settle(rig: &Rig<'_, '_>, sample: &Sample<'_>, way: Way) -> Option<Verdict> {
    if let Some(error) = rig.tested.error_of(way) {
        return Some(Verdict::Failed(error.to_string()));
    }
    if let Some(is_on) = rig.target.choices.of(way) {
        return Some(if is_on { Verdict::TURNED_ON } else { Verdict::TURNED_OFF });
    }
    let segment_ks = |is_short| {
        let geometry = rig.target.geometry(rig.tested, Ways::default().with(Way::ShortRows, is_short));
        Vec::from_iter(sample.groups.iter().flatten().map(|weight| geometry.segment_k(weight.columns())))
    };
    let matters = match way {
        Way::ShortRows => segment_ks(true) != segment_ks(false),
        Way::Fusion => sample.has_feed_forward(),
        Way::Polling => rig.target.may_decode(),
        _ => true,
    };
    (!matters).then_some(Verdict::Untimed("it changes nothing in the first layer"))
}

struct Contest<'a, 'r, 'h> {
    rig: &'a mut Rig<'r, 'h>,
    sample: Sample<'a>,
    ways: Ways,
    /// How `ways` did on so many tokens.
    leader: Option<(usize, Attempt)>,
}

impl Contest<'_, '_, '_> {
    fn race(&mut self, way: Way) -> Result<(Verdict, Option<Times>), StartError> {
        let tokens = if way == Way::Polling { 1 } else { self.rig.target.max_batch };
        let plain = match self.leader.take() {
            Some((timed_on, attempt)) if timed_on == tokens || matches!(attempt, Attempt::NoRoom) => attempt,
            _ => self.attempt(self.ways, tokens)?,
        };
        let faster = match plain {
            Attempt::NoRoom => Attempt::NoRoom,
            _ => self.attempt(self.ways.with(way, true), tokens)?,
        };
        let (verdict, times) = judge(&plain, &faster);
        self.leader = Some((tokens, if verdict.is_used() { faster } else { plain }));
        Ok((verdict, times))
    }

    fn attempt(&mut self, ways: Ways, tokens: usize) -> Result<Attempt, StartError> {
        let Rig { harness, tested, target, pool, cancel } = self.rig;
        let (geometry, sample) = (target.geometry(tested, ways), &self.sample);
        let run = |session: &mut Session| {
            let room = (target.limits(session.helper().descriptors()), tested.domain);
            let groups = Vec::from_iter(sample.groups.iter().map(|group| shapes(group)));
            let mut placer = Placer::new(session, &geometry, room, &groups, pool, cancel);
            sample.groups.iter().try_for_each(|group| placer.place_group(session, group))?;
            if placer.record.left_out > 0 {
                return Ok(Attempt::NoRoom);
            }
            session.meter = Meter::default();
            let measured =
                sample.on_npu((session, &mut placer.pipeline), ways.has(Way::Fusion), tokens, pool, cancel)?;
            Ok(Attempt::Timed(measured, session.meter.predicted() / ROUNDS as u32))
        };
        let attempt = unless_stopped(harness.isolate(tested.manner(ways), run)?)?;
        Ok(attempt.unwrap_or_else(|fault| Attempt::Failed(fault.to_string())))
    }
}

fn judge(plain: &Attempt, faster: &Attempt) -> (Verdict, Option<Times>) {
    let (measured, predicted) = match faster {
        Attempt::Timed(measured, predicted) => (measured, *predicted),
        Attempt::Failed(error) => return (Verdict::Failed(error.clone()), None),
        Attempt::NoRoom => return (Verdict::Untimed("the first layer does not fit on the NPU"), None),
    };
    let plain = if let Attempt::Timed(plain, _) = plain { Some(plain) } else { None };
    let verdict = match plain.map(|plain| (check_close(&measured.outputs, &plain.outputs, TOLERANCE), plain.time)) {
        Some((Err(error), _)) => Verdict::Failed(error),
        Some((Ok(()), time)) if time.mul_f64(MARGIN) < measured.time => Verdict::Slower,
        _ => Verdict::Won,
    };
    (verdict, Some(Times { plain: plain.map(|plain| plain.time), faster: measured.time, predicted }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_faster_way_is_used_unless_it_fails_changes_the_answer_or_is_clearly_slower() {
        let timed = |millis, output| {
            Attempt::Timed(Measured { time: Duration::from_millis(millis), outputs: vec![output] }, Duration::ZERO)
        };
        let failed = || Attempt::Failed("it hung".into());
        let cases = [
            (timed(100, 1.0), timed(60, 1.02), Verdict::Won),
            (timed(100, 1.0), timed(104, 1.0), Verdict::Won),
            (timed(100, 1.0), timed(106, 1.0), Verdict::Slower),
            (timed(100, 1.0), timed(60, 1.5), Verdict::Failed("its answer is 50% off".into())),
            (timed(100, 1.0), timed(60, f32::NAN), Verdict::Failed("its answer is NaN% off".into())),
            (timed(100, 1.0), failed(), Verdict::Failed("it hung".into())),
            (failed(), timed(60, 1.0), Verdict::Won),
        ];
        for (plain, faster, verdict) in cases {
            assert_eq!(judge(&plain, &faster).0, verdict);
        }
    }
}
