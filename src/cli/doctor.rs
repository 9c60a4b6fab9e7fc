//! `promptd doctor`.

use std::io::{self, Write};

use anyhow::ensure;
use promptd_board::Board;

use super::Global;
use crate::config::Config;
use crate::doctor;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also have each NPU compute known answers, with timings, for a bug report; stop the daemon first
    #[arg(long)]
    selftest: bool,
}

/// Findings are the command's result and no failure of it. A self-test that does not pass is one.
pub fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let config = Config::load(global.config.as_deref())?;
    config.log_warnings();
    let report = doctor::examine(&config, &Board::probe(&config.board)?, args.selftest);
    let out = &mut io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string(&report)?)?;
    } else {
        report.print(out)?;
    }
    let tests = report.tests();
    ensure!(!args.selftest || !tests.is_empty(), "there is no NPU to test");
    ensure!(!tests.contains(&false), "the self-test did not pass");
    Ok(())
}
