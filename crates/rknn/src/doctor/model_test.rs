//! The self-test on a real model: the trial of each faster way, and the model's logits against the CPU's.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use promptd_kernels::Pool;
use promptd_kernels::vector::log_sum_exp;
use promptd_model::linear::Catalogue;
use promptd_model::{Batch, DecodeError, DeviceUsage, LogitsRequest, SingleSequence};
use promptd_npu::doctor::{Findings, fact};
use promptd_util::CancelToken;
use serde::Serialize;

use super::REPORT_IT;
use crate::harness::{Harness, StartError};
use crate::trials::{self, Outcome, Rig, Trial, Verdict};
use crate::{Choices, OffloadMode, Options, Target, self_test};

/// The last tokens of the text, whose logits are compared.
const SCORED: usize = 32;

/// Rounding to int8 gives a real model about 0.005, and int8 with no rotation is reported to give 0.07.
const MAX_DIVERGENCE: f64 = 0.05;

#[derive(Default, Serialize)]
pub struct ModelTest {
    /// What kept the test from its end.
    error: Option<String>,
    ways: Vec<WayReport>,
    logits: Option<Comparison>,
    #[serde(skip)]
    chosen: Choices,
}

#[derive(Serialize)]
struct WayReport {
    way: &'static str,
    is_used: bool,
    verdict: String,
    plain_ms: Option<f64>,
    faster_ms: Option<f64>,
    /// The NPU's share of the faster way.
    predicted_ms: Option<f64>,
}

#[derive(Serialize)]
struct Comparison {
    passed: bool,
    /// The mean KL divergence from the CPU's distribution.
    divergence: f64,
    /// Of [`SCORED`], the tokens for which both devices expect the same next one.
    same_top: usize,
    prefill_tokens: usize,
    npu_tokens_per_second: f64,
    cpu_tokens_per_second: f64,
}

/// What one device made of the text.
struct Reading {
    logits: Vec<f32>,
    tokens_per_second: f64,
    usage: DeviceUsage,
}

impl ModelTest {
    /// The tokens that [`Self::compare`] wants.
    pub const TOKENS: usize = 512 + SCORED;

    /// Runs the trials as the daemon would.
    pub fn try_ways(target: &Target, catalogue: &Catalogue, pool: &Pool, findings: &mut Findings) -> Self {
        let mut test = Self::default();
        match run_trials(target, catalogue, pool) {
            Ok(Outcome { ways, trials, .. }) => {
                for Trial { way, verdict, .. } in &trials {
                    if let Verdict::Failed(error) = verdict {
                        findings.add(
                            "selftest",
                            format!("{way} failed its trial, which costs speed: {error}"),
                            REPORT_IT,
                        );
                    }
                }
                test.ways = trials.iter().map(WayReport::new).collect();
                test.chosen = Choices::new(|way| Some(ways.has(way)));
            }
            Err(error) => test.fail(error.to_string(), findings),
        }
        test
    }

    /// For a model that uses the ways that have won, for all of its prefill. `None` if the trials could not run.
    pub fn options(&self, configured: &Options) -> Option<Options> {
        self.error.is_none().then(|| Options { offload: OffloadMode::Prefill, ways: self.chosen, ..configured.clone() })
    }

    /// Has the model read `ids` on each device. `open` gets whether it is to use the NPU.
    pub fn compare(
        &mut self,
        ids: &[u32],
        open: impl Fn(bool) -> Result<SingleSequence, String>,
        findings: &mut Findings,
    ) {
        if ids.len() < 2 * SCORED {
            return self.fail(format!("its context has fewer than {} tokens", 2 * SCORED), findings);
        }
        let read = |uses_npu| read(&mut open(uses_npu)?, ids).map_err(|error| error.to_string());
        let (npu, cpu) = match read(true).and_then(|npu| Ok((npu, read(false)?))) {
            Ok((npu, _)) if npu.usage.npu.is_none() => {
                return self.fail("the NPU did none of the work".into(), findings);
            }
            Ok(both) => both,
            Err(error) => return self.fail(error, findings),
        };
        let vocabulary = cpu.logits.len() / SCORED;
        let rows = || cpu.logits.chunks(vocabulary).zip(npu.logits.chunks(vocabulary));
        let divergence = rows().map(|(cpu, npu)| kl_divergence(cpu, npu)).sum::<f64>() / SCORED as f64;
        let passed = divergence <= MAX_DIVERGENCE;
        if !passed {
            let problem = format!("the NPU's logits have a KL divergence of {divergence:.3} from the CPU's");
            findings.add("selftest", problem, format!("set device = \"cpu\" for this model; {REPORT_IT}"));
        }
        self.logits = Some(Comparison {
            passed,
            divergence,
            same_top: rows().filter(|(cpu, npu)| top(cpu) == top(npu)).count(),
            prefill_tokens: ids.len() - SCORED,
            npu_tokens_per_second: npu.tokens_per_second,
            cpu_tokens_per_second: cpu.tokens_per_second,
        });
    }

