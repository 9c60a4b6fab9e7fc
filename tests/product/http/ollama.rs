//! Ollama's routes.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::libc::{F_SETLEASE, F_SETOWN, F_WRLCK, fcntl};
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::wait_for;
use serde_json::json;

use super::{Port, greeter, hello, joined, serve};

#[test]
fn chat_streams_by_default_and_takes_what_home_assistant_sends() {
    let (port, _daemon, _setup) = serve(&greeter().context(512));
    let extras = json!({ "model": "chat:latest", "tools": [], "keep_alive": -1.0, "options": { "num_ctx": 8192 } });
    let lines = port.post("/api/chat", hello(extras)).lines();
    let (last, chunks) = lines.split_last().unwrap();
    assert_eq!(joined(&lines, "/message/content"), "Good day.");
    assert!(chunks.len() == 3 && chunks.iter().all(|chunk| chunk["done"] == false && chunk["model"] == "chat"));
    assert!(last["done"] == true && last["done_reason"] == "stop" && last["prompt_eval_count"] == 21, "{last}");

    let options = json!({ "num_predict": -1, "seed": -1, "mirostat": 0, "stop": ["."] });
    let whole = port.post("/api/chat", hello(json!({ "stream": false, "keep_alive": "300s", "options": options })));
    assert_eq!(whole.json(200)["message"], json!({ "role": "assistant", "content": "Good day" }));
}

#[test]
fn generate_answers_a_prompt_and_takes_none_as_a_request_to_load() {
    let (port, _daemon, _setup) = serve(&greeter());
    let lines = port.post("/api/generate", json!({ "prompt": "Hi", "system": "", "raw": false, "format": "" })).lines();
    assert_eq!(joined(&lines, "/response"), "Good day.");
    let cut = json!({ "prompt": "Hi", "stream": false, "options": { "num_predict": 2 } });
    let cut = port.post("/api/generate", cut).json(200);
    assert!(cut["response"] == "Good day" && cut["done_reason"] == "length" && cut["eval_count"] == 2, "{cut}");
    for route in ["/api/generate", "/api/chat"] {
        assert_eq!(port.post(route, json!({ "model": "chat" })).json(200)["done_reason"], "load");
    }
}

#[test]
fn a_refusal_has_its_status_and_one_sentence_even_when_a_stream_was_asked_for() {
    let (port, _daemon, _setup) = serve(&greeter().context(128));
    let user = |content: &str, images: &[&str]| {
        hello(json!({ "messages": [{ "role": "user", "content": content, "images": images }] }))
    };
    for (route, body, status, cause) in [
        ("/api/chat", hello(json!({ "model": "other" })), 404, "use one of: chat"),
        ("/api/chat", hello(json!({ "options": { "temperature": "hot" } })), 400, "temperature"),
        ("/api/chat", hello(json!({ "messages": [7] })), 400, "Message 1"),
        ("/api/chat", hello(json!({ "format": "yaml" })), 400, "format"),
        ("/api/chat", user("What is this?", &["aGk="]), 400, "is not a JPEG, PNG,"),
        ("/api/chat", user(&"long ".repeat(100), &[]), 400, "tokens"),
        ("/api/chat", json!({ "prompt": "Hi" }), 400, "messages"),
        ("/api/chat", json!([]), 400, "object"),
        ("/api/generate", json!({ "prompt": "Hi", "suffix": "!" }), 400, "suffix"),
        ("/api/pull", json!({ "model": "qwen3:4b-instruct" }), 404, "promptd pull"),
        ("/api/show", json!({ "name": "other" }), 404, "other"),
        ("/api/embed", json!({ "input": "Hi" }), 400, "no embedding model"),
        ("/api/tags", json!({}), 405, "method"),
        ("/api/create", json!({}), 404, "/api/create"),
    ] {
        let refusal = port.post(route, body).json(status);
        assert!(refusal["error"].as_str().is_some_and(|text| text.contains(cause) && text.ends_with('.')), "{refusal}");
    }
    assert!(port.call("POST", "/api/chat", &[], "{").json(400)["error"].as_str().unwrap().contains("not valid JSON"));
}

#[test]
fn a_loaded_model_is_listed_with_its_size_and_context() {
    let (port, _daemon, setup) = serve(&greeter().context(512));
    let size = setup.path("chat.gguf").metadata().unwrap().len();
    assert_eq!(port.get("/api/tags").json(200)["models"][0]["size"], size);
    assert_eq!(port.get("/api/ps").json(200)["models"][0]["context_length"], 512);
    assert_eq!(port.post("/api/show", json!({ "model": "chat" })).json(200)["parameters"], "num_ctx 512");
    assert_eq!(port.post("/api/pull", json!({ "model": "chat:latest" })).json(200)["status"], "success");
    assert_eq!(port.get("/api/version").json(200)["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(port.get("/health").json(200)["status"], "ok");
}

#[test]
fn models_are_listed_and_shown_while_they_load() {
    let port = Port::reserve();
    let setup = port.add_to(Setup::default().model("chat", &greeter()));
    let lease = lease(&setup.path("chat.gguf"));
    let (daemon, start) = (setup.spawn(), Instant::now());
    daemon.wait_for_log("http: connected");

    assert_eq!(port.get("/api/tags").json(200)["models"][0]["model"], "chat");
    assert_eq!(port.post("/api/show", json!({ "model": "chat" })).json(200)["model_info"], json!({}));
    assert_eq!(port.get("/v1/models").json(200)["data"][0]["id"], "chat");
    assert_eq!(port.get("/api/ps").json(200)["models"], json!([]));
    assert_eq!(port.get("/health").json(503)["status"], "loading");
    assert!(start.elapsed() < LEASE_BREAK_TIME, "the daemon waited for the file");
    drop(lease);
    assert_eq!(joined(&port.post("/api/chat", hello(json!({}))).lines(), "/message/content"), "Good day.");
}

/// The kernel's default.
const LEASE_BREAK_TIME: Duration = Duration::from_secs(45);

/// Whoever opens the file waits until the result is dropped, or for [`LEASE_BREAK_TIME`].
#[allow(unsafe_code, reason = "nix does not wrap leases")]
fn lease(path: &Path) -> File {
    let file = File::open(path).unwrap();
    let set = |command, value: i32| {
        // SAFETY: the descriptor is open, and both commands take a plain integer.
        unsafe { fcntl(file.as_raw_fd(), command, value) == 0 }
    };
    // A child of another test holds the descriptor that wrote the file from its fork until its exec.
    wait_for("a lease on the model", || set(F_SETLEASE, F_WRLCK).then_some(()));
    // With no owner, nobody is sent a signal when the file is opened.
    assert!(set(F_SETOWN, 0));
    file
}
