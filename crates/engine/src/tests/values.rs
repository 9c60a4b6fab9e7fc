//! Values that a schema forbids.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::mock::{Model, gemma, llama, prompt, qwen, qwen35};
use crate::{Completion, Engine, Error, ErrorKind, Task, Work};

/// The field `x` as a schema's property, and as an argument in each tool-call format and in a bare call.
const PLACES: usize = 6;

/// What comes of a model that wants `value` for a field with this `schema`, in each of the places.
fn outcomes(
    schema: &Value,
    value: &Value,
    prompt: &str,
    lead: Option<f32>,
) -> [Result<(Value, Completion), Error>; PLACES] {
    let object = json!({ "type": "object", "required": ["x"], "properties": { "x": schema } });
    let (compact, spaced) = (value.to_string(), value.to_string().replace(',', ", "));
    let (raw, quoted) = (value.as_str().unwrap_or(&spaced), compact.replace('"', "<|\"|>"));
    let places = [
        (qwen(), format!("{{\"x\": {spaced}}}")),
        (qwen(), format!("<tool_call>\n{{\"name\": \"f\", \"arguments\": {{\"x\": {spaced}}}}}\n</tool_call>")),
        (qwen(), format!("{{\"name\":\"f\",\"arguments\":{{\"x\":{compact}}}}}")),
        (llama(), format!("{{\"name\": \"f\", \"parameters\": {{\"x\": {spaced}}}}}")),
        (qwen35(), format!("<tool_call>\n<function=f>\n<parameter=x>\n{raw}\n</parameter>\n</function>\n</tool_call>")),
        (gemma(), format!("<|tool_call>call:f{{x:{quoted}}}<tool_call|>")),
    ];
    std::array::from_fn(|place| {
        let (template, reply) = &places[place];
        // Where the format's own syntax cannot express a limit, the value is JSON.
        let as_json = [reply.replace(&format!("\n{raw}\n"), &format!("\n{spaced}\n")), reply.replace("<|\"|>", "\"")];
        let mut request = json!({ "messages": [{ "role": "user", "content": prompt }], "max_tokens": 200 });
        match place {
            0 => request["schema"] = object.clone(),
            _ => request["tools"] = json!([{ "name": "f", "parameters": object }]),
        }
        let mut model = Model::new(template);
        model.state.lock().unwrap().lead = lead;
        let completion = model.ask(&[reply, &as_json[0], &as_json[1]], request)?;
        let fields = match &completion.tool_calls[..] {
            [call] => json!(call.arguments),
            _ => serde_json::from_str(&completion.text).unwrap(),
        };
        Ok((fields["x"].clone(), completion))
    })
}

fn percent() -> Value {
    json!({ "type": "integer", "minimum": 10, "maximum": 100 })
}

fn rooms() -> Value {
    json!({ "type": "string", "enum": ["garden", "living_room", "left"] })
}

#[test]
fn a_value_that_the_model_is_sure_of_is_never_turned_into_another() {
    let list = |keyword: &str| json!({ "type": "array", "items": { "type": "integer" }, keyword: 2 });
    let cases = [
        (percent(), json!(150), "150 is not allowed for x, which must be a whole number and from 10 to 100."),
        (percent(), json!(8), "value 8 is"),
        (percent(), json!(-50), "value -50 is"),
        (json!({ "type": "integer" }), json!(2.5), "2.5 is not allowed for x, which must be a whole number."),
        (
            json!({ "type": "number", "exclusiveMaximum": 5 }),
            json!(25),
            "25 is not allowed for x, which must be below 5.",
        ),
        (json!({ "type": "integer", "multipleOf": 5 }), json!(12), "a multiple of 5"),
        (json!({ "enum": [1, 2] }), json!(12), "one of 1, 2."),
        (
            rooms(),
            json!("garage"),
            r#""garage" is not allowed for x, which must be one of "garden", "living_room", "left"."#,
        ),
        (rooms(), json!("gardens"), "\"gardens\""),
        (rooms(), json!("back garden"), "\"back garden\""),
        (json!({ "enum": ["garden"] }), json!("attic"), "\"attic\""),
        (json!({ "oneOf": [{ "const": "on" }, { "const": "off" }] }), json!("dim"), "must be \"on\" or \"off\"."),
        (json!({ "type": "string", "pattern": "^[0-9]{4}$" }), json!("12345"), "a match for ^[0-9]{4}$"),
        (json!({ "type": "string", "maxLength": 8 }), json!("milk and eggs"), "at most 8 characters long"),
        (json!({ "type": "string", "maxLength": 8 }), json!("a".repeat(99)), "aaaa…"),
        (json!({ "type": "string", "minLength": 3 }), json!("Al"), "at least 3 characters long"),
        (json!({ "type": "string", "format": "date" }), json!("2026-13-01"), "a valid date"),
        (list("maxItems"), json!([1, 2, 3]), "3] is not allowed for x, which must be a list of at most 2 items."),
        (list("minItems"), json!([1]), "value [1] is"),
        (json!({ "type": "array", "items": percent() }), json!([10, 8]), "8 is not allowed for x[1],"),
    ];
    for (schema, value, words) in cases {
        for (place, outcome) in outcomes(&schema, &value, "Do as I said before.", None).into_iter().enumerate() {
            let error = outcome.expect_err(&format!("{value} in place {place}"));
            assert_eq!(error.kind, ErrorKind::OutOfRange, "{value} in place {place}: {error}");
            assert!(error.message.contains(words), "{value} in place {place}: {error}");
        }
    }
}

