use promptd_fixtures::images::base64;
use promptd_test_support::broker::{Broker, Caller, NODE, REPLY, REQUEST};
use promptd_test_support::daemon::EVERYTHING;
use promptd_test_support::process::Process;
use serde_json::json;

use super::*;

fn serve(setup: Setup) -> (Caller, Process, Setup, Broker) {
    let broker = Broker::running();
    let setup = setup.mqtt(&broker);
    let daemon = setup.start();
    let mut caller = broker.caller();
    caller.subscribe(&audio_topic());
    (caller, daemon, setup, broker)
}

fn audio_topic() -> String {
    format!("promptd/{NODE}/audio")
}

/// A model that says `words` sentences, slowly enough to be interrupted.
fn preacher(words: usize) -> Scripted {
    Scripted::says((0..words).map(|word| format!("Word{word}! "))).slow(2)
}

#[test]
fn a_bare_wav_is_a_prompt_and_bad_audio_gets_an_error_that_names_the_cause() {
    let (caller, ..) = &mut serve(assistant());
    for payload in [question(), base64(&question()).into_bytes()] {
        caller.publish(REQUEST, payload);
        let reply = caller.final_message(REPLY);
        assert_eq!([&reply["transcript"], &reply["text"]], [HEARD, &ANSWER.concat()]);
        assert_eq!(caller.text(&format!("promptd/{NODE}/text")), ANSWER.concat());
    }
    let typed = caller.ask(json!({ "prompt": HEARD, "system": "Be kind." }));
    let spoken = caller.ask(json!({ "audio": base64(&question()), "system": "Be kind.", "prompt": "" }));
    assert_eq!(spoken["prompt_tokens"], typed["prompt_tokens"]);

    let hours = [&to_wav(&[], 4000)[..], &vec![0; 21 * 60 * 8000]].concat();
    let cases = [
        (question()[..9000].to_vec(), "bad_request", "The audio is truncated"),
        (b"OggS\0\x02\xff\xff".to_vec(), "unsupported", "The audio is Ogg"),
        (hours, "too_large", "The audio is longer than 20 minutes."),
        (silence(), "bad_request", "No words were heard"),
        (json!({ "audio": "aGVsbG8=" }).to_string().into(), "bad_request", "The audio is of an unknown format"),
        (json!({ "audio": "a.wav" }).to_string().into(), "bad_request", "The audio is not valid base64"),
        (
            json!({ "audio": base64(&question()), "prompt": "Hi" }).to_string().into(),
            "bad_request",
            "The request has both",
        ),
    ];
    for (payload, kind, start) in cases {
        caller.publish(REQUEST, payload);
        let refusal = caller.final_message(REPLY);
        assert!(refusal["error"] == kind && refusal["message"].as_str().unwrap().starts_with(start), "{refusal}");
    }
}

#[test]
fn chunks_can_be_whole_sentences_and_speech_comes_a_sentence_at_a_time_before_the_final_message() {
    let (caller, ..) = &mut serve(assistant());
    caller.request(json!({ "prompt": "Hi", "stream": "sentences" }));
    assert_eq!([caller.json(REPLY), caller.json(REPLY)].map(|chunk| chunk["text"].clone()), ANSWER);
    assert!(caller.json(REPLY)["done"] == true && !caller.has_unread(&audio_topic()));

    caller.subscribe("promptd/hall/answers/#");
    for (reply_to, audio) in
        [(None, audio_topic()), (Some("promptd/hall/answers"), "promptd/hall/answers/audio".into())]
    {
        caller.request(json!({ "audio": base64(&question()), "speak": true, "reply_to": reply_to }));
        let reply = caller.json(reply_to.unwrap_or(REPLY));
        assert!(reply["text"] == ANSWER.concat() && reply.get("speech_error").is_none(), "{reply}");
        for sentence in ANSWER {
            assert!(caller.has_unread(&audio));
            assert_eq!(samples_in(&caller.next(&audio).payload), samples_for(sentence));
        }
    }
    let own_speaker = json!({ "prompt": "Hi", "speak": true, "reply_to": format!("promptd/{NODE}") });
    caller.subscribe(&format!("promptd/{NODE}"));
    caller.request(own_speaker);
    assert_eq!(caller.json(&format!("promptd/{NODE}"))["error"], "bad_request");
}

