//! `promptd bench`: the speed of prefill and of decoding, measured as llama-bench does.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::ensure;
use clap::builder::RangedU64ValueParser;
use promptd_image::Image;
use promptd_kernels::simd::Isa;
use promptd_model::{Batch, LogitsRequest, SequenceInput, SequenceState, SingleSequence};
use promptd_util::CancelToken;

use super::model::{self, Overrides};
use super::{Global, image};
use crate::config::MAX_PARALLEL;

/// Above any context that a board has memory for.
const MAX_TOKENS: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A path, or a name in the store or the configuration
    model: String,
    /// Prompt tokens; 0 skips the prefill test
    #[arg(short, value_name = "N", default_value_t = 512, value_parser = count(0, MAX_TOKENS))]
    prompt: usize,
    /// New tokens; 0 skips the decode test
    #[arg(short, value_name = "N", default_value_t = 128, value_parser = count(0, MAX_TOKENS))]
    new: usize,
    /// Tokens already in the cache when each test starts
    #[arg(short, default_value_t = 0, value_parser = count(0, MAX_TOKENS))]
    depth: usize,
    /// Sequences to decode at once, whose tokens are counted together
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(1, MAX_PARALLEL as u64))]
    parallel: usize,
    /// Also time the encoder on this image
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// Threads [default: one for each big core]
    #[arg(short, value_parser = count(1, 1024))]
    threads: Option<usize>,
    /// Runs of each test, of which the median is reported
    #[arg(short, default_value_t = 3, value_parser = count(1, 1000))]
    runs: usize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn count(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let image = args.image.as_deref().map(image::read).transpose()?;
    let context = args.depth + args.prompt.max(args.new).max(1);
    let mut sequence =
        model::open(global, &args.model, Overrides { context: Some(context), threads: args.threads })?.sequence;
    let limits = sequence.decoder.limits();
    ensure!(context <= limits.context, "the test needs a context of {context}, but the model has {}", limits.context);
    let is_compiled = sequence.state.kv.snapshot().is_none();
    ensure!(args.parallel == 1 || !is_compiled, "an Axera model's graphs take one sequence, so leave out --parallel");
    let mut rng = fastrand::Rng::with_seed(0);
    let tokens: Vec<u32> = (0..context).map(|_| rng.usize(..limits.vocabulary) as u32).collect();

    let mut bench = Bench { sequence: &mut sequence, tokens: &tokens, depth: args.depth, runs: args.runs };
    let prefill = bench.speed(args.prompt, args.prompt)?;
    let decode = match args.parallel {
        1 => bench.speed(args.new, 1)?,
        sequences => bench.parallel_speed(args.new, sequences)?,
    };
    let encoding = image.map(|image| bench.encoding(&image)).transpose()?;
    let device = sequence.state.usage.npu.as_deref().unwrap_or("cpu").to_owned();
    let isa = Isa::best().name();
    let mut out = std::io::stdout();
    if args.json {
        let mut report = serde_json::json!({
            "prefill_tps": prefill, "decode_tps": decode, "prompt_tokens": args.prompt, "new_tokens": args.new,
            "depth": args.depth, "parallel": args.parallel, "runs": args.runs, "device": device, "isa": isa,
        });
        if let Some((tokens, seconds)) = encoding {
            report["image_tokens"] = tokens.into();
            report["encode_ms"] = (1e3 * seconds).into();
        }
        return Ok(writeln!(out, "{report}")?);
    }
    let new = if args.parallel > 1 { format!("{} x {}", args.parallel, args.new) } else { args.new.to_string() };
    for (test, tokens, speed) in [("prefill", args.prompt.to_string(), prefill), ("decode", new, decode)] {
        if let Some(speed) = speed {
            writeln!(
                out,
                "{test:<7} {speed:>8.1} tokens/s  ({tokens} tokens at depth {}, {device}, {isa})",
                args.depth
            )?;
        }
    }
    if let Some((tokens, seconds)) = encoding {
        writeln!(out, "encode  {:>8.1} ms        (a picture of {tokens} tokens, {device}, {isa})", 1e3 * seconds)?;
    }
    Ok(())
}