#[test]
fn the_mask_may_mend_how_a_value_is_written() {
    for (schema, scripted, expected) in [
        (percent(), json!(100), json!(100)),
        (percent(), json!(50.0), json!(50)),
        (rooms(), json!("Living Room"), json!("living_room")),
        (json!({ "enum": ["hall", "porch"] }), json!("the_porch"), json!("porch")),
        (rooms(), json!("Turn left"), json!("left")),
        (json!({ "const": "v1" }), json!("v2"), json!("v1")),
    ] {
        for (place, outcome) in outcomes(
            &schema,
            &scripted,
            if scripted == "Turn left" { "Pick a way. Turn left." } else { "Do as I said." },
            None,
        )
        .into_iter()
        .enumerate()
        {
            let (value, _) = outcome.unwrap_or_else(|error| panic!("{scripted} in place {place}: {error}"));
            assert_eq!(value.as_f64().map_or(value, |number| json!(number as i64)), expected, "place {place}");
        }
    }
}

#[test]
fn a_guess_gives_way_to_the_mask_unless_the_user_gave_that_value() {
    for (schema, guess, lead, words) in
        [(percent(), json!(150), 2.5, "one hundred and fifty"), (rooms(), json!("attic"), 5.0, "the Attic")]
    {
        let [given, ..] = outcomes(&schema, &guess, &format!("Take {words}, please."), Some(lead));
        assert_eq!(given.unwrap_err().kind, ErrorKind::OutOfRange, "{guess}");
        let [made_up, ..] = outcomes(&schema, &guess, "Take any.", Some(lead));
        let (value, completion) = made_up.unwrap();
        assert!(value != guess && completion.confidence.unwrap() < 0.5, "{completion:?}");
    }
}

