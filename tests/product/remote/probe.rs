//! What the probe tells of a server, and where the key goes.

use std::fs;
use std::sync::{Arc, Mutex};

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::*;
use crate::mqtt::tls::certify;

const KEY: &str = "sk-0123456789";

fn listing(call: &mut Call, card: Value) -> io::Result<()> {
    if call.seen.path == "/v1/models" { call.json(200, json!({ "data": [card] })) } else { call.pass() }
}

#[test]
fn each_way_of_being_unfit_is_named() {
    type Answer = fn(&mut Call) -> io::Result<()>;
    let servers: [(&str, Answer); 7] = [
        ("has no model \"big\"; set remote_model to one that it has: \"small\"", |call| {
            listing(call, json!({ "id": "small" }))
        }),
        ("refuses the key", |call| call.refuse(401, KEY)),
        ("serves only embeddings", |call| match call.seen.path.as_str() {
            "/v1/embeddings" => call.json(200, json!({})),
            "/v1/chat/completions" => call.refuse(404, "Not Found"),
            _ => call.pass(),
        }),
        ("no OpenAI-style API", |call| call.refuse(404, "Not Found")),
        ("broke off", |call| if call.seen.body.is_null() { call.pass() } else { Ok(()) }),
        ("does not speak HTTP", |call| call.raw("SSH-2.0\r\n\r\n")),
        ("500 Internal Server Error: no ***", |call| call.refuse(500, &format!("no {KEY}"))),
    ];
    let ports = [(); 8].map(|()| Port::reserve());
    let _mocks = Vec::from_iter(
        servers.iter().zip(&ports).map(|((_, answer), port)| Mock::start(port.address(), None, *answer)),
    );
    let setup = ports.iter().enumerate().fold(Setup::default(), |setup, (index, port)| {
        let keys = format!("remote_model = {MODEL:?}\napi_key_file = \"key\"");
        setup.toml(&format!("[[model]]\nname = \"m{index}\"\nurl = \"http://{}\"\n{keys}", port.address()))
    });
    fs::write(setup.path("key"), KEY).unwrap();
    let mut served = Served::probed(setup);
    let status = served.setup.status();
    for (index, cause) in servers.iter().map(|(cause, _)| *cause).chain(["is down"]).enumerate() {
        let model = &status["models"][index];
        assert!(model["state"] == "failed" && model["reason"].as_str().unwrap().contains(cause), "{cause}: {model}");
        let reply = served.caller.ask(json!({ "prompt": "Hi", "model": model["name"] }));
        assert!(reply["error"] == "unavailable" && reply["message"].as_str().unwrap().contains(cause), "{reply}");
    }
    assert!(!served.daemon.log().contains(KEY));
}

#[test]
fn a_model_is_found_under_ollamas_tag_or_as_the_only_one_of_llama_cpp() {
    for card in [json!({ "id": "Big:latest" }), json!({ "id": "x.gguf", "owned_by": "llamacpp" })] {
        let (port, id) = (Port::reserve(), card["id"].clone());
        let mock = Mock::start(port.address(), None, move |call| listing(call, card.clone()));
        with_server(Setup::default(), &port).succeed(&["run", MODEL, "Hi"]);
        assert_eq!(mock.asked()[0]["model"], id);
    }
}

#[test]
fn ollama_is_told_not_to_reason_and_a_prompt_that_it_has_cut_is_no_success() {
    let port = Port::reserve();
    let mock = Mock::start(port.address(), None, |call| match call.seen.path.as_str() {
        "/api/ps" => call.json(200, json!({ "models": [{ "name": MODEL, "context_length": 11 }] })),
        _ => call.pass(),
    });
    let mut served = Served::probed(with_server(Setup::default(), &port));
    assert_eq!(served.result_of(json!({ "prompt": "Hi" })), "context_overflow");
    assert_eq!(mock.asked()[0]["reasoning_effort"], "none");
    assert_eq!(served.result_of(json!({ "prompt": "Hi", "stream": true })), "incomplete");
}

