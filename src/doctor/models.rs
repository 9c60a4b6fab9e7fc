//! The doctor's table of where each model's bytes would go.

use std::io::{self, Write};
use std::path::PathBuf;

use promptd_board::Board;
use promptd_npu::doctor::{Findings, fact, memory_row, mib};
use promptd_rknn::doctor::{self as rknpu, ModelTest, Placement};
use serde::Serialize;

use super::model_test;
use crate::api::{ModelKind, ModelMemory};
use crate::config::{Config, Device};
use crate::loader::{self, Allotment};

#[derive(Serialize)]
pub struct Report {
    name: String,
    path: PathBuf,
    /// Why it would not load.
    error: Option<String>,
    #[serde(flatten)]
    memory_use: Option<MemoryUse>,
    /// For the model on Rockchip's NPU, once that has passed its own self-test.
    selftest: Option<ModelTest>,
}

#[derive(Serialize)]
struct MemoryUse {
    kind: ModelKind,
    device: String,
    context: usize,
    /// The file, which stays mapped so that the CPU can always take over. A voice's is copied.
    mapped_bytes: u64,
    /// The KV cache and the buffers.
    working_bytes: u64,
    /// The most that parallel requests and earlier prompts add to that.
    prompt_cache_bytes: u64,
    /// The projector, its buffers and the embeddings of recent images.
    picture_bytes: u64,
    rknpu: Option<Placement>,
}

pub fn examine(config: &Config, board: &Board, npu: Option<&rknpu::Report>, findings: &mut Findings) -> Vec<Report> {
    if config.models.is_empty() {
        findings.add("model", "no model is configured", format!("add a [[model]] to {}", config.path.display()));
    }
    let mut reports = Vec::new();
    let files: Vec<_> = config.models.iter().filter_map(loader::on_cpu).collect();
    let allotments = loader::allot(config, &files, &[], board);
    // In the order in which their weights are placed.
    let mut on_npu = Vec::from_iter(allotments.iter().flatten().filter(|it| it.rknpu.is_some()));
    on_npu.sort_by_key(|it| it.rknpu.as_ref().map(|seat| seat.is_guest));
    for (allotment, model) in allotments.iter().zip(&files) {
        let error = allotment.as_ref().err().map(ToString::to_string);
        if let Some(error) = &error {
            findings.add("model", format!("{} would not load: {error}", model.name), "correct its path or its file");
        }
        let allotment = allotment.as_ref().ok();
        let memory_use = allotment.map(|allotment| memory_use(allotment, &on_npu, npu, findings));
        let tested = allotment.filter(|_| npu.is_some_and(|npu| npu.passed() == Some(true)));
        let selftest = tested.and_then(|it| {
            let catalogue = it.catalogue()?.with_kv_type(it.kv_type()?);
            Some(model_test::run(config, board, it, &catalogue, &it.rknpu.as_ref()?.target, findings))
        });
        reports.push(Report { name: model.name.clone(), path: model.path.clone(), error, memory_use, selftest });
    }
    reports
}

fn memory_use(
    allotment: &Allotment,
    on_npu: &[&Allotment],
    npu: Option<&rknpu::Report>,
    findings: &mut Findings,
) -> MemoryUse {
    let name = &allotment.config().name;
    for reason in allotment.shortfalls() {
        findings.add("model", format!("{name}: {reason}"), "change its context or its device in the configuration");
    }
    if let Some((problem, fix)) = allotment.lack() {
        findings.add("model", format!("{name} would not load: {problem}"), fix);
    }
    let earlier =
        Vec::from_iter(on_npu.iter().take_while(|it| it.config().name != *name).filter_map(|it| it.catalogue()));
    let own = allotment.rknpu.as_ref().zip(npu).zip(allotment.catalogue());
    let rknpu =
        own.map(|((seat, npu), catalogue)| Placement::new(name, &seat.target, &earlier, catalogue, npu, findings));
    let is_placed = rknpu.as_ref().is_some_and(Placement::is_used);
    let ModelMemory { mapped_bytes, working_bytes, prompt_cache_bytes, picture_bytes, .. } = allotment.memory();
    MemoryUse {
        kind: allotment.info().abilities.kind,
        device: if is_placed { Device::Rknpu } else { Device::Cpu }.to_string(),
        context: allotment.context,
        mapped_bytes,
        working_bytes,
        prompt_cache_bytes,
        picture_bytes,
        rknpu,
    }
}

impl Report {
    /// `None` if it was not tested.
    pub fn passed(&self) -> Option<bool> {
        self.selftest.as_ref().map(ModelTest::passed)
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "\nModel {}", self.name)?;
        fact(out, "file", self.path.display())?;
        let Some(memory_use) = &self.memory_use else { return fact(out, "device", "none, since it would not load") };
        fact(out, "device", &memory_use.device)?;
        let is_chat = memory_use.kind == ModelKind::Chat;
        if is_chat { fact(out, "context", memory_use.context) } else { fact(out, "kind", memory_use.kind) }?;

        let mut row = |place: &str, size: &str, what: &str| memory_row(out, place, size, what);
        row("where", "MiB", "what")?;
        match memory_use.kind {
            ModelKind::Voice => row("RAM", &mib(memory_use.mapped_bytes), "the weights")?,
            _ => row("page cache", &mib(memory_use.mapped_bytes), "the mapped file")?,
        }
        row("RAM", &mib(memory_use.working_bytes), if is_chat { "KV cache and buffers" } else { "buffers, at most" })?;
        if is_chat {
            row("RAM", &mib(memory_use.prompt_cache_bytes), "parallel requests and earlier prompts, at most")?;
        }
        if memory_use.picture_bytes > 0 {
            row(
                "RAM",
                &mib(memory_use.picture_bytes),
                "the projector, its buffers, and decoding and keeping pictures",
            )?;
        }
        memory_use.rknpu.iter().try_for_each(|placement| placement.print(out))?;
        self.selftest.iter().try_for_each(|test| test.print(out))
    }
}
