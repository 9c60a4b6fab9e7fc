//! `promptd top`: the daemon's report, drawn anew each second.

use std::io::{self, Write};
use std::thread::sleep;
use std::time::Duration;

use console::{Term, truncate_str};

use super::status::ANSWER_LIMIT;
use super::{Global, report};
use crate::config::Config;
use crate::transport::control::{Client, ClientError};

const INTERVAL: Duration = Duration::from_secs(1);
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[K";
const CLEAR_BELOW: &str = "\x1b[J";

#[derive(clap::Args)]
pub struct Args {
    /// Print one frame and exit, as it does when its output is no terminal
    #[arg(long)]
    once: bool,
}

/// It changes no mode of the terminal, so Ctrl-C leaves nothing to put back.
pub fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let socket_dirs = Config::find_socket_dirs(global.config.as_deref())?;
    let frame = || {
        let report = Client::watch_status(&socket_dirs)?.next_report(ANSWER_LIMIT)?;
        Ok::<_, ClientError>(report::describe(&report, &report.recent))
    };
    let (terminal, mut lines) = (Term::stdout(), frame()?);
    if args.once || !terminal.is_term() {
        return Ok(writeln!(io::stdout(), "{}", lines.join("\n"))?);
    }
    loop {
        let (rows, columns) = terminal.size();
        let shown = lines.iter().take(usize::from(rows).saturating_sub(1));
        let fit =
            |line: &String| format!("{}{CLEAR_LINE}\n", truncate_str(line, usize::from(columns).saturating_sub(1), ""));
        terminal.write_str(&[HOME, &String::from_iter(shown.map(fit)), CLEAR_BELOW].concat())?;
        sleep(INTERVAL);
        // A daemon that restarts is soon back.
        lines = frame().unwrap_or_else(|error| vec![error.to_string()]);
    }
}
