//! Where each of a model's weights would go, and what keeps the others on the CPU.

use std::io::{self, Write};

use promptd_model::linear::Catalogue;
use promptd_npu::doctor::{Findings, fact, memory_row, mib};
use serde::Serialize;

use super::Report;
use crate::plan::{Limit, Limits};
use crate::{MAX_DOMAINS, Target};

#[derive(Serialize)]
pub struct Placement {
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
    #[serde(skip)]
    library_loads: bool,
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

impl Placement {
    /// What a model would add to the `earlier` ones on the NPU, in the room that they leave.
    pub fn new(
        model: &str,
        target: &Target,
        earlier: &[&Catalogue],
        catalogue: &Catalogue,
        npu: &Report,
        findings: &mut Findings,
    ) -> Self {
        let descriptors = npu.descriptors;
        let limits = target.limits(descriptors);
        let all = &[earlier, &[catalogue]].concat();
        let (plan, before) = (target.plan(all, limits), target.plan(earlier, limits));
        let taken = before.total;
        let own_places = plan.places[before.places.len()..].iter().flatten();
        let mut places: Vec<(Result<u8, Limit>, Place)> = Vec::new();
        for (weight, &key) in catalogue.groups(target.may_decode()).flatten().zip(own_places) {
            let index = places.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
                let domain = key.ok();
                let reason = key.err().map(|limit| limit.to_string());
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
        let unlimited = Limits { ram: u64::MAX, cma: None, descriptors: u64::MAX, ..limits };
        let whole = target.plan(all, unlimited).total;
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
                Err(Limit::AddressSpace) if limits.domains < MAX_DOMAINS => {
                    let needed = target.plan(all, Limits { domains: MAX_DOMAINS, ..unlimited }).domains.len();
                    ("memory", format!("if no other program uses the NPU, set iommu_domains = {needed} under [rknpu]"))
                }
                Err(Limit::AddressSpace) => ("memory", "use a smaller model".into()),
            };
            let why = place.reason.as_deref().unwrap_or_default();
            findings.add(subject, format!("{model}: {} weights would stay on the CPU: {why}", place.weights), fix);
        }
        let earlier_bytes = before.domains.into_iter().chain(std::iter::repeat(0));
        Self {
            places: places.into_iter().map(|(_, place)| place).collect(),
            domain_bytes: plan
                .domains
                .iter()
                .zip(earlier_bytes)
                .map(|(all, bytes)| all.saturating_sub(bytes))
                .collect(),
            host_bytes: plan.total.host.saturating_sub(taken.host),
            ram_limit_bytes: Some(limits.ram).filter(|&ram| ram < u64::MAX).map(|ram| ram - taken.device - taken.host),
            cma_limit_bytes: limits.cma.map(|cma| cma - taken.device),
            descriptors: plan.total.descriptors,
            descriptor_limit: descriptors,
            library_loads: npu.library_loads,
        }
    }

    /// Whether the NPU would do any of the work.
    pub fn is_used(&self) -> bool {
        self.host_bytes > 0 && self.library_loads
    }

    /// Goes on with the model's table.
    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        memory_row(out, "RAM", &mib(self.host_bytes), "the NPU's helper, shared memory, scales and checksums")?;
        for Place { domain, reason, weights, bytes, first, last } in &self.places {
            let which = if *weights == 1 { first.clone() } else { format!("{weights} weights, {first} to {last}") };
            if let Some(domain) = domain {
                let place = format!("domain {domain}");
                memory_row(out, &place, &mib(*bytes), &format!("{which}, as int8"))?;
                memory_row(
                    out,
                    &place,
                    &mib(self.domain_bytes[usize::from(*domain)].saturating_sub(*bytes)),
                    "contexts and their buffers",
                )?;
            } else {
                memory_row(out, "CPU", "-", &format!("{which}: {}", reason.as_deref().unwrap_or_default()))?;
            }
        }

        let device: u64 = self.domain_bytes.iter().sum();
        for (name, used, limit) in
            [("pinned RAM", device + self.host_bytes, self.ram_limit_bytes), ("CMA", device, self.cma_limit_bytes)]
        {
            if let Some(limit) = limit {
                fact(out, name, format_args!("{} of {} MiB", mib(used), mib(limit)))?;
            }
        }
        fact(out, "descriptors", format_args!("{} of {}", self.descriptors, self.descriptor_limit))
    }
}

#[cfg(test)]
mod tests {
    use promptd_fixtures::double::Double;
    use promptd_model::linear::{Shape, Weight};

    use super::*;

    #[test]
    fn a_model_that_overflows_domain_0_is_told_how_many_domains_it_needs() {
        // 5 GiB.
        let mut catalogue = Catalogue::default();
        for _ in 0..320 {
            let weight = Weight::deferred("w", Shape { k: 4096, n: 4096 }, || panic!("planning reads no weight"));
            catalogue.share_input(&[&weight]);
        }
        let double = Double::new("rknn", "");
        let mut target = Target::for_double(&double);
        let report = crate::doctor::examine(target.clone(), true, false, &mut Findings::default()).unwrap();
        let report = Report { descriptors: 65_536, ..report };
        let advice = ["if no other program uses the NPU, set iommu_domains = 2 under [rknpu]"];
        for (domains, expected) in [(1, &advice[..]), (2, &[])] {
            target.settings.domains = domains;
            let mut findings = Findings::default();
            Placement::new("large", &target, &[], &catalogue, &report, &mut findings);
            assert_eq!(Vec::from_iter(findings.0.iter().map(|finding| finding.fix.as_str())), expected);
        }
    }
}
