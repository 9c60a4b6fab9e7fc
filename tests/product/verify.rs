//! Stored models that no longer match their hashes.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use promptd_fixtures::checkpoint::Checkpoint;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::daemon::Setup;
use promptd_test_support::hub::Hub;
use promptd_test_support::process::wait_for;
use serde_json::Value;

use crate::store::succeed;
use crate::updates::{Files, REPOSITORY, split, whole, with_projector};

/// Flips the sign of a last value, as a failing card would: the size and the date stay.
pub fn damage(path: &Path) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let before = file.metadata().unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, before.len() - 1).unwrap();
    file.write_all_at(&[byte[0] ^ 0x80], before.len() - 1).unwrap();
    file.set_modified(before.modified().unwrap()).unwrap();
}

/// Its path in the store too.
fn pulled(files: Files) -> (Setup, Hub, PathBuf) {
    let setup = Setup::default();
    let hub = Hub::start(files);
    let path = succeed(&mut hub.pull(&setup, &[REPOSITORY]));
    (setup.toml(&format!("[[model]]\nname = \"chat\"\npath = {path:?}")), hub, path)
}

/// The word after the only model's name.
fn verdict(setup: &Setup) -> String {
    let output = setup.run(&["verify", REPOSITORY]);
    let word = String::from_utf8_lossy(&output.stdout).split(':').nth(1).unwrap().trim().to_owned();
    assert_eq!(output.status.code(), Some(i32::from(word == "damaged")), "{output:?}");
    word
}

fn wait_for_state(setup: &Setup, state: &str) -> Value {
    wait_for(state, || Some(setup.status()).filter(|status| status["models"][0]["state"] == state))
}

/// Leaves a record as release 0.1.0 wrote it.
fn forget_stored_hashes(setup: &Setup) {
    let path = setup.path("state/models/tiny-q4_0.source.json");
    let mut record: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    record.as_object_mut().unwrap().retain(|key, _| ["version", "repository", "variant", "files"].contains(&&**key));
    fs::write(path, record.to_string()).unwrap();
}

#[test]
fn a_damaged_model_stops_serving_and_says_why_until_pull_repairs_it() {
    let cases = [
        (whole("Yes."), "tiny-q4_0.gguf", false),
        (split("Yes.", 2), "tiny-q4_0-00002-of-00002.gguf", false),
        (with_projector("1"), "mmproj-tiny-q4_0.gguf", false),
        (with_projector("1"), "mmproj-tiny-q4_0.gguf", true),
        (Checkpoint::new("llama").files().into_iter().collect(), "tiny-q8_0.gguf", false),
    ];
    for (files, victim, is_from_first_release) in cases {
        let (setup, hub, path) = pulled(files);
        if is_from_first_release {
            forget_stored_hashes(&setup);
        }
        assert_eq!(verdict(&setup), "ok");
        damage(&path.with_file_name(victim));
        assert_eq!(verdict(&setup), "damaged");

        let _daemon = setup.spawn();
        let cause = format!("{victim} does not match its hash; `promptd pull {REPOSITORY}:");
        let status = wait_for_state(&setup, "failed");
        assert!(status["ready"] == false && status["models"][0]["reason"].to_string().contains(&cause), "{status}");
        assert!(setup.fail(&["reload"]).contains(&cause));
        assert!(setup.fail(&["ask", "Hi"]).contains(&cause));

        succeed(&mut hub.pull(&setup, &[REPOSITORY]));
        assert_eq!(verdict(&setup), "ok");
        wait_for_state(&setup, "ready");
        setup.succeed(&["ask", "Hi", "--max-tokens", "1"]);
    }
}

#[test]
fn damage_is_told_from_a_replacement_whatever_became_of_the_store() {
    const COPY: &str = "cp -r models new; rm -r models; mv new models";
    const RESTORE: &str = "tar cf backup models; mv models lost; tar xf backup";
    let cases = [
        ("touch $M; chmod 600 $M", "ok"),
        (COPY, "ok"),
        ("cat ../damaged > $M", "damaged"),
        (&format!("cat ../damaged > $M; {COPY}"), "damaged"),
        (&format!("cat ../damaged > $M; {RESTORE}"), "damaged"),
        ("touch -r $M ../damaged; mv ../damaged $M", "damaged"),
        ("truncate -s 5000 $M", "damaged"),
        ("mv ../other $M", "unverified"),
        ("touch -r $M ../other; mv ../other $M", "unverified"),
        ("cp ../other $M", "unverified"),
        (&format!("mv ../other $M; {COPY}"), "unverified"),
        (&format!("{RESTORE}; mv ../other $M"), "unverified"),
        // Its owner edited a copy.
        ("touch -d yesterday ../damaged; mv ../damaged $M", "unverified"),
    ];
    let model = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let weights: Vec<_> = (0..100_000).map(|_| random.f32()).collect();
        Scripted::says(["Yes."]).builder().floats("weights", &[weights.len()], &weights).to_bytes()
    };
    for (commands, expected) in cases {
        let (setup, _hub, path) = pulled([("Tiny-Q4_0.gguf".into(), model(1))].into());
        fs::write(setup.path("other"), model(2)).unwrap();
        fs::copy(&path, setup.path("damaged")).unwrap();
        damage(&setup.path("damaged"));
        let mut shell = Command::new("sh");
        succeed(shell.args(["-ec", commands]).env("M", &path).current_dir(setup.path("state")));
        assert_eq!(verdict(&setup), expected, "{commands}");
    }
}

#[test]
fn a_model_that_its_owner_replaced_serves_on_and_pull_leaves_it() {
    for is_from_first_release in [false, true] {
        let (setup, hub, path) = pulled(whole("pulled"));
        if is_from_first_release {
            forget_stored_hashes(&setup);
        }
        Scripted::says(["my ", "own"]).write(setup.path("own.gguf"));
        fs::rename(setup.path("own.gguf"), &path).unwrap();
        let daemon = setup.start();
        daemon.wait_for_log("is unverified: tiny-q4_0.gguf was replaced");
        let output = hub.pull(&setup, &[REPOSITORY]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("replaced by hand"), "{output:?}");
        assert_eq!(verdict(&setup), "unverified");
        assert_eq!(setup.succeed(&["ask", "Hi"]), "my own\n");
    }
}

#[test]
fn verify_reports_every_model_and_names_one_that_it_lacks() {
    let (setup, _hub, path) = pulled(split("Yes.", 2));
    Scripted::says(["No."]).write(path.with_file_name("copied.gguf"));
    assert_eq!(setup.succeed(&["verify"]), "copied: unverified: no hash was recorded\ntiny-q4_0: ok\n");
    assert!(setup.fail(&["verify", "tiny-q4"]).contains("did you mean"));
    fs::remove_file(path.with_file_name("tiny-q4_0-00002-of-00002.gguf")).unwrap();
    assert!(setup.fail(&["verify"]).ends_with("damaged: tiny-q4_0\n"));
}
