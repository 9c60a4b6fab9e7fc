//! What is said.

use serde_json::{Value, json};

use super::{answer, model, outcome, request, user, written};

const UNCHANGED: &str = "I have not changed anything.";

fn result(done: &[&str], failed: &[&str]) -> Value {
    let entities = |names: &[&str]| Vec::from_iter(names.iter().map(|name| json!({ "name": name, "type": "entity" })));
    let success = [vec![json!({ "name": "Kitchen", "type": "area" })], entities(done)].concat();
    json!({ "speech": {}, "response_type": "action_done", "data": { "success": success, "failed": entities(failed) } })
}

fn after_call(sentence: &str, result: &Value) -> Value {
    let call = json!({ "name": "intent__HassTurnOn", "arguments": { "name": "Kettle" } });
    let turns = [
        user(sentence),
        json!({ "role": "assistant", "tool_calls": [call] }),
        json!({ "role": "tool", "content": result.to_string() }),
    ];
    request(None, &turns)
}

#[test]
fn a_confirmation_follows_from_the_result_and_needs_no_model() {
    let wrapped = |data: Value, error: bool| json!({ "data": data, "error": error });
    let error = json!({ "error": "MatchFailedError", "error_text": "No entities matched" });
    let failure = "Sorry, that did not work: Kettle. No entities matched.";
    for (sentence, result, words) in [
        ("Turn on the kettle", wrapped(result(&["Kettle"], &[]), false), "Done: Kettle."),
        ("Turn on the kettle", result(&["Kettle"], &[]), "Done: Kettle."),
        ("Turn on the kettle", wrapped(result(&[], &["Kettle"]), false), "Sorry, that did not work: Kettle."),
        ("Turn on the kettle", result(&["A"], &["B"]), "Done: A. Sorry, that did not work: B."),
        ("Turn on the kettle", wrapped(error.clone(), true), failure),
        ("Turn on the kettle and the fan", error.clone(), failure),
        ("Schalte den Kettle ein", error, "Das hat leider nicht geklappt: Kettle."),
        ("Włącz Kettle", result(&["Kettle"], &[]), "OK: Kettle."),
    ] {
        let mut model = model();
        assert_eq!(model.ask(&["It is on."], after_call(sentence, &result)).unwrap().text, words, "{result}");
        assert!(model.state.lock().unwrap().batches.is_empty());
    }
}

#[test]
fn the_second_half_of_a_command_is_called_or_owned_up_to() {
    for (device, expected) in [
        ("fan", json!(["HassTurnOn", { "name": "Ventilator" }])),
        ("sauna", json!("Done: Kettle. Sorry, I cannot find \"sauna\" in this home.")),
    ] {
        let request = after_call(&format!("Turn on the kettle and start the {device}"), &result(&["Kettle"], &[]));
        assert_eq!(outcome(&answer(request, &written(&json!(["turn_on", {}])))), expected);
    }
}

#[test]
fn a_command_is_a_call_although_the_model_would_only_say_so() {
    let call = written(&json!(["add_item", { "item": "yeast" }]));
    let made = model().ask(&["I've added it.", &call], request(None, &[user("Add yeast to the errands")]));
    assert_eq!(outcome(&made.unwrap()), json!(["HassListAddItem", { "name": "Errands", "item": "yeast" }]));
}

#[test]
fn a_question_or_a_remark_changes_nothing_and_gets_words() {
    let call = written(&json!(["turn_on", { "name": "Kettle" }]));
    for sentence in [
        "I turned the kettle on earlier",
        "The kettle is on",
        "Don't turn on the kettle",
        "How do I open a tin?",
        "My aunt would never turn on a kettle",
        "Der Kettle ist schon an",
        "Kettles hum",
    ] {
        let mut model = model();
        model.state.lock().unwrap().runner_up = Some((b'N', 20.0));
        let made = model.ask(&[&call, "\"chat\"", "Noted."], request(None, &[user(sentence)])).unwrap();
        assert_eq!(outcome(&made), "Noted.", "{sentence}");
    }
    let made = answer(request(None, &[user("Is the kettle on?")]), &call);
    assert_eq!(outcome(&made), json!(["GetLiveContext", { "name": "Kettle", "area": "Kitchen" }]));
}

#[test]
fn words_that_report_an_action_with_no_call_are_withheld() {
    let mut model = model();
    for (sentence, said, spoken) in [
        ("It is dark in here", "Oh dear. I've turned on the lights. Enjoy!", format!("Oh dear. {UNCHANGED}")),
        ("We are out of yeast", "Yeast has been added to your list.", UNCHANGED.into()),
        ("It is dark in here", "I'll switch the lamp on.", UNCHANGED.into()),
        ("It is dark in here", "The lights are now on.", UNCHANGED.into()),
        ("Why is it so dark?", "I have switched on a lamp.", UNCHANGED.into()),
        ("It is dark in here", "True. Use intent__HassTurnOn.", "True.".into()),
        ("It is dark in here", "I turned on the lamp, is that better?", UNCHANGED.into()),
        ("Es ist dunkel", "Ich habe das Licht eingeschaltet.", "Ich habe nichts geändert.".into()),
    ] {
        assert_eq!(model.ask(&[said], request(None, &[user(sentence)])).unwrap().text, spoken);
    }
    for (sentence, said) in [
        ("It is dark in here", "Shall I turn on the lights? I can turn them on."),
        ("It is dark in here", "I haven't turned anything off."),
        ("Is the museum shut?", "It has been closed since May. It opens at 9.30 again."),
    ] {
        assert_eq!(model.ask(&[said], request(None, &[user(sentence)])).unwrap().text, said);
    }
    assert_eq!(model.chunks.len(), 2);
}
