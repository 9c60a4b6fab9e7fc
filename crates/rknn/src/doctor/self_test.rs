//! The self-test at the largest sizes of any model, with each core's times.

use std::io::{self, Write};
use std::time::Duration;

use promptd_npu::doctor::{Findings, fact};
use serde::Serialize;

use super::{GET_LIBRARY, REPORT_IT};
use crate::harness::{Harness, StartError};
use crate::self_test::{self, Tested, Workload};
use crate::ways::Ways;
use crate::{ContextKey, Cut, KNOWN_RUNTIMES, Settings, Version, Way, rates};

/// M, K and N, and the milliseconds that a ROCK 5B+ is reported to take for them on one core.
const TIMED: [([usize; 3], f64); 3] = [([1, 2048, 768], 0.163), ([32, 2048, 768], 0.218), ([128, 2048, 768], 0.355)];

const STOP_THE_DAEMON: &str = "the test needs the NPU to itself, and has left it alone: sudo systemctl stop promptd, \
    run this again, and then sudo systemctl start promptd";

#[derive(Default, Serialize)]
pub struct SelfTest {
    pub passed: bool,
    /// Why no core could be tested, or none passed.
    error: Option<String>,
    runtime_version: Option<String>,
    pub driver_version: Option<String>,
    cores: Vec<Core>,
    /// Each method of driving all the cores that was tried, the fastest first.
    steps: Vec<Step>,
    /// The last lines that the library wrote.
    output: Vec<String>,
}

#[derive(Serialize)]
struct Core {
    core: u8,
    error: Option<String>,
    timings: Vec<Timing>,
}

#[derive(Serialize)]
struct Step {
    step: String,
    error: Option<String>,
}

#[derive(Serialize)]
struct Timing {
    m: usize,
    k: usize,
    n: usize,
    /// With the trip to the helper.
    ms: f64,
    /// For the run alone.
    predicted_ms: f64,
}

impl SelfTest {
    pub fn run(settings: &Settings, workload: Workload, allowed: Ways, findings: &mut Findings) -> Self {
        Self::try_run(settings, workload, allowed, findings).unwrap_or_else(|error| {
            let fix = if matches!(error, StartError::Lock(_)) { STOP_THE_DAEMON } else { REPORT_IT };
            findings.add("selftest", error.to_string(), fix);
            Self { error: Some(error.to_string()), ..Self::default() }
        })
    }

    fn try_run(
        settings: &Settings,
        workload: Workload,
        allowed: Ways,
        findings: &mut Findings,
    ) -> Result<Self, StartError> {
        let harness = &mut Harness::start(settings, Duration::ZERO, &())?;
        let mut tested = self_test::run(harness, workload, allowed)?;
        let cores: Vec<Core> = settings.cores.iter().map(|&core| time_core(harness, &tested, core)).collect();
        for Core { core, error, .. } in &cores {
            if let Some(error) = error {
                findings.add("selftest", format!("core {core}: {error}"), REPORT_IT);
            }
        }
        if let Some(slowdown) = tested.slowdown() {
            findings.add("selftest", slowdown, REPORT_IT);
        }
        let rejected = tested.rejected.iter().map(|(step, error)| (step.to_string(), Some(error)));
        let sharing = allowed.has(Way::SharedBuffers).then(|| tested.error_of(Way::SharedBuffers));
        let steps = rejected
            .chain([(tested.step.to_string(), None)])
            .chain(sharing.map(|error| ("the same in the library's own buffers".into(), error)))
            .map(|(step, error)| Step { step, error: error.map(ToString::to_string) })
            .collect();

        let output = harness.recent_output();
        tested.ask_versions(harness);
        let (runtime_version, driver_version) =
            tested.versions.map(|versions| (versions.runtime, versions.driver)).unzip();
        let runtime = runtime_version.as_deref().and_then(Version::find);
        if let Some(runtime) = runtime.filter(|runtime| !KNOWN_RUNTIMES.contains(runtime)) {
            let (oldest, newest) = KNOWN_RUNTIMES.into_inner();
            findings.add(
                "version",
                format!("the library is {runtime}; promptd knows {oldest} to {newest}"),
                GET_LIBRARY,
            );
        }
        let passed = cores.iter().all(|core| core.error.is_none());
        Ok(Self { passed, error: None, runtime_version, driver_version, cores, steps, output })
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "\nRockchip NPU self-test: {}", if self.passed { "passed" } else { "FAILED" })?;
        for (name, text) in
            [("error", &self.error), ("runtime", &self.runtime_version), ("driver", &self.driver_version)]
        {
            if let Some(text) = text {
                fact(out, name, text)?;
            }
        }
        if !self.cores.is_empty() {
            let row =
                |cells: &mut dyn Iterator<Item = String>| cells.map(|cell| format!("{cell:>14}")).collect::<String>();
            fact(out, "int8, ms", row(&mut TIMED.iter().map(|([m, k, n], _)| format!("{m}x{k}x{n}"))))?;
            for Core { core, error, timings } in &self.cores {
                let times = row(&mut timings.iter().map(|timing| format!("{:.3}", timing.ms)));
                fact(
                    out,
                    &format!("core {core}"),
                    format!("{times}  {}", error.as_deref().unwrap_or("exact")).trim_end(),
                )?;
            }
            let predicted = row(&mut TIMED.iter().map(|&(shape, _)| format!("{:.3}", predicted_ms(shape))));
            fact(out, "predicted", format_args!("{predicted}  by promptd's model, for the run alone"))?;
            let reported = row(&mut TIMED.iter().map(|(_, ms)| format!("{ms:.3}")));
            fact(out, "ROCK 5B+", format_args!("{reported}  as others report it, for the run alone"))?;
        }
        for Step { step, error } in &self.steps {
            fact(out, "together", format_args!("{step}: {}", error.as_deref().unwrap_or("exact")))?;
        }
        self.output.iter().try_for_each(|line| fact(out, "wrote", line))
    }
}

fn predicted_ms([m, k, n]: [usize; 3]) -> f64 {
    rates::predict(ContextKey::int8(Cut { core: 0, k, n }, m)).as_secs_f64() * 1e3
}

fn time_core(harness: &mut Harness<'_>, tested: &Tested, core: u8) -> Core {
    let mut timings = Vec::new();
    let error = match tested.failed.iter().find(|(failed, _)| *failed == core) {
        Some((_, error)) => Some(error.to_string()),
        None => TIMED.iter().find_map(|&([m, k, n], _)| match tested.time(harness, core, [m, k, n]) {
            Ok(time) => {
                timings.push(Timing { m, k, n, ms: time.as_secs_f64() * 1e3, predicted_ms: predicted_ms([m, k, n]) });
                None
            }
            Err(error) => Some(format!("at M={m}, {error}")),
        }),
    };
    Core { core, error, timings }
}
