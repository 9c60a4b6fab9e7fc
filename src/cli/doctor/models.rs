//! The doctor's table of where each model's bytes would go.

use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;

use super::{Findings, fact, mib, rknpu};
use crate::board::Board;
use crate::config::{Config, Device};
use crate::linear::{Catalogue, Target};
use crate::npu::rknn::plan::{Limit, Limits};
use crate::service::failover;
use crate::service::load::{self, Planned};

#[derive(Serialize)]
pub struct Report {
    name: String,
    path: PathBuf,
    /// Why it would not load.
    error: Option<String>,
    #[serde(flatten)]
    layout: Option<Layout>,
}

#[derive(Serialize)]
struct Layout {
    device: String,
    context: usize,
    /// The file, which stays mapped so that the CPU can always take over.
    mapped_bytes: u64,
    /// The KV cache and the buffers.
    working_bytes: u64,
    /// The most that earlier prompts add to that.
    prompt_cache_bytes: u64,
    /// The projector, its buffers and the embeddings of recent pictures.
    picture_bytes: u64,
    rknpu: Option<Placement>,
}

#[derive(Serialize)]
struct Placement {
    /// The weights, by where they would go.
    places: Vec<Place>,
    /// Device memory in each IOMMU domain, contexts and their buffers included.
    domain_bytes: Vec<u64>,
    /// Scales, checksums, shared memory and the helper.
    host_bytes: u64,
    ram_limit_bytes: Option<u64>,
    cma_limit_bytes: Option<u64>,
    descriptors: u64,
    descriptor_limit: u64,
}

#[derive(Serialize)]
struct Place {
    /// `None` for the CPU.
    domain: Option<u8>,
    /// Why they stay on the CPU.
    reason: Option<String>,
    weights: usize,
    /// As int8.
    bytes: u64,
    first: String,
    last: String,
}

pub fn examine(config: &Config, board: &Board, npu: Option<&rknpu::Report>, findings: &mut Findings) -> Vec<Report> {
    if config.models.is_empty() {
        findings.add("model", "no model is configured", format!("add a [[model]] to {}", config.path.display()));
    }
    let mut reports = Vec::new();
    let files: Vec<_> = config.models.iter().filter_map(failover::on_cpu).collect();
    for (planned, model) in load::plan(config, &files, board).into_iter().zip(&files) {
        let error = planned.as_ref().err().map(ToString::to_string);
        if let Some(error) = &error {
            findings.add("model", format!("{} would not load: {error}", model.name), "correct its path or its file");
        }
        let layout = planned.ok().map(|planned| layout(&planned, npu, findings));
        reports.push(Report { name: model.name.clone(), path: model.path.clone(), error, layout });
    }
    reports
}

fn layout(planned: &Planned<'_>, npu: Option<&rknpu::Report>, findings: &mut Findings) -> Layout {
    let name = &planned.config().name;
    for reason in planned.shortfalls() {
        findings.add("model", format!("{name}: {reason}"), "change its context or its device in the configuration");
    }
    let on_npu = planned.rknpu.as_ref().zip(npu);
    let rknpu = on_npu.map(|(target, npu)| placement(name, target, planned.catalogue(), npu.descriptors, findings));
    let is_placed = rknpu.as_ref().is_some_and(|plan| plan.host_bytes > 0) && npu.is_some_and(|npu| npu.library_loads);
    Layout {
        device: if is_placed { Device::Rknpu } else { Device::Cpu }.to_string(),
        context: planned.context,
        mapped_bytes: planned.weight_bytes(),
        working_bytes: planned.working_bytes(),
        picture_bytes: planned.picture_bytes(),
        prompt_cache_bytes: planned.cache_bytes,
        rknpu,
    }
}

