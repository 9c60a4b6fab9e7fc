//! Speech in and out through every door, with a tiny recogniser and a tiny voice.

mod commands;
mod dbus;
pub mod http;
mod kinds;
mod mqtt;
mod privacy;
mod rknpu;
pub mod wyoming;

use promptd_audio::{Recording, to_wav};
use promptd_fixtures::scripted::Scripted;
use promptd_fixtures::speech::{self, babble};
use promptd_fixtures::voice::{RATE, SAMPLES_PER_ID, TinyVoice};
use promptd_test_support::daemon::Setup;

/// What `ears` hears in any speech.
pub const HEARD: &str = "open sesame now";
/// What `chat` answers.
const ANSWER: [&str; 2] = ["It is open. ", "Come in."];

/// The models `mouth`, `ears` and `chat`, in an order that leaves the default to be found by its kind.
pub fn assistant() -> Setup {
    let chat = Scripted::says(["It is", " open", ".", " Come", " in."]);
    Setup::default().voice("mouth", &TinyVoice::default()).recognizer("ears", HEARD).model("chat", &chat)
}

pub fn question() -> Vec<u8> {
    to_wav(&babble(1.0), speech::RATE)
}

fn silence() -> Vec<u8> {
    to_wav(&[0.0; 8000], speech::RATE)
}

/// How many samples the tiny voice makes of a sentence, with the pause after it.
pub fn samples_for(sentence: &str) -> usize {
    (2 * sentence.trim().len() + 3) * SAMPLES_PER_ID + RATE as usize * 150 / 1000
}

#[track_caller]
pub fn samples_in(wav: &[u8]) -> usize {
    let samples = Recording::from_file(wav.to_vec()).unwrap().decode(RATE, &Default::default()).unwrap();
    assert!(samples.iter().any(|sample| sample.abs() > 0.5), "it is silent");
    samples.len()
}

/// Far more than a socket's buffers hold, and than the voice can say while a test interrupts it.
fn sermon() -> String {
    "Go on and on and on. ".repeat(3000)
}
