//! `pull`, `list`, `rm` and `import`, against a double of Hugging Face.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use promptd_fixtures::checkpoint::Checkpoint;
use promptd_fixtures::gguf::GgufBuilder;
use promptd_fixtures::scripted::Scripted;
use promptd_fixtures::seeded::VisionModel;
use promptd_test_support::daemon::Setup;
use promptd_test_support::hub::{Fault, Hub};
use promptd_test_support::process::{Process, wait_for};
use serde_json::json;

const REPOSITORY: &str = "Org/Tiny-GGUF";
const FILE: &str = "Tiny-Q4_0.gguf";
const STORED: [&str; 2] = ["tiny-q4_0.gguf", "tiny-q4_0.source.json"];
const NOTHING: [&str; 0] = [];

fn model(word: &str) -> Vec<u8> {
    Scripted::says([word]).builder().to_bytes()
}

struct Scene {
    setup: Setup,
    hub: Hub,
}

impl Scene {
    fn new(files: impl IntoIterator<Item = (impl Into<String>, Vec<u8>)>) -> Self {
        Self { setup: Setup::default(), hub: Hub::start(files) }
    }

    fn with_faults(faults: &[Fault]) -> Self {
        let scene = Self::new([(FILE, model("hello"))]);
        scene.hub.state().faults.extend(faults);
        scene
    }

    fn command(&self, reference: &str) -> Command {
        let mut command = self.setup.command(&["pull", reference]);
        command.env_clear().env("HF_ENDPOINT", format!("{}/", self.hub.endpoint));
        command
    }

    /// The path that it printed.
    #[track_caller]
    fn pull(&self, reference: &str) -> PathBuf {
        succeed(&mut self.command(reference))
    }

