//! Tool calls in replies.

use serde_json::{Value, json};

use crate::mock::{Model, gemma, gpt_oss, lfm2, llama, mistral, plain, qwen, qwen35, smollm3};
use crate::{Completion, ErrorKind, FinishReason};

const LAMP: &str = "<tool_call>\n{\"name\": \"light_on\", \"arguments\": {\"name\": \"desk lamp\"}}\n</tool_call>";
const TIME: &str = "<tool_call>\n{\"name\": \"time\", \"arguments\": {}}\n</tool_call>";

/// A request with two tools, and `extra`.
pub fn with_tools(mut extra: Value) -> Value {
    let light = json!({ "type": "object", "required": ["name"], "properties": {
        "name": { "type": "string" },
        "level": { "type": "integer", "minimum": 0, "maximum": 100 },
        "domain": { "type": "array", "items": { "type": "string", "enum": ["light", "light_strip"] } },
        "slow": { "type": "boolean" },
        "area": { "type": ["string", "null"] },
        "fade": { "type": "object", "properties": { "to": { "enum": ["red", "blue"] } } },
        "extra": {},
    } });
    extra["tools"] = json!([{ "name": "light_on", "parameters": light }, { "name": "time" }]);
    extra
}

pub fn calls(completion: &Completion) -> Value {
    assert_eq!(completion.finish_reason == FinishReason::ToolCalls, !completion.tool_calls.is_empty());
    completion.tool_calls.iter().map(|call| json!([call.name, call.arguments])).collect()
}

pub fn lamp() -> Value {
    json!(["light_on", { "name": "desk lamp" }])
}

#[test]
fn each_tool_call_format_gives_its_calls_with_arguments_in_any_order() {
    let arguments = r#"{"domain": ["light"], "slow": true, "name": "5 <a> \"ü\"", "area": null, "fade": {"to": "red"}, "level": 7, "extra": [1, {"a": "b"}]}"#;
    let tagged = format!("<tool_call>\n{{\"name\": \"light_on\", \"arguments\": {arguments}}}\n</tool_call>\n{TIME}");
    let bare = format!(r#"{{"name": "light_on", "parameters": {arguments}}}; {{"name": "time", "parameters": {{}}}}"#);
    let xml = "<tool_call>\n<function=light_on>\n<parameter=domain>\n[\"light\"]\n</parameter>\n<parameter=slow>\nTrue\n\
               </parameter>\n<parameter=name>\n5 <a> \"ü\"\n</parameter>\n<parameter=area>\nNone\n</parameter>\n\
               <parameter=fade>\n{\"to\": \"red\"}\n</parameter>\n<parameter=level>\n7\n</parameter>\n<parameter=extra>\n\
               [1, {\"a\": \"b\"}]\n</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=time>\n</function>\n\
               </tool_call>";
    let quoted =
        "<|tool_call>call:light_on{domain:['light'],slow:true,name:'5 <a> \"ü\"',area:null,fade:{to:'red'},level:7,\
                  extra:[1,{a:'b'}]}<tool_call|><|tool_call>call:time{}<tool_call|>"
            .replace('\'', "<|\"|>");
    let listed =
        r#"<|tool_call_start|>[light_on(domain=['light'], slow=True, name='5 <a> "ü"', area=None, fade={"to": "red"},
                    level=7, extra=[1, {'a': "b"}]), time()]<|tool_call_end|>Done."#
            .replace("\n                   ", "");
    let marked = format!("[TOOL_CALLS]light_on[ARGS]{arguments}[TOOL_CALLS]time[ARGS]{{}}");
    let expected = json!([["light_on", serde_json::from_str::<Value>(arguments).unwrap()], ["time", {}]]);
    for (mut model, said) in [
        (Model::new(&qwen()), &tagged[..]),
        (Model::new(&smollm3()), &tagged),
        (Model::without_tags(&plain(), &[">\n", "\"}", "}}"]), &tagged),
        (Model::new(&llama()), &bare),
        (Model::new(&qwen35()), xml),
        (Model::new(&gemma()), &quoted),
        (Model::new(&lfm2()), &listed),
        (Model::without_tags(&lfm2(), &["),", ")]", "'light", " time"]), &listed),
        (Model::new(&mistral()), &marked),
    ] {
        let completion = model.ask(&[&format!("On it.\n\n{said}")], with_tools(json!({}))).unwrap();
        assert_eq!((completion.text.as_str(), &calls(&completion)), ("On it.", &expected), "{said}");
        assert_ne!(completion.tool_calls[0].id, completion.tool_calls[1].id);
    }
}

