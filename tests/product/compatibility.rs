//! What users stored with a release opens whole. `tests/stored/` has a folder for each release that changed a format.

use std::fs;
use std::path::Path;
use std::process::Command;

use promptd_fixtures::axera::Tiny;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::daemon::Setup;
use serde_json::{Value, json};

use crate::verify::damage;

const TYPED: [&str; 3] = ["promptd.toml", "promptd.d/50-local.toml", "board.toml"];

/// The stored files, and the models that they name, whose formats are not promptd's own.
fn first_release() -> Setup {
    let (setup, stored) = (Setup::default(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/0.1.0/."));
    assert!(Command::new("cp").arg("-R").arg(stored).arg(setup.path("")).status().unwrap().success());
    Scripted::says(["Go."]).write(setup.path("robot.gguf"));
    Tiny::TALKER.write(&setup.path("state/models/tiny-ax650-axera.axera"));
    setup
}

/// All that the commands say of a configuration and its profile.
fn reading(setup: &Setup) -> (String, Value) {
    let report: Value = serde_json::from_slice(&setup.run(&["doctor", "--json"]).stdout).unwrap();
    (setup.succeed(&["check"]), report)
}

#[test]
fn the_first_releases_configuration_keeps_its_meaning() {
    let setup = first_release();
    let (summary, report) = reading(&setup);
    for line in
        ["robot.gguf on cpu, the default", "tiny-ax650-axera.axera on axcl:0", "broker.example:8883", "127.0.0.1:11434"]
    {
        assert!(summary.contains(line), "{summary}");
    }
    assert_eq!(json!([report["board"]["profile"], report["models"][0]["context"]]), json!(["board", 640]), "{report}");
    assert_eq!(setup.succeed(&["run", "robot", "Hi"]), "\"stop\"\n");
}

#[test]
fn a_byte_order_mark_crlf_and_stray_spaces_change_nothing() {
    let setup = first_release();
    let essence = |(summary, report): (String, Value)| (summary, report["board"]["profile"].clone());
    let clean = essence(reading(&setup));
    for name in TYPED {
        let text = fs::read_to_string(setup.path(name)).unwrap();
        let untidy = text.replace(" = \"", " =\t\" ").replace("\"\n", " \"\n").replace('\n', " \t\r\n  ");
        fs::write(setup.path(name), format!("\u{feff}{untidy}")).unwrap();
        assert_eq!(essence(reading(&setup)), clean, "{name}");
    }
}

#[test]
fn the_first_releases_store_is_listed_found_by_its_sources_and_run() {
    let setup = first_release();
    let list = setup.succeed(&["list"]);
    for (name, source) in [("tiny-q4_0", "Org/Tiny:q4_0"), ("tiny-ax650-axera", "Org/Tiny-AX650:axera")] {
        assert!(list.lines().any(|line| line.starts_with(name) && line.ends_with(source)), "{list}");
    }
    fs::write(setup.path("text"), "Hi there").unwrap();
    let text = setup.path("text");
    assert!(setup.succeed(&["eval", "Org/Tiny:q4_0", "--text", text.to_str().unwrap()]).contains("perplexity"));
    ["Org/Tiny", "tiny-ax650-axera"].into_iter().for_each(|name| drop(setup.succeed(&["rm", name])));
    assert_eq!(fs::read_dir(setup.path("state/models")).unwrap().count(), 0);
}

#[test]
fn the_first_releases_hashes_are_used_where_they_are_of_the_files_as_stored() {
    let setup = first_release();
    assert_eq!(setup.succeed(&["verify"]), "tiny-ax650-axera: ok\ntiny-q4_0: unverified: no hash was recorded\n");
    // A pull writes the record last.
    let record = setup.path("state/models/tiny-ax650-axera.source.json");
    fs::write(&record, fs::read(&record).unwrap()).unwrap();
    damage(&setup.path("state/models/tiny-ax650-axera.axera/tiny_l3.axmodel"));
    assert!(setup.fail(&["verify"]).ends_with("damaged: tiny-ax650-axera\n"));
}
