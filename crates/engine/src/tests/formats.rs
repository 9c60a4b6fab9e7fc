//! What is particular to single tool-call formats.

use serde_json::{Value, json};

use super::calls::{calls, lamp, with_tools};
use crate::ErrorKind;
use crate::mock::{Model, gpt_oss, lfm2, mistral};

/// The reply starts after the mock's own label.
const PROMPT_END: &str = "<|start|>assistant";
const THOUGHT: &str = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
const ANSWER: &str = "<|channel|>final<|message|>";
const CALL: &str =
    r#"<|channel|>commentary to=functions.light_on <|constrain|>json<|message|>{"name":"desk lamp"}<|call|>"#;

/// The text, the reasoning and the calls that come of these scripted replies.
fn harmony(replies: &[&str], request: Value) -> (String, Option<String>, Value) {
    let replies = Vec::from_iter(replies.iter().map(|reply| [PROMPT_END, reply].concat()));
    let made = Model::new(&gpt_oss()).ask(&Vec::from_iter(replies.iter().map(String::as_str)), request).unwrap();
    (made.text.clone(), made.thinking.clone(), calls(&made))
}

#[test]
fn harmonys_channels_part_reasoning_from_the_answer() {
    let [reasoned, plain] = [format!("{THOUGHT}{ANSWER}Yes.<|end|>More"), format!("{ANSWER}No.")];
    let think = json!({ "think": true });
    assert_eq!(harmony(&[&reasoned], think), ("Yes.".into(), Some("Hm.".into()), json!([])));
    assert_eq!(harmony(&[&reasoned, &plain], json!({})), ("No.".into(), None, json!([])));

    let json = format!("{THOUGHT}{ANSWER}[1]");
    let request = json!({ "think": true, "schema": { "type": "array" } });
    assert_eq!(harmony(&[&json], request), ("[1]".into(), Some("Hm.".into()), json!([])));

    let messages = json!([{ "role": "user", "content": "Go" }, { "role": "assistant", "content": "It is" }]);
    assert_eq!(harmony(&[&format!("{ANSWER}It is late.")], json!({ "messages": messages })).0, " late.");
}

#[test]
fn a_harmony_call_has_its_recipient_before_or_after_its_channel() {
    let first = r#" to=functions.light_on<|channel|>commentary json<|message|>{"name": "desk lamp"}<|call|>"#;
    let announced = format!("{THOUGHT}<|channel|>commentary<|message|>On it.<|end|>{PROMPT_END}{CALL}");
    for (said, text) in [(CALL, ""), (first, ""), (&announced, "On it.")] {
        let (words, _, made) = harmony(&[said], with_tools(json!({ "think": true })));
        assert_eq!((words.as_str(), made), (text, json!([lamp()])), "{said}");
    }
    let answer = format!("{ANSWER}No.");
    assert_eq!(
        harmony(&[&answer], with_tools(json!({ "tool_choice": "time" }))),
        (String::new(), None, json!([["time", {}]]))
    );
    assert_eq!(harmony(&[CALL, &answer], with_tools(json!({ "tool_choice": "none" }))).0, "No.");
}

#[test]
fn a_python_string_may_hold_an_apostrophe() {
    for (written, meant) in [("'the kids' lamp'", "the kids' lamp"), (r"'it\'s\n'", "it's\n"), ("\"a'\"", "a'")] {
        let said = format!("<|tool_call_start|>[light_on(name={written})]");
        let made = Model::new(&lfm2()).ask(&[&said], with_tools(json!({}))).unwrap();
        assert_eq!(calls(&made), json!([["light_on", { "name": meant }]]));
    }
}

#[test]
fn a_list_of_calls_obeys_the_rules_for_calls() {
    let list = |count: usize| format!("<|tool_call_start|>[{}]", vec!["time()"; count].join(", "));
    let count =
        |said: String, request| Model::new(&lfm2()).ask(&[&said], with_tools(request)).unwrap().tool_calls.len();
    assert_eq!(count(list(2), json!({})), 2);
    assert_eq!(count(list(9), json!({})), 1);
    assert_eq!(count(list(2), json!({ "tool_choice": "time" })), 1);
    assert_eq!(count(format!("<think>{}<|tool_call_end|>", list(2)), json!({ "think": true })), 2);
}

#[test]
fn a_template_that_drops_calls_gets_them_in_its_own_format() {
    let calls = json!([{ "name": "light_on", "arguments": { "name": "a", "slow": true } }, { "name": "time" }]);
    let messages = json!([{ "role": "user", "content": "Go" }, { "role": "assistant", "tool_calls": calls }]);
    let mut model = Model::new(&lfm2());
    model.ask(&["."], with_tools(json!({ "messages": messages }))).unwrap();
    let written = r#"⟦<|tool_call_start|>⟧[light_on(name="a", slow=True), time()]⟦<|tool_call_end|>⟧"#;
    assert!(model.context_text().contains(written), "{}", model.context_text());
}

#[test]
fn no_format_lets_a_mask_bend_a_value_or_a_name() {
    let harmony = format!("{PROMPT_END} to=functions.light_on<|message|>{{\"level\":150,\"name\":\"a\"}}");
    for (template, said) in [
        (lfm2(), "<|tool_call_start|>[time(), light_on(name='a', level=150)]"),
        (lfm2(), "<|tool_call_start|>[light_on(name='a', domain=['fan'])]"),
        (lfm2(), "<|tool_call_start|>[light_off(name='a')]"),
        (mistral(), r#"[TOOL_CALLS]light_on[ARGS]{"level": 150, "name": "a"}"#),
        (mistral(), "[TOOL_CALLS]timer[ARGS]{}"),
        (gpt_oss(), &harmony),
    ] {
        let outcome = Model::new(&template).ask(&[said], with_tools(json!({ "tool_choice": "required" })));
        assert_eq!(outcome.map_err(|error| error.kind), Err(ErrorKind::OutOfRange), "{said}");
    }
}

#[test]
fn mistrals_reasoning_is_no_part_of_its_answer() {
    let made = Model::new(&mistral()).ask(&["[THINK]Hm.[/THINK][1]"], json!({ "think": true })).unwrap();
    assert_eq!((made.text.as_str(), made.thinking.as_deref()), ("[1]", Some("Hm.")));
}
