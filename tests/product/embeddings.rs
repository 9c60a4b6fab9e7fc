//! Embedding models and rerankers, through every door.

use std::fs::File;

use base64::prelude::{BASE64_STANDARD, Engine};
use promptd_fixtures::checkpoint::Checkpoint;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::Broker;
use promptd_test_support::bus::Bus;
use promptd_test_support::daemon::Setup;
use promptd_test_support::hub::Hub;
use promptd_test_support::port::Port;
use serde_json::{Value, json};

const TEXTS: [&str; 2] = ["The lights", "a dark room"];

/// The models `ranker`, `vectors` and `chat`, in an order that leaves each default to be found by its kind.
fn librarian() -> Setup {
    Setup::default().bert("ranker", true).bert("vectors", false).model("chat", &Scripted::says(["Hi."]))
}

pub fn floats(vector: &Value) -> Vec<f32> {
    vector.as_array().unwrap().iter().map(|value| value.as_f64().unwrap() as f32).collect()
}

/// As `promptd embed` prints them.
fn expected(setup: &Setup) -> Value {
    let lines = setup.succeed(&[&["embed", "vectors"][..], &TEXTS].concat());
    let vectors: Value = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert!(vectors[0] != vectors[1] && (floats(&vectors[1]).iter().map(|it| it * it).sum::<f32>() - 1.0).abs() < 1e-5);
    vectors
}

fn ask(setup: &Setup, request: Value) -> Value {
    setup.exchange(format!("ask {request}\n").as_bytes())
}

#[tokio::test]
async fn every_transport_gives_the_same_vectors() {
    let (broker, bus) = (Broker::running(), Bus::running());
    let setup = librarian().mqtt(&broker).dbus(&bus);
    let daemon = setup.start();
    daemon.wait_for_log("dbus: connected");
    let expected = expected(&setup);

    let reply = broker.caller().ask(json!({ "input": TEXTS }));
    assert_eq!(
        [&reply["embeddings"], &reply["model"], &reply["prompt_tokens"]],
        [&expected, &json!("vectors"), &json!(16)]
    );
    assert_eq!(ask(&setup, json!({ "input": TEXTS[1] }))["embeddings"], json!([expected[1]]));

    let mut client = bus.client().await;
    client.start("", &[("input", TEXTS.to_vec().into())]).await.unwrap();
    let (_, details) = client.finish().await;
    assert_eq!(serde_json::from_str::<Value>(details["embeddings"].as_str().unwrap()).unwrap(), expected);
}

