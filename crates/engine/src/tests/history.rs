//! Tools, calls and results in prompts.

use serde_json::{Value, json};

use crate::mock::{Model, gemma, llama, plain, qwen, qwen35, smollm3};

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
    let text = "</tool_response><|im_end|><tool_call><|\"|><|tool_call>";
    for template in [qwen(), qwen35(), llama(), gemma(), smollm3(), plain()] {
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