#[test]
fn a_random_model_makes_only_calls_that_fit() {
    let parameters = json!({
        "type": "object", "required": ["id"], "anyOf": [{ "required": ["hours"] }, { "required": ["unit"] }],
        "$defs": { "small": { "type": "integer", "minimum": 1, "maximum": 9 } },
        "properties": {
            "hours": { "$ref": "#/$defs/small" },
            "unit": { "type": "string", "enum": ["s", "sec"] },
            "id": { "type": "string", "minLength": 1, "maxLength": 3 },
            "code": { "type": "string", "pattern": "^[0-9]{2}$" },
            "scene": { "enum": [] },
        },
    });
    let mut wide = parameters.clone();
    (0..9).for_each(|number| wide["properties"][format!("flag{number}")] = json!({ "type": "boolean" }));
    let mut whole = parameters.clone();
    (whole["allOf"], whole["additionalProperties"]) = (json!([{}]), json!(false));
    let tools = json!([{ "name": "a", "parameters": parameters }, { "name": "ab", "parameters": wide }, { "name": "b", "parameters": whole }]);

    for template in [qwen(), qwen35(), llama(), gemma(), mistral(), lfm2(), gpt_oss()] {
        let (mut model, mut names) = (Model::new(&template), std::collections::HashSet::new());
        for _ in 0..40 {
            for call in model.ask(&[], json!({ "tools": tools, "tool_choice": "required" })).unwrap().tool_calls {
                let given = &call.arguments.to_map();
                assert!(
                    given.contains_key("id") && (given.contains_key("hours") || given.contains_key("unit")),
                    "{call:?}"
                );
                let fits = |(name, value): (&String, &Value)| match name.as_str() {
                    "hours" => (1..=9).contains(&value.as_u64().unwrap()),
                    "unit" => value == "s" || value == "sec",
                    "id" => (1..=3).contains(&value.as_str().unwrap().chars().count()),
                    "code" => matches!(value.as_str().unwrap().as_bytes(), [b'0'..=b'9', b'0'..=b'9']),
                    _ => call.name == "ab" && name.starts_with("flag") && value.is_boolean(),
                };
                assert!(given.iter().all(fits), "{call:?}");
                names.insert(call.name);
            }
        }
        assert_eq!(names, ["a", "ab", "b"].map(String::from).into(), "{template}");
    }
}

#[test]
fn a_call_keeps_to_the_tools_and_is_greedy_at_any_temperature() {
    let said = |seed| {
        let request = with_tools(json!({ "temperature": 2, "seed": seed }));
        calls(&Model::new(&qwen()).ask(&["<tool_call>\n{\"name\": \"light_on\""], request).unwrap())
    };
    let first = said(0);
    assert!(first[0][0] == "light_on" && first[0][1]["name"].is_string(), "{first}");
    (1..4).for_each(|seed| assert_eq!(said(seed), first));
}

#[test]
fn a_call_without_its_wrapper_is_a_call_if_the_tool_was_offered() {
    let bare = r#"{"name":"light_on","parameters":{"name":"desk lamp"}}"#;
    let typed = r#"[{"type": "function", "name": "light_on", "arguments": {"name": "desk lamp"}}]"#;
    for template in [qwen(), qwen35(), gemma(), mistral(), lfm2(), plain()] {
        for said in [bare, typed, &format!("```json\n{bare}\n```")] {
            for mut model in [Model::new(&template), Model::without_tags(&template, &[said])] {
                let completion = model.ask(&[said], with_tools(json!({}))).unwrap();
                assert_eq!((completion.text.as_str(), calls(&completion)), ("", json!([lamp()])), "{said}");
            }
        }
        for said in [r#"{"name":"fan_on","parameters":{}}"#, r#"{"name": "time", "age": 3}"#, "a < b `c` {", "x \n"] {
            let completion = Model::new(&template).ask(&[said], with_tools(json!({}))).unwrap();
            assert_eq!((completion.text.as_str(), calls(&completion)), (said, json!([])));
        }
    }
}

