//! What becomes of whole recordings: silence, noise, long speech, hints and cancellation.

use std::f32::consts::TAU;
use std::time::Duration;

use serde_json::json;

use super::*;

fn parrot() -> Recognizer {
    load(&hears("Turn on the light.")).unwrap().start(pool())
}

#[test]
fn speech_is_heard_at_any_level_and_beside_noise() {
    let mut recognizer = parrot();
    let mut random = fastrand::Rng::with_seed(1);
    for (seconds, gain, noise) in [(0.5, 1.0, 0.0), (2.0, 0.01, 0.0), (2.0, 30.0, 0.0), (2.0, 1.0, 0.02)] {
        let samples = Vec::from_iter(babble(seconds).iter().map(|x| x * gain + noise * (random.f32() - 0.5)));
        assert_eq!(transcribe(&mut recognizer, &samples).text, "Turn on the light.", "{seconds} s times {gain}");
    }
}

#[test]
fn silence_and_noise_give_no_words() {
    let mut recognizer = parrot();
    let mut random = fastrand::Rng::with_seed(1);
    let white = Vec::from_iter((0..5 * SECOND).map(|_| random.f32() - 0.5));
    let mut level = 0.0;
    let mut rumble = |x: f32| {
        level = 0.99 * level + 0.05 * x;
        level
    };
    let mut sounds: [(_, &mut dyn FnMut(usize) -> f32); 9] = [
        ("silence", &mut |_| 0.0),
        ("an offset", &mut |_| 0.2),
        ("hiss", &mut |at| 0.002 * white[at]),
        ("loud noise", &mut |at| white[at]),
        ("rumble", &mut |at| rumble(white[at])),
        ("mains hum", &mut |at| 0.2 * (TAU * 50.0 * at as f32 / SECOND as f32).sin()),
        ("a whistle", &mut |at| 0.3 * (TAU * 440.0 * at as f32 / SECOND as f32).sin()),
        ("a fan that starts", &mut |at| if at > SECOND { white[at] } else { 0.0 }),
        ("clicks", &mut |at| if at % 9000 < 100 { white[at] } else { 0.0 }),
    ];
    for (name, sound) in &mut sounds {
        let samples = Vec::from_iter((0..white.len()).map(sound));
        assert_eq!(transcribe(&mut recognizer, &samples), Transcript::default(), "{name}");
    }
    for len in [0, 1, 300] {
        assert_eq!(transcribe(&mut recognizer, &white[..len]), Transcript::default());
    }
}

#[test]
fn a_long_recording_is_heard_a_window_at_a_time_without_its_silences() {
    let samples = [babble(35.0), vec![0.0; 60 * SECOND], babble(2.0)].concat();
    let Transcript { text, segments, .. } = transcribe(&mut parrot(), &samples);
    assert_eq!(text, ["Turn on the light."; 3].join(" "));
    assert_eq!((segments[0].start, segments[0].end), (Duration::ZERO, segments[1].start));
    assert_eq!(
        [segments[1].end, segments[2].start, segments[2].end].map(|at| at.as_secs_f32().round()),
        [36., 94., 97.]
    );
}

#[test]
fn a_window_whose_words_overflow_the_context_is_halved() {
    // This Whisper never stops writing.
    let transcript = transcribe(&mut import(&whisper(), Quant::F16).start(pool()), &babble(6.0));
    let spans = Vec::from_iter(transcript.segments.iter().map(|segment| (segment.start, segment.end)));
    assert_eq!(spans, [(Duration::ZERO, spans[0].1), (spans[0].1, Duration::from_secs(6))]);
}

#[test]
fn whispers_own_verdict_of_no_speech_is_heeded() {
    // Every final state then has the no-speech token's direction.
    let mut checkpoint = whisper();
    let embedding = checkpoint.contents["model.decoder.embed_tokens.weight"].chunks(64).nth(266).unwrap();
    let bias = embedding.iter().map(|value| 64.0 * value).collect();
    checkpoint.contents.insert("model.decoder.layer_norm.bias".into(), bias);
    assert_eq!(transcribe(&mut import(&checkpoint, Quant::F16).start(pool()), &babble(2.0)), Transcript::default());
}

#[test]
fn a_language_is_named_in_any_usual_way_and_a_prompt_may_be_any_text() {
    let mut recognizer = import(&whisper(), Quant::F16).start(pool());
    assert_eq!(recognizer.languages().codes(), ["en", "fr", "no"]);
    let (samples, cancel) = (babble(1.0), CancelToken::default());
    let mut run = |language, prompt| recognizer.transcribe(&samples, Hints { language, prompt }, &cancel);
    for (given, code) in [("fr", "fr"), ("en-GB", "en"), (" FR_ca", "fr"), ("nb-NO", "no"), ("en_US.UTF-8", "en")] {
        assert_eq!(run(Some(given), None).unwrap().language.unwrap(), code);
    }
    let detected = run(None, None).unwrap();
    assert!(detected.language.is_some());
    assert_eq!([run(Some(""), Some(" \n")), run(Some("auto"), None)], [Ok(detected.clone()), Ok(detected)]);
    let refusal = run(Some("Klingon"), None).unwrap_err().to_string();
    assert_eq!(refusal, "the model does not know the language \"Klingon\"; it knows en, fr, no");

    let end = "<|endoftext|> ".repeat(4);
    let long = "é".repeat(100_000) + &end;
    assert_eq!(run(None, Some(&long)).unwrap(), run(None, Some(&end)).unwrap());

    let english = whisper().set("generation_config.json", "is_multilingual", json!(false));
    let mut recognizer = import(&english, Quant::F16).start(pool());
    assert_eq!(recognizer.languages().codes(), ["en"]);
    assert_eq!(transcribe(&mut recognizer, &samples).language.unwrap(), "en");
}

#[test]
fn a_request_that_is_cancelled_midway_stops_and_leaves_nothing_behind() {
    let mut recognizer = parrot();
    let (samples, cancel) = (babble(30.0).repeat(20), CancelToken::default());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while cancel.steps() < 50 {
                std::thread::yield_now();
            }
            cancel.cancel();
        });
        // It runs until the other thread has had its turn.
        let error =
            std::iter::repeat(()).find_map(|()| recognizer.transcribe(&samples, Hints::default(), &cancel).err());
        assert_eq!(error, Some(TranscribeError::Cancelled));
    });
    assert_eq!(transcribe(&mut recognizer, &babble(1.0)).text, "Turn on the light.");
}
