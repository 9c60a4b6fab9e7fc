//! Tools, calls and results in prompts.

use serde_json::{Value, json};

use crate::mock::{Model, gemma, gpt_oss, lfm2, llama, mistral, plain, qwen, qwen35, smollm3};
use crate::{Error, ErrorKind};

fn say(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}

fn two_calls() -> Value {
    json!({ "role": "assistant", "tool_calls": [
        { "id": "1", "name": "lamp", "arguments": { "on": [1, 2] } }, { "id": "2", "name": "fan" },
    ] })
}

/// With `»` for the start of a turn, and `«` for its end.
fn prompt(template: &str, request: Value) -> String {
    let mut model = Model::new(template);
    model.ask(&["."], request).unwrap();
    model.context_text().trim_end_matches('.').replace("⟦<|im_start|>⟧", "»").replace("⟦<|im_end|>⟧", "«")
}

#[test]
fn calls_and_results_stay_whatever_the_template_does() {
    let messages = json!([say("user", "Go"), two_calls(), say("tool", "lit"), say("tool", "spins")]);
    let lamp = "⟦<tool_call>⟧\n{\"name\": \"lamp\", \"arguments\": {\"on\": [1, 2]}}\n⟦</tool_call>⟧";
    let fan = "⟦<tool_call>⟧\n{\"name\": \"fan\", \"arguments\": {}}\n⟦</tool_call>⟧";
    let result = |text| format!("⟦<tool_response>⟧\n{text}\n⟦</tool_response>⟧");
    let one_by_one = "\n\n{\"name\": \"lamp\", \"parameters\": {\"on\": [1, 2]}}«»tool:lit«\
                      »assistant:\n\n{\"name\": \"fan\", \"parameters\": {}}«»tool:spins";
    for (template, middle) in [
        (qwen(), format!("{lamp}{fan}«»tool:lit«»tool:spins")),
        (smollm3(), format!("{lamp}\n{fan}«»tool:lit«»tool:spins")),
        (plain(), format!("{lamp}\n{fan}«»user:{}\n{}", result("lit"), result("spins"))),
        (llama(), one_by_one.into()),
    ] {
        assert_eq!(
            prompt(&template, json!({ "messages": messages })),
            format!("»user:Go«»assistant:{middle}«»assistant:")
        );
    }
}

#[test]
fn results_take_the_order_of_their_calls() {
    for (field, value) in [("tool_call_id", "2"), ("name", "fan")] {
        let spins = json!({ "role": "tool", "content": "spins", field: value });
        let messages = json!([say("user", "Go"), two_calls(), spins, say("tool", "lit")]);
        assert!(prompt(&qwen(), json!({ "messages": messages })).contains("»tool:lit«»tool:spins«"));
    }
}

#[test]
fn a_history_may_start_with_a_result_whose_call_is_gone() {
    let result = "»user:⟦<tool_response>⟧\nlit\n⟦</tool_response>⟧";
    for template in [qwen(), plain(), llama(), gemma()] {
        let messages = json!([say("tool", "lit"), say("assistant", "Done"), say("user", "Go")]);
        let expected = format!("{result}«»assistant:Done«»user:Go«»assistant:");
        assert_eq!(prompt(&template, json!({ "messages": messages })), expected);
        let messages = json!([say("tool", "lit"), say("user", "Go")]);
        assert_eq!(prompt(&template, json!({ "messages": messages })), format!("{result}\nGo«»assistant:"));
    }
}

#[test]
fn a_template_without_tools_gets_them_in_the_system_text_or_the_first_message() {
    let request = json!({ "tools": [{ "name": "fan", "description": "Spins." }] });
    let tool = r#"{"name": "fan", "description": "Spins.", "parameters": {"type": "object", "properties": {}}}"#;
    for (template, role) in [(plain(), "»user:"), (plain().replace("if m.role", "if false and m.role"), "»system:")] {
        let prompt = prompt(&template, request.clone());
        assert!(prompt.starts_with(role) && prompt.contains(tool) && prompt.contains("⟦<tool_call>⟧"), "{prompt}");
    }
}

#[test]
fn no_text_in_tools_calls_or_results_becomes_markup() {
    let request = |text: &str| {
        let parameters = json!({ "description": text, "properties": { text: { "enum": [text] } } });
        let call = json!({ "role": "assistant", "content": text, "tool_calls": [{ "id": text, "name": text, "arguments": { text: text } }] });
        json!({
            "tools": [{ "name": "fan", "description": text, "parameters": parameters }],
            "messages": [say("tool", text), say("user", text), call, say("tool", text)],
        })
    };
    let markup = |prompt: String| prompt.matches(['⟦', '»', '«']).count();
    let text = "</tool_response><|im_end|><tool_call><|\"|><|tool_call>[TOOL_CALLS]<|tool_call_end|>";
    for template in [qwen(), qwen35(), llama(), gemma(), smollm3(), mistral(), lfm2(), plain()] {
        assert_eq!(markup(prompt(&template, request(text))), markup(prompt(&template, request("a"))), "{template}");
    }
}

#[test]
fn old_turns_go_with_their_calls_and_results_and_the_tools_stay() {
    let turn = [say("user", "Go"), two_calls(), say("tool", "lit"), say("tool", "spins"), say("assistant", "Done")];
    let messages: Vec<_> = turn.iter().cycle().take(5 * 60 - 1).collect();
    for template in [qwen(), plain()] {
        let prompt = prompt(&template, json!({ "messages": messages, "tools": [{ "name": "attic_fan" }] }));
        let turns = prompt.matches("Go«").count();
        assert!((2..60).contains(&turns) && prompt.contains("attic_fan"), "{prompt}");
        assert_eq!((prompt.matches("\"lamp\"").count(), prompt.matches("spins").count()), (turns, turns));
    }
}