    /// For a test that could not begin.
    pub fn failed(error: String, findings: &mut Findings) -> Self {
        let mut test = Self::default();
        test.fail(error, findings);
        test
    }

    fn fail(&mut self, error: String, findings: &mut Findings) {
        findings.add("selftest", format!("the model could not be tested: {error}"), REPORT_IT);
        self.error = Some(error);
    }

    pub fn passed(&self) -> bool {
        self.logits.as_ref().is_some_and(|logits| logits.passed)
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "\nThis model on the Rockchip NPU: {}", if self.passed() { "passed" } else { "FAILED" })?;
        if !self.ways.is_empty() {
            writeln!(out, "  {:<15}{:>10}{:>10}{:>14}", "way, ms", "plain", "faster", "NPU predicted")?;
        }
        for WayReport { way, verdict, plain_ms, faster_ms, predicted_ms, .. } in &self.ways {
            let [plain, faster, predicted] =
                [plain_ms, faster_ms, predicted_ms].map(|ms| ms.map_or("-".into(), |ms| format!("{ms:.2}")));
            writeln!(out, "  {way:<15}{plain:>10}{faster:>10}{predicted:>14}  {verdict}")?;
        }
        if let Some(logits) = &self.logits {
            let Comparison { divergence, same_top, prefill_tokens, .. } = logits;
            let text = format!(
                "KL divergence {divergence:.4} from the CPU's, and the same top token in {same_top} of {SCORED}"
            );
            fact(out, "logits", text)?;
            let (npu, cpu) = (logits.npu_tokens_per_second, logits.cpu_tokens_per_second);
            fact(
                out,
                "prefill",
                format_args!("{prefill_tokens} tokens at {npu:.0} a second, and {cpu:.0} on the CPU"),
            )?;
        }
        self.error.iter().try_for_each(|error| fact(out, "error", error))
    }
}

impl WayReport {
    fn new(Trial { way, shape, verdict, times }: &Trial) -> Self {
        let mut text = match verdict {
            Verdict::Won => "used".to_owned(),
            Verdict::Untimed(why) => format!("used untimed: {why}"),
            Verdict::Slower => "slower, so not used".to_owned(),
            Verdict::Failed(error) => format!("FAILED: {error}"),
            Verdict::Skipped(why) => format!("not tried: {why}"),
        };
        if let Some(shape) = shape {
            text += &format!(" ({} heads of {})", shape.heads, shape.key_width);
        }
        let ms = |time: Duration| time.as_secs_f64() * 1e3;
        Self {
            way: way.key(),
            is_used: verdict.is_used(),
            verdict: text,
            plain_ms: times.and_then(|times| times.plain).map(ms),
            faster_ms: times.map(|times| ms(times.faster)),
            predicted_ms: times.map(|times| ms(times.predicted)),
        }
    }
}

fn run_trials(target: &Target, catalogue: &Catalogue, pool: &Pool) -> Result<Outcome, StartError> {
    let harness = &mut Harness::start(&target.settings, Duration::ZERO, &())?;
    let tested = &self_test::run(harness, target.workload(catalogue), target.choices.allowed())?;
    trials::run(&mut Rig { harness, tested, target, pool, cancel: &CancelToken::default() }, catalogue)
}

/// The scored tokens go first on their own, so that the timed prefill finds the weights in memory.
fn read(sequence: &mut SingleSequence, ids: &[u32]) -> Result<Reading, DecodeError> {
    let cancel = &CancelToken::default();
    let (prompt, scored) = ids.split_at(ids.len() - SCORED);
    sequence.forward(Batch::Tokens(scored), LogitsRequest::Last, cancel)?;
    sequence.rollback(0);
    let start = Instant::now();
    sequence.forward(Batch::Tokens(prompt), LogitsRequest::Last, cancel)?;
    let tokens_per_second = prompt.len() as f64 / start.elapsed().as_secs_f64();
    let logits = sequence.forward(Batch::Tokens(scored), LogitsRequest::All, cancel)?.to_vec();
    Ok(Reading { logits, tokens_per_second, usage: sequence.state.usage.clone() })
}

fn top(logits: &[f32]) -> Option<usize> {
    (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]))
}

fn log_softmax(logits: &[f32]) -> impl Iterator<Item = f64> {
    let log_total = log_sum_exp(logits);
    logits.iter().map(move |&logit| f64::from(logit) - log_total)
}

fn kl_divergence(reference: &[f32], found: &[f32]) -> f64 {
    log_softmax(reference).zip(log_softmax(found)).map(|(p, q)| p.exp() * (p - q)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_divergence_ignores_a_shift_and_has_its_textbook_value() {
        assert!(kl_divergence(&[1.0, 2.0], &[101.0, 102.0]).abs() < 1e-12);
        let expected = 0.5 * (0.5f64 / 0.25).ln() + 0.5 * (0.5f64 / 0.75).ln();
        assert!((kl_divergence(&[0.0, 0.0], &[0.0, 3f32.ln()]) - expected).abs() < 1e-6);
    }
}
