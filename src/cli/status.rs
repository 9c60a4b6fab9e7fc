//! `promptd status`: the running daemon's models, connections, memory and requests.

use std::io::{self, Write};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::bail;

use super::{Global, report};
use crate::config::Config;
use crate::transport::control::{Client, ClientError};
use crate::transport::{LinkState, Report};

/// A daemon that takes longer to give its first report is frozen.
pub const ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// Between attempts to reach a daemon that is still starting.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// A script's next step is likely a request, so a first attempt at the broker or the bus gets this long to end.
const LINK_GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Wait this long for the daemon to start and its models to load, and fail if the default one cannot answer
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    wait_ready: Option<Duration>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or("not a number of seconds")
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let socket_dirs = Config::find_socket_dirs(global.config.as_deref())?;
    let report = match args.wait_ready {
        Some(limit) => wait_until_ready(&socket_dirs, limit)?,
        None => Client::watch_status(&socket_dirs)?.next_report(ANSWER_LIMIT)?,
    };
    let shown = if args.json { serde_json::to_string(&report)? } else { report::describe(&report, &[]).join("\n") };
    writeln!(io::stdout(), "{shown}")?;
    if args.wait_ready.is_some() && (!report.status.ready || report.status.is_loading()) {
        bail!("the daemon is not ready: {}", report.status.summary());
    }
    Ok(())
}

/// The last report, when the time is up or waiting can change nothing.
fn wait_until_ready(socket_dirs: &[PathBuf], limit: Duration) -> Result<Report, ClientError> {
    let start = Instant::now();
    let left = || limit.saturating_sub(start.elapsed());
    loop {
        match Client::watch_status(socket_dirs).and_then(|client| follow(client, left)) {
            Err(ClientError::NotRunning(_) | ClientError::Closed) if !left().is_zero() => sleep(RETRY_INTERVAL),
            outcome => return outcome,
        }
    }
}

fn follow(mut client: Client, left: impl Fn() -> Duration) -> Result<Report, ClientError> {
    let mut report = client.next_report(left().max(LINK_GRACE))?;
    loop {
        let patience = if report.status.is_loading() {
            left()
        } else if report.status.ready && report.transports.iter().any(|link| link.state == LinkState::Connecting) {
            left().min(LINK_GRACE)
        } else {
            return Ok(report);
        };
        report = match client.next_report(patience) {
            Err(ClientError::Silent) => return Ok(report),
            next => next?,
        };
    }
}
