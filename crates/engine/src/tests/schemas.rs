//! Replies that must fit a schema.

use std::sync::Arc;

use promptd_fixtures::seeded::Seeded;
use promptd_gguf::Gguf;
use promptd_kernels::Pool;
use promptd_kernels::attention::KvType;
use promptd_kernels::simd::Isa;
use promptd_model::native;
use promptd_util::CancelToken;
use serde_json::{Value, json};

use crate::mock::{self, Model, qwen};
use crate::{ChatModel, ErrorKind, FinishReason};

fn room() -> Value {
    json!({ "type": "object", "properties": { "room": { "type": "string" } }, "required": ["room"] })
}

const HALL: &str = r#"{"room": "hall"}"#;

#[test]
fn hot_replies_of_a_random_model_fit_their_schema() {
    let file = tempfile::NamedTempFile::new().unwrap();
    Seeded::llama().builder.write(file.path());
    let gguf = Gguf::open(file.path()).unwrap();
    let decoder = native::Model::load(&gguf).unwrap().start(512, KvType::F16, Pool::for_tests(1, Isa::best()));
    let mut chat = ChatModel::from_gguf(&gguf, Box::new(decoder)).unwrap();
    let schema = json!({ "type": "object", "required": ["action", "speed", "path", "note"], "properties": {
        "action": { "enum": ["go", "stop", "grüßen"] },
        "speed": { "type": "integer", "minimum": -5, "maximum": 120 },
        "path": { "type": "array", "items": { "$ref": "#/$defs/step" }, "minItems": 1, "maxItems": 3 },
        "note": { "type": "string", "maxLength": 6 },
        "urgent": { "type": "boolean" },
    }, "$defs": { "step": { "type": "string", "pattern": "^[NESW][1-9]$" } } });

    let mut texts = std::collections::HashSet::new();
    for seed in 0..200 {
        let request = json!({ "prompt": "Go", "schema": schema, "temperature": 1.5, "seed": seed });
        let prompt = mock::prompt(request.clone());
        let text = mock::generate(&mut chat, &prompt, "", &Arc::default(), &mut |_| {}).unwrap().text;
        let reply: Value = serde_json::from_str(&text).unwrap();
        let is_step =
            |step: &Value| matches!(step.as_str().unwrap().as_bytes(), [b'N' | b'E' | b'S' | b'W', b'1'..=b'9']);
        let path = reply["path"].as_array().unwrap();
        assert!(["go", "stop", "grüßen"].contains(&reply["action"].as_str().unwrap()), "{text}");
        assert!((-5.0..=120.0).contains(&reply["speed"].as_f64().unwrap()), "{text}");
        assert!((1..=3).contains(&path.len()) && path.iter().all(is_step), "{text}");
        assert!(reply["note"].as_str().unwrap().chars().count() <= 6, "{text}");
        assert_eq!(reply.as_object().unwrap().len(), 4 + usize::from(reply["urgent"].is_boolean()), "{text}");
        texts.insert(text);
    }
    assert!(texts.len() > 190, "{}", texts.len());
}