#[test]
fn naming_a_recogniser_only_transcribes_and_naming_a_voice_only_speaks() {
    let (caller, ..) = &mut serve(assistant());
    let reply = caller.ask(json!({ "model": "ears", "audio": base64(&question()) }));
    assert!(reply["text"] == HEARD && reply["model"] == "ears" && reply["audio_ms"] == 1000, "{reply}");
    assert_eq!(caller.ask(json!({ "model": "ears", "audio": base64(&silence()) }))["text"], "");

    let reply = caller.ask(json!({ "model": "mouth", "prompt": "Dinner. Now!", "speak": true }));
    assert!(reply["text"] == "Dinner. Now!" && reply["model"] == "mouth", "{reply}");
    for sentence in ["Dinner.", "Now!"] {
        assert_eq!(samples_in(&caller.next(&audio_topic()).payload), samples_for(sentence));
    }
    let reply = caller.ask(json!({ "prompt": "Hi", "speak": true, "speaker": "bob" }));
    assert!(reply["text"] == ANSWER.concat() && reply["speech_error"].as_str().unwrap().contains("bob"), "{reply}");
}

#[test]
fn replies_that_run_together_are_spoken_one_after_another() {
    let (caller, ..) = &mut serve(Setup::default().model("chat", &preacher(12)).voice("mouth", &TinyVoice::default()));
    for (id, max_tokens) in [(1, 12), (2, 3), (3, 11)] {
        caller.request(json!({ "id": id, "prompt": "Go", "speak": true, "max_tokens": max_tokens }));
    }
    assert_eq!([(); 3].map(|()| caller.final_message(REPLY)["id"].clone()), [1, 2, 3]);
    let sounds = Vec::from_iter((0..26).map(|_| caller.next(&audio_topic()).payload));
    assert!(sounds[12..15] == sounds[..3] && sounds[15..] == sounds[..11] && sounds[0] != sounds[1]);
}

#[test]
fn a_typed_turn_does_not_overtake_a_spoken_one_of_its_session() {
    let (caller, ..) = &mut serve(assistant());
    caller.request(json!({ "audio": base64(&to_wav(&babble(20.0), speech::RATE)), "session": "s" }));
    caller.request(json!({ "prompt": "And then?", "session": "s" }));
    let [first, second] = [(); 2].map(|()| caller.final_message(REPLY));
    assert!(first["transcript"] == HEARD && first["turn"] == 1 && second["turn"] == 2, "{first} {second}");
}

#[test]
fn a_cancellation_or_a_deadline_ends_the_speech_with_the_request() {
    let chat = preacher(EVERYTHING as usize);
    let (caller, ..) = &mut serve(Setup::default().model("chat", &chat).voice("mouth", &TinyVoice::default()));
    let outcome_after = |caller: &mut Caller| {
        let end = caller.final_message(REPLY);
        while caller.has_unread(&audio_topic()) {
            caller.next(&audio_topic());
        }
        caller.request(json!({ "id": "next", "prompt": "Hi", "max_tokens": 1 }));
        assert_eq!(caller.final_message(REPLY)["id"], "next");
        assert!(!caller.has_unread(&audio_topic()), "speech went on after {end}");
        end
    };
    caller.request(json!({ "id": "long", "prompt": "Go", "speak": true, "max_tokens": EVERYTHING }));
    caller.next(&audio_topic());
    caller.publish(&format!("promptd/{NODE}/cancel"), "long");
    assert_eq!(outcome_after(caller)["finish_reason"], "cancelled");
    caller.request(json!({ "model": "mouth", "prompt": sermon(), "speak": true, "timeout_ms": 200 }));
    assert_eq!(outcome_after(caller)["error"], "timeout");
}
