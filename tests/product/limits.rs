//! Inputs at and far past the limits of `docs/reference/limits.md`, given to a process whose memory and CPU time are capped.

mod requests;

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Command;

use promptd_fixtures::axera::Tiny;
use promptd_fixtures::checkpoint::Checkpoint;
use promptd_fixtures::images::{base64, claiming, pattern, png};
use promptd_fixtures::scripted::{CHATML, Scripted};
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::Process;
use serde_json::{Map, Value, json};

const MIB: usize = 1 << 20;

fn capped(setup: &Setup, arguments: &[&str]) -> Command {
    capped_at(384, setup, arguments)
}

/// Past either cap the kernel ends the process, so it cannot give the error that a test expects.
fn capped_at(mib: usize, setup: &Setup, arguments: &[&str]) -> Command {
    let (inner, mut command) = (setup.command(arguments), Command::new("prlimit"));
    command.args([format!("--data={}", mib * MIB), "--cpu=60".into()]).arg(inner.get_program()).args(inner.get_args());
    command
}

/// One CPU, since each thread's stack counts as memory.
fn small(model: &Scripted) -> Setup {
    Setup::default().toml("[board]\ncpus = [0]").model("chat", model)
}

#[track_caller]
fn assert_refused(setup: &Setup, arguments: &[&str], cause: &str) {
    let output = capped(setup, arguments).current_dir(setup.path("")).stdin(File::open("/dev/zero").unwrap()).output();
    let (status, message) = output.map(|it| (it.status, String::from_utf8_lossy(&it.stderr).into_owned())).unwrap();
    assert!(status.code() == Some(1) && message.contains(cause), "{arguments:?}, {cause}: {status}: {message}");
    assert!(message.lines().all(|line| line.len() < 1000), "{arguments:?}: the message quotes too much");
}

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!({}), |inner, _| json!({ "items": inner }))
}

/// Each definition holds the next one twice.
fn doubling(keyword: &str) -> Value {
    let next = |level: usize| json!({ "$ref": format!("#/$defs/{}", level + 1) });
    let definition = |level| json!({ "type": "array", "minItems": 2, keyword: [next(level), next(level)] });
    let mut definitions: Map<_, _> = (0..50).map(|level| (level.to_string(), definition(level))).collect();
    definitions.insert("50".into(), json!({ "maxItems": 2 }));
    json!({ "$defs": definitions, "$ref": "#/$defs/0" })
}

