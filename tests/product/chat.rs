//! A model file's template and tokens, followed through the whole engine.

use promptd_fixtures::scripted::{CHATML, FIRST_PIECE, Scripted};
use promptd_test_support::broker::Broker;
use promptd_test_support::daemon::Setup;
use serde_json::json;

const RUN: [&str; 3] = ["run", "chat", "Is the light on?"];

#[test]
fn the_answer_has_whole_characters_and_no_reasoning() {
    let pieces: [&[u8]; 5] = [b"<th", b"ink>hall or porch?</thi", b"nk>\n\nK\xc3", b"\xbcche \xf0\x9f", b"\xab\xa0"];
    assert_eq!(Setup::default().model("chat", &Scripted::says(pieces)).succeed(&RUN), "Küche 🫠\n");
}

#[test]
fn a_token_that_the_file_names_as_an_end_stops_the_answer() {
    let model = Scripted::says(["Yes.", "END", "No."]);
    let setup = Setup::default().model("chat", &model);
    for key in ["tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"] {
        model.builder().set(key, FIRST_PIECE + 1).write(setup.path("chat.gguf"));
        assert_eq!(setup.succeed(&RUN), "Yes.\n");
    }
}

#[test]
fn a_file_without_a_template_answers_and_says_what_it_used() {
    let model = Scripted::says(["Yes."]);
    let setup = Setup::default().model("chat", &model);
    model.builder().without("tokenizer.chat_template").write(setup.path("chat.gguf"));
    let output = setup.run(&RUN);
    assert_eq!(output.stdout, b"Yes.\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("no chat template, so it gets ChatML"));
}

#[test]
fn a_broken_template_refuses_the_model_by_its_file() {
    let message = Setup::default().model("chat", &Scripted::says(["Yes."]).template("{% for %}")).fail(&RUN);
    assert!(message.contains("chat.gguf: its chat template does not work: syntax error"), "{message}");
}

#[test]
fn a_template_that_overflows_the_stack_costs_only_its_request_or_its_model() {
    let wrap = "{% set ns = namespace(x=0) %}{% for _ in range(600) %}{% for _ in range(100) %}\
                {% set ns.x = [[[[[ns.x]]]]] %}{% endfor %}{% endfor %}{{ ns.x == [ns.x] }}{% set ns.x = 0 %}";
    let sometimes = format!("{{% if messages[-1].content == 'Deep' %}}{wrap}{{% endif %}}{CHATML}");
    let [sometimes, always] = [&sometimes, wrap].map(|template| Scripted::says(["Yes."]).template(template));
    let setup = Setup::default().model("chat", &sometimes).model("always", &always);
    let _daemon = setup.start();
    for _ in 0..2 {
        assert!(setup.fail(&["ask", "Deep"]).contains("ran out of stack or memory"));
        assert_eq!(setup.succeed(&["ask", "Shallow"]), "Yes.\n");
    }
    assert!(setup.fail(&["ask", "--model", "always", "Hi"]).contains("its chat template does not work"));
}

#[test]
fn a_reply_of_forced_tokens_has_no_rate_and_a_forbidden_value_is_an_error() {
    let broker = Broker::running();
    let setup = Setup::default().model("chat", &Scripted::says(["150"])).mqtt(&broker);
    let (_daemon, mut caller) = (setup.start(), broker.caller());
    let forced = caller.ask(json!({ "prompt": "Go", "schema": { "const": { "say": "the same words each time" } } }));
    assert!(forced["tokens_per_second"] == 0.0 && forced["confidence"] == 1.0, "{forced}");
    let refusal = caller.ask(json!({ "prompt": "Go", "schema": { "type": "integer", "maximum": 100 } }));
    assert_eq!(refusal["error"], "out_of_range");
}