    #[track_caller]
    fn assert_refused(&self, reference: &str, cause: &str) {
        let output = self.command(reference).output().expect("promptd runs");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && output.stdout.is_empty() && message.contains(cause), "{output:?}");
    }

    /// A pull that has 1,000 bytes on disk and waits for more.
    fn stalled_pull(&self) -> Process {
        self.hub.state().faults.push_front(Fault::Stall(1000));
        let pull = Process::spawn(&mut self.command(REPOSITORY), &self.setup.path("stalled.log"));
        wait_for("the first bytes", || self.part().filter(|part| part.metadata().is_ok_and(|it| it.len() == 1000)));
        pull
    }

    fn part(&self) -> Option<PathBuf> {
        Some(fs::read_dir(self.setup.path("state/models/.tiny-q4_0.pull")).ok()?.next()?.ok()?.path())
    }

    fn stored(&self) -> Vec<String> {
        let entries = fs::read_dir(self.setup.path("state/models")).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        names
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> PathBuf {
    let output = command.output().expect("promptd runs");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

#[test]
fn a_model_is_pulled_listed_and_removed() {
    let others = ["A-F16.gguf", "A-Q8_0.gguf", "README.md", "mmproj-Q4_0.gguf"].map(|name| (name, model("no")));
    let scene = Scene::new(others.into_iter().chain([("z folder/Tiny #1 Q4_0.gguf", model("hello"))]));
    let path = scene.pull(REPOSITORY);
    assert_eq!(path, scene.setup.path("state/models/tiny-q4_0.gguf"));
    assert!(fs::read(&path).unwrap() == model("hello"));
    assert_eq!(scene.stored(), STORED);

    fs::write(path.with_file_name("half.gguf"), &model("hello")[..20_000]).unwrap();
    let listing = scene.setup.succeed(&["list"]);
    let rows: Vec<_> = listing.lines().skip(1).collect();
    assert!(rows.len() == 2 && rows[0].starts_with("half ") && rows[0].contains("truncated"), "{listing}");
    assert!(rows[1].starts_with("tiny-q4_0 ") && rows[1].ends_with(" kB  Org/Tiny-GGUF:q4_0"), "{listing}");

    assert!(scene.setup.fail(&["rm", "tiny-q4"]).contains("did you mean \"tiny-q4_0\"?"));
    assert!(scene.setup.fail(&["rm", "../../promptd.toml"]).contains("has no model"));
    scene.setup.succeed(&["rm", "HALF"]);
    scene.setup.succeed(&["rm", REPOSITORY]);
    assert_eq!(scene.stored(), NOTHING);
    assert_eq!(scene.setup.succeed(&["list"]), "");
}

#[test]
fn a_pulled_model_runs_by_its_name_or_its_repository() {
    let scene = Scene::with_faults(&[]);
    scene.pull(REPOSITORY);
    for name in ["Tiny-Q4_0", REPOSITORY] {
        assert_eq!(scene.setup.succeed(&["run", name, "Hi"]).trim_end(), "hello");
    }
    assert!(scene.setup.fail(&["run", "tiny-q4", "Hi"]).contains("did you mean \"tiny-q4_0\"?"));
}

#[test]
fn a_second_pull_downloads_only_what_changed_or_broke() {
    let scene = Scene::with_faults(&[]);
    let path = scene.pull(REPOSITORY);
    assert_eq!(scene.pull("org/tiny-gguf:Q4_0"), path);
    assert_eq!(scene.hub.take_downloads(), [0]);

    fs::write(&path, &model("hello")[..100]).unwrap();
    assert!(fs::read(scene.pull(REPOSITORY)).unwrap() == model("hello"));

    scene.hub.state().files.insert(FILE.to_owned(), model("newer"));
    scene.hub.state().faults.push_back(Fault::Corrupt);
    scene.assert_refused(REPOSITORY, "checksum");
    assert!(fs::read(&path).unwrap() == model("hello"), "a failed update keeps the old model");
    assert!(fs::read(scene.pull(REPOSITORY)).unwrap() == model("newer"));
}

#[test]
fn a_model_from_elsewhere_is_never_replaced() {
    let scene = Scene::with_faults(&[]);
    let path = scene.pull(REPOSITORY);
    scene.assert_refused("Other/Tiny-GGUF", "from Org/Tiny-GGUF:q4_0; to replace it, run `promptd rm tiny-q4_0`");
    fs::remove_file(path.with_file_name(STORED[1])).unwrap();
    scene.assert_refused(REPOSITORY, "was not pulled");
}

#[test]
fn a_download_resumes_after_breaks_and_passing_errors() {
    let cut = Fault::Cut(100);
    let scene = Scene::with_faults(&[cut, cut, cut, cut, Fault::Status(503), Fault::IgnoreRange]);
    assert!(fs::read(scene.pull(REPOSITORY)).unwrap() == model("hello"));
    assert_eq!(scene.hub.take_downloads(), [0, 100, 200, 300, 400, 400]);
}

#[test]
fn a_stalled_download_times_out_and_resumes() {
    let scene = Scene::with_faults(&[Fault::Stall(1000)]);
    let path = succeed(scene.command(REPOSITORY).env("HF_HUB_DOWNLOAD_TIMEOUT", "2"));
    assert!(fs::read(path).unwrap() == model("hello"));
    assert_eq!(scene.hub.take_downloads().last(), Some(&1000));
}

#[test]
fn a_server_that_keeps_failing_is_given_up_on_and_the_bytes_are_kept() {
    let failure = Fault::Status(503);
    let scene = Scene::with_faults(&[Fault::Cut(1000), failure, failure, failure]);
    scene.assert_refused(REPOSITORY, "503");
    assert_eq!(scene.part().unwrap().metadata().unwrap().len(), 1000);
    scene.setup.succeed(&["rm", "tiny-q4_0"]);
    assert_eq!(scene.stored(), NOTHING);
}

#[test]
fn a_killed_pull_shows_no_model_and_is_resumed() {
    for (is_damaged, offsets) in [(false, &[0, 1000][..]), (true, &[0, 1000, 0])] {
        let scene = Scene::with_faults(&[]);
        drop(scene.stalled_pull());
        let listing = scene.setup.run(&["list"]);
        assert!(listing.stdout.is_empty() && String::from_utf8_lossy(&listing.stderr).contains("unfinished"));
        if is_damaged {
            fs::write(scene.part().unwrap(), [0; 1000]).unwrap();
        }
        assert!(fs::read(scene.pull(REPOSITORY)).unwrap() == model("hello"));
        assert_eq!(scene.hub.take_downloads(), offsets);
        assert_eq!(scene.stored(), STORED);
    }
}

#[test]
fn two_pulls_at_once_share_one_download() {
    let scene = Scene::with_faults(&[]);
    let mut first = scene.stalled_pull();
    let mut second = Process::spawn(&mut scene.command(REPOSITORY), &scene.setup.path("second.log"));
    second.wait_for_log("waiting for another pull");
    assert!(scene.setup.fail(&["rm", "tiny-q4_0"]).contains("being pulled"));
    scene.hub.hang_up();
    assert!(first.wait().success() && second.wait().success());
    assert_eq!(scene.hub.take_downloads(), [0, 1000]);
    assert_eq!(scene.stored(), STORED);
}

#[test]
fn a_bad_download_leaves_nothing_in_the_store() {
    let scene = Scene::with_faults(&[Fault::Corrupt]);
    scene.assert_refused(REPOSITORY, "does not match its checksum");
    assert_eq!(scene.stored(), NOTHING);
    scene.hub.state().files.insert(FILE.to_owned(), b"<html>Sign in</html>".to_vec());
    scene.assert_refused(REPOSITORY, "\"Tiny-Q4_0.gguf\": this is an HTML page");
    assert_eq!(scene.stored(), NOTHING);
}

#[test]
fn the_token_goes_to_the_endpoint_alone() {
    let scene = Scene::new(Checkpoint::new("llama").files());
    succeed(scene.command("Org/Tiny").env("HF_TOKEN", " hf_secret\n"));
    let requests = scene.hub.state().requests.clone();
    assert!(["/storage/", "/cache/"].iter().all(|place| requests.iter().any(|it| it.target.starts_with(place))));
    for request in requests {
        let expected = (!request.target.starts_with("/storage/")).then_some("Bearer hf_secret");
        assert_eq!(request.authorization.as_deref(), expected, "{}", request.target);
    }
}

#[test]
fn a_saved_login_is_used_and_an_expired_one_does_not_bar_a_public_repository() {
    let scene = Scene::with_faults(&[]);
    fs::create_dir_all(scene.setup.path(".cache/huggingface")).unwrap();
    fs::write(scene.setup.path(".cache/huggingface/token"), "hf_saved\n").unwrap();
    let pull = || succeed(scene.command(REPOSITORY).env("HOME", scene.setup.path("")));
    let path = pull();
    assert_eq!(scene.hub.state().requests[0].authorization.as_deref(), Some("Bearer hf_saved"));

    scene.hub.state().expired_token = Some("hf_saved");
    fs::remove_file(&path).unwrap();
    assert!(fs::read(pull()).unwrap() == model("hello"));
    assert!(!scene.command(REPOSITORY).env("HF_TOKEN", "hf_saved").output().unwrap().status.success());
}

#[test]
fn a_revision_is_a_model_of_its_own_and_a_link_names_one_file() {
    let scene = Scene::new([(FILE, model("hello")), ("old/Tiny Q8_0.gguf", model("linked"))]);
    scene.pull(REPOSITORY);
    scene.assert_refused("Org/Tiny-GGUF@refs/pr/3", "no such repository, revision or file");
    scene.hub.state().revision = Some("refs%2Fpr%2F3");
    scene.hub.state().files.insert(FILE.to_owned(), model("proposed"));
    assert!(scene.pull("Org/Tiny-GGUF@refs/pr/3:Q4_0").ends_with("tiny-q4_0-refs-pr-3.gguf"));
    let link = "https://huggingface.co/Org/Tiny-GGUF/resolve/refs%2Fpr%2F3/old/Tiny%20Q8_0.gguf?download=true";
    scene.pull(link);
    assert!(scene.setup.succeed(&["list"]).contains(" Org/Tiny-GGUF@refs/pr/3:q8_0\n"));
    for (name, answer) in [(REPOSITORY, "hello"), ("Org/Tiny-GGUF:q4_0@refs/pr/3", "proposed"), (link, "linked")] {
        assert_eq!(scene.setup.succeed(&["run", name, "Hi"]).trim_end(), answer);
    }
}

#[test]
fn a_rate_limit_is_waited_out_unless_it_is_too_long() {
    let scene = Scene::with_faults(&[Fault::RateLimit(3600), Fault::RateLimit(0)]);
    scene.assert_refused(REPOSITORY, "429 Too Many Requests, and asks to be tried again in 3600 s");
    let output = scene.command(REPOSITORY).output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("0 s; waiting"), "{output:?}");
    assert_eq!(scene.hub.take_downloads(), [0, 0, 0]);
}

#[test]
fn a_model_that_cannot_run_is_refused_from_its_header() {
    const WEIGHTS: usize = 1 << 20;
    const IQ1_S: u32 = 19;
    let weights = |builder: GgufBuilder| builder.floats("last", &[WEIGHTS], &vec![0.0; WEIGHTS]).to_bytes();
    let retyped = |mut file: Vec<u8>| {
        // The type follows the name, the rank and the one dimension.
        let at = file.windows(8).position(|bytes| bytes == b"last\x01\0\0\0").unwrap() + 16;
        file[at..at + 4].copy_from_slice(&IQ1_S.to_le_bytes());
        file
    };
    // A header this long comes in several reads.
    let of = |name: &str| GgufBuilder::new().set("general.architecture", name).set("filler", &*"x".repeat(300_000));
    for (file, cause) in [
        (weights(of("novel")), "\"Tiny-Q4_0.gguf\": its architecture \"novel\" is not supported"),
        (retyped(weights(of("novel"))), "its architecture \"novel\" is not supported"),
        (retyped(weights(of("llama"))), "has type IQ1_S, which is not supported"),
    ] {
        let scene = Scene::new([(FILE, file)]);
        // A pull that went on would come to the break, and ask again.
        scene.hub.state().faults.push_back(Fault::Cut(2 * WEIGHTS));
        scene.assert_refused(REPOSITORY, cause);
        assert_eq!((scene.hub.take_downloads(), scene.stored()), (vec![0], Vec::new()));
    }
}

#[test]
fn a_listing_that_cannot_be_acted_on_is_refused_before_any_download() {
    let cases: [(fn(&mut _), _); 4] = [
        (|entry: &mut serde_json::Value| entry["size"] = json!(u64::MAX), "not enough disk space"),
        (|entry| entry["lfs"]["oid"] = json!("*".repeat(64)), "set HF_TOKEN"),
        (|entry| entry["lfs"]["oid"] = json!("../".repeat(21) + "x"), "no checksum"),
        (|entry| entry["path"] = json!("../../x-Q4_0.gguf"), "no GGUF model"),
    ];
    let scene = Scene::with_faults(&[]);
    scene.assert_refused("Org/Tiny-GGUF:Q8_0", "put one of these after the colon: q4_0");
    for (edit, cause) in cases {
        scene.hub.state().edit_entry = Some(edit);
        scene.assert_refused(REPOSITORY, cause);
    }
    let answers = [
        ("401 -", "", "set HF_TOKEN"),
        ("404 -", "", "check the spelling"),
        ("200 -", "<html>", "other than a list of files"),
        ("200 -", &" ".repeat(5 << 20), "more than 4194304 bytes"),
        ("302 -\r\nlocation: main?again", "", "redirects more than"),
        ("200 -\r\nlink: <main?again>; rel=next", "[]", "more than 50 pages"),
    ];
    for (head, body, cause) in answers {
        scene.hub.state().listing = Some(format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n{body}"));
        scene.assert_refused(REPOSITORY, cause);
    }
    assert_eq!((scene.hub.take_downloads().len(), scene.stored().len()), (0, 0));
}

#[test]
fn a_split_model_is_one_entry_and_can_give_way_to_a_whole_one() {
    let shard = |no: u16| GgufBuilder::new().set("split.no", no).set("split.count", 2u16).to_bytes();
    let scene = Scene::new([0, 1].map(|no| (format!("Q4_0/m-0000{}-of-00002.gguf", no + 1), shard(no))));
    assert!(scene.pull(REPOSITORY).ends_with("tiny-q4_0-00001-of-00002.gguf"));
    let listing = scene.setup.succeed(&["list"]);
    assert!(listing.lines().count() == 2 && listing.ends_with("Org/Tiny-GGUF:q4_0\n"), "{listing}");

    scene.hub.state().files = [(FILE.to_owned(), model("whole"))].into();
    scene.pull(REPOSITORY);
    assert_eq!(scene.stored(), STORED);
}

#[test]
fn safetensors_are_imported_as_by_hand_and_then_removed() {
    let checkpoint = Checkpoint { shards: 2, ..Checkpoint::new("qwen2") };
    let scene = Scene::new(checkpoint.files());
    let pulled = scene.pull("Org/Tiny");
    assert_eq!(scene.stored(), ["tiny-q8_0.gguf", "tiny-q8_0.source.json"]);
    assert_eq!(scene.pull("Org/Tiny"), pulled);
    assert_eq!(scene.hub.take_downloads(), [0, 0]);

    checkpoint.write(&scene.setup.path("Tiny"));
    let mut import = scene.setup.command(&["import", "Tiny/", "-o", "out.gguf", "--quant", "Q8_0"]);
    succeed(import.current_dir(scene.setup.path("")));
    assert!(fs::read(scene.setup.path("out.gguf")).unwrap() == fs::read(pulled).unwrap());
}

#[test]
fn a_model_that_cannot_be_imported_costs_no_weights() {
    let scene = Scene::new(Checkpoint::new("deepseek_v4").files());
    scene.assert_refused("Org/Tiny", "deepseek_v4");
    assert_eq!((scene.hub.take_downloads().len(), scene.stored().len()), (0, 0));
}

#[test]
fn a_store_that_needs_root_says_so() {
    const NOBODY: u32 = 65_534;
    let scene = Scene::with_faults(&[]);
    let models = scene.pull(REPOSITORY).with_file_name("");
    // Another user may not be able to reach the build folder.
    let binary = scene.setup.path("promptd");
    assert!(Command::new("cp").arg(env!("CARGO_BIN_EXE_promptd")).arg(&binary).status().unwrap().success());
    fs::set_permissions(scene.setup.path(""), Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(&models, Permissions::from_mode(0o555)).unwrap();
    let outputs = [["pull", "Org/Other"], ["rm", "tiny-q4_0"]].map(|arguments| {
        let mut command = Command::new(&binary);
        command.args(scene.setup.command(&arguments).get_args()).env_clear().env("HF_ENDPOINT", &scene.hub.endpoint);
        if nix::unistd::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.output().unwrap()
    });
    fs::set_permissions(&models, Permissions::from_mode(0o755)).unwrap();
    for output in outputs {
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("needs root"),
            "{output:?}"
        );
    }
}

#[test]
fn a_model_that_sees_comes_and_goes_with_its_projector() {
    let both = ["mmproj-tiny-q8_0.gguf", "tiny-q8_0.gguf", "tiny-q8_0.source.json"];
    let imported = Scene::new(Checkpoint::smolvlm().files());
    imported.pull("Org/Tiny");
    assert_eq!(imported.stored(), both);

    let VisionModel { model: own, projector } = VisionModel::gemma3();
    let projectors = [("mmproj-F32.gguf", Vec::new()), ("mmproj-F16.gguf", projector.builder.to_bytes())];
    let scene = Scene::new([("Tiny-Q8_0.gguf", own.builder.to_bytes())].into_iter().chain(projectors.clone()));
    let beside = scene.pull(REPOSITORY).with_file_name(both[0]);
    fs::remove_file(&beside).unwrap();
    scene.pull(REPOSITORY);
    assert!(fs::read(beside).unwrap() == projectors[1].1);
    let listed = scene.setup.command(&["list"]).output().unwrap().stdout;
    assert!(String::from_utf8(listed).is_ok_and(|text| text.contains("tiny-q8_0") && !text.contains("mmproj")));
    assert!(scene.setup.command(&["rm", "tiny-q8_0"]).status().unwrap().success());
    assert_eq!(scene.stored(), NOTHING);

    let blind = Scene::new([(FILE, model("hello"))].into_iter().chain(projectors));
    blind.pull(REPOSITORY);
    assert_eq!(blind.stored(), STORED);
}