#[test]
fn the_fallback_answers_during_the_probe_and_waiting_for_readiness_outlasts_that() {
    let (port, gate) = (Port::reserve(), Arc::new(Mutex::new(())));
    let closed = gate.lock().unwrap();
    let own = gate.clone();
    let _mock = Mock::start(port.address(), None, move |call| {
        drop((call.seen.body.is_object()).then(|| own.lock()));
        call.pass()
    });
    let setup = with_fallback(with_server(Setup::default(), &port));
    let _daemon = setup.spawn();
    wait_for("the fallback", || (setup.status()["ready"] == true).then_some(()));
    let model = &setup.status()["models"][0];
    assert_eq!(json!([model["state"], model["device"], model["fallback_answers"]]), json!(["loading", "cpu", true]));
    assert!(setup.fail(&["status", "--wait-ready", "0.1"]).contains("is still being probed"));
    setup.drop_in(&format!("[[model]]\nname = {MODEL:?}\nparallel = 2"));
    setup.succeed(&["reload"]);
    assert_eq!(setup.succeed(&["ask", "Hi"]).trim(), SPARE.trim());
    drop(closed);
    setup.wait_until_ready();
    assert_eq!(setup.succeed(&["ask", "Hi"]).trim(), "Hello.");
}

#[test]
fn neither_a_redirect_nor_a_proxy_gets_a_prompt_or_the_key() {
    let (port, other) = (Port::reserve(), Port::reserve());
    let elsewhere = Mock::start(other.address(), None, |call| call.pass());
    let url = format!("http://{}", other.address());
    let location = format!("HTTP/1.1 307 X\r\nlocation: {url}/v1/chat/completions\r\n\r\n");
    let mock = Mock::sound(port.address(), move |call| call.raw(&location));
    let setup = with_server(Setup::default(), &port).toml("api_key_file = \"key\"");
    fs::write(setup.path("key"), format!("\u{feff}{KEY} \r\n")).unwrap();
    let proxies = ["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &url));
    let output = setup.command(&["run", MODEL, "Hi"]).envs(proxies).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("redirects"), "{output:?}");
    assert!(mock.seen().iter().all(|seen| seen.authorization == Some(format!("Bearer {KEY}"))));
    assert_eq!((mock.asked().len(), elsewhere.seen().len()), (1, 0));
}

#[test]
fn over_tls_only_a_server_with_a_trusted_certificate_is_asked() {
    let port = Port::reserve();
    let setup = Setup::default().toml(&format!("[[model]]\nname = {MODEL:?}\nurl = \"https://{}\"", port.address()));
    for (name, issuer) in [("ca", None), ("other", None), ("server", Some("ca"))] {
        certify(&setup, name, issuer);
    }
    let chain = vec![CertificateDer::from_pem_file(setup.path("server.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(setup.path("server.key")).unwrap();
    #[expect(deprecated, reason = "the product has no other provider")]
    let builder = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let tls = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    let mock = Mock::start(port.address(), Some(Arc::new(tls)), |call| call.pass());

    let trust = |name: &str| setup.drop_in(&format!("[[model]]\nname = {MODEL:?}\nca_file = \"../{name}.crt\""));
    trust("other");
    assert!(setup.fail(&["run", MODEL, "Hi"]).contains("cannot be reached over TLS"));
    assert!(mock.seen().is_empty());
    trust("ca");
    assert_eq!(setup.succeed(&["run", MODEL, "Hi"]).trim(), "Hello.");
}

#[test]
fn keys_that_contradict_a_url_or_lack_one_are_refused() {
    for (keys, cause) in [
        ("url = \"desk:8080\"", "url must look like"),
        ("url = \"http://desk\"\npath = \"a.gguf\"", "url cannot stand beside path"),
        ("url = \"http://desk\"\ndevice = \"rknpu\"", "device cannot stand beside url"),
        ("url = \"http://desk\"\nca_file = \"ca.crt\"", "must start with https://"),
        ("url = \"http://desk\"\nfallback = \"Big\"", "must have a path"),
        ("path = \"a.gguf\"\nremote_model = \"a\"", "remote_model is for a model on a server"),
    ] {
        let complaint = Setup::default().toml(&format!("[[model]]\nname = \"big\"\n{keys}")).fail(&["check"]);
        assert!(complaint.contains(cause), "{complaint}");
    }
}
