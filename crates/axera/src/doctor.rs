//! The doctor's report on Axera's NPUs: each one's memory, the model that it would get, and that model's self-test.

use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc;
use std::time::Instant;

use nix::unistd::{AccessFlags, access};
use promptd_kernels::Pool;
use promptd_model::Limits;
use promptd_npu::LockError;
use promptd_npu::doctor::{Findings, fact, mib};
use promptd_util::CancelToken;
use serde::Serialize;

use crate::device::budget::{Budget, SPARE};
use crate::device::{Cmm, Error, Failure, Session, Settings, split};
use crate::folder::Folder;
use crate::{LoadSpec, ModelSettings, Npu, Npus, Site, assign};

/// Where the AXCL runtime insists on writing its log.
const LOG_FOLDER: &str = "/tmp/axcl";

#[derive(Default, Serialize)]
pub struct Report {
    device: String,
    /// The vendor library's release.
    runtime: Option<String>,
    /// Why it could not be taken.
    error: Option<String>,
    cmm_total_bytes: Option<u64>,
    cmm_free_bytes: Option<u64>,
    model: Option<String>,
    graph_bytes: Option<u64>,
    /// Graphs, caches and buffers together.
    cmm_estimate_bytes: Option<u64>,
    selftest: Option<SelfTest>,
}

#[derive(Serialize)]
struct SelfTest {
    passed: bool,
    seconds: f64,
    detail: String,
}

/// A report for each NPU that is detected or has a model.
pub fn examine(site: &Site, models: &[ModelSettings], selftest: bool, findings: &mut Findings) -> Vec<Report> {
    let found = &site.hardware;
    let mut npus = Vec::new();
    for (model, assignment) in models.iter().zip(assign(models, site)) {
        match assignment {
            Some(Ok(own)) => npus.extend(own.iter().map(|&device| (device, Some((model, own))))),
            Some(Err(reason)) => {
                findings.add(
                    "axera",
                    format!("{} would get no NPU: {reason}", model.name),
                    "correct its folder or its device",
                );
            }
            None => {}
        }
    }
    let cards = (0..).zip(&found.cards).map(|(index, card)| [Npu::CardIndex(index), Npu::CardBus(card.bus)]);
    for names in found.is_soc.then_some([Npu::Soc; 2]).into_iter().chain(cards) {
        if !npus.iter().any(|(device, _)| names.contains(device)) {
            npus.push((names[0], None));
        }
    }

    let is_unwritable = Path::new(LOG_FOLDER).exists() && access(LOG_FOLDER, AccessFlags::W_OK).is_err();
    if is_unwritable && npus.iter().any(|(device, _)| *device != Npu::Soc) {
        let problem = format!("{LOG_FOLDER} is not writable, which is reported to make loads fail");
        findings.add("axera", problem, format!("sudo chmod 1777 {LOG_FOLDER}"));
    }
    let one = |(device, model)| npu(device, site, model, selftest, findings);
    npus.into_iter().map(one).collect()
}

/// `model` comes with all the NPUs that it has.
fn npu(
    device: Npu,
    site: &Site,
    model: Option<(&ModelSettings, Npus)>,
    selftest: bool,
    findings: &mut Findings,
) -> Report {
    let settings = Settings::new(model.map_or(device.into(), |(_, npus)| npus), site);
    let model = model.map(|(model, _)| model);
    let place = settings.device.iter().position(|&npu| npu == device).unwrap_or(0);
    let cancel = CancelToken::default();
    let mut report =
        Report { device: device.to_string(), model: model.map(|model| model.name.clone()), ..Report::default() };
    let probed = Session::start(&settings, device, &cancel)
        .and_then(|mut session| Ok((session.memory(&cancel)?, session.version.take())));
    match probed {
        Ok((memory, runtime)) => {
            report.runtime = runtime;
            (report.cmm_total_bytes, report.cmm_free_bytes) = memory.map(|Cmm { total, free }| (total, free)).unzip();
        }
        Err(error) => {
            // A daemon at work is nothing wrong.
            if selftest || !matches!(error, Error::Lock(LockError::Busy)) {
                findings.add("axera", format!("{device}: {error}"), fix(&error, &settings));
            }
            report.error = Some(error.to_string());
        }
    }

    if let Some(model) = model
        && let Ok(folder) = Folder::open(&model.path)
        && let Ok(mut runs) = split(&folder, &vec![1; settings.device.len()])
    {
        let mut budget = Budget::new(&folder, runs.swap_remove(place), device);
        report.graph_bytes = Some(budget.file_bytes());
        report.cmm_estimate_bytes = Some(budget.estimate());
        let advice = "use a smaller model, or stop what else uses the NPU";
        match report.cmm_free_bytes.map(|free| (budget.check(0, free), budget.estimate() + SPARE > free)) {
            Some((Err(shortfall), _)) => findings.add("cmm", format!("{}: {shortfall}", model.name), advice),
            Some((Ok(()), true)) => {
                findings.add("cmm", format!("{} may not fit in {device}'s CMM", model.name), advice)
            }
            _ => {}
        }
    }
    if selftest {
        let start = Instant::now();
        let outcome = match (&report.error, model) {
            (Some(error), _) => Err(error.clone()),
            (None, Some(_)) if place > 0 => {
                Ok(format!("it starts, and its model is tested with {}", settings.device[0]))
            }
            (None, Some(model)) => run_self_test(model, &settings),
            (None, None) => Ok("it starts; it computes only with a compiled model, and none is configured".into()),
        };
        let passed = outcome.is_ok();
        let seconds = start.elapsed().as_secs_f64();
        report.selftest = Some(SelfTest { passed, seconds, detail: outcome.unwrap_or_else(|cause| cause) });
    }
    report
}

