//! The commands that take an Axera folder without the daemon.

use std::path::Path;

use promptd_test_support::hub::Hub;

use super::*;
use crate::updates::{PULLS, REPOSITORY, Scene};
use crate::verify::damage;

fn on_card(script: &str, tiny: &Tiny) -> (Setup, Double) {
    let double = Double::new("axcl", script);
    (with_model(with_buses(with_card(Setup::default(), &double), &[3]), "chat", tiny, "auto"), double)
}

#[test]
fn run_answers_from_the_card_or_else_from_the_fallback() {
    let (setup, double) = on_card("", &Tiny::TALKER);
    let setup = with_fallback(setup);
    assert_eq!(setup.succeed(&["run", setup.path("chat").to_str().unwrap(), "Hi"]), ANSWER.concat() + "\n");
    assert_released(&double, helper(&double, 3));

    double.rewrite("stuck");
    let output = setup.run(&["run", "chat", "Hi"]);
    assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{SPARE}\n"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("the load test failed"), "{output:?}");
}

#[test]
fn eval_bench_and_tokenize_take_a_folder() {
    let (setup, double) = on_card("", &Tiny::SHARED);
    let ids: Vec<u32> = (0..70).map(|n| n * 7 % 250).collect();
    fs::write(setup.path("ids"), format!("{ids:?}")).unwrap();
    let [ids_file, logits_file] = ["ids", "logits"].map(|name| setup.path(name).display().to_string());
    setup.succeed(&["eval", "chat", "--ids", &ids_file, "--logits", &logits_file]);
    let logits: Vec<f32> = bytemuck::pod_collect_to_vec(&fs::read(logits_file).unwrap());
    let expected = Tiny::SHARED.logits(&ids).concat();
    assert!(logits.len() == expected.len() && logits.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.2));

    let report: Value =
        serde_json::from_str(&setup.succeed(&["bench", "chat", "-p", "70", "-n", "4", "-r", "1", "--json"])).unwrap();
    assert!(report["decode_tps"].as_f64().unwrap() > 0.0, "{report}");
    assert_released(&double, helper(&double, 3));

    fs::write(setup.path("text"), "Hi<|im_end|>").unwrap();
    let output =
        setup.command(&["tokenize", "chat"]).stdin(fs::File::open(setup.path("text")).unwrap()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "72 105 60 124 105 109 95 101 110 100 124 62\n");
}

#[test]
fn doctor_shows_the_cmm_budget_and_tests_the_card() {
    let (setup, double) = on_card("", &Tiny::TALKER);
    let doctor = |arguments: &[&str]| serde_json::from_slice::<Value>(&setup.run(arguments).stdout).unwrap();
    let report = doctor(&["doctor", "--json"]);
    let npu = &report["axera"][0];
    assert_eq!(
        json!([npu["device"], npu["model"], npu["cmm_free_bytes"]]),
        json!(["axcl:0", "chat", 7040u64 << 20]),
        "{report}"
    );
    assert!(npu["cmm_estimate_bytes"].as_u64() > npu["graph_bytes"].as_u64() && double.journal("graph").is_empty());
    assert!(setup.succeed(&["doctor", "--selftest"]).contains("passed"));

    double.rewrite("stuck");
    assert!(setup.fail(&["doctor", "--selftest"]).contains("did not pass"));
    double.rewrite("cmm=100000000");
    assert!(doctor(&["doctor", "--json"])["findings"].to_string().contains("does not fit in the NPU's memory"));
    double.rewrite("no_driver");
    assert!(doctor(&["doctor", "--json"])["findings"].to_string().contains("axclhost"));
}

/// A repository with a folder in it, and some files that no model needs.
fn repository(change: impl FnOnce(&Path)) -> Hub {
    repository_of(&Tiny::TALKER, change)
}

fn repository_of(tiny: &Tiny, change: impl FnOnce(&Path)) -> Hub {
    repository_with(|folder| {
        tiny.write(folder);
        change(folder);
    })
}

