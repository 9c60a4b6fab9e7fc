//! `promptd serve` in a folder of its own.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use promptd_fixtures::checkpoint::Checkpoint;
use promptd_fixtures::scripted::Scripted;
use promptd_fixtures::seeded::VisionModel;
use promptd_fixtures::speech::hears;
use promptd_fixtures::voice::TinyVoice;
use serde_json::Value;
use tempfile::TempDir;

use super::broker::{Broker, NODE};
use super::bus::Bus;
use super::process::{PATIENCE, Process};

/// As `max_tokens`, lets [`long_winded`] say all that it has to say.
pub const EVERYTHING: u32 = 8000;

/// A model that needs far longer for [`EVERYTHING`] than a test needs to interrupt it.
pub fn long_winded() -> Scripted {
    Scripted::rambles(EVERYTHING as usize).slow(16)
}

/// A configuration, built from the top down, and the files that it names.
pub struct Setup {
    folder: TempDir,
    toml: String,
}

impl Default for Setup {
    fn default() -> Self {
        let folder = TempDir::new().expect("cannot create a folder");
        let toml =
            format!("state_dir = {:?}\nruntime_dir = {:?}\n", folder.path().join("state"), folder.path().join("run"));
        Self { folder, toml: String::new() }.toml(&toml)
    }
}

impl Setup {
    /// Appends to the configuration, so a bare key joins the table that was added last.
    pub fn toml(mut self, lines: &str) -> Self {
        self.toml = format!("{}{lines}\n", self.toml);
        fs::write(self.path("promptd.toml"), &self.toml).expect("cannot write the configuration");
        self
    }

    pub fn model(self, name: &str, model: &Scripted) -> Self {
        self.written(name, "gguf", |path| model.write(path))
    }

    /// A model that hears `transcript` in any speech.
    pub fn recognizer(self, name: &str, transcript: &str) -> Self {
        self.written(name, "gguf", |path| hears(transcript).write(path))
    }

    pub fn voice(self, name: &str, voice: &TinyVoice) -> Self {
        self.written(name, "onnx", |path| voice.write(path))
    }

    /// An embedding model or a reranker, imported from a tiny checkpoint.
    pub fn bert(self, name: &str, is_cross_encoder: bool) -> Self {
        let folder = self.path(name);
        Checkpoint::bert(is_cross_encoder).write(&folder);
        let import = |path: &Path| Command::new(binary()).arg("import").arg(folder).arg("-o").arg(path).output();
        self.written(name, "gguf", |path| assert!(import(path).is_ok_and(|output| output.status.success())))
    }

    fn written(self, name: &str, extension: &str, write: impl FnOnce(&Path)) -> Self {
        let path = self.path(&format!("{name}.{extension}"));
        write(&path);
        self.toml(&format!("[[model]]\nname = {name:?}\npath = {path:?}"))
    }

    /// The model `chat`, which is [`long_winded`] and has one slot, so that one request keeps all others waiting.
    pub fn one_long_winded_slot(self) -> Self {
        self.model("chat", &long_winded()).toml("parallel = 1")
    }

    pub fn vision(self, name: &str, model: &VisionModel) -> Self {
        let [path, _] = model.write(self.folder.path(), name);
        self.toml(&format!("[[model]]\nname = {name:?}\npath = {path:?}"))
    }

    pub fn mqtt(self, broker: &Broker) -> Self {
        self.toml(&format!("[mqtt]\nurl = \"mqtt://127.0.0.1:{}\"\nnode = {NODE:?}", broker.port()))
    }

    pub fn dbus(self, bus: &Bus) -> Self {
        self.toml(&format!("[dbus]\nbus = {:?}", bus.address()))
    }

    /// Writes the one drop-in that tests change while the daemon runs.
    pub fn drop_in(&self, lines: &str) {
        fs::create_dir_all(self.path("promptd.d")).expect("cannot create a folder");
        fs::write(self.path("promptd.d/test.toml"), lines).expect("cannot write the drop-in");
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `promptd` with this configuration, cut off from any service manager that runs the tests.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.arg("--config").arg(self.path("promptd.toml")).args(arguments);
        for variable in ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM"] {
            command.env_remove(variable);
        }
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().expect("cannot run promptd")
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    pub fn succeed(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).expect("stdout is not UTF-8")
    }

    /// The stderr of a command that must fail with status 1.
    #[track_caller]
    pub fn fail(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments);
        assert_eq!(output.status.code(), Some(1), "{arguments:?}: {output:?}");
        String::from_utf8(output.stderr).expect("stderr is not UTF-8")
    }

    /// Starts the daemon and does not wait for it.
    pub fn spawn(&self) -> Process {
        Process::spawn(&mut self.command(&["serve"]), &self.path("promptd.log"))
    }

    /// Starts the daemon, and waits until its models have loaded.
    #[track_caller]
    pub fn start(&self) -> Process {
        let daemon = self.spawn();
        self.wait_until_ready();
        daemon
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        self.succeed(&["status", "--wait-ready", &PATIENCE.as_secs().to_string()]);
    }

    /// Keeps the default model, which must be [`long_winded`], busy until the result is dropped.
    pub fn occupy(&self) -> Process {
        let mut ask = self.command(&["ask", "Go on.", "--max-tokens", &EVERYTHING.to_string()]);
        let client = Process::spawn(&mut ask, &self.path("occupant.log"));
        client.wait_for_log("w0 ");
        client
    }

    /// Sends raw bytes to the control socket, and returns the first line of the answer.
    pub fn exchange(&self, bytes: &[u8]) -> Value {
        self.answers(bytes).next().expect("the daemon did not answer")
    }

    /// The same, but it returns the last.
    pub fn final_message(&self, bytes: &[u8]) -> Value {
        self.answers(bytes).last().expect("the daemon did not answer")
    }

    fn answers(&self, bytes: &[u8]) -> impl Iterator<Item = Value> {
        let mut stream = UnixStream::connect(self.path("run/control.sock")).expect("no daemon listens");
        stream.set_read_timeout(Some(PATIENCE)).expect("cannot set a timeout");
        // The daemon may answer and hang up before it has read everything.
        let _ = stream.write_all(bytes);
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        lines.map(|line| serde_json::from_str(&line).expect("the answer is not JSON"))
    }

    /// What `promptd status --json` prints, or null while no daemon answers.
    pub fn status(&self) -> Value {
        serde_json::from_slice(&self.run(&["status", "--json"]).stdout).unwrap_or_default()
    }
}

/// Cargo puts it in the folder above that of the tests and benchmarks.
fn binary() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().with_file_name("promptd")
}
