use serde_json::{Value, json};

use super::*;
use crate::{Completion, FinishReason, Logprob, Message, Prompt, Role, Task, ToolCall, mock};

fn start(request: Value) -> Relay {
    let task = Arc::new(Task::Chat(mock::prompt(request)));
    Relay::start(Work { task, cancel: Arc::default(), is_streamed: true }, "remote".into())
}

fn text(text: &str) -> Piece {
    Piece { text: text.into(), ..Piece::default() }
}

fn call(name: &str, arguments: &str) -> Piece {
    Piece { calls: vec![CallPiece { index: 0, name: name.into(), arguments: arguments.into() }], ..Piece::default() }
}

fn reply(relay: &mut Relay, pieces: impl IntoIterator<Item = Piece>) -> Query {
    let query = relay.take_query().unwrap();
    for piece in pieces {
        relay.push(piece);
    }
    relay.end(Ending::of(Stop::Whole));
    query
}

/// An error comes with its setback, if the request was lost. The chunks must join to a completion's text.
fn outcome(mut relay: Relay) -> Result<Completion, (Option<Setback>, Error)> {
    let sent = String::from_iter(std::iter::from_fn(|| relay.next_chunk()).map(|chunk| chunk.text));
    match relay.into_attempt() {
        Attempt::Over(Ok(Finished { output, .. })) => {
            assert_eq!(sent, output.text());
            Ok(serde_json::from_value(json!(output)).unwrap())
        }
        Attempt::Over(Err(error)) => Err((None, error)),
        Attempt::Lost { setback, error, .. } => Err((Some(setback), error)),
    }
}

/// It must be the same wherever the text is cut.
fn answer(request: &Value, said: &str) -> Result<Completion, (Option<Setback>, Error)> {
    let outcomes = [1, 3, usize::MAX].map(|size| {
        let mut relay = start(request.clone());
        reply(&mut relay, Vec::from_iter(said.chars()).chunks(size).map(|part| text(&String::from_iter(part))));
        outcome(relay).map(|mut completion| {
            completion.tool_calls.iter_mut().for_each(|call| call.id.clear());
            Completion { completion_tokens: 0, ..completion }
        })
    });
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{outcomes:?}");
    outcomes[0].clone()
}

fn lamp() -> Value {
    json!({ "type": "object", "required": ["level"], "properties": {
        "level": { "type": "integer", "minimum": 0, "maximum": 100, "description": "How bright." },
        "room": { "enum": ["living_room", "garden"] },
        "day": { "type": "string", "format": "date" },
        "note": { "type": "string" },
    } })
}

fn with_lamp(tool_choice: &str) -> Value {
    json!({ "prompt": "Dim it.", "tools": [{ "name": "lamp", "parameters": lamp() }], "tool_choice": tool_choice })
}

#[test]
fn reasoning_and_stop_strings_are_taken_out_of_the_text() {
    let completion =
        answer(&json!({ "prompt": "Hi", "stop": ["END"] }), "<think>Hm.</think>\n\nKüche 龜END more").unwrap();
    assert_eq!((completion.thinking.as_deref(), &completion.text[..]), (Some("Hm."), "Küche 龜"));
}

