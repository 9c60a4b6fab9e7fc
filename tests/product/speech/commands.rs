//! `transcribe`, `say`, and `pull` of a recogniser or a voice.

use std::fs;

use promptd_test_support::hub::Hub;
use serde_json::json;

use super::*;

const REPOSITORY: &str = "rhasspy/piper-voices";

fn hub() -> Hub {
    let files = ["en/en_US/ann/low/en_US-ann-low", "en/en_US/ann/medium/en_US-ann-medium", "fr/fr_FR-eve-x_low"];
    Hub::start(files.into_iter().zip(1..).flat_map(|(stem, seed)| {
        let voice = TinyVoice { seed, ..TinyVoice::default() };
        [(format!("{stem}.onnx"), voice.onnx()), (format!("{stem}.onnx.json"), voice.config.to_string().into())]
    }))
}

#[test]
fn transcribe_and_say_work_in_this_process_and_name_what_is_wrong() {
    let setup = assistant();
    let path = |name: &str| setup.path(name).to_str().unwrap().to_owned();
    fs::write(path("q.wav"), question()).unwrap();
    assert_eq!(setup.succeed(&["transcribe", "ears", &path("q.wav")]), format!("{HEARD}\n"));
    fs::write(path("cut.wav"), &question()[..5000]).unwrap();
    assert!(setup.fail(&["transcribe", "ears", &path("cut.wav")]).contains("cut.wav: the audio is truncated"));
    assert!(setup.fail(&["transcribe", "ears", &path("q.wav"), "--language", "fr"]).contains("it knows en"));

    let expected = ANSWER.map(samples_for).iter().sum::<usize>();
    setup.succeed(&["say", &path("mouth.onnx"), &ANSWER.concat(), "-o", &path("a.wav")]);
    assert_eq!(samples_in(&fs::read(path("a.wav")).unwrap()), expected);
    assert_eq!(samples_in(&setup.run(&["say", "mouth", &ANSWER.concat(), "-o", "-"]).stdout), expected);
    assert!(
        setup.fail(&["say", "mouth", "Hi", "-o", &path("a.wav"), "--speaker", "bob"]).contains("no speaker \"bob\"")
    );

    assert!(setup.fail(&["run", "mouth", "Hi"]).contains("cannot answer a prompt; use it with `promptd say`"));
    assert!(setup.fail(&["say", "ears", "Hi", "-o", "-"]).contains("use it with `promptd transcribe`"));
    assert!(setup.fail(&["bench", "ears"]).contains("it is a transcription model, and not a chat model"));
}

#[test]
fn a_recogniser_is_pulled_as_safetensors_or_as_the_gguf_that_an_import_made() {
    let imported = ("ears-Q8_0.gguf".to_owned(), speech::hears(HEARD).to_bytes());
    let sources = speech::seeded().map(|(_, checkpoint)| checkpoint.files());
    for files in sources.into_iter().chain([[imported].into()]) {
        let (setup, hub) = (Setup::default(), Hub::start(files));
        let output = hub.pull(&setup, &["Org/Ears"]).output().unwrap();
        let stored = format!("{}\n", setup.path("state/models/ears-q8_0.gguf").display());
        assert_eq!(String::from_utf8_lossy(&output.stdout), stored, "{output:?}");
        fs::write(setup.path("q.wav"), question()).unwrap();
        assert_ne!(setup.succeed(&["transcribe", "ears-q8_0", setup.path("q.wav").to_str().unwrap()]).trim(), "");
    }
}

#[test]
fn a_voice_is_pulled_by_its_name_or_a_link_and_is_listed_verified_and_removed_as_one_model() {
    let (setup, hub) = (Setup::default(), hub());
    let pull = |reference: &str| hub.pull(&setup, &[reference]).output().unwrap();
    let stored = format!("{}\n", setup.path("state/models/en_us-ann-low.onnx").display());
    let link = format!("https://huggingface.co/{REPOSITORY}/blob/main/en/en_US/ann/low/en_US-ann-low.onnx.json");
    for reference in [format!("{REPOSITORY}:en_US-ann-low"), format!("{REPOSITORY}:en-us-ann-low"), link] {
        let output = pull(&reference);
        assert_eq!(String::from_utf8_lossy(&output.stdout), stored, "{output:?}");
    }
    for (wanted, offered) in
        [(":en_US-ann", "en_us-ann-low, en_us-ann-medium\n"), (":fr_FR-zoe", ": fr_fr-eve-x_low\n")]
    {
        let refusal = String::from_utf8(pull(&format!("{REPOSITORY}{wanted}")).stderr).unwrap();
        assert!(refusal.ends_with(offered), "{refusal}");
    }
    assert_eq!(setup.succeed(&["list"]).lines().count(), 2);
    assert_eq!(samples_in(&setup.run(&["say", "en_US-ann-low", "Hi.", "-o", "-"]).stdout), samples_for("Hi."));

    assert_eq!(setup.succeed(&["verify"]), "en_us-ann-low: ok\n");
    fs::remove_file(setup.path("state/models/en_us-ann-low.onnx.json")).unwrap();
    assert!(setup.fail(&["verify"]).contains("damaged: en_us-ann-low"));
    assert!(pull(&format!("{REPOSITORY}:en_US-ann-low")).status.success());
    assert_eq!(setup.succeed(&["verify"]), "en_us-ann-low: ok\n");
    setup.succeed(&["rm", "en_US-ann-low"]);
    assert_eq!(fs::read_dir(setup.path("state/models")).unwrap().count(), 0);
}

#[test]
fn pull_use_makes_a_voice_the_default_voice_and_leaves_the_chat_model_alone() {
    let (setup, hub) = (assistant(), hub());
    let _daemon = setup.start();
    let adopt = |name: &str| hub.pull(&setup, &["--use", &format!("{REPOSITORY}:{name}")]).output().unwrap();
    let output = adopt("en_US-ann-low");
    assert!(output.status.success(), "{output:?}");
    let check = setup.succeed(&["check"]);
    assert!(
        check.contains("use-voice.toml") && check.contains("ann-low.onnx on auto, the default voice model"),
        "{check}"
    );
    assert_eq!(setup.exchange(format!("ask {}\n", json!({ "prompt": "Hi" })).as_bytes())["model"], "chat");

    hub.state().files.get_mut("fr/fr_FR-eve-x_low.onnx").unwrap().truncate(500);
    assert!(String::from_utf8(adopt("fr_FR-eve-x_low").stderr).unwrap().contains("was not put in service"));
    assert_eq!(setup.succeed(&["check"]), check);
}
