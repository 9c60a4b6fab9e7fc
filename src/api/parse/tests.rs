use promptd_fixtures::images::{base64, jpeg, pattern, png};
use serde_json::json;

use super::images::MAX_IMAGES;
use super::messages::MAX_MESSAGES;
use super::options::{MAX_STOP_BYTES, MAX_STOPS};
use super::tools::{MAX_TOOL_NAME_BYTES, MAX_TOOLS};
use super::*;
use crate::api::{Options, Schema, ToolChoice};

fn parse(request: Value) -> Result<Request, Refusal> {
    Request::parse(request.to_string().as_bytes())
}

/// A valid request with `extra` laid over it.
fn with(extra: Value) -> Result<Request, Refusal> {
    let mut request = json!({ "prompt": "Hi" });
    request.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    parse(request)
}

fn user(content: Value) -> Value {
    message(json!({ "role": "user", "content": content }))
}

fn message(message: Value) -> Value {
    json!({ "prompt": null, "messages": [message] })
}

#[test]
fn every_field_lands_in_its_place() {
    let request = parse(json!({
        "id": 7, "model": "chat", "system": "Be brief.", "prompt": " Hi ", "max_tokens": 5.0, "temperature": 1.5,
        "top_p": 0.5, "top_k": 40, "min_p": 0.25, "seed": u64::MAX, "stop": "\n", "stream": true, "think": false,
        "priority": -3, "timeout_ms": 100, "deadline_unix_ms": 1.8e12, "reply_to": "promptd/me",
        "repeat_penalty": 1.25, "presence_penalty": -0.5, "frequency_penalty": 0.75, "repeat_last_n": -1,
        "logit_bias": { "7": 1 }, "logprobs": true, "top_logprobs": 2, "parallel_tool_calls": false, "schema": false,
    }));
    let options = Options {
        max_tokens: Some(5),
        temperature: Some(1.5),
        top_p: Some(0.5),
        top_k: Some(40),
        min_p: Some(0.25),
        seed: Some(u64::MAX),
        stop: vec!["\n".into()],
        think: Some(false),
        repeat_penalty: Some(1.25),
        presence_penalty: Some(-0.5),
        frequency_penalty: Some(0.75),
        repeat_last_n: Some(-1),
        logit_bias: promptd_engine::LogitBias::new(&json!([[7, 1]])).ok(),
        logprobs: Some(true),
        top_logprobs: Some(2),
        single_call: true,
        home_assistant: None,
        raw: false,
        no_schema: true,
    };
    let messages = vec![Message::new(Role::System, "Be brief."), Message::new(Role::User, " Hi ")];
    let expected = Request {
        has_own_id: true,
        session: None,
        id: Id::Number(7.into()),
        model: Some("chat".into()),
        task: Task::Chat(Prompt { messages, options, ..Prompt::default() }),
        spoken: Default::default(),
        stream: true,
        streams_details: false,
        priority: -3,
        timeout: Some(Duration::from_millis(100)),
        deadline_unix_ms: Some(1_800_000_000_000),
        reply_to: Some("promptd/me".into()),
    };
    assert_eq!(request, Ok(expected));
}

#[test]
fn padding_and_line_ends_do_not_change_a_request() {
    let expected = Prompt { messages: vec![Message::new(Role::User, "a\nb")], ..Prompt::default() };
    for payload in ["a\nb", "\u{feff}a\r\nb\r\n", "  a\nb\0", "\u{feff} \r\n{\"prompt\": \"a\\nb\"}\r\n\0"] {
        assert_eq!(Request::parse(payload.as_bytes()).unwrap().into_prompt(), expected, "{payload:?}");
    }
}

#[test]
fn only_an_opening_brace_makes_json() {
    for payload in ["42", "[1]", "\"Hi\"", "null", "say {\"a\": 1}"] {
        assert_eq!(Request::parse(payload.as_bytes()).unwrap().into_prompt().messages[0].content, payload);
    }
}

#[test]
fn a_timestamp_as_the_id_comes_back_digit_for_digit() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let id = json!(1.8e9 + rng.f64() * 1e6);
        assert_eq!(json!(with(json!({ "id": id })).unwrap().id), id);
    }
}