fn run_self_test(model: &ModelSettings, settings: &Settings) -> Result<String, String> {
    let pool = Pool::new(&settings.site.cpus).map_err(|error| error.to_string())?;
    let spec = LoadSpec::new(model, settings.device, &settings.site, &pool);
    let verified = spec.verify(&mut None, &mpsc::channel().0, &CancelToken::default());
    let verified = verified.map_err(|absence| absence.reason)?;
    let Limits { context, prompt, .. } = verified.limits;
    let passed = format!("it loads and gives known answers, with a context of {context} and prompts up to {prompt}");
    Ok(if verified.remark.is_empty() { passed } else { format!("{passed}; {}", verified.remark) })
}

fn fix(error: &Error, settings: &Settings) -> String {
    let is_card = settings.device[0] != Npu::Soc;
    match (error, settings.site.hardware.closed_node(is_card)) {
        (Error::Lock(_), _) => "stop the daemon first".into(),
        (Error::Failed(Failure::Library(_) | Failure::Symbol(_)), _) if is_card => {
            "install Axera's axclhost package, or set library under [axcl]".into()
        }
        (Error::Failed(Failure::Library(_) | Failure::Symbol(_)), _) => {
            "use an image with Axera's SDK, or set library_dir under [axera_soc]".into()
        }
        (Error::NoCard(buses), _) if !buses.is_empty() => "set the model's device to one of those".into(),
        (_, Some((node, cause))) if cause.kind() == io::ErrorKind::PermissionDenied => {
            format!("run as root, or let this user read and write {node}")
        }
        (_, Some((node, _))) if is_card => {
            format!("{node} is missing: install the axclhost package again, which builds its modules for this kernel")
        }
        (_, Some((node, _))) => format!("{node} is missing: load Axera's kernel modules"),
        _ if is_card => {
            "see that lspci lists 1f4b:0650, and try `axcl-smi reboot`; a hung card needs its power cut".into()
        }
        _ => "restart the board".into(),
    }
}

impl Report {
    /// `None` if no self-test was asked for.
    pub fn passed(&self) -> Option<bool> {
        self.selftest.as_ref().map(|test| test.passed)
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "\nAxera NPU {}", self.device)?;
        if let Some(runtime) = &self.runtime {
            fact(out, "runtime", runtime)?;
        }
        if let Some(error) = &self.error {
            fact(out, "not taken", error)?;
        }
        if let Some((total, free)) = self.cmm_total_bytes.zip(self.cmm_free_bytes) {
            fact(out, "CMM", format_args!("{} of {} MiB free", mib(free), mib(total)))?;
        }
        fact(out, "model", self.model.as_deref().unwrap_or("none"))?;
        if let Some((graphs, estimate)) = self.graph_bytes.zip(self.cmm_estimate_bytes) {
            let graphs = mib(graphs);
            let estimate = mib(estimate);
            let spare = mib(SPARE);
            fact(
                out,
                "budget",
                format_args!("{graphs} MiB of graphs, about {estimate} with caches, and {spare} to spare"),
            )?;
        }
        let Some(SelfTest { passed, seconds, detail }) = &self.selftest else { return Ok(()) };
        fact(
            out,
            "self-test",
            format_args!("{} in {seconds:.1} s: {detail}", if *passed { "passed" } else { "failed" }),
        )
    }
}