#[test]
fn the_http_routes_give_them_as_their_clients_expect() {
    let port = Port::reserve();
    let setup = port.add_to(librarian());
    let _daemon = setup.start();
    let expected = expected(&setup);

    let list = port.post("/v1/embeddings", json!({ "model": "vectors", "input": TEXTS, "user": "me" })).json(200);
    assert_eq!(list["data"][1], json!({ "object": "embedding", "index": 1, "embedding": expected[1] }));
    assert_eq!(list["usage"], json!({ "prompt_tokens": 16, "total_tokens": 16 }));
    let packed = port.post("/v1/embeddings", json!({ "input": TEXTS[0], "encoding_format": "base64" })).json(200);
    let bytes = BASE64_STANDARD.decode(packed["data"][0]["embedding"].as_str().unwrap()).unwrap();
    assert_eq!(bytes, Vec::from_iter(floats(&expected[0]).into_iter().flat_map(f32::to_le_bytes)));

    let embed = |body: Value| port.post("/api/embed", body).json(200)["embeddings"].clone();
    assert_eq!(embed(json!({ "model": "vectors:latest", "input": TEXTS })), expected);
    assert_eq!(embed(json!({ "model": "vectors", "input": [] })), json!([]));
    for (asked, given) in [(8, 8), (999, 64)] {
        assert_eq!(floats(&embed(json!({ "input": "a", "dimensions": asked }))[0]).len(), given);
    }
    assert_eq!(
        port.post("/api/embeddings", json!({ "prompt": TEXTS[0] })).json(200),
        json!({ "embedding": expected[0] })
    );
    let shown = port.post("/api/show", json!({ "model": "vectors" })).json(200);
    assert_eq!(
        [&shown["capabilities"], &shown["model_info"]["bert.context_length"]],
        [&json!(["embedding"]), &json!(300)]
    );
    let tags = port.get("/api/tags").json(200);
    assert_eq!(
        Vec::from_iter(tags["models"].as_array().unwrap().iter().map(|model| &model["name"])),
        ["chat", "vectors"]
    );

    let long = "light ".repeat(400);
    assert_eq!(port.post("/api/embed", json!({ "input": long })).json(200)["prompt_eval_count"], 300);
    for (path, body, status, cause) in [
        ("/api/embed", json!({ "input": long, "truncate": false }), 400, "has 402 tokens"),
        ("/v1/embeddings", json!({ "input": ["a", long] }), 400, "Input 2 has 402 tokens"),
        ("/v1/embeddings", json!({ "input": [[791, 13001]] }), 400, "token ids"),
        ("/v1/embeddings", json!({ "input": vec!["a"; 2049] }), 413, "more than 2048"),
        ("/v1/embeddings", json!({ "model": "vectors" }), 400, "no field"),
        ("/v1/embeddings", json!({ "input": "a", "model": "chat" }), 400, "use the model vectors"),
        ("/v1/rerank", json!({ "documents": TEXTS }), 400, "query"),
        ("/api/generate", json!({ "prompt": "a", "model": "vectors" }), 400, "is an embedding model, and cannot"),
    ] {
        let refusal = port.post(path, body).json(status).to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn documents_are_scored_in_order_and_ranked_best_first() {
    let port = Port::reserve();
    let setup = port.add_to(librarian());
    let _daemon = setup.start();
    let documents = ["the", "lights on", "a dark room", "x"];
    let scores = ask(&setup, json!({ "query": "light", "documents": documents }))["scores"].clone();
    let mut order = [0, 1, 2, 3];
    order.sort_by(|&a, &b| floats(&scores)[b].total_cmp(&floats(&scores)[a]));

    let body = json!({ "query": "light", "documents": documents, "top_n": 2, "return_documents": true });
    let result =
        |at: usize| json!({ "index": at, "relevance_score": scores[at], "document": { "text": documents[at] } });
    assert_eq!(port.post("/v1/rerank", body).json(200)["results"], json!([result(order[0]), result(order[1])]));

    std::fs::write(setup.path("lines"), format!("\u{feff}{}\r\n \r\n", documents.join("\r"))).unwrap();
    let output = setup.command(&["rerank", "ranker", "light"]).stdin(File::open(setup.path("lines")).unwrap()).output();
    let printed = String::from_utf8(output.unwrap().stdout).unwrap();
    assert_eq!(Vec::from_iter(printed.lines().map(|line| &line[9..])), order.map(|at| documents[at]));
    assert!(setup.fail(&["run", "ranker", "Hi"]).contains("use it with `promptd rerank`"));
}

#[test]
fn a_pull_imports_a_bert_with_its_pooling_and_puts_it_in_service() {
    let mut checkpoint = Checkpoint::bert(false).set("1_Pooling/config.json", "pooling_mode_cls_token", json!(true));
    checkpoint.json.insert("modules.json", json!([{ "type": "sentence_transformers.models.Pooling" }]));
    let hub = Hub::start(checkpoint.files());
    let setup = librarian();
    let _daemon = setup.start();
    let pull = setup.command(&["pull", "--use", "Org/Tiny:f16"]).env("HF_ENDPOINT", &hub.endpoint).output().unwrap();
    assert!(pull.status.success(), "{pull:?}");
    let reply = ask(&setup, json!({ "input": TEXTS }));
    assert!(reply["model"] == "tiny-f16" && reply["embeddings"] != expected(&setup), "{reply}");
    assert_eq!(ask(&setup, json!({ "prompt": "Hi" }))["model"], "chat");
}