#[test]
fn a_daemon_takes_requests_at_the_limits_refuses_those_past_them_and_serves_on() {
    let setup = small(&Scripted::says(["Yes."]));
    let _daemon = Process::spawn(&mut capped(&setup, &["serve"]), &setup.path("promptd.log"));
    setup.wait_until_ready();
    let outcome = |payload: &str| {
        let reply = setup.exchange(format!("ask {payload}\n").as_bytes());
        (reply["error"].as_str().unwrap_or("").to_owned(), reply["message"].clone())
    };
    let (text, picture) = (|length: usize| "a".repeat(length), png(pattern(4, 4, 0)));
    let turns = |count| Vec::from_iter([["user", "assistant"]; 4000].concat().into_iter().take(count));
    let messages = |count| Value::from_iter(turns(count).iter().map(|role| json!({ "role": role, "content": "Hi" })));
    let tools = |count| Value::from_iter((0..count).map(|number: usize| json!({ "name": format!("t{number}") })));
    let cases = [
        (json!({ "prompt": text(MIB - 100) }), "context_overflow"),
        (json!({ "prompt": text(MIB + 1) }), "too_large"),
        (json!({ "images": [text(17 * MIB)] }), "too_large"),
        (json!({ "images": [base64(&claiming(&picture, 16_000, 16_000))] }), "too_large"),
        (json!({ "images": [base64(&claiming(&picture, 16_385, 1))] }), "too_large"),
        (json!({ "images": vec![base64(&picture); 65] }), "too_large"),
        (json!({ "prompt": null, "messages": messages(4095) }), ""),
        (json!({ "prompt": null, "messages": messages(4097) }), "too_large"),
        (json!({ "id": text(256), "session": text(256), "stop": vec![text(256); 32], "max_tokens": u32::MAX }), ""),
        (json!({ "id": text(257) }), "too_large"),
        (json!({ "model": text(257) }), "too_large"),
        (json!({ "session": text(257) }), "too_large"),
        (json!({ "stop": vec!["a"; 33] }), "too_large"),
        (json!({ "stop": text(257) }), "too_large"),
        (json!({ "max_tokens": 1u64 << 32 }), "bad_request"),
        (json!({ "schema": { "title": text(64 << 10) } }), "too_large"),
        (json!({ "schema": nested(65) }), "too_large"),
        (json!({ "schema": { "type": "string", "minLength": 16_385 } }), "bad_request"),
        (json!({ "schema": { "const": text(3000) } }), "bad_request"),
        (json!({ "schema": { "type": "string", "pattern": "^((a{1000}){1000}){1000}$" } }), "bad_request"),
        (json!({ "schema": doubling("prefixItems"), "max_tokens": 99 }), "incomplete"),
        (json!({ "schema": doubling("allOf"), "max_tokens": 99 }), "incomplete"),
        (json!({ "tools": tools(512) }), "context_overflow"),
        (json!({ "tools": tools(513) }), "too_large"),
        (json!({ "tools": [{ "name": text(129) }] }), "too_large"),
    ];
    for (index, (mut request, expected)) in cases.into_iter().enumerate() {
        request.as_object_mut().unwrap().entry("prompt").or_insert("Hi".into());
        let (error, message) = outcome(&request.to_string());
        assert_eq!(error, expected, "case {index}: {message}");
    }
    assert_eq!(outcome(&format!("{{\"schema\": {}", "[".repeat(MIB / 2))).0, "bad_request");
    assert_eq!(setup.succeed(&["ask", "Hi"]), "Yes.\n");
}

#[test]
fn configurations_past_the_limits_are_refused() {
    let models: String = (0..33).map(|number| format!("[[model]]\nname = \"m{number}\"\npath = \"m\"\n")).collect();
    let cases = [
        (format!("# {}", "a".repeat(256 << 10)), "256 KiB"),
        (format!("helper = {}", "[".repeat(100_000)), "promptd.toml"),
        (format!("helper = {:?}", "a".repeat(4097)), "4096"),
        (models, "32"),
        (format!("[[model]]\npath = \"m\"\nname = {:?}", "a".repeat(129)), "128"),
        ("[[model]]\npath = \"m\"\nname = \"m\"\ncontext = 16777217".into(), "16777216"),
        ("[[model]]\npath = \"m\"\nname = \"m\"\nmax_queue = 4097".into(), "4096"),
        (format!("[mqtt]\nnode = {:?}", "a".repeat(65)), "64"),
        (format!("[mqtt]\nreply_prefixes = {:?}", ["a/"; 65]), "64"),
        ("[board]\ncpus = [1024]".into(), "1023"),
        ("[board]\nprofile = \"/dev/zero\"".into(), "/dev/zero"),
        ("[mqtt]\nusername = \"u\"\npassword_file = \"/dev/zero\"".into(), "/dev/zero"),
        ("[mqtt]\nurl = \"mqtts://127.0.0.1:1\"\nca_file = \"/dev/zero\"".into(), "/dev/zero"),
        ("[http]\napi_key_file = \"/dev/zero\"".into(), "/dev/zero"),
        ((0..10_000).map(|number| format!("key{number} = 1\n")).collect(), "more"),
    ];
    for (lines, cause) in cases {
        assert_refused(&Setup::default().toml(&lines), &["serve"], cause);
    }
    let setup = Setup::default();
    setup.drop_in("");
    (0..64).for_each(|number| fs::write(setup.path(&format!("promptd.d/{number}.toml")), "").unwrap());
    assert_refused(&setup, &["check"], "64");
}