fn repository_with(write: impl FnOnce(&Path)) -> Hub {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path());
    let entries = |path: &Path| fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path());
    let paths = entries(folder.path()).flat_map(|path| entries(&path).chain([path])).filter(|path| path.is_file());
    let files =
        paths.map(|path| (path.strip_prefix(folder.path()).unwrap().display().to_string(), fs::read(&path).unwrap()));
    Hub::start(files.chain(["audio.axmodel", "../escape.axmodel"].map(|name| (name.to_owned(), vec![1; 10]))))
}

fn pull(setup: &Setup, hub: &Hub) -> std::process::Output {
    hub.pull(setup, &[REPOSITORY]).output().unwrap()
}

#[test]
fn pull_fetches_what_the_folder_needs_and_the_store_keeps_it_as_one_model() {
    let (double, hub) = (Double::new("axcl", ""), repository(|_| ()));
    let setup = with_buses(with_card(Setup::default(), &double), &[3]);
    let (output, stored) = (pull(&setup, &hub), setup.path("state/models/tiny-axera.axera"));
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), stored.to_str().unwrap(), "{output:?}");
    assert!(stored.join("tiny_tokenizer/config.json").is_file() && !stored.join("audio.axmodel").exists());
    assert_eq!(setup.succeed(&["run", "Org/Tiny", "Hi"]), ANSWER.concat() + "\n");
    let listed = setup.succeed(&["list"]);
    assert!(listed.contains("Org/Tiny:axera") && !listed.contains("unusable"), "{listed}");

    hub.state().files.insert("README.md".into(), b"New.".into());
    assert!(String::from_utf8_lossy(&pull(&setup, &hub).stderr).contains("up to date"));
    hub.state().files.get_mut("config.json").unwrap().push(b' ');
    assert!(pull(&setup, &hub).status.success());
    assert!(fs::read(stored.join("config.json")).unwrap().ends_with(b" "));

    setup.succeed(&["rm", "tiny-axera"]);
    assert_eq!(fs::read_dir(setup.path("state/models")).unwrap().count(), 0);
}

#[test]
fn pull_offers_the_builds_of_a_repository_that_has_only_scripts() {
    let tiny = Tiny { talks: true, ..Tiny::PLAIN };
    let write =
        |builds: &[&str]| repository_with(|folder| builds.iter().for_each(|build| tiny.write_scripted(folder, build)));
    let (double, hub) = (Double::new("axcl", ""), write(&["Tiny-AX650", "Tiny-Int4-AX650", "tiny-ax630c"]));
    let setup = with_buses(with_card(Setup::default(), &double), &[3]);
    let stored = setup.path("state/models/tiny-int4-ax650.axera");
    let output = pull(&setup, &hub);
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), stored.to_str().unwrap(), "{output:?}");
    assert!(!stored.join("Tiny-AX650").exists());
    assert_eq!(setup.succeed(&["run", "Org/Tiny", "Hi"]), ANSWER.concat() + "\n");
    assert!(String::from_utf8_lossy(&pull(&setup, &hub).stderr).contains("up to date"));

    let pull_variant = |variant| hub.pull(&setup, &[&format!("{REPOSITORY}:{variant}")]).output().unwrap();
    assert!(pull_variant("tiny-ax650").status.success());
    assert_eq!(setup.succeed(&["run", "Org/Tiny:Tiny-AX650", "Hi"]), ANSWER.concat() + "\n");
    setup.succeed(&["verify"]);
    let refusal = String::from_utf8(pull_variant("tiny-ax630c").stderr).unwrap();
    assert!(refusal.trim_end().ends_with("after the colon: axera, tiny-ax650, tiny-int4-ax650"), "{refusal}");
    assert!(String::from_utf8_lossy(&pull(&setup, &write(&["a", "b"])).stderr).contains("after the colon: a, b"));
}

