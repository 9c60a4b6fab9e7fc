//! Updates of a model that is in service: ones that fail, and ones that are killed.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::ptrace::{self, Options};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use promptd_fixtures::gguf::GgufBuilder;
use promptd_fixtures::scripted::Scripted;
use promptd_fixtures::seeded::VisionModel;
use promptd_test_support::daemon::Setup;
use promptd_test_support::hub::Hub;

use crate::store::succeed;

pub const REPOSITORY: &str = "Org/Tiny";
pub type Files = BTreeMap<String, Vec<u8>>;

pub fn whole(word: &str) -> Files {
    [("Tiny-Q4_0.gguf".into(), Scripted::says([word]).builder().to_bytes())].into()
}

/// It opens, and fails to load.
fn broken(quant: &str) -> Files {
    [(format!("Tiny-{quant}.gguf"), Scripted::says(["No."]).template("{% if %}").builder().to_bytes())].into()
}

pub fn split(word: &str, count: u16) -> Files {
    let shard = |no: u16| {
        let content = if no == 0 { Scripted::says([word]).builder() } else { GgufBuilder::new().set("word", word) };
        let name = format!("Tiny-Q4_0-{:05}-of-{count:05}.gguf", no + 1);
        (name, content.set("split.no", no).set("split.count", count).to_bytes())
    };
    (0..count).map(shard).collect()
}

pub fn with_projector(edition: &str) -> Files {
    let VisionModel { model, projector } = VisionModel::gemma3();
    let files = [("Tiny-Q4_0.gguf", model), ("mmproj-F16.gguf", projector)];
    files.map(|(name, file)| (name.into(), file.builder.set("general.version", edition).to_bytes())).into()
}

/// Each entry below `folder`, with its inode.
fn tree(folder: &Path) -> Vec<(PathBuf, u64)> {
    let mut entries = Vec::new();
    for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        let metadata = path.symlink_metadata().unwrap();
        entries.extend(if metadata.is_dir() { tree(&path) } else { Vec::new() });
        entries.push((path, metadata.ino()));
    }
    entries.sort();
    entries
}

