//! Diagnoses the board, and shows where each byte of each model would go.
//!
//! Each vendor's crate fills its own part of the report and adds to the findings.

mod model_test;
mod models;

use std::io::{self, Write};

use promptd_axera::doctor as axera;
use promptd_board::Board;
use promptd_npu::doctor::{Finding, Findings, fact};
use promptd_rknn::doctor as rknpu;
use serde::Serialize;

use crate::config::Config;

#[derive(Serialize)]
pub struct Report {
    version: &'static str,
    board: Machine,
    /// `None` on a machine that has none and is not configured for one.
    rknpu: Option<rknpu::Report>,
    axera: Vec<axera::Report>,
    models: Vec<models::Report>,
    pub findings: Findings,
}

#[derive(Serialize)]
struct Machine {
    profile: String,
    kernel: Option<String>,
    cpus: Vec<usize>,
    /// The tightest limit on memory, in words.
    memory: Option<String>,
}

pub fn examine(config: &Config, board: &Board, selftest: bool) -> Report {
    let mut findings = Findings::default();
    let rknpu = rknpu::examine(config.rknpu_target(board), config.wants_rknpu(), selftest, &mut findings);
    let axera = axera::examine(&config.axera_site(board), &config.axera_models(), selftest, &mut findings);
    let models = models::examine(config, board, rknpu.as_ref(), &mut findings);
    for governor in board.governors().into_iter().filter(|governor| governor.name != "performance") {
        findings.add(
            "governor",
            format!("the governor of {} is {}, which is slow to raise the clock", governor.of, governor.name),
            format!("echo performance | sudo tee {}", governor.file.display()),
        );
    }
    let machine = Machine {
        profile: board.profile_name().into(),
        kernel: board.kernel(),
        cpus: board.cpus().to_vec(),
        memory: board.describe_memory(),
    };
    Report { version: env!("CARGO_PKG_VERSION"), board: machine, rknpu, axera, models, findings }
}

impl Report {
    /// Whether each self-test that ran has passed.
    pub fn tests(&self) -> Vec<bool> {
        let npus = self.rknpu.iter().map(rknpu::Report::passed).chain(self.axera.iter().map(axera::Report::passed));
        npus.chain(self.models.iter().map(models::Report::passed)).flatten().collect()
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Machine { profile, kernel, cpus, memory } = &self.board;
        writeln!(out, "promptd {} on {}", self.version, std::env::consts::ARCH)?;
        fact(out, "profile", profile)?;
        fact(out, "kernel", kernel.as_deref().unwrap_or("unknown"))?;
        fact(out, "CPUs", format_args!("{cpus:?}"))?;
        fact(out, "memory", memory.as_deref().unwrap_or("unknown"))?;
        if let Some(rknpu) = &self.rknpu {
            rknpu.print(out)?;
        }
        for npu in &self.axera {
            npu.print(out)?;
        }
        for model in &self.models {
            model.print(out)?;
        }

        writeln!(out, "\n{}", if self.findings.0.is_empty() { "No problems found." } else { "Problems" })?;
        for Finding { subject, problem, fix } in &self.findings.0 {
            fact(out, subject, problem)?;
            fact(out, "", format_args!("fix: {fix}"))?;
        }
        Ok(())
    }
}