#[test]
fn pull_adds_the_encoder_to_a_folder_that_was_stored_without_it() {
    let hub = repository_of(&Tiny { layers: "f", shared: 0, per_layer: 0, sees: true, ..Tiny::TALKER }, |_| ());
    let setup = Setup::default();
    let stored = setup.path("state/models/tiny-axera.axera/vision.axmodel");
    let encoder = hub.state().files.remove("vision.axmodel").unwrap();
    assert!(pull(&setup, &hub).status.success() && !stored.exists());
    hub.state().files.insert("vision.axmodel".into(), encoder);
    assert!(pull(&setup, &hub).status.success() && stored.exists());
}

#[test]
fn pull_refuses_a_bad_folder_by_name_and_leaves_nothing() {
    fn rename(folder: &Path, to: &str) {
        let config = fs::read_to_string(folder.join("config.json")).unwrap();
        fs::write(folder.join("config.json"), config.replace("tiny_post.axmodel", to)).unwrap();
    }
    type Change = fn(&Path);
    let cases: [(Change, &str); 5] = [
        (|folder| rename(folder, "../escape.axmodel"), "\"../escape.axmodel\", which is outside"),
        (|folder| rename(folder, "/escape.axmodel"), "\"/escape.axmodel\", which is outside"),
        (|folder| fs::remove_file(folder.join("tiny_l4.axmodel")).unwrap(), "lacks \"tiny_l4.axmodel\""),
        (
            |folder| fs::write(folder.join("config.json"), "{\"axmodel_num\": 7}").unwrap(),
            "config.json: it has no template_filename",
        ),
        (|folder| fs::write(folder.join("embed.bin"), [1; 10]).unwrap(), "embed.bin: it has 10 bytes"),
    ];
    for (change, expected) in cases {
        let setup = Setup::default();
        let output = pull(&setup, &repository(change));
        assert!(
            output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains(expected),
            "{output:?}"
        );
        assert_eq!(fs::read_dir(setup.path("state/models")).unwrap().count(), 0);
    }
}

#[test]
fn a_kill_at_any_step_leaves_the_old_folder_or_the_new() {
    let files =
        |layers| repository_of(&Tiny { layers, shared: 0, per_layer: 0, ..Tiny::TALKER }, |_| ()).state().files.clone();
    for pull in PULLS {
        let double = Double::new("axcl", "");
        let setup = with_buses(with_card(Setup::default(), &double), &[3]);
        Scene::new(setup, files("ff"), files("fff")).assert_update_is_atomic(pull);
    }
}

#[test]
fn pull_use_waits_for_the_card_although_a_fallback_answers_meanwhile() {
    let (double, hub) = (Double::new("axcl", "load_ms=50"), repository(|_| ()));
    let setup = with_buses(with_card(Setup::default(), &double), &[3]);
    assert!(pull(&setup, &hub).status.success());
    let folder = setup.path("state/models/tiny-axera.axera");
    let served =
        Served::settled(with_fallback(setup.toml(&format!("[[model]]\nname = \"tiny-axera\"\npath = {folder:?}"))));
    hub.state().files.get_mut("config.json").unwrap().push(b' ');
    let output = hub.pull(&served.setup, &[REPOSITORY, "--use"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn the_fallback_answers_for_a_damaged_folder_until_pull_repairs_it() {
    let (double, hub) = (Double::new("axcl", ""), repository(|_| ()));
    let setup = with_card(Setup::default(), &double);
    assert!(pull(&setup, &hub).status.success());
    let folder = setup.path("state/models/tiny-axera.axera");
    damage(&folder.join("embed.bin"));
    let setup = setup.toml(&format!("[[model]]\nname = \"chat\"\npath = {folder:?}\ndevice = \"axcl:0\""));
    let mut served = Served::start(with_fallback(setup));
    assert!(served.wait_until(0, "degraded", "cpu").contains("embed.bin does not match its hash"));
    assert_eq!(served.outcome(json!({})), from_fallback());

    assert!(pull(&served.setup, &hub).status.success());
    served.wait_until(0, "ready", "axcl:0");
    assert_eq!(served.outcome(json!({})), from_npu("axcl:0"));
}