#[test]
fn models_and_templates_past_the_limits_are_refused() {
    let model = Scripted::says(["Yes."]);
    let setup = small(&model);
    let run = |cause| assert_refused(&setup, &["run", "chat", "Hi"], cause);
    // The counts of tensors and of keys, and the length of the first key.
    for (offset, cause) in [(8, "tensors"), (16, "keys"), (24, "chat.gguf")] {
        let mut bytes = model.builder().to_bytes();
        bytes[offset..offset + 8].copy_from_slice(&(1u64 << 60).to_le_bytes());
        fs::write(setup.path("chat.gguf"), bytes).unwrap();
        run(cause);
    }
    for key in ["block_count", "embedding_length", "feed_forward_length", "attention.head_count", "context_length"] {
        model.builder().set(&format!("llama.{key}"), u32::MAX).write(setup.path("chat.gguf"));
        run(key);
    }
    Scripted::says(["a".repeat(2049)]).write(setup.path("chat.gguf"));
    run("2048");
    let templates = [
        "a".repeat(256 << 10),
        "{% for a in range(9999) %}{% for b in range(9999) %}{% for c in range(9999) %}{% endfor %}{% endfor %}{% endfor %}".into(),
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}".into(),
        "{% set s = namespace(a='a') %}{% for i in range(64) %}{% set s.a = s.a ~ s.a %}{% endfor %}".into(),
        "{% set s = namespace(a=[]) %}{% for i in range(999) %}{% set s.a = [s.a] %}{% endfor %}{{ s.a }}".into(),
        "{{ 'a' * 99999999999 }}".into(),
        "{{ 'a' | indent(99999999999, true) }}".into(),
        format!("{{{{ {}1 }}}}", "(".repeat(100_000)),
        "{% if a %}".repeat(20_000),
    ];
    for template in templates {
        model.clone().template(&(template + CHATML)).write(setup.path("chat.gguf"));
        run("template");
    }
    // Each kind of chain works up to the limit, and is refused past it.
    let chains = [
        ("{% set b = a is none", " or 1", " %}"),
        ("{% set b = a | length", " + 1", " %}"),
        ("{% set b = ", "not ", "1 %}"),
        ("{% set b = ", "- ", "1 %}"),
        ("{% set b = 1", " if 1", " %}"),
        ("{% if a %}", "{% elif a %}", "{% endif %}"),
    ];
    for (start, link, end) in chains {
        let write = |links| {
            model.clone().template(&[start, &link.repeat(links), end, CHATML].concat()).write(setup.path("chat.gguf"));
        };
        write(500);
        assert_eq!(setup.succeed(&["run", "chat", "Hi"]).trim(), "Yes.", "{link}");
        write(20_000);
        run("more than 512");
    }
}

#[test]
fn endless_files_are_refused() {
    let setup = small(&Scripted::says(["Yes."]));
    assert_refused(&setup, &["run", "/dev/zero", "Hi"], "/dev/zero");
    assert_refused(&setup, &["run", "chat"], "1048576 bytes");
    assert_refused(&setup, &["run", "chat", "Hi", "--image", "/dev/zero"], "/dev/zero");
    assert_refused(&setup, &["tokenize", "chat"], "16 MiB");
    ["--text", "--ids"]
        .into_iter()
        .for_each(|flag| assert_refused(&setup, &["eval", "chat", flag, "/dev/zero"], "16 MiB"));

    let replace = |name: &str| {
        fs::remove_file(setup.path(name)).unwrap();
        File::create(setup.path("hole")).unwrap().set_len(1 << 36).unwrap();
        fs::rename(setup.path("hole"), setup.path(name)).unwrap();
    };
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"] {
        fs::create_dir_all(setup.path("source")).unwrap();
        Checkpoint::new("llama").write(&setup.path("source"));
        replace(&format!("source/{name}"));
        assert_refused(&setup, &["import", "source", "-o", "imported.gguf"], name);
    }
    Tiny::TALKER.write(&setup.path("folder"));
    replace("folder/config.json");
    assert_refused(&setup, &["run", "folder", "Hi"], "67108864 bytes");

    fs::create_dir_all(setup.path("state/models")).unwrap();
    symlink(setup.path("chat.gguf"), setup.path("state/models/a.gguf")).unwrap();
    symlink("/dev/zero", setup.path("state/models/a.source.json")).unwrap();
    assert!(capped(&setup, &["list"]).output().unwrap().status.success());
}
