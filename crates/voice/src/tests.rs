use std::fs;
use std::os::unix::fs::symlink;

use promptd_fixtures::voice::{RATE, SAMPLES_PER_ID, TinyVoice};
use promptd_kernels::simd::Isa;
use serde_json::json;

use super::*;

const PAUSE: usize = RATE as usize * PAUSE_MS / 1000;

fn open(tiny: &TinyVoice) -> Result<Voice, LoadError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("voice.onnx");
    tiny.write(&path);
    load(&path)
}

fn load(path: &std::path::Path) -> Result<Voice, LoadError> {
    Voice::load(VoiceFile::open(path)?, &Pool::for_tests(2, Isa::best()), &CancelToken::default())
}

fn say(voice: &Voice, text: &str) -> Vec<f32> {
    voice.speak(text, voice.config().usual_delivery(), &CancelToken::default()).unwrap()
}

fn samples_for(phonemes: usize) -> usize {
    (2 * phonemes + 3) * SAMPLES_PER_ID
}

#[test]
fn ids_are_padded_and_framed_and_leave_out_what_the_voice_does_not_know() {
    let map = json!({ "_": [0], "^": [1], "$": [2], "a": [5], "ɪ": [6], "aɪ": [7], "b": [8, 9] });
    let tiny = TinyVoice::default().with("phoneme_id_map", map).with("vowel_clusters", json!([["a", "ɪ"]]));
    let config = VoiceConfig::parse(tiny.config.to_string().as_bytes()).unwrap();
    assert_eq!(config.ids(&Vec::from_iter("aɪ?b$a".chars())), [1, 0, 7, 0, 8, 9, 0, 5, 0, 2]);
}

#[test]
fn each_sentence_is_spoken_at_full_volume_with_a_pause_and_signs_alone_are_silent() {
    let voice = open(&TinyVoice::default()).unwrap();
    let (first, second) = (say(&voice, "Café."), say(&voice, "Go!"));
    assert_eq!((first.len(), second.len()), (samples_for(6) + PAUSE, samples_for(3) + PAUSE));
    assert!((first.iter().fold(0.0, |peak, sample| sample.abs().max(peak)) - PEAK).abs() < 1e-6);
    assert_eq!(say(&voice, "**Café.** Go! 👍"), [first, second].concat());
    assert!(say(&voice, " ... \n---\n").is_empty());
}

#[test]
fn a_vocoder_run_in_windows_gives_the_samples_of_one_pass() {
    let speakers = TinyVoice::default().with("speaker_id_map", json!({ "ann": 0, "bob": 1 }));
    let speak = |has_named_nodes, speaker| {
        let voice = open(&TinyVoice { has_named_nodes, ..speakers.clone() }).unwrap();
        assert_eq!(voice.network.max_phonemes() > 100, has_named_nodes);
        let delivery = Delivery { speaker: voice.config().speaker(speaker).unwrap(), speed: 1.0 };
        let text = "the quick brown fox jumps over the lazy dog and runs far away";
        voice.speak(text, delivery, &CancelToken::default()).unwrap()
    };
    let (windowed, whole) = (speak(true, "Bob"), speak(false, "1"));
    assert_eq!(windowed.len(), whole.len());
    assert!(windowed.iter().zip(&whole).all(|(a, b)| (a - b).abs() < 1e-5));
    assert_ne!(windowed, speak(true, "ann"));
}

#[test]
fn speed_changes_the_length_and_espeak_gives_the_phonemes() {
    let voice = open(&TinyVoice::default().with("phoneme_type", json!("espeak"))).unwrap();
    assert_eq!(say(&voice, "Yes, 2.").len(), samples_for("jˈɛs, tˈuː.".chars().count()) + PAUSE);
    let fast = voice.speak("Yes", Delivery { speaker: 0, speed: 2.0 }, &CancelToken::default()).unwrap();
    assert_eq!(fast.len(), samples_for(4) / 2 + PAUSE);
}

#[test]
fn cancelled_work_stops() {
    let (voice, cancel) = (open(&TinyVoice::default()).unwrap(), CancelToken::default());
    cancel.cancel();
    assert!(matches!(voice.speak("Hello.", voice.config().usual_delivery(), &cancel), Err(SpeakError::Cancelled)));
}

#[test]
fn too_many_phonemes_are_cut_after_a_clause_or_a_word_and_none_is_lost() {
    let phonemes = Vec::from_iter("aa bb, cc dd ee ffffffffffffff".chars());
    let cut = Vec::from_iter(phrases(&phonemes, 10).map(String::from_iter));
    assert_eq!(cut, ["aa bb,", " cc dd ee", " fffffffff", "fffff"]);
}

#[test]
fn a_configuration_that_cannot_be_used_is_refused_with_the_cause() {
    let espeak = || TinyVoice::default().with("phoneme_type", json!("espeak"));
    let cases = [
        (TinyVoice::default().with("phoneme_type", json!("pinyin")), "its phoneme_type is \"pinyin\""),
        (TinyVoice::default().with("audio", json!({ "sample_rate": 0 })), "sample_rate"),
        (TinyVoice::default().with("audio", json!({})), "missing field `sample_rate`"),
        (TinyVoice::default().with("inference", json!({ "length_scale": 900 })), "length_scale"),
        (TinyVoice::default().with("phoneme_id_map", json!({ "_": [0] })), "lacks \"^\""),
        (TinyVoice::default().with("phoneme_id_map", json!({ "_": [0], "^": [1], "$": [999] })), "network failed"),
        (espeak().with("espeak", json!({ "voice": "../../etc/passwd" })), "is not the name of a voice"),
        (espeak().with("espeak", json!({ "voice": "zzz" })), "must list zzz"),
    ];
    for (tiny, expected) in cases {
        let error = open(&tiny).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_voice_is_known_by_its_content_and_what_is_mistaken_for_one_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let tiny = TinyVoice::default();
    tiny.write(path("a.onnx"));
    fs::write(path("a.onnx.json"), format!("\u{feff}{:#}\r\n", tiny.config)).unwrap();
    symlink("a.onnx", path("link")).unwrap();
    assert!(is_voice(&path("link")) && load(&path("link")).is_ok());

    tiny.write(path("cut.onnx"));
    let files = [
        ("cut.onnx", &tiny.onnx()[..900], "damaged"),
        ("alone.onnx", &tiny.onnx()[..], "needs its configuration beside it"),
        ("page.onnx", b"<!DOCTYPE html>", "HTML page"),
        ("b.onnx.json", b"{}", "give the path of the .onnx file"),
    ];
    for (name, content, expected) in files {
        fs::write(path(name), content).unwrap();
        let error = load(&path(name)).err().unwrap().to_string();
        assert!(is_voice(&path(name)) && error.contains(expected), "{error}");
    }
    fs::write(path("chat.onnx"), "GGUF").unwrap();
    assert!(!is_voice(&path("chat.onnx")) && !is_voice(&path("absent.gguf")) && is_voice(&path("absent.onnx")));
}
