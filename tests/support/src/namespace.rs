//! Mounts, and a network, that only the commands of one test can see.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::process::Process;

pub struct Namespace {
    /// Keeps it in being.
    keeper: Process,
    kinds: &'static [&'static str],
    _folder: TempDir,
}

impl Namespace {
    pub fn with_own_mounts() -> Self {
        Self::new(&["--user", "--mount"])
    }

    /// Its one interface is loopback, and that is down.
    pub fn with_no_network() -> Self {
        Self::new(&["--user", "--mount", "--net"])
    }

    fn new(kinds: &'static [&'static str]) -> Self {
        let folder = TempDir::new().expect("cannot create a folder");
        let mut unshare = Command::new("unshare");
        unshare.args(kinds).args(["--map-root-user", "sh", "-c", "echo inside && exec sleep infinity"]);
        let keeper = Process::spawn(&mut unshare, &folder.path().join("unshare.log"));
        keeper.wait_for_log("inside");
        Self { keeper, kinds, _folder: folder }
    }

    /// The same command, run inside.
    pub fn enter(&self, command: &Command) -> Command {
        let mut inside = Command::new("nsenter");
        inside.args(self.kinds).arg("--preserve-credentials").arg(format!("--target={}", self.keeper.pid()));
        inside.arg(command.get_program()).args(command.get_args());
        inside.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => inside.env(name, value),
                None => inside.env_remove(name),
            };
        }
        inside
    }

    /// Runs `script` inside, from `folder`.
    #[track_caller]
    pub fn shell(&self, folder: &Path, script: &str) {
        let output = self.enter(Command::new("env").arg("--chdir").arg(folder).args(["sh", "-ec", script])).output();
        let output = output.expect("cannot run nsenter");
        assert!(output.status.success(), "{script}: {output:?}");
    }

    /// A way to what `path` names inside.
    pub fn reach(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.keeper.pid(), path.display()).into()
    }
}