#[test]
fn confidence_is_the_probability_of_the_least_certain_value() {
    for outcome in outcomes(&percent(), &json!(42), "Go", None) {
        assert_eq!(outcome.unwrap().1.confidence, Some(1.0));
    }
    // `t` is as likely as `f` three times over, wherever the two are allowed.
    let mut model = Model::new(&qwen());
    model.state.lock().unwrap().runner_up = Some((b'f', 3f32.ln()));
    let properties = json!({ "a": { "type": "integer" }, "b": { "type": "boolean" }, "c": { "type": "integer" } });
    let request = json!({ "schema": { "type": "object", "properties": properties, "required": ["a", "b", "c"] } });
    assert_eq!(model.ask(&[r#"{"a": 1, "b": true, "c": 2}"#], request).unwrap().confidence, Some(0.75));
    assert_eq!(model.ask(&["Hi"], json!({})).unwrap().confidence, None);
}

#[test]
fn a_bare_value_is_checked_to_its_end_and_what_the_mask_made_of_it_is_never_sent() {
    let mut model = Model::new(&qwen());
    for (schema, reply, sent) in [(percent(), "8", "8"), (percent(), "1000", "100"), (rooms(), "\"garage\"", "\"gar")] {
        for temperature in [0.0, 1.5] {
            let error = model.ask(&[reply], json!({ "schema": schema, "temperature": temperature })).unwrap_err();
            assert!(error.message.starts_with(&format!("The value {reply} is not allowed for the answer,")), "{error}");
            assert_eq!(model.chunks.concat(), sent);
        }
    }
}

#[test]
fn a_tool_that_was_not_offered_is_not_swapped_for_one_that_was() {
    let tools = json!([{ "name": "light_on" }, { "name": "light_on_slowly" }]);
    for (template, call) in [
        (qwen(), "<tool_call>\n{\"name\": \"NAME\", \"arguments\": {}}\n</tool_call>"),
        (llama(), "{\"name\": \"NAME\", \"parameters\": {}}"),
        (qwen35(), "<tool_call>\n<function=NAME>\n</function>\n</tool_call>"),
        (gemma(), "<|tool_call>call:NAME{}<tool_call|>"),
    ] {
        let ask = |name: &str, choice: &str| {
            let replies = [name, "light_on"].map(|name| call.replace("NAME", name));
            Model::new(&template).ask(&[&replies[0], &replies[1]], json!({ "tools": tools, "tool_choice": choice }))
        };
        for name in ["light_off", "light", "light_one"] {
            let expected = format!(
                r#"The value "{name}" is not allowed for the tool, which must be one of "light_on", "light_on_slowly"."#
            );
            assert_eq!(ask(name, "auto").unwrap_err(), Error::new(ErrorKind::OutOfRange, expected));
        }
        for (name, choice) in [("light_on", "auto"), ("LightOn", "required"), ("light_off", "light_on")] {
            assert_eq!(ask(name, choice).unwrap().tool_calls[0].name, "light_on", "{name} in {call}");
        }
    }
}

#[test]
fn a_long_integer_keeps_its_digits_in_a_call_and_in_the_history() {
    for digits in ["8940123456789012345678", &"1234567890".repeat(5)] {
        let number: Value = serde_json::from_str(digits).unwrap();
        for outcome in outcomes(&json!({ "type": "integer" }), &number, "Go", None) {
            assert_eq!(outcome.unwrap().0.to_string(), digits);
        }
        let call = json!({ "role": "assistant", "tool_calls": [{ "name": "f", "arguments": { "x": number } }] });
        let messages = json!([{ "role": "user", "content": "Go" }, call, { "role": "tool", "content": "Done" }]);
        let mut model = Model::new(&qwen());
        model.ask(&["Yes"], json!({ "messages": messages, "tools": [{ "name": "f" }] })).unwrap();
        assert!(model.context_text().contains(&format!("{{\"x\": {digits}}}")), "{}", model.context_text());
    }
}

#[test]
fn a_value_that_the_model_bends_to_a_limit_in_its_tool_is_asked_for_again_without_it() {
    let call =
        |value: &str| format!("<tool_call>\n{{\"name\": \"f\", \"arguments\": {{\"x\": {value}}}}}\n</tool_call>");
    for (schema, limit, lead, prompt, [bent, alone], refused) in [
        (percent(), "maximum", None, "Set it to 150", ["100", "150"], true),
        (percent(), "maximum", None, "Set lamp 150 to full", ["100", "255"], false),
        (percent(), "maximum", None, "Set it to 500 per mille", ["50", "50"], false),
        (percent(), "maximum", None, "Set it to 500", ["50", "500"], true),
        (rooms(), "enum", Some(6.5), "Light the garage", ["\"garden\"", "\"garage\""], true),
        (rooms(), "enum", Some(8.5), "Light the garage", ["\"garden\"", "\"garage\""], true),
        (rooms(), "enum", None, "Light the roof garden", ["\"garden\"", "\"roof garden\""], true),
        (rooms(), "enum", None, "Light the yard", ["\"garden\"", "\"yard\""], false),
    ] {
        let mut model = Model::new(&qwen());
        model.state.lock().unwrap().lead = lead;
        model.state.lock().unwrap().swayed_by = Some((limit, call(bent)));
        let tool = json!({ "name": "f", "parameters": { "required": ["x"], "properties": { "x": schema } } });
        let request =
            json!({ "messages": [{ "role": "user", "content": prompt }], "tools": [tool], "tool_choice": "f" });
        match model.ask(&[&call(alone)], request) {
            Ok(made) => {
                assert!(!refused && made.tool_calls[0].arguments.as_str() == format!("{{\"x\":{bent}}}"), "{prompt}")
            }
            Err(error) => assert!(refused && error.message.starts_with(&format!("The value {alone} is")), "{error}"),
        }
    }
}

#[test]
fn the_users_words_are_not_cut_although_the_model_adds_its_own() {
    let schema = json!({ "type": "string", "maxLength": 8 });
    let [outcome, ..] = outcomes(&schema, &json!("sign the lease papers"), "Remind me to sign the lease", Some(5.0));
    assert_eq!(outcome.unwrap_err().kind, ErrorKind::OutOfRange);
}

#[test]
fn a_number_in_words_that_the_model_misreads_is_asked_for_again_in_digits() {
    for (words, digits, second, expected) in [
        ("Set ninety", "Set 90", "90", Ok("90")),
        ("Set five", "Set 5", "5", Err("The value 9 is")),
        ("Set nine", "Set 9", "19", Err("The value 9 is")),
    ] {
        let mut model = Model::new(&qwen());
        model.script(&["9"]);
        model.state.lock().unwrap().swayed_by = Some((digits, second.into()));
        let task = Arc::new(Task::Chat(prompt(json!({ "prompt": words, "schema": percent() }))));
        let outcome = model.chat.run(Work { task, cancel: Arc::default(), is_streamed: false }, &mut |_| ());
        let outcome = outcome.as_ref().map(|made| made.output.text()).map_err(|error| &error.message[..14]);
        assert_eq!(outcome, expected);
    }
}