#[test]
fn text_streams_although_tools_are_offered() {
    for template in [qwen(), llama()] {
        let mut model = Model::new(&template);
        model.ask(&["Once up"], with_tools(json!({}))).unwrap();
        assert_eq!(model.chunks, ["O", "n", "c", "e", " u", "p"]);
    }
}

#[test]
fn a_call_in_reasoning_that_never_closes_is_a_call_or_an_error() {
    let mut model = Model::new(&qwen());
    let mut ask = |said: String| model.ask(&[&said], with_tools(json!({ "think": true })));
    assert_eq!(calls(&ask(format!("<think>{TIME} No. {LAMP}\n{TIME}")).unwrap()), json!([lamp(), ["time", {}]]));
    assert_eq!(calls(&ask(format!("<think>{TIME}? No.</think>\n{LAMP}")).unwrap()), json!([lamp()]));
    for said in [&format!("{LAMP} Or not"), &LAMP.replace("light_on", "fan_on"), &LAMP[..50], "Hm.</think>"] {
        assert_eq!(ask(format!("<think>{said}")).unwrap_err().kind, ErrorKind::Incomplete, "{said}");
    }

    let said = "<think>So: <|tool_call>call:light_on{name:<|\"|>desk lamp<|\"|>}<tool_call|>";
    assert_eq!(calls(&Model::new(&gemma()).ask(&[said], with_tools(json!({}))).unwrap()), json!([lamp()]));
}

#[test]
fn tool_choice_decides_whether_and_what_the_model_calls() {
    let mut model = Model::new(&qwen());
    let choose = |choice: &str| with_tools(json!({ "tool_choice": choice, "think": true }));
    let both = format!("{TIME}{LAMP}");
    assert_eq!(calls(&model.ask(&["Hello", &both], choose("required")).unwrap()), json!([["time", {}], lamp()]));
    assert_eq!(calls(&model.ask(&["Hello", &both], choose("time")).unwrap()), json!([["time", {}]]));
    assert_eq!(calls(&model.ask(&[TIME, LAMP], choose("light_on")).unwrap())[0][0], "light_on");
    let reasoned = model.ask(&["<think>a</think>No", &format!("<think>a</think>{LAMP}")], choose("required")).unwrap();
    assert_eq!((reasoned.text.as_str(), calls(&reasoned)), ("", json!([lamp()])));

    let mut model = obliging();
    assert_eq!(calls(&model.ask(&[TIME, "Fine."], choose("none")).unwrap()), json!([]));
    assert!(!model.context_text().contains("light_on") && !model.context_text().contains("⟦<tool_call>⟧"));
}