#[test]
fn null_is_absent() {
    let nulls = CHAT_FIELDS.iter().chain(ENVELOPE).chain(&texts::SIGNS).filter(|name| **name != "prompt");
    let request = with(nulls.map(|name| (*name, Value::Null)).collect()).unwrap();
    let plain = Request::parse(b"Hi").unwrap();
    assert_ne!(request.id, plain.id);
    assert_eq!(Request { id: plain.id.clone(), ..request }, plain);
}

#[test]
fn messages_take_text_parts() {
    let request = parse(json!({ "messages": [
        { "role": "developer", "content": "Be brief." },
        { "role": "user", "content": [{ "type": "text", "text": "a" }, { "type": "text", "text": "b" }] },
        { "role": "assistant", "content": "", "tool_calls": null },
    ] }));
    let expected = [(Role::System, "Be brief."), (Role::User, "a\nb"), (Role::Assistant, "")];
    assert_eq!(request.unwrap().into_prompt().messages, expected.map(|(role, text)| Message::new(role, text)));
}

#[test]
fn a_bad_field_is_refused_by_name() {
    let cases = [
        (json!({ "temprature": 1 }), "unknown field \"temprature\"; did you mean \"temperature\"?"),
        (json!({ "maxTokens": 1 }), "did you mean \"max_tokens\"?"),
        (json!({ "colour": 1 }), "unknown field \"colour\"."),
        (json!({ "images": "aGk=" }), "\"images\" must be a list"),
        (json!({ "images": ["a?"] }), "Picture 1 is not valid base64"),
        (json!({ "session": 1 }), "\"session\""),
        (json!({ "schema": "json" }), "The schema must be a JSON object."),
        (json!({ "tools": [{ "name": "a" }, { "name": "a" }] }), "Two tools have the name a."),
        (json!({ "tools": [{ "name": "a b" }] }), "Tool 1 may have only letters"),
        (json!({ "tools": [{ "type": "web_search" }] }), "Tool 1 must have the type"),
        (json!({ "tools": [{ "name": "a", "paramters": {} }] }), "did you mean \"parameters\"?"),
        (json!({ "tools": [{ "name": "a", "parameters": { "type": "string" } }] }), "tool a must have the"),
        (json!({ "tools": [{ "name": "lamp" }], "tool_choice": "lamps" }), "did you mean \"lamp\"?"),
        (json!({ "tool_choice": "required" }), "has no tools"),
        (message(json!({ "role": "user", "content": "a", "tool_calls": [] })), "the role user cannot have"),
        (json!({ "prompt": null }), "neither a prompt nor messages"),
        (json!({ "prompt": " \n" }), "The prompt is empty."),
        (json!({ "prompt": 5 }), "\"prompt\" must be a string"),
        (json!({ "messages": [] }), "both a prompt and messages"),
        (json!({ "id": true }), "\"id\" must be a string or a number"),
        (json!({ "max_tokens": 0 }), "\"max_tokens\" must be a whole number from 1 to"),
        (json!({ "max_tokens": 1.5 }), "\"max_tokens\" must be a whole number"),
        (json!({ "max_tokens": "5 or 6" }), "\"max_tokens\" must be a whole number"),
        (json!({ "seed": -1 }), "\"seed\" must be a whole number from 0 to"),
        (json!({ "timeout_ms": u64::MAX }), "\"timeout_ms\" must be a whole number"),
        (json!({ "temperature": -0.1 }), "\"temperature\" must be a number from 0 to 2."),
        (json!({ "top_p": 1.1 }), "\"top_p\" must be a number from 0 to 1."),
        (json!({ "stream": "yes" }), "\"stream\" must be true, false or \"sentences\""),
        (json!({ "stop": [1] }), "\"stop\" must be a string or a list of strings"),
        (json!({ "stop": [""] }), "A stop string is empty."),
        (json!({ "prompt": null, "messages": "Hi" }), "\"messages\" must be a list"),
        (json!({ "prompt": null, "messages": [] }), "hold no text"),
        (user(json!(" ")), "hold no text"),
        (json!({ "temperature": "NaN" }), "\"temperature\" must be a number"),
        (json!({ "logit_bias": [7] }), "\"logit_bias\" must give each token"),
        (json!({ "top_logprobs": 21 }), "\"top_logprobs\" must be a whole number from 0 to 20."),
        (json!({ "raw": true, "session": "s" }), "A raw prompt cannot have the field \"session\"."),
        (json!({ "schema": true }), "The schema must be a JSON object."),
        (json!({ "think": 2 }), "\"think\" must be true or false"),
        (json!({ "prompt": null, "messages": [{ "role": "User", "content": "a" }] }), "did you mean \"user\"?"),
        (json!({ "prompt": null, "messages": [{ "role": "user", "contnet": "a" }] }), "did you mean \"content\"?"),
        (user(Value::Null), "Message 1 must be an object with a role and content."),
        (user(json!([{ "type": "image_url", "image_url": {} }])), "Picture 1 must be a string"),
        (user(json!([{ "type": "input_audio" }])), "Message 1 has a part that is neither text nor"),
        (
            json!({ "prompt": null, "system": "a", "messages": [
                { "role": "system", "content": "b" }, { "role": "user", "content": "c" },
            ] }),
            "both the field \"system\" and a system message",
        ),
    ];
    for (extra, expected) in cases {
        let error = with(extra.clone()).unwrap_err().error;
        assert_eq!(error.kind, ErrorKind::BadRequest, "{extra}");
        assert!(error.message.contains(expected), "{extra}: {error}");
    }
}

