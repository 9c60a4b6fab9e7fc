//! The daemon's report in words and tables, for `status` and `top`.

use super::table;
use crate::api::{EndedRequest, MemoryUse, OpenRequest};
use crate::transport::Report;

/// With blank lines between its parts.
pub fn describe(report: &Report, recent: &[EndedRequest]) -> Vec<String> {
    let parts = [overview(report), memory(&report.memory), open(&report.requests), ended(recent)];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(&String::new())
}

fn overview(Report { status, transports, .. }: &Report) -> Vec<String> {
    let cpus = Vec::from_iter(status.cpus.iter().map(ToString::to_string));
    let state = if status.ready { "ready" } else { "not ready" };
    let mut lines = vec![
        format!("promptd {} on node {}: {state}", status.version, status.node),
        format!("board {}, CPUs {}", status.board, cpus.join(",")),
    ];
    lines.extend(status.heat().map(String::from));
    lines.extend(status.models.iter().map(|model| format!("model {model}")));
    lines.extend(status.models.is_empty().then(|| status.summary()));
    lines.extend(transports.iter().map(|link| format!("{link} [{}]", link.address)));
    lines
}

fn memory(memory: &MemoryUse) -> Vec<String> {
    let mib = |bytes: u64| bytes.div_ceil(1 << 20).to_string();
    let given = mib(memory.models.iter().flat_map(|model| model.parts()).sum());
    let [anonymous, requests, files] = [memory.anonymous_bytes, memory.request_bytes, memory.file_bytes].map(mib);
    let budget = memory.budget_bytes.map_or("no budget".into(), |bytes| format!("a budget of {} MiB", bytes >> 20));
    let mut lines = vec![
        format!("memory in use: {files} MiB of mapped files, and {anonymous} MiB more, {requests} of it for requests"),
        format!("memory for models: {given} MiB at most, of {budget}"),
    ];
    let rows = memory.models.iter().map(|model| {
        let [weights, working, prompts, pictures, npu] = model.parts().map(mib);
        [model.name.clone(), weights, working, prompts, pictures, npu]
    });
    lines.extend(table::lines(["MIB FOR", ">WEIGHTS", ">CONTEXT", ">PROMPTS", ">PICTURES", ">NPU"], rows));
    lines
}

fn open(requests: &[OpenRequest]) -> Vec<String> {
    let row = |request: &OpenRequest| {
        let tokens = match (request.done, request.total) {
            (done, Some(total)) => format!("{done}/{total}"),
            (0, None) => String::new(),
            (done, None) => done.to_string(),
        };
        let label = request.label.clone();
        let (age, speed) = (seconds(request.age_ms), speed(request.tokens_per_second.unwrap_or(0.0)));
        let stage = request.stage.to_string();
        [label.number.to_string(), label.transport, label.model, label.priority.to_string(), age, stage, tokens, speed]
    };
    let heads = [">REQUEST", "FROM", "MODEL", ">PRIORITY", ">AGE", "STAGE", ">TOKENS", ">TOKENS/S"];
    if requests.is_empty() {
        vec!["no request is running or waiting".into()]
    } else {
        table::lines(heads, requests.iter().map(row))
    }
}

/// The latest first.
fn ended(requests: &[EndedRequest]) -> Vec<String> {
    let row = |request: &EndedRequest| {
        let EndedRequest { label, outcome, device, prompt_tokens, completion_tokens, .. } = request.clone();
        let tokens = if prompt_tokens > 0 { format!("{prompt_tokens}+{completion_tokens}") } else { String::new() };
        let (took, speed) = (seconds(request.duration_ms), speed(request.tokens_per_second));
        [label.number.to_string(), label.transport, label.model, device, took, outcome, tokens, speed]
    };
    let heads = [">  ENDED", "FROM", "MODEL", "DEVICE", ">TOOK", "OUTCOME", ">TOKENS", ">TOKENS/S"];
    table::lines(heads, requests.iter().rev().map(row))
}

fn seconds(ms: u64) -> String {
    format!("{:.1} s", ms as f64 / 1000.0)
}

fn speed(tokens_per_second: f64) -> String {
    if tokens_per_second > 0.0 { format!("{tokens_per_second:.1}") } else { String::new() }
}
