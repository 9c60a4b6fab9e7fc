//! Images in both APIs.

use promptd_fixtures::images::{base64, pattern, png};
use promptd_fixtures::seeded::VisionModel;

use super::*;

#[test]
fn each_route_shows_the_model_the_same_picture() {
    let port = Port::reserve();
    let setup = Setup::default().model("chat", &Scripted::says(["Hi"])).vision("eye", &VisionModel::smolvlm());
    let setup = port.add_to(setup.toml("temperature = 0\nmax_tokens = 8"));
    let _daemon = setup.start();
    let generate = |model: &str, image: &str| {
        port.post("/api/generate", json!({ "model": model, "prompt": "Who?", "images": [image], "stream": false }))
    };
    // Larger than a request's text may be.
    let image = base64(&[png(pattern(50, 40, 0)), vec![0; 1 << 20]].concat());
    let answer = generate("eye", &image).json(200)["response"].take();
    assert_ne!(generate("eye", &base64(&png(pattern(50, 40, 99)))).json(200)["response"], answer);

    let messages = json!([{ "role": "user", "content": "Who?", "images": [image] }]);
    let reply = port.post("/api/chat", json!({ "messages": messages, "stream": false })).json(200);
    assert_eq!((&reply["message"]["content"], &reply["model"]), (&answer, &json!("eye")));
    let url = json!({ "url": format!("data:image/png;base64,{image}"), "detail": "auto" });
    let content = json!([{ "type": "image_url", "image_url": url }, { "type": "text", "text": "Who?" }]);
    let reply = port.post("/v1/chat/completions", json!({ "messages": [{ "role": "user", "content": content }] }));
    assert_eq!(reply.json(200)["choices"][0]["message"]["content"], answer);

    assert!(generate("chat", &image).json(400)["error"].as_str().unwrap().contains("takes no pictures"));
    let sees = |model: &str| port.post("/api/show", json!({ "model": model })).json(200)["capabilities"][2] == "vision";
    assert_eq!(["eye", "chat"].map(sees), [true, false]);
}