struct Bench<'a> {
    sequence: &'a mut SingleSequence,
    tokens: &'a [u32],
    depth: usize,
    runs: usize,
}

impl Bench<'_> {
    /// The median tokens per second for `count` tokens forwarded `batch` at a time, with logits after each batch.
    fn speed(&mut self, count: usize, batch: usize) -> anyhow::Result<Option<f64>> {
        if count == 0 {
            return Ok(None);
        }
        // One token, untimed, brings the weights into memory.
        self.time(1, 1)?;
        Ok(Some(count as f64 / self.median(|bench| bench.time(count, batch))?))
    }

    /// The median tokens per second of some `sequences` together, which decode `count` each.
    fn parallel_speed(&mut self, count: usize, sequences: usize) -> anyhow::Result<Option<f64>> {
        if count == 0 {
            return Ok(None);
        }
        let mut states = Vec::from_iter((0..sequences).map(|_| SequenceState::new(&*self.sequence.decoder)));
        self.time_together(&mut states, 1)?;
        let seconds = self.median(|bench| bench.time_together(&mut states, count))?;
        self.sequence.state.usage.merge(states.swap_remove(0).usage);
        Ok(Some((sequences * count) as f64 / seconds))
    }

    fn time_together(&mut self, states: &mut [SequenceState], count: usize) -> anyhow::Result<f64> {
        let cancel = &CancelToken::default();
        let decoder = &mut self.sequence.decoder;
        for state in &mut *states {
            let batch = Batch::Tokens(&self.tokens[state.kv.rollback(self.depth)..self.depth]);
            decoder.forward_one(&mut SequenceInput { state, batch, logits: LogitsRequest::None, cancel })?;
        }
        let start = Instant::now();
        for step in 0..count {
            // Each has other tokens, so that they do not all go to the same experts.
            let mut inputs = Vec::from_iter(states.iter_mut().enumerate().map(|(number, state)| {
                let batch = Batch::Tokens(&self.tokens[self.depth + (step + number) % count..][..1]);
                SequenceInput { state, batch, logits: LogitsRequest::Last, cancel }
            }));
            decoder.forward(&mut inputs).into_iter().collect::<Result<(), _>>()?;
        }
        Ok(start.elapsed().as_secs_f64())
    }

    /// An image's tokens, and the median seconds from its file to their embeddings.
    fn encoding(&mut self, image: &Image) -> anyhow::Result<(usize, f64)> {
        let cancel = CancelToken::default();
        let tokens = self.sequence.encode(image, &cancel)?.iter().map(|tile| tile.tokens()).sum();
        let seconds = self.median(|bench| {
            let start = Instant::now();
            bench.sequence.encode(image, &cancel)?;
            Ok(start.elapsed().as_secs_f64())
        })?;
        Ok((tokens, seconds))
    }

    fn median(&mut self, mut run: impl FnMut(&mut Self) -> anyhow::Result<f64>) -> anyhow::Result<f64> {
        let mut seconds = (0..self.runs).map(|_| run(self)).collect::<Result<Vec<_>, _>>()?;
        seconds.sort_by(f64::total_cmp);
        Ok(seconds[(self.runs - 1) / 2].midpoint(seconds[self.runs / 2]))
    }

    fn time(&mut self, count: usize, batch: usize) -> anyhow::Result<f64> {
        let cancel = CancelToken::default();
        let n_past = self.sequence.rollback(self.depth);
        self.sequence.forward(Batch::Tokens(&self.tokens[n_past..self.depth]), LogitsRequest::None, &cancel)?;
        let start = Instant::now();
        for tokens in self.tokens[self.depth..][..count].chunks(batch) {
            self.sequence.forward(Batch::Tokens(tokens), LogitsRequest::Last, &cancel)?;
        }
        Ok(start.elapsed().as_secs_f64())
    }
}
