//! What a board that nobody tends meets: no model yet, a bad disk, no network and a wrong clock.

mod clock;
mod disk;
mod network;
mod no_model;

use std::process::Command;

use promptd_fixtures::scripted::Scripted;
use promptd_test_support::daemon::Setup;

const REPOSITORY: &str = "Org/Tiny-GGUF";

fn agreeable() -> Setup {
    Setup::default().model("chat", &Scripted::says(["Yes."]))
}

fn pull(setup: &Setup, endpoint: &str) -> Command {
    let mut command = setup.command(&["pull", REPOSITORY]);
    command.env("HF_ENDPOINT", endpoint).env("NO_PROXY", "*").env_remove("HF_TOKEN");
    command
}

#[track_caller]
fn assert_fails(command: &mut Command, causes: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    let last_line = message.lines().last().unwrap_or_default();
    assert!(output.status.code() == Some(1) && causes.iter().all(|cause| last_line.contains(cause)), "{output:?}");
}