/// Steps a pull from one system call to the next, and kills it once it has added, moved or removed entries of the
/// store or the drop-ins `steps` times. Returns false if it ends first.
fn kill_after(steps: usize, setup: &Setup, hub: &Hub, arguments: &[&str]) -> bool {
    let look = || ["state/models", "promptd.d"].map(|folder| tree(&setup.path(folder)));
    let mut last = look();
    // It cannot begin before the hub answers.
    let silence = hub.state();
    let mut child = hub.pull(setup, arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let pid = Pid::from_raw(child.id() as i32);
    ptrace::seize(pid, Options::PTRACE_O_TRACESYSGOOD).and_then(|()| ptrace::interrupt(pid)).unwrap();
    drop(silence);

    let mut taken = 0;
    loop {
        let signal: Option<Signal> = match waitpid(pid, None).unwrap() {
            WaitStatus::Exited(..) | WaitStatus::Signaled(..) => break,
            WaitStatus::Stopped(_, signal) => Some(signal),
            _ => None,
        };
        let now = look();
        taken += usize::from(now != last);
        last = now;
        if taken == steps { child.kill().unwrap() } else { ptrace::syscall(pid, signal).unwrap() }
    }
    assert!(child.wait().is_err(), "it has been reaped");
    taken == steps
}

/// A store with a model in service, and a hub that has moved on.
pub struct Scene {
    setup: Setup,
    hub: Hub,
}

impl Scene {
    pub fn new(setup: Setup, old: Files, new: Files) -> Self {
        let hub = Hub::start(old);
        succeed(&mut hub.pull(&setup, &[REPOSITORY, "--use"]));
        hub.state().files = new;
        let scene = Self { setup, hub };
        scene.shell("mkdir backup; cp -a state promptd.d backup");
        scene
    }

    fn shell(&self, line: &str) {
        succeed(Command::new("sh").args(["-ec", line]).current_dir(self.setup.path("")));
    }

    fn ask(&self) -> String {
        self.setup.succeed(&["ask", "Hi", "--temperature", "0", "--max-tokens", "4"])
    }

    /// What a new daemon answers, and the records of the store, once `verify` has held the files to them.
    fn after_restart(&self) -> (String, Vec<serde_json::Value>) {
        let _daemon = self.setup.start();
        let verdicts = self.setup.succeed(&["verify"]);
        assert!(!verdicts.is_empty() && verdicts.lines().all(|line| line.ends_with(": ok")), "{verdicts}");
        let sources = |line: &str| {
            let record = self.setup.path(&format!("state/models/{}.source.json", line.trim_end_matches(": ok")));
            serde_json::from_slice::<serde_json::Value>(&fs::read(record).unwrap()).unwrap()["files"].take()
        };
        (self.ask(), verdicts.lines().map(sources).collect())
    }

    /// Calls `check` after a kill at each step of a pull in turn, and last after a pull that ran to its end.
    fn kill_at_each_step(&self, arguments: &[&str], mut check: impl FnMut(usize)) {
        for steps in 1.. {
            self.shell("rm -r state promptd.d; cp -a backup/. .");
            let daemon = arguments.contains(&"--use").then(|| self.setup.start());
            let was_killed = kill_after(steps, &self.setup, &self.hub, arguments);
            drop(daemon);
            check(steps);
            if !was_killed {
                return assert!(steps > 10, "{steps}");
            }
        }
    }

    pub fn assert_update_is_atomic(&self, arguments: &[&str]) {
        let old = self.after_restart();
        let stored = || tree(&self.setup.path("state/models")).into_iter().map(|(path, _)| path).collect::<Vec<_>>();
        succeed(&mut self.hub.pull(&self.setup, arguments));
        let (new, tidy) = (self.after_restart(), stored());
        assert_ne!(old, new);
        let mut is_new = Vec::new();
        self.kill_at_each_step(arguments, |steps| {
            let found = self.after_restart();
            assert!(found == old || found == new, "after {steps} steps: {found:?}");
            is_new.push(found == new);
            succeed(&mut self.hub.pull(&self.setup, &[REPOSITORY]));
            assert_eq!(stored(), tidy, "the pull after {steps} steps");
        });
        assert!(is_new.is_sorted() && !is_new[0] && is_new.ends_with(&[true, true]), "{is_new:?}");
    }
}

pub const PULLS: [&[&str]; 2] = [&[REPOSITORY], &[REPOSITORY, "--use"]];

#[test]
fn a_kill_at_any_step_leaves_the_old_gguf_or_the_new() {
    for pull in PULLS {
        Scene::new(Setup::default(), whole("old"), whole("new")).assert_update_is_atomic(pull);
    }
}

#[test]
fn a_kill_at_any_step_leaves_the_old_shards_or_the_new_even_if_there_are_more() {
    for (pull, count) in [(PULLS[0], 2), (PULLS[1], 3)] {
        Scene::new(Setup::default(), split("old", 2), split("new", count)).assert_update_is_atomic(pull);
    }
}

#[test]
fn a_kill_at_any_step_leaves_a_model_with_its_own_projector() {
    for pull in PULLS {
        Scene::new(Setup::default(), with_projector("1"), with_projector("2")).assert_update_is_atomic(pull);
    }
}

#[test]
fn a_model_that_does_not_load_never_becomes_the_default_wherever_its_pull_is_killed() {
    // An update, and a model of another name.
    for quant in ["Q4_0", "Q8_0"] {
        let scene = Scene::new(Setup::default(), whole("old"), broken(quant));
        scene.kill_at_each_step(PULLS[1], |steps| assert_eq!(scene.after_restart().0, "old\n", "{steps}"));
    }
}

#[test]
fn an_update_that_does_not_load_leaves_the_old_model_stored_and_serving() {
    for (pull, is_running) in [(PULLS[1], true), (PULLS[1], false), (PULLS[0], true)] {
        let scene = Scene::new(Setup::default(), whole("old"), broken("Q4_0"));
        let before = ["state/models", "promptd.d"].map(|folder| tree(&scene.setup.path(folder)));
        let daemon = is_running.then(|| scene.setup.start());
        let output = scene.hub.pull(&scene.setup, pull).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains("template"), "{output:?}");
        assert_eq!(["state/models", "promptd.d"].map(|folder| tree(&scene.setup.path(folder))), before);
        let _daemon = daemon.unwrap_or_else(|| scene.setup.start());
        assert_eq!(scene.ask(), "old\n");
    }
}

#[test]
fn an_update_is_tried_under_every_name_that_the_configuration_gives_it() {
    let scene = Scene::new(Setup::default(), whole("old"), whole("new"));
    fs::write(
        scene.setup.path("promptd.d/zz.toml"),
        "[[model]]\nname = \"chat\"\npath = \"../state/models/tiny-q4_0.gguf\"",
    )
    .unwrap();
    let daemon = scene.setup.start();
    succeed(&mut scene.hub.pull(&scene.setup, PULLS[1]));
    assert_eq!(scene.setup.succeed(&["ask", "--model", "chat", "Hi"]), "new\n");

    scene.hub.state().files = broken("Q4_0");
    assert!(!scene.hub.pull(&scene.setup, PULLS[1]).output().unwrap().status.success());
    assert!(daemon.log().contains("model chat failed"));
    assert_eq!(scene.setup.succeed(&["ask", "--model", "chat", "Hi"]), "new\n");
}

#[test]
fn a_running_daemon_keeps_its_model_through_pull_and_rm() {
    let scene = Scene::new(Setup::default(), split("old", 2), split("new", 2));
    let daemon = scene.setup.start();
    daemon.wait_for_log("is verified");
    succeed(&mut scene.hub.pull(&scene.setup, PULLS[0]));
    assert_eq!(scene.ask(), "old\n");
    scene.setup.succeed(&["reload"]);
    scene.setup.succeed(&["rm", REPOSITORY]);
    assert_eq!(scene.ask(), "new\n");
}

#[test]
fn an_update_replaces_a_link_and_leaves_the_file_that_it_led_to() {
    let scene = Scene::new(Setup::default(), whole("old"), whole("new"));
    scene.shell("mv state/models/tiny-q4_0.gguf moved; ln -s ../../moved state/models/tiny-q4_0.gguf");
    scene.shell("rm -r backup/state; cp -a state backup");
    scene.assert_update_is_atomic(PULLS[0]);
    assert!(fs::read(scene.setup.path("moved")).unwrap() == whole("old")["Tiny-Q4_0.gguf"]);
}