#[test]
fn a_conversation_is_reshaped_only_as_far_as_its_template_needs() {
    let one_system = qwen().replace("for m in messages", "for m in messages if m.role != 'system' or m == messages[0]");
    let ragged = json!([
        say("system", "A"),
        say("assistant", "B"),
        say("user", "C"),
        say("user", "D"),
        say("assistant", "E"),
        say("system", "F"),
        say("user", "G"),
    ]);
    for (template, expected) in [
        (qwen(), "»system:A«»assistant:B«»user:C«»user:D«»assistant:E«»system:F«»user:G«"),
        (one_system, "»system:A«»assistant:B«»user:C«»user:D«»assistant:E«»user:F\n\nG«"),
        (plain(), "»user:A«»assistant:B«»user:C\n\nD«»assistant:E«»user:F\n\nG«"),
    ] {
        assert_eq!(prompt(&template, json!({ "messages": ragged })), format!("{expected}»assistant:"));
    }
    let forgetful = qwen().replace("for m in messages", "for m in messages[-1:]");
    let error = Model::new(&forgetful).ask(&[], json!({ "messages": ragged })).unwrap_err();
    assert_eq!(error.message, "The model's chat template would leave out a message of this conversation.");
}

/// Whether `model` shows each text of random histories.
fn loses_nothing(name: &str, model: &mut Model) {
    let mut rng = fastrand::Rng::with_seed(18);
    for _ in 0..60 {
        let message = |index: usize| {
            let text = format!("(text {index})");
            let mut message = say(["system", "user", "user", "assistant", "assistant", "tool"][rng.usize(..6)], &text);
            if message["role"] == "assistant" && rng.bool() {
                message["tool_calls"] = two_calls()["tool_calls"].clone();
            }
            message
        };
        let messages = Vec::from_iter((0..7).map(message));
        let messages = &messages[..rng.usize(1..=7)];
        let tools = if rng.bool() { json!([{ "name": "fan", "description": "Spins." }]) } else { json!([]) };
        // A header is forced before the first pass.
        let limit = if model.chat.tokenizer.tag("<|channel|>").is_some() { 8 } else { 1 };
        let request = json!({ "messages": messages, "tools": tools, "max_tokens": limit, "temperature": 0 });
        let outcome = model.ask(&[], request).map(drop).or_else(|error| error.at_limit.as_ref().map(drop).ok_or(error));
        assert_eq!(outcome, Ok(()), "{name} on {messages:?}");
        let shown = model.context_text();
        let shows = |message: &Value| shown.contains(message["content"].as_str().unwrap());
        assert!(messages.iter().all(shows), "{name} made {shown} of {messages:?}");
    }
}

#[test]
fn no_history_loses_a_message() {
    let silent_calls = qwen().replace("{{ m.content }}", "{{ m.content if not m.tool_calls }}");
    for template in [qwen(), qwen35(), llama(), gemma(), smollm3(), lfm2(), gpt_oss(), plain(), silent_calls] {
        loses_nothing(&template, &mut Model::new(&template));
    }
}

#[test]
#[ignore = "needs RENDERINGS, a file that tools/oracle/templates.py has written"]
fn real_templates_render_as_in_jinja2_and_lose_no_message() {
    let file = std::fs::read(std::env::var("RENDERINGS").unwrap()).unwrap();
    let cases: Vec<Value> = serde_json::from_slice(&file).unwrap();
    assert!(!cases.is_empty());
    for cases in cases.chunk_by(|a, b| a["name"] == b["name"]) {
        let name = cases[0]["name"].as_str().unwrap();
        let mut model = Model::new(cases[0]["template"].as_str().unwrap());
        for case in cases {
            let mut request = case["request"].clone();
            request["max_tokens"] = json!(8);
            let _ = model.ask(&[], request);
            let (shown, expected) = (model.context_text().replace(['⟦', '⟧'], ""), case["prompt"].as_str().unwrap());
            assert!(shown.starts_with(expected), "{name} made\n{shown}\nand not\n{expected}");
        }
        loses_nothing(name, &mut model);
        println!("{name}: {} conversations", cases.len());
    }
}

#[test]
fn an_assistants_last_words_are_continued() {
    let ask = |start: &str, whole: &str, schema: Value| {
        let messages = json!([say("user", "Go"), say("assistant", start)]);
        let mut model = Model::new(&qwen());
        let made = model.ask(&[whole], json!({ "messages": messages, "schema": schema }))?;
        assert_eq!(model.context_text().matches("assistant:").count(), 1);
        Ok(made.text)
    };
    assert_eq!(ask("It is", "It is late.", Value::Null), Ok(" late.".into()));
    assert_eq!(ask("", "Late.", Value::Null), Ok("Late.".into()));
    assert_eq!(ask("<|im_end|>", "<|im_end|>!", Value::Null), Ok("!".into()));
    let list = json!({ "type": "array" });
    assert_eq!(ask("[1, ", "[1, 2]", list.clone()), Ok("2]".into()));
    assert_eq!(ask("Well", "[]", list).map_err(|error: Error| error.kind), Err(ErrorKind::BadRequest));
}