#[test]
fn forced_tokens_go_to_the_decoder_as_one_batch() {
    let mut model = Model::new(&qwen());
    let schema = json!({ "type": "object", "required": ["a", "second"], "properties": {
        "a": { "enum": ["hall", "porch"] }, "second": { "type": "boolean" },
    } });
    let text = r#"{"a": "porch", "second": true}"#;
    let completion = model.ask(&[text], json!({ "schema": schema })).unwrap();
    assert_eq!((completion.text.as_str(), completion.finish_reason), (text, FinishReason::Stop));
    // The model is asked about each token of a value, although the enum leaves it no choice after the first.
    let batches = [completion.prompt_tokens + r#"{"a": ""#.len(), 1, 1, 1, 1, 1, r#"", "second": "#.len()];
    assert_eq!(model.state.lock().unwrap().batches, batches);
}

#[test]
fn the_schema_binds_only_what_follows_the_reasoning() {
    let request = json!({ "schema": room(), "think": true });
    let models = [Model::new(&qwen()), Model::without_tags(&qwen(), &["<th", "k>\n\nSure", "k>\n{\"ro"])];
    for mut model in models {
        for (replies, thinking) in [
            (&[r#"<think>Not JSON.</think> {"room": "hall"}"#][..], Some("Not JSON.")),
            (&["<think>a</think>\n{\"room\": \"hall\"}"], Some("a")),
            (&["<think>never closed", r#"<think>never closed</think>{"room": "hall"}"#], Some("never closed")),
            (&["Sure!", HALL], None),
        ] {
            let completion = model.ask(replies, request.clone()).unwrap();
            assert_eq!((completion.text.as_str(), completion.thinking.as_deref()), (HALL, thinking), "{replies:?}");
        }
        let text = model.ask(&["<think>a</think>\n\nSure, the hall."], request.clone()).unwrap().text;
        assert!(serde_json::from_str::<Value>(&text).unwrap()["room"].is_string());
    }

    let reply = r#"<think>a</think>{"room": "hall"}"#;
    let completion = Model::new(&(qwen() + "<think>")).ask(&[reply], json!({ "schema": room() })).unwrap();
    assert_eq!((completion.text.as_str(), completion.thinking.as_deref()), (HALL, Some("a")));
}

#[test]
fn an_answer_that_another_model_began_is_continued_within_its_schema() {
    let mut model = Model::new(&qwen());
    for request in [json!({ "prompt": "hi", "schema": room(), "think": true }), json!({ "prompt": "hi" })] {
        let prompt = mock::prompt(request.clone());
        for cut in 1..HALL.len() {
            let mut sent = HALL[..cut].to_owned();
            model.script(&[HALL]);
            let completion =
                mock::generate(&mut model.chat, &prompt, &HALL[..cut], &Arc::default(), &mut |text| sent += text);
            assert_eq!([completion.unwrap().text, sent], [HALL; 2]);
        }
    }
}

#[test]
fn json_that_a_caller_could_not_read_is_incomplete() {
    let mut model = Model::new(&qwen());
    let mut ask = |said: &str| model.ask(&[said], json!({ "schema": {}, "max_tokens": 999 }));
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    for said in ["1e308", "[-1E-999]", &nested(127)] {
        assert_eq!(ask(said).unwrap().text, said);
    }
    for said in ["1e309", "[-9E+2744489173782315]", &"9".repeat(400), &nested(128)] {
        assert_eq!(ask(said).unwrap_err().kind, ErrorKind::Incomplete, "{said}");
    }
}

#[test]
fn a_reply_that_is_cut_short_is_incomplete() {
    let mut model = Model::new(&qwen());
    for limit in 1..HALL.len() {
        let error = model.ask(&[HALL], json!({ "schema": room(), "max_tokens": limit })).unwrap_err();
        let cut = error.at_limit.unwrap();
        assert_eq!((error.kind, cut.finish_reason), (ErrorKind::Incomplete, FinishReason::Length));
        assert_eq!((cut.text.as_str(), cut.completion_tokens), (&HALL[..limit], limit));
    }
    assert_eq!(model.ask(&[HALL], json!({ "schema": room(), "max_tokens": HALL.len() })).unwrap().text, HALL);

    let number = |limit| json!({ "schema": { "type": "integer" }, "max_tokens": limit });
    assert_eq!(model.ask(&["125"], number(2)).unwrap_err().kind, ErrorKind::Incomplete);
    assert_eq!(model.ask(&["125"], number(4)).unwrap().text, "125");
    let request = json!({ "schema": room(), "think": true, "max_tokens": 4 });
    assert_eq!(model.ask(&["<think>Let me see"], request).unwrap_err().kind, ErrorKind::Incomplete);
}

#[test]
fn a_reply_that_is_cancelled_says_so() {
    let mut model = Model::new(&qwen());
    model.script(&[HALL]);
    let prompt = mock::prompt(json!({ "prompt": "hi", "schema": room() }));
    let cancel = Arc::<CancelToken>::default();
    let cancelled = mock::generate(&mut model.chat, &prompt, "", &cancel, &mut |_| cancel.cancel()).unwrap();
    assert_eq!((cancelled.finish_reason, cancelled.confidence), (FinishReason::Cancelled, None));
}

#[test]
fn neither_the_loop_guard_nor_a_stop_string_spoils_json() {
    let zeros = format!("[{}0]", "0, ".repeat(300));
    let request = json!({ "schema": { "type": "array", "items": { "type": "integer" } }, "stop": [","] });
    assert_eq!(Model::new(&qwen()).ask(&[&zeros], request).unwrap().text, zeros);
}

fn call_with(argument: &str) -> String {
    format!("<tool_call>\n{{\"name\": \"odd\", \"arguments\": {{\"a\": {argument}}}}}\n</tool_call>")
}

/// As the schema of the reply, and as that of an argument of the second tool.
fn requests(schema: &Value) -> [Value; 2] {
    let tool = json!({ "name": "odd", "parameters": { "properties": { "a": schema }, "required": ["a"] } });
    [json!({ "schema": schema }), json!({ "tools": [{ "name": "fine" }, tool] })]
}

#[test]
fn what_no_grammar_expresses_is_checked_on_the_finished_value() {
    let set = json!({ "type": "array", "items": { "enum": ["a", "b"] }, "uniqueItems": true });
    let paired = json!({ "type": "object", "properties": { "x": {} }, "dependentRequired": { "x": ["y"] } });
    let few = json!({ "type": "object", "properties": { "x": {}, "y": {}, "z": {} }, "maxProperties": 2 });
    let record = json!({ "type": "object", "propertyNames": { "maxLength": 1 } });
    let branching = json!({ "type": "integer", "if": { "minimum": 10 }, "then": { "multipleOf": 10 } });
    for (schema, fitting, other) in [
        (set, r#"["b", "a"]"#, r#"["a", "a"]"#),
        (json!({ "not": { "type": "null" }, "x-guidance": { "lenient": true } }), "1", "null"),
        (json!({ "oneOf": [{ "type": "integer" }, { "type": "number" }] }), "1.5", "1"),
        (json!({ "type": "string", "pattern": "^(?!x)[a-z]+$" }), "\"ax\"", "\"xa\""),
        (json!({ "type": "array", "items": [{ "type": "integer" }], "contains": { "const": 7 } }), "[7]", "[8]"),
        (paired, r#"{"x": 1, "y": 2}"#, r#"{"x": 1}"#),
        (few, r#"{"x": 1, "z": 2}"#, r#"{"x": 1, "y": 2, "z": 3}"#),
        (record, r#"{"x": 1}"#, r#"{"xy": 1}"#),
        (branching, "20", "21"),
    ] {
        let mut model = Model::new(&qwen());
        let [reply, tool] = requests(&schema);
        assert_eq!(model.ask(&[fitting], reply.clone()).unwrap().text, fitting);
        assert_eq!(model.ask(&[&call_with(fitting)], tool.clone()).unwrap().tool_calls.len(), 1, "{schema}");
        for (said, request) in [(other.to_owned(), reply), (call_with(other), tool)] {
            assert_eq!(model.ask(&[&said], request).unwrap_err().kind, ErrorKind::OutOfRange, "{said} for {schema}");
        }
    }
    let [_, tool] = requests(&json!({ "type": "array", "uniqueItems": true }));
    let error = Model::new(&qwen()).ask(&[&call_with("[1, 1]")], tool).unwrap_err();
    assert_eq!(error.message, "The value [1,1] is not allowed for a: it has non-unique elements.");
}

#[test]
fn schemas_are_taken_as_their_generators_write_them() {
    let keyed =
        json!({ "type": "object", "propertyNames": { "enum": ["x", "y"] }, "additionalProperties": { "type": "int" } });
    for (schema, value) in [
        (json!({ "type": "object", "properties": [], "required": [] }), "{}"),
        (json!({ "anyOf": [{ "not": {} }, { "type": "number" }] }), "3"),
        (json!({ "type": "STRING", "required": true }), "\"x\""),
        (keyed, r#"{"y": 2}"#),
        (json!({ "type": "string", "format": "time" }), "\"07:30:00\""),
        (json!({ "type": "string", "format": "time" }), "\"07:30:00.25+01:00\""),
        (json!({ "type": "string", "format": "date-time" }), "\"2027-01-02T07:30:00.5Z\""),
        (json!({ "type": "array", "items": { "type": "number" }, "format": "RGB" }), "[255, 0, 9]"),
    ] {
        let [reply, tool] = requests(&schema);
        assert_eq!(Model::new(&qwen()).ask(&[value], reply).unwrap().text, value);
        let made = Model::new(&qwen()).ask(&[&call_with(value)], tool).unwrap();
        assert_eq!(made.tool_calls[0].arguments.to_map()["a"], serde_json::from_str::<Value>(value).unwrap());
    }
    for (format, value) in [("time", "\"25:00:00\""), ("entity_id", "\"Hall\""), ("ISO 3166-1 alpha-2", "\"Peru\"")] {
        let error = Model::new(&qwen()).ask(&[value], json!({ "schema": { "type": "string", "format": format } }));
        assert_eq!(error.unwrap_err().kind, ErrorKind::OutOfRange, "{value}");
    }
    let media = json!({ "properties": { "entity_id": { "type": "string" }, "media_content_id": {} } });
    let error = Model::new(&qwen()).ask(&[r#"{"entity_id": "abc"}"#], json!({ "schema": media })).unwrap_err();
    assert_eq!(error.kind, ErrorKind::OutOfRange);
    let zeros = format!("\"07:30:00.{}\"", "0".repeat(99));
    let time = Model::new(&qwen()).ask(&[&zeros], json!({ "schema": { "type": "string", "format": "time" } }));
    let text = time.unwrap().text;
    assert!(text.starts_with("\"07:30:00.000000000") && text.len() < 30, "{text}");
}

#[test]
fn a_broken_schema_is_refused_by_its_keyword_and_a_broken_tool_only_when_it_is_called() {
    let mut model = Model::new(&qwen());
    let flawed = [
        (json!({ "$ref": "other.json" }), "\"$ref\"", ErrorKind::BadRequest),
        (json!({ "$ref": "#/$defs/gone" }), "\"$ref\"", ErrorKind::BadRequest),
        (json!({ "type": "text" }), "\"type\"", ErrorKind::BadRequest),
        (json!({ "type": "object", "required": "a" }), "required", ErrorKind::BadRequest),
        (json!({ "type": "integer", "minimum": 5, "maximum": 1 }), "minimum", ErrorKind::OutOfRange),
        (json!({ "enum": [] }), "Unsatisfiable", ErrorKind::OutOfRange),
    ];
    for (schema, keyword, _) in &flawed {
        let error = model.ask(&[], json!({ "schema": schema })).unwrap_err();
        assert_eq!(error.kind, ErrorKind::BadRequest, "{error}");
        assert!(error.message.starts_with("The schema cannot") && error.message.contains(keyword), "{schema}: {error}");
    }
    let endless = json!({ "type": "object", "properties": { "next": { "$ref": "#" } }, "required": ["next"] });
    for schema in [endless, json!({ "$ref": "#" })] {
        assert!(model.ask(&[], json!({ "schema": schema })).unwrap_err().message.contains("\"$ref\""));
    }
    assert_eq!(model.context_text(), "");

    for (schema, _, kind) in flawed {
        let [_, tool] = requests(&schema);
        assert_eq!(model.ask(&["Hello"], tool.clone()).unwrap().text, "Hello");
        assert_eq!(model.ask(&[&call_with("3")], tool).unwrap_err().kind, kind, "{schema}");
    }
}

#[test]
fn references_that_double_at_each_link_are_followed_once() {
    let twice = |number: usize| {
        let next = json!({ "$ref": format!("#/$defs/{}", number + 1) });
        (number.to_string(), json!({ "not": { "not": next }, "if": next, "then": next }))
    };
    let mut links: Value = (0..60).map(twice).collect();
    links["60"] = json!({ "type": "integer" });
    let request = json!({ "schema": { "$ref": "#/$defs/0", "$defs": links } });
    assert_eq!(Model::new(&qwen()).ask(&["7"], request.clone()).unwrap().text, "7");
    assert_eq!(Model::new(&qwen()).ask(&["true"], request).unwrap_err().kind, ErrorKind::OutOfRange);
}

#[test]
fn keywords_that_rule_nothing_out_are_accepted() {
    let schema = json!({ "type": "object", "required": ["not", "title"], "$defs": null, "properties": {
        "not": { "type": "array", "uniqueItems": false, "items": { "type": "string", "format": "jinja2" } },
        "title": { "const": null },
    } });
    let text = r#"{"not": ["a"], "title": null}"#;
    assert_eq!(Model::new(&qwen()).ask(&[text], json!({ "schema": schema })).unwrap().text, text);
}

#[test]
fn the_longest_chain_of_references_does_not_overflow_the_stack() {
    let link = |number: usize| (number.to_string(), json!({ "$ref": format!("#/$defs/{}", number + 1) }));
    let mut links: Value = (0..2100).map(link).collect();
    links["2100"] = json!({ "const": 7 });
    for not in [Value::Null, json!({ "const": 8 })] {
        let request = json!({ "schema": { "$ref": "#/$defs/0", "$defs": links, "not": not } });
        assert_eq!(Model::new(&qwen()).ask(&["7"], request).unwrap().text, "7");
    }
}

#[test]
fn with_a_schema_the_temperature_is_zero_unless_asked() {
    let texts = |temperature: Value| {
        let request = |seed| json!({ "schema": { "enum": ["a", "b", "c"] }, "temperature": temperature, "seed": seed });
        let replies = (0..10).map(|seed| Model::new(&qwen()).ask(&[], request(seed)).unwrap().text);
        replies.collect::<std::collections::HashSet<_>>().len()
    };
    assert_eq!(texts(Value::Null), 1);
    assert!(texts(json!(0.7)) > 1);
}

#[test]
fn a_keyword_that_demands_an_absurd_length_is_refused_by_name() {
    let cases = [
        ("pattern", json!("^a{100000000}$")),
        ("pattern", json!("^(b|((a{500}){500}){500})?$")),
        ("patternProperties", json!({ "^a{100000000}$": {} })),
        ("minLength", json!(1e9)),
        ("minItems", json!(100_000)),
    ];
    for (keyword, value) in cases {
        let error = Model::new(&qwen()).ask(&[], json!({ "schema": { keyword: value } })).unwrap_err();
        assert!(error.kind == ErrorKind::BadRequest && error.message.contains(&format!("\"{keyword}\"")), "{error}");
    }
}