fn placement(
    model: &str,
    target: &Target,
    catalogue: &Catalogue,
    descriptors: u64,
    findings: &mut Findings,
) -> Placement {
    let limits = target.limits(descriptors);
    let plan = target.plan(catalogue, limits);
    let mut places: Vec<(Result<u8, Limit>, Place)> = Vec::new();
    for (weight, &key) in catalogue.groups(target.may_decode()).flatten().zip(plan.places.iter().flatten()) {
        let index = places.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
            let (domain, reason) = (key.ok(), key.err().map(|limit| limit.to_string()));
            let place =
                Place { domain, reason, weights: 0, bytes: 0, first: weight.name().into(), last: String::new() };
            places.push((key, place));
            places.len() - 1
        });
        let place = &mut places[index].1;
        place.weights += 1;
        place.bytes += weight.shape().bytes();
        place.last = weight.name().into();
    }

    // What the whole model would take, to say how far a limit has to be raised.
    let whole = target.plan(catalogue, Limits { ram: u64::MAX, cma: None, descriptors: u64::MAX, ..limits }).total;
    for (key, place) in &places {
        let (subject, fix) = match key {
            Ok(_) | Err(Limit::Shape) => continue,
            Err(Limit::Ram) => {
                let missing = (whole.device + whole.host).saturating_sub(limits.ram).div_ceil(1 << 20);
                ("memory", format!("free {missing} MiB more, with a smaller context, model or reserve_mb"))
            }
            Err(Limit::Cma) => {
                let size = (whole.device.min(limits.domain) / 3 * 4).div_ceil(64 << 20) * 64;
                ("cma", format!("use a kernel and device tree with the NPU's IOMMU on, or boot with cma={size}M"))
            }
            Err(Limit::Descriptors) => (
                "descriptors",
                format!("raise the hard limit to {} or more (LimitNOFILE, ulimit -n)", whole.descriptors),
            ),
            Err(Limit::AddressSpace) if limits.cma.is_some() => {
                ("cma", "use a kernel and device tree with the NPU's IOMMU on".into())
            }
            Err(Limit::AddressSpace) => ("memory", "use a smaller model".into()),
        };
        let why = place.reason.as_deref().unwrap_or_default();
        findings.add(subject, format!("{model}: {} weights would stay on the CPU: {why}", place.weights), fix);
    }
    Placement {
        places: places.into_iter().map(|(_, place)| place).collect(),
        domain_bytes: plan.domains,
        host_bytes: plan.total.host,
        ram_limit_bytes: Some(limits.ram).filter(|&ram| ram < u64::MAX),
        cma_limit_bytes: limits.cma,
        descriptors: plan.total.descriptors,
        descriptor_limit: descriptors,
    }
}

impl Report {
    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "\nModel {}", self.name)?;
        fact(out, "file", self.path.display())?;
        let Some(layout) = &self.layout else { return fact(out, "device", "none, since it would not load") };
        fact(out, "device", &layout.device)?;
        fact(out, "context", layout.context)?;

        let mut row = |place: &str, size: &str, what: &str| writeln!(out, "  {place:<12} {size:>9}  {what}");
        row("where", "MiB", "what")?;
        row("page cache", &mib(layout.mapped_bytes), "the mapped file")?;
        row("RAM", &mib(layout.working_bytes), "KV cache and buffers")?;
        row("RAM", &mib(layout.prompt_cache_bytes), "earlier prompts, at most")?;
        if layout.picture_bytes > 0 {
            row("RAM", &mib(layout.picture_bytes), "the projector, its buffers, and decoding and keeping pictures")?;
        }
        let Some(plan) = &layout.rknpu else { return Ok(()) };
        row("RAM", &mib(plan.host_bytes), "the NPU's helper, shared memory, scales and checksums")?;
        for Place { domain, reason, weights, bytes, first, last } in &plan.places {
            let which = if *weights == 1 { first.clone() } else { format!("{weights} weights, {first} to {last}") };
            if let Some(domain) = domain {
                let place = format!("domain {domain}");
                row(&place, &mib(*bytes), &format!("{which}, as int8"))?;
                row(&place, &mib(plan.domain_bytes[usize::from(*domain)] - bytes), "contexts and their buffers")?;
            } else {
                row("CPU", "-", &format!("{which}: {}", reason.as_deref().unwrap_or_default()))?;
            }
        }

        let device: u64 = plan.domain_bytes.iter().sum();
        for (name, used, limit) in
            [("pinned RAM", device + plan.host_bytes, plan.ram_limit_bytes), ("CMA", device, plan.cma_limit_bytes)]
        {
            limit.iter().try_for_each(|&limit| fact(out, name, format_args!("{} of {} MiB", mib(used), mib(limit))))?;
        }
        fact(out, "descriptors", format_args!("{} of {}", plan.descriptors, plan.descriptor_limit))
    }
}
