//! Counts and times the requests of all transports.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use serde::Serialize;
use tokio::sync::watch;

use crate::api::{Error, Reply, Status, summarise};

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

#[derive(Clone, Copy, Serialize)]
pub struct Speed {
    ttft_ms: u64,
    tokens_per_second: f64,
}

pub struct Metrics {
    latest: watch::Sender<Option<Speed>>,
    registry: Registry,
    ready: Family<Labels, Gauge>,
    active: Family<Labels, Gauge>,
    requests: Family<Labels, Counter>,
    fallbacks: Family<Labels, Counter>,
    tokens: Family<Labels, Counter>,
    first_token: Histograms,
    speed: Histograms,
}

impl Metrics {
    pub fn new() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let seconds = Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.0625, 2.0, 12)));
        let rates = Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 2.0, 9)));
        let mut registry = Registry::with_prefix("promptd");
        let all = &mut registry;
        Self {
            ready: add(all, "model_ready", "Whether the model can answer", Family::default()),
            active: add(all, "requests_active", "Requests that wait or run", Family::default()),
            requests: add(all, "requests", "Requests by finish reason or error", Family::default()),
            fallbacks: add(all, "fallbacks", "Replies for which work moved to the CPU", Family::default()),
            tokens: add(all, "tokens", "Tokens of prompts, of their cached parts and of replies", Family::default()),
            first_token: add(all, "first_token_seconds", "Time from receipt to the first token", seconds),
            speed: add(all, "tokens_per_second", "The decoding speed of replies", rates),
            registry,
            latest: watch::Sender::new(None),
        }
    }

    /// `model` is a configured name or empty, so that no caller can add a series.
    pub fn begin(&self, model: &str) {
        self.active.get_or_create(&labels(model, None)).inc();
    }

    /// Follows each `begin`, once.
    pub fn end(&self, model: &str, outcome: Result<&Reply, &Error>) {
        let own = labels(model, None);
        self.active.get_or_create(&own).dec();
        let (name, completion) = summarise(outcome);
        self.requests.get_or_create(&labels(model, Some(("outcome", &name)))).inc();
        if let Some(made) = completion {
            let counts = [
                ("prompt", made.prompt_tokens),
                ("cached", made.cached_tokens),
                ("completion", made.completion_tokens),
            ];
            for (kind, count) in counts {
                self.tokens.get_or_create(&labels(model, Some(("kind", kind)))).inc_by(count as u64);
            }
        }
        let Ok(reply) = outcome else { return };
        if let Some(count) = reply.output.prompt_tokens().filter(|_| completion.is_none()) {
            self.tokens.get_or_create(&labels(model, Some(("kind", "prompt")))).inc_by(count as u64);
        }
        self.fallbacks.get_or_create(&own).inc_by(reply.fallback.into());
        if completion.is_some_and(|made| made.completion_tokens > 0) {
            self.first_token.get_or_create(&own).observe(reply.ttft_ms as f64 / 1000.0);
        }
        if reply.tokens_per_second > 0.0 {
            self.speed.get_or_create(&own).observe(reply.tokens_per_second);
            self.latest
                .send_replace(Some(Speed { ttft_ms: reply.ttft_ms, tokens_per_second: reply.tokens_per_second }));
        }
    }

    pub fn latest(&self) -> watch::Receiver<Option<Speed>> {
        self.latest.subscribe()
    }

    /// In the OpenMetrics text format.
    pub fn render(&self, status: &Status) -> String {
        // A reload may have removed some.
        self.ready.clear();
        for model in &status.models {
            self.ready.get_or_create(&labels(&model.name, None)).set(model.can_answer().into());
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }
}

fn labels(model: &str, other: Option<(&'static str, &str)>) -> Labels {
    [("model", model)].into_iter().chain(other).map(|(name, value)| (name, value.to_owned())).collect()
}