#[test]
fn a_server_gets_the_shape_of_a_schema_and_hears_of_its_choices() {
    let query = start(json!({ "prompt": "Hi", "schema": lamp() })).take_query().unwrap();
    let properties = &query.schema.as_ref().unwrap()["properties"];
    assert_eq!(properties["level"], json!({ "type": "number", "description": "How bright." }));
    assert_eq!(properties["room"], json!({ "type": "string", "description": r#"One of ["living_room","garden"]."# }));
    assert!(query.messages[0].content.contains("living_room") && !query.messages[0].content.contains("100"));
    assert_eq!(start(with_lamp("auto")).take_query().unwrap().tools[0].parameters, query.schema.unwrap());
}

#[test]
fn json_is_respelled_or_refused_and_never_changed() {
    let request = json!({ "prompt": "Hi", "schema": lamp() });
    let completion =
        answer(&request, "\n{\n \"level\": 20.0 ,\"room\": \"Living Room\", \"note\": \"a \\\" 1.0\"}\n").unwrap();
    assert_eq!(completion.text, "{\n \"level\": 20 ,\"room\": \"living_room\", \"note\": \"a \\\" 1.0\"}");
    assert_eq!(completion.confidence, None);
    for (said, value) in [
        (r#"{"level": 150}"#, "150"),
        (r#"{"level": 2.5}"#, "2.5"),
        (r#"{"level": 1, "room": "garage"}"#, "garage"),
        (r#"{"level": 1, "day": "2026-13-01"}"#, "2026-13-01"),
    ] {
        let (setback, error) = answer(&request, said).unwrap_err();
        assert!(setback.is_none() && error.kind == ErrorKind::OutOfRange && error.message.contains(value), "{error}");
    }
    for said in [
        "Sure!",
        "{}",
        r#"{"level": "1"}"#,
        r#"{"level": 1"#,
        r#"{"level": 150, "level": 1}"#,
        r#"{"level": 1} ok"#,
        "",
    ] {
        assert_eq!(answer(&request, said).unwrap_err().0, Some(Setback::Corrupt), "{said}");
    }
}

#[test]
fn the_confidence_is_that_of_the_least_likely_value() {
    let confidence = |tokens: &[(&str, f64)], said: &str| {
        let logprob = |&(token, probability): &(&str, f64)| Logprob {
            id: None,
            token: token.into(),
            logprob: probability.ln(),
            bytes: token.into(),
            top_logprobs: None,
        };
        let mut relay = start(json!({ "prompt": "Hi", "schema": lamp() }));
        reply(&mut relay, [Piece { logprobs: tokens.iter().map(logprob).collect(), ..text(said) }]);
        let completion = outcome(relay).unwrap();
        assert!(completion.logprobs.is_empty());
        completion.confidence
    };
    let tokens = [
        ("Hm", 0.1),
        (r#"{"level":"#, 0.1),
        (" 4", 0.5),
        ("2", 0.8),
        (r#","note":""#, 0.1),
        ("a", 0.9),
        (r#""}"#, 0.1),
    ];
    assert_eq!(confidence(&tokens, r#"{"level": 42,"note":"a"}"#), Some(0.4));
    assert_eq!(confidence(&tokens, r#"{"level": 43,"note":"a"}"#), None);
}

#[test]
fn a_call_must_name_an_offered_tool_and_fit_it() {
    let called = |name, arguments| {
        let mut relay = start(with_lamp("auto"));
        reply(&mut relay, [call(name, ""), call("", arguments)]);
        outcome(relay)
            .map(|made| made.tool_calls[0].arguments.as_str().to_owned())
            .map_err(|(it, error)| (it, error.kind))
    };
    assert_eq!(called("lamp", r#"{"level": 5, "room": "Garden"}"#).unwrap(), r#"{"level":5,"room":"garden"}"#);
    assert_eq!(called("lamp", r#"{"level": 150}"#), Err((None, ErrorKind::OutOfRange)));
    assert_eq!(called("door", "{}"), Err((None, ErrorKind::OutOfRange)));
    for arguments in ["", "[]", r#"{"level": 5"#, r#"{"level": 5, "colour": 1}"#] {
        assert_eq!(called("lamp", arguments), Err((Some(Setback::Corrupt), ErrorKind::Incomplete)), "{arguments}");
    }
}

#[test]
fn a_call_that_is_left_in_the_text_is_a_call_or_an_error() {
    let json = r#"{"name": "lamp", "arguments": {"level": 5}}"#;
    for said in [format!("<tool_call>\n{json}\n</tool_call>"), format!("<tool_call>[{json}]</tool_call>"), json.into()]
    {
        let completion = answer(&with_lamp("auto"), &format!("On it. {said} Done!")).unwrap();
        assert_eq!((&completion.text[..], completion.finish_reason), ("On it.", FinishReason::ToolCalls), "{said}");
        assert_eq!(completion.tool_calls[0].arguments.as_str(), r#"{"level":5}"#);
    }
    assert_eq!(answer(&with_lamp("auto"), "<function=lamp>5</function>").unwrap_err().0, Some(Setback::Corrupt));
}

#[test]
fn words_in_place_of_a_call_or_of_json_are_asked_for_again_under_a_schema() {
    let mut either = with_lamp("auto");
    either["schema"] = lamp();
    for (request, reason) in [(with_lamp("required"), FinishReason::ToolCalls), (either, FinishReason::Stop)] {
        let mut relay = start(request);
        assert!(reply(&mut relay, [text("Gladly.")]).schema.is_none());
        let second = reply(&mut relay, [text(r#"{"level": 5}"#)]);
        assert!(second.schema.is_some() && second.tools.is_empty());
        assert_eq!(outcome(relay).unwrap().finish_reason, reason);
    }
}

#[test]
fn a_reply_that_is_cut_short_passes_only_as_words() {
    for (request, piece, is_words) in [
        (with_lamp("auto"), text("Well"), true),
        (with_lamp("auto"), call("lamp", r#"{"level": 1}"#), false),
        (with_lamp("auto"), text("<tool_ca"), false),
        (json!({ "prompt": "Hi", "schema": { "type": "integer" } }), text("15"), false),
    ] {
        let mut relay = start(request);
        relay.take_query();
        relay.push(piece);
        relay.end(Ending::of(Stop::Length));
        match outcome(relay) {
            Ok(completion) => assert!(is_words && completion.finish_reason == FinishReason::Length),
            Err((_, error)) => assert!(!is_words && error.at_limit.is_some(), "{error}"),
        }
    }
}

#[test]
fn no_stream_goes_on_for_ever() {
    let kinds: [fn(usize) -> Piece; 5] = [
        |_| text("la "),
        |_| Piece { thinking: "hm ".into(), ..Piece::default() },
        |n| text(&format!("{n} ")),
        |n| call("", &n.to_string()),
        |n| Piece {
            calls: vec![CallPiece { index: n << 40, name: "lamp".into(), ..CallPiece::default() }],
            ..text("")
        },
    ];
    for kind in kinds {
        let mut relay = start(with_lamp("auto"));
        relay.take_query();
        (0..2000).for_each(|n| relay.push(kind(n)));
        assert_eq!(outcome(relay).unwrap_err().0, Some(Setback::Corrupt));
    }
}

#[test]
fn old_turns_go_until_the_prompt_fits_and_the_system_text_stays() {
    let turn =
        |n| [json!({ "role": "user", "content": format!("{n}") }), json!({ "role": "assistant", "content": "A" })];
    let messages = [json!({ "role": "system", "content": "S" })].into_iter().chain((0..40).flat_map(turn));
    let request = json!({ "messages": Vec::from_iter(messages), "prompt": "last" });
    let overflow = || Error::new(ErrorKind::ContextOverflow, "");
    let mut relay = start(request.clone());
    while let query = relay.take_query().unwrap()
        && (query.messages.len() > 22 || query.messages[0].role != Role::System)
    {
        relay.overflow(overflow());
    }
    relay.push(text("Yes"));
    relay.end(Ending::of(Stop::Whole));
    assert_eq!(outcome(relay).unwrap().dropped_turns, Some(30));

    let mut relay = start(request);
    let mut last = None;
    while let Some(query) = relay.take_query() {
        last = Some(query);
        relay.overflow(overflow());
    }
    assert_eq!(last.map(|query| (query.messages.len(), query.options.max_tokens)), Some((2, None)));
    assert_eq!(outcome(relay), Err((Some(Setback::Declined), overflow())));
}

#[test]
fn results_follow_their_calls_by_id_and_the_roles_take_turns() {
    let user = |content: &str| Message::new(Role::User, content);
    let result = |name: &str| Message { name: Some(name.into()), ..Message::new(Role::Tool, name) };
    let made = |name: &str| ToolCall { id: String::new(), ..ToolCall::new(name.into(), &Default::default()) };
    let calls = Message { tool_calls: vec![made("f"), made("g")], ..Message::new(Role::Assistant, "") };
    let messages = vec![user("a"), user("b"), calls, result("g"), result("f"), result("h")];
    let task = Arc::new(Task::Chat(Prompt { messages, ..Default::default() }));
    let mut relay = Relay::start(Work { task, cancel: Arc::default(), is_streamed: false }, "remote".into());
    let sent = relay.take_query().unwrap().messages;
    let summary = Vec::from_iter(sent.iter().map(|it| json!([it.role, it.content, it.tool_call_id])));
    let expected = json!([
        ["user", "a\n\nb", null],
        ["assistant", "", null],
        ["tool", "f", sent[1].tool_calls[0].id],
        ["tool", "g", sent[1].tool_calls[1].id],
        ["user", "h", null]
    ]);
    assert_eq!(json!(summary), expected);
    assert_ne!(sent[2].tool_call_id, sent[3].tool_call_id);
}