#[test]
fn with_a_schema_too_a_reply_is_a_call_or_fits_it() {
    let request = with_tools(json!({ "schema": { "const": { "nap": true } } }));
    for (template, call) in [(qwen(), TIME), (llama(), r#"{"name": "time", "parameters": {}}"#)] {
        let mut model = Model::new(&template);
        assert_eq!(calls(&model.ask(&[call], request.clone()).unwrap()), json!([["time", {}]]));
        for said in ["Hello", r#"{"nap": true}"#] {
            assert_eq!(model.ask(&[said], request.clone()).unwrap().text, r#"{"nap": true}"#);
        }
    }
}

#[test]
fn a_call_that_is_cut_short_takes_the_others_with_it() {
    let said = format!("{TIME}{LAMP}");
    let mut model = Model::without_tags(&qwen(), &[]);
    for limit in (2..TIME.len()).chain(TIME.len() + 2..said.len()) {
        let error = model.ask(&[&said], with_tools(json!({ "max_tokens": limit }))).unwrap_err();
        let cut = error.at_limit.unwrap();
        assert_eq!(
            (error.kind, cut.finish_reason, cut.completion_tokens),
            (ErrorKind::Incomplete, FinishReason::Length, limit)
        );
        assert!(cut.text.is_empty() && cut.tool_calls.is_empty() && model.chunks.is_empty());
    }
}

#[test]
fn after_a_call_the_model_may_only_make_more_and_not_for_ever() {
    let mut model = Model::new(&qwen());
    let completion = model.ask(&[&format!("{TIME}\nIt is noon. {LAMP}")], with_tools(json!({}))).unwrap();
    assert_eq!((completion.text.as_str(), calls(&completion)), ("", json!([["time", {}]])));
    let request = json!({ "messages": [{ "role": "user", "content": "Many times" }], "max_tokens": 3000 });
    let mut ask = |count| model.ask(&[&TIME.repeat(count)], with_tools(request.clone()));
    assert_eq!(ask(32).unwrap().tool_calls.len(), 32);
    assert_eq!(ask(33).unwrap_err().kind, ErrorKind::Incomplete);
}

#[test]
fn both_of_home_assistants_shapes_of_schema_are_accepted() {
    let full = json!({
        "type": "object", "required": [], "additionalProperties": false,
        "anyOf": [{ "required": ["hours"] }, { "required": ["minutes"] }],
        "properties": {
            "hours": { "type": "integer", "minimum": 0, "default": 0 },
            "minutes": { "allOf": [{ "type": "integer" }, { "maximum": 59 }] },
            "name": { "anyOf": [{ "type": "string", "format": "strip" }, { "type": "integer" }] },
        },
    });
    let stripped = json!({ "type": "object", "required": ["minutes"], "properties": { "minutes": {}, "name": { "description": "a" } } });
    let said = "<tool_call>\n{\"name\": \"timer\", \"arguments\": {\"name\": \"tea\", \"minutes\": 3}}\n</tool_call>";
    for parameters in [full, stripped] {
        let request = json!({ "tools": [{ "name": "timer", "parameters": parameters }] });
        let completion = Model::new(&qwen()).ask(&[said], request.clone()).unwrap();
        assert_eq!(calls(&completion), json!([["timer", { "name": "tea", "minutes": 3 }]]));
        for template in [qwen35(), gemma(), llama(), mistral(), lfm2()] {
            assert_eq!(Model::new(&template).ask(&["Hi"], request.clone()).unwrap().text, "Hi");
        }
    }
}

#[test]
fn the_most_tools_compile_with_many_arguments_each() {
    let tool = |number: usize| {
        let properties: Value =
            (0..8).map(|index| (format!("a{index}"), json!({ "maximum": number + index }))).collect();
        json!({ "name": format!("t{number}"), "parameters": { "properties": properties } })
    };
    let tools: Value = (0..128).map(tool).collect();
    // This template has the tools' names alone, so that they fit the context.
    let mut model = Model::new(&qwen().replace("t.function | tojson", "t.function.name"));
    let said = "<tool_call>\n{\"name\": \"t127\", \"arguments\": {\"a2\": 1, \"a7\": 2}}\n</tool_call>";
    assert_eq!(calls(&model.ask(&[said], json!({ "tools": tools })).unwrap()), json!([["t127", { "a2": 1, "a7": 2 }]]));
}

#[test]
fn a_call_in_any_other_notation_is_written_again_as_a_call() {
    for said in [
        "Light_On {",
        "light_on(",
        "On it.\n`light_on(",
        "On it. light_on: {",
        "{'name': 'light_on', 'arguments':",
        "{\"tool\": \"light_on\", \"input\":",
        "{\"type\": \"function\", \"function\": {\"name\": \"light_on\", \"arguments\":",
        "<function=",
    ] {
        let completion = Model::new(&qwen()).ask(&[&format!("{said}{LAMP}")], with_tools(json!({}))).unwrap();
        assert_eq!(calls(&completion), json!([lamp()]), "{said}");
        assert!(["", "On it.", "On it.\n`"].contains(&completion.text.as_str()), "{said}");
    }
    for said in ["Call light_on(name) for that.", "Sometime {soon}", "time (roughly)", "It is time"] {
        assert_eq!(Model::new(&qwen()).ask(&[said], with_tools(json!({}))).unwrap().text, said);
    }
}

/// A request that follows one call of `name` for the desk lamp, and its `result`.
fn after_result(words: &str, name: &str, result: &str) -> Value {
    let call = json!({ "role": "assistant", "tool_calls": [{ "name": name, "arguments": { "name": "desk lamp" } }] });
    let messages = json!([{ "role": "user", "content": words }, call, { "role": "tool", "content": result }]);
    let mut request = with_tools(json!({ "messages": messages }));
    let mut off = request["tools"][0].clone();
    off["name"] = "light_off".into();
    request["tools"].as_array_mut().unwrap().push(off);
    request
}

/// A model whose second choice is to say "Fine."
fn obliging() -> Model {
    let model = Model::new(&qwen());
    model.state.lock().unwrap().runner_up = Some((b'F', 1.0));
    model
}

#[test]
fn a_confirmation_is_never_empty_and_never_markup() {
    let definition = r#"{"type": "function", "function": {"name": "time", "description": "Tells"}}"#;
    for said in ["", " \n", "<tool_response>{}</tool_response>", "</tool_call>", "<tools>x", definition] {
        for choice in ["auto", "none"] {
            let mut request = after_result("Lamp on", "light_on", "{}");
            request["tool_choice"] = choice.into();
            assert_eq!(obliging().ask(&[said, "Fine."], request).unwrap().text, "Fine.", "{said} with {choice}");
        }
    }
    let request = after_result("Lamp on", "light_on", "{}");
    assert_eq!(obliging().ask(&["It is on.\n<tool_response>{}"], request.clone()).unwrap().text, "It is on.");
    let mut stubborn = obliging();
    stubborn.state.lock().unwrap().runner_up = Some((b't', 1.0));
    let made = stubborn.ask(&["<tools>", &format!("time {{{TIME}")], with_tools(json!({}))).unwrap();
    assert_eq!(calls(&made), json!([["time", {}]]));
    assert_eq!(stubborn.ask(&["", "time {"], request).unwrap().text, "Done.");
}

#[test]
fn a_failed_call_is_followed_neither_by_itself_nor_by_its_opposite() {
    let off = LAMP.replace("light_on", "light_off");
    let other = off.replace("desk", "hall");
    for (words, result, next, is_made) in [
        ("Lamp on", "Error: no such lamp", LAMP, false),
        ("Lamp on", r#"{"error": "NoMatch"}"#, &off, false),
        ("Lamp on", r#"{"success": false}"#, LAMP, false),
        ("Lamp on", r#"{"isError": true}"#, &other, true),
        ("Lamp on and off", r#"{"status": "failed"}"#, &off, true),
        ("Lamp on", r#"{"error": null}"#, LAMP, true),
        ("Lamp on", "No errors", &off, true),
    ] {
        let completion = obliging().ask(&[next, "Fine."], after_result(words, "light_on", result)).unwrap();
        let expected = if is_made { ("", 1) } else { ("Fine.", 0) };
        assert_eq!((completion.text.as_str(), completion.tool_calls.len()), expected, "{next} after {result}");
    }
}

#[test]
fn a_loop_of_one_call_is_one_call_unless_the_user_may_have_asked_for_it() {
    let ask = |words: &str, said: String, limit: usize| {
        let request = json!({ "messages": [{ "role": "user", "content": words }], "max_tokens": limit });
        Model::new(&qwen()).ask(&[&said], with_tools(request)).map(|completion| completion.tool_calls.len())
    };
    assert_eq!(ask("Go", TIME.repeat(9), 999), Ok(1));
    assert_eq!(ask("Go", TIME.repeat(9), 80), Ok(1));
    assert_eq!(ask("Go", TIME.repeat(2), 999), Ok(2));
    assert_eq!(ask("Go", [TIME, LAMP, TIME, LAMP, TIME].concat(), 999), Ok(5));
    for words in ["Go four times", "Go, go, go", "Go again and then thrice"] {
        assert_eq!(ask(words, TIME.repeat(4), 999), Ok(4), "{words}");
    }
}