#[test]
fn each_limit_is_exact() {
    let text = |bytes: usize| "a".repeat(bytes);
    let turns = |count| json!({ "prompt": null, "messages": vec![json!({ "role": "user", "content": "a" }); count] });
    let tools = |count| (0..count).map(|number| json!({ "name": format!("t{number}") })).collect::<Value>();
    let nested = |levels| (1..levels).fold(json!({}), |items, _| json!({ "items": items }));
    for excess in [0, 1] {
        let outcomes = [
            Request::parse(text(MAX_TEXT_BYTES + excess).as_bytes()),
            with(json!({ "id": text(MAX_NAME_BYTES + excess) })),
            with(json!({ "model": text(MAX_NAME_BYTES + excess) })),
            with(json!({ "stop": text(MAX_STOP_BYTES + excess) })),
            with(json!({ "stop": vec!["a"; MAX_STOPS + excess] })),
            with(turns(MAX_MESSAGES + excess)),
            with(json!({ "tools": tools(MAX_TOOLS + excess) })),
            with(json!({ "tools": [{ "name": text(MAX_TOOL_NAME_BYTES + excess) }] })),
            with(json!({ "schema": { "title": text(Schema::MAX_BYTES - r#"{"title":""}"#.len() + excess) } })),
            with(json!({ "schema": nested(Schema::MAX_DEPTH + excess) })),
        ];
        let kinds = outcomes.map(|outcome| outcome.err().map(|refusal| refusal.error.kind));
        assert_eq!(kinds, [(excess == 1).then_some(ErrorKind::TooLarge); 10]);
    }
}

#[test]
fn a_refusal_keeps_the_address_that_can_be_read() {
    let address = r#""id": 7, "reply_to": "promptd/me""#;
    let (huge, open, close) = ("a".repeat(MAX_TEXT_BYTES), "[".repeat(100_000), "]".repeat(100_000));
    let cases: [(Vec<u8>, _); 5] = [
        (format!(r#"{{"top_k": "many", {address}}}"#).into(), ErrorKind::BadRequest),
        (format!(r#"{{{address}, "prompt": "cut sho"#).into(), ErrorKind::BadRequest),
        (format!(r#"{{"prompt": "{huge}", {address}}}"#).into(), ErrorKind::TooLarge),
        (format!(r#"{{"stop": {open}{close}, {address}}}"#).into(), ErrorKind::BadRequest),
        ([b"{\"prompt\": \"K\xfcche\", ", address.as_bytes(), b"}"].concat(), ErrorKind::BadRequest),
    ];
    for (payload, kind) in cases {
        let Refusal { id, reply_to, error } = Request::parse(&payload).unwrap_err();
        assert_eq!((id, reply_to.as_deref(), error.kind), (Id::Number(7.into()), Some("promptd/me"), kind), "{error}");
    }
}

#[test]
fn empty_and_binary_payloads_are_refused() {
    for payload in [b"".as_slice(), b" \r\n", "\u{feff}".as_bytes(), b"\xff\xd8\xff\xe0"] {
        assert_eq!(Request::parse(payload).unwrap_err().error.kind, ErrorKind::BadRequest);
    }
}

#[test]
fn a_damaged_request_gives_a_request_or_one_short_sentence() {
    let valid = json!({
        "id": "a", "stop": ["x"], "max_tokens": 10, "temperature": 0.5, "k".repeat(500): null,
        "messages": [{ "role": "user", "content": [{ "type": "text", "text": "Küche" }] }],
    });
    let valid = valid.to_string().into_bytes();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..5000 {
        let mut payload = valid.clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..payload.len());
            let end = (at + rng.usize(..5)).min(payload.len());
            let inserts: [&[u8]; 9] = [b"", b"\"", b"[", b"}", b"-1e999", b"\\n", b"true", b"\xc3", b"9999999999"];
            payload.splice(at..end, rng.choice(inserts).unwrap().iter().copied());
        }
        if let Err(Refusal { error: Error { message, .. }, .. }) = Request::parse(&payload) {
            refused += 1;
            let speakable = message.len() < 200 && !message.contains(char::is_control);
            assert!(speakable && message.ends_with(['.', '?']), "{message:?}");
        }
    }
    assert!((1000..5000).contains(&refused), "{refused}");
}

#[test]
fn tools_and_calls_may_be_nested_or_flat() {
    let tool = json!({ "name": "fan", "description": "Spins.", "parameters": { "type": "object" } });
    let request = |tool: &Value, choice: Value, call: Value| {
        let messages = json!([
            { "role": "user", "content": "Go" },
            { "role": "assistant", "tool_calls": [call] },
            { "role": "tool", "content": "ok", "tool_call_id": "1", "name": "fan" },
        ]);
        parse(json!({ "tools": [tool], "tool_choice": choice, "messages": messages })).unwrap().into_prompt()
    };
    let flat = request(&tool, json!("fan"), json!({ "id": "1", "name": "fan", "arguments": { "on": true } }));
    let nested = request(
        &json!({ "type": "function", "function": tool }),
        json!({ "type": "function", "function": { "name": "fan" } }),
        json!({ "id": "1", "type": "function", "function": { "name": "fan", "arguments": "{\"on\": true}" } }),
    );
    assert_eq!(flat, nested);
    assert_eq!(
        (flat.tools[0].description.as_deref(), flat.tool_choice),
        (Some("Spins."), ToolChoice::Named("fan".into()))
    );
    assert_eq!(json!(flat.messages[1].tool_calls), json!([{ "id": "1", "name": "fan", "arguments": { "on": true } }]));
    assert_eq!((flat.messages[2].tool_call_id.as_deref(), flat.messages[2].name.as_deref()), (Some("1"), Some("fan")));
}

#[test]
fn images_keep_their_places_however_they_are_written() {
    let files = [jpeg(pattern(9, 9, 0)), png(pattern(9, 9, 1)), png(pattern(9, 9, 2))];
    let [first, second, third] = files.each_ref().map(|file| base64(file));
    let wrapped = format!("{}\r\n{}\n", &first[..76], &first[76..]);
    let url_safe = second.replace('+', "-").replace('/', "_").replace('=', "");
    let part = json!({ "type": "image_url", "image_url": { "url": format!("data:image/png;base64,{third}") } });
    let text = |text: &str| json!({ "type": "text", "text": text });
    let message = json!({ "role": "user", "images": [url_safe], "content": [text("Is"), text("it"), part, text("?")] });
    let request = with(json!({ "prompt": null, "images": [wrapped], "messages": [message] })).unwrap();
    let Message { content, images, .. } = &request.into_prompt().messages[0];
    let images = Vec::from_iter(images.iter().map(|(at, image)| (*at, image.bytes().to_vec())));
    assert!(content == "Is\nit?" && images == Vec::from_iter([0, 0, 5].into_iter().zip(files.clone())));

    let bare = Request::parse(&files[0]).unwrap().into_prompt();
    assert_eq!(bare, with(json!({ "prompt": null, "images": [first] })).unwrap().into_prompt());
    let kind = |fields| with(fields).unwrap_err().error.kind;
    assert_eq!(kind(json!({ "images": ["https://example.invalid/door.jpg"] })), ErrorKind::Unsupported);
    let messages = json!([{ "role": "system", "images": [first] }, { "role": "user", "content": "Hi" }]);
    assert_eq!(kind(json!({ "prompt": null, "messages": messages })), ErrorKind::BadRequest);
    assert!(with(json!({ "images": vec![&second; MAX_IMAGES] })).is_ok());
    assert_eq!(kind(json!({ "images": vec![&second; MAX_IMAGES + 1] })), ErrorKind::TooLarge);
}

#[test]
fn only_images_may_make_a_request_larger_than_its_text_may_be() {
    let large = base64(&[jpeg(pattern(9, 9, 0)), vec![0; MAX_TEXT_BYTES]].concat());
    let kind = |json: String| Request::parse(json.as_bytes()).err().map(|refusal| refusal.error.kind);
    let showing = |count: usize| json!({ "prompt": "A \"quote\\", "images": vec![&large; count] }).to_string();
    assert_eq!([showing(2), showing(1).replace('/', "\\/")].map(kind), [None; 2]);
    let numbers = format!(r#"{{"images": ["{large}"], "stop": [{}0]}}"#, "0,".repeat(MAX_TEXT_BYTES / 2));
    assert!(check_json_size(numbers.as_bytes()).is_err());
    assert_eq!([showing(12), json!({ "prompt": large }).to_string()].map(kind), [Some(ErrorKind::TooLarge); 2]);
}

#[test]
fn numbers_and_booleans_may_be_in_quotes() {
    let plain = json!({ "id": 1, "max_tokens": 5, "top_p": 0.5, "seed": u64::MAX, "stream": true, "think": false });
    let quoted = json!({
        "id": 1, "max_tokens": " 5.0", "top_p": "0.5\n", "seed": u64::MAX.to_string(), "stream": "True", "think": "0",
    });
    assert_eq!(with(quoted).unwrap(), with(plain).unwrap());
}

#[test]
fn half_an_emoji_is_read_as_the_replacement_character() {
    let prompt = Request::parse(br#"{"prompt": "Dinner is ready \ud83c"}"#).unwrap().into_prompt();
    assert_eq!(prompt.messages[0].content, "Dinner is ready \u{fffd}");
}

#[test]
fn roles_may_come_in_any_order() {
    let roles = [Role::System, Role::User, Role::Assistant, Role::Tool];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let turn = |number| Message::new(rng.choice(roles).unwrap(), format!("Line {number}"));
        let turns = Vec::from_iter((0..4).map(turn));
        for turns in [&turns[..1], &turns] {
            let messages = Value::from_iter(turns.iter().map(|it| json!({ "role": it.role, "content": it.content })));
            assert_eq!(parse(json!({ "messages": messages })).unwrap().into_prompt().messages, turns);
        }
    }
}

#[test]
fn a_tools_result_may_be_any_json_or_hold_a_picture() {
    let result = |content: Value| {
        with(message(json!({ "role": "tool", "content": content }))).unwrap().into_prompt().messages.remove(0)
    };
    for data in [json!({ "open": true }), json!([{ "type": "door" }, { "type": "text" }]), json!([]), json!(21.5)] {
        assert_eq!(result(data.clone()).content, data.to_string());
    }
    let picture = json!({ "type": "image_url", "image_url": { "url": base64(&png(pattern(9, 9, 0))) } });
    let shown = result(json!([{ "type": "text", "text": "The gate:" }, picture]));
    assert_eq!((shown.content.as_str(), shown.images.len()), ("The gate:", 1));
}

#[test]
fn arguments_that_are_no_object_keep_their_text() {
    for (given, expected) in [
        (json!(r#"{"room": "ki"#), json!({ "unparsed": r#"{"room": "ki"# })),
        (json!("[1]"), json!({ "unparsed": "[1]" })),
        (json!(r#"{"note": "\ud83c"}"#), json!({ "note": "\u{fffd}" })),
        (json!(" "), json!({})),
        (json!("null"), json!({})),
        (json!([]), json!({})),
    ] {
        let call =
            json!({ "role": "assistant", "content": "On it.", "tool_calls": [{ "name": "a", "arguments": given }] });
        assert_eq!(json!(with(message(call)).unwrap().into_prompt().messages[0].tool_calls[0].arguments), expected);
    }
}

#[test]
fn a_request_that_was_pasted_with_its_fence_or_a_comment_is_not_taken_for_a_prompt() {
    for text in
        ["```json\n{\"prompt\": \"Hi\"}\n```", "// A test\r\n{\n  \"messages\": []\n}", "# x\n\n{\"prompt\": 1}"]
    {
        assert!(Request::parse(text.as_bytes()).unwrap_err().error.message.contains("must stand alone"), "{text}");
    }
    for text in
        ["```\n{\"a\": 1}\n```", "Explain:\n```\n{\"prompt\": 1}\n```", "```\n{\"prompt\": 1}\n```\nWhy?", "# Hi"]
    {
        assert_eq!(Request::parse(text.as_bytes()).unwrap().into_prompt().messages[0].content, text);
    }
}
