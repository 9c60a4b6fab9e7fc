//! The key, and the checks that stand in for it.

use std::fs;

use promptd_test_support::daemon::Setup;
use serde_json::json;

use super::{Port, greeter, hello, serve};

#[test]
fn a_key_guards_every_route_but_health() {
    let port = Port::reserve();
    let setup = port.add_to(Setup::default().model("chat", &greeter())).toml("api_key_file = \"key\"");
    fs::write(setup.path("key"), "\u{feff}sesame \r\n").unwrap();
    let daemon = setup.start();
    for path in ["/api/tags", "/v1/models", "/metrics", "/"] {
        let refusal = port.get(path);
        assert!(refusal.status == 401 && refusal.headers["www-authenticate"] == "Bearer", "{path}");
        assert_eq!(port.call("GET", path, &[("authorization", "Bearer barley")], "").status, 401);
        let headers = [("authorization", "Bearer sesame"), ("host", "board.test")];
        assert_eq!(port.call("GET", path, &headers, "").status, 200);
    }
    assert_eq!(port.post("/v1/chat/completions", hello(json!({}))).json(401)["error"]["code"], "invalid_api_key");
    assert_eq!(port.get("/health").status, 200);
    assert!(!daemon.log().contains("sesame"));
}

#[test]
fn without_a_key_other_host_names_and_web_pages_are_refused() {
    let (port, _daemon, _setup) = serve(&greeter());
    assert_eq!(port.call("GET", "/api/tags", &[("host", "localhost:11434")], "").status, 200);
    assert_eq!(port.call("GET", "/api/tags", &[("host", "board.test")], "").status, 403);
    for method in ["GET", "OPTIONS"] {
        let refusal = port.call(method, "/api/tags", &[("origin", "http://board.test")], "");
        assert!(refusal.status == 403 && !refusal.headers.contains_key("access-control-allow-origin"));
    }
}

#[test]
fn an_address_beyond_loopback_needs_a_key_or_consent() {
    let http = |keys: &str| Setup::default().toml("[http]").toml(keys);
    assert!(http("").succeed(&["check"]).contains("http   127.0.0.1:11434"));
    for keys in [
        "listen = ' LocalHost:8080 '",
        "listen = '[::1]:8080'",
        "listen = '0.0.0.0:8080'\nallow_anonymous = true",
        "listen = '[::]:8080'\napi_key_file = 'key'",
    ] {
        assert!(http(keys).succeed(&["check"]).contains(":8080"), "{keys}");
    }
    for (keys, cause) in [
        ("listen = '0.0.0.0:8080'", "needs api_key_file, or allow_anonymous"),
        ("listen = '[::]:8080'\nallow_anonymous = false", "needs api_key_file, or allow_anonymous"),
        ("allowed_origins = ['*']", "so it needs api_key_file"),
        ("allowed_origins = ['localhost:3000']", "a scheme, a host and any port"),
        ("allowed_origins = ['http://localhost/chat']", "a scheme, a host and any port"),
        ("allowed_origins = ['http://*.board.test']", "a scheme, a host and any port"),
        ("listen = '127.0.0.1'", "an IP address and a port"),
        ("api_key_file = 'key'\nallow_anonymous = true", "remove one"),
    ] {
        assert!(http(keys).fail(&["check"]).contains(cause), "{keys}");
    }
}

#[test]
fn a_key_that_cannot_be_used_stops_the_start() {
    let setup = Port::reserve().add_to(Setup::default()).toml("api_key_file = \"key\"");
    assert!(setup.fail(&["serve"]).contains("cannot be read"));
    for (key, cause) in [(" \n", "is empty"), ("one\ntwo\n", "one line"), ("open sesame", "no spaces")] {
        fs::write(setup.path("key"), key).unwrap();
        assert!(setup.fail(&["serve"]).contains(cause), "{key:?}");
    }
}

#[test]
fn an_allowed_page_passes_its_preflight_and_can_read_answers_and_errors() {
    const ALLOW: &str = "access-control-allow-origin";
    for key in ["", "api_key_file = 'key'"] {
        let port = Port::reserve();
        let setup = port.add_to(Setup::default().model("chat", &greeter())).toml(key);
        let setup = setup.toml("allowed_origins = ['HTTP://localhost:3000/', 'https://board.test:443']");
        fs::write(setup.path("key"), "sesame").unwrap();
        let _daemon = setup.start();
        let preflight = |origin| {
            let asked =
                [("access-control-request-method", "POST"), ("access-control-request-headers", "authorization")];
            port.call("OPTIONS", "/api/chat", &[("origin", origin), asked[0], asked[1]], "")
        };
        for origin in ["http://localhost:3000", "https://board.test"] {
            let leave = preflight(origin);
            assert!(leave.status == 200 && leave.headers[ALLOW] == origin, "{key}");
            assert_eq!(leave.headers["access-control-allow-headers"], "authorization");
            for (token, model, status) in [
                ("sesame", "chat", 200),
                ("sesame", "other", 404),
                ("barley", "chat", if key.is_empty() { 200 } else { 401 }),
            ] {
                let headers = [("origin", origin), ("authorization", &format!("Bearer {token}"))];
                let answer = port.call("POST", "/api/chat", &headers, hello(json!({ "model": model })).to_string());
                assert!(answer.status == status && answer.headers[ALLOW] == origin && !answer.body.is_empty(), "{key}");
            }
        }
        assert!(!preflight("http://localhost:3001").headers.contains_key(ALLOW));
        let stranger = port.call("GET", "/api/tags", &[("origin", "http://localhost:3001")], "");
        assert_eq!(stranger.status, if key.is_empty() { 403 } else { 401 });
    }
}
