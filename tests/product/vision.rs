//! Images through the command line, MQTT and D-Bus. HTTP has them in its own tests.

use std::fs;

use promptd_fixtures::images::{base64, claiming, in_each_format, jpeg, pattern, png};
use promptd_fixtures::scripted::Scripted;
use promptd_fixtures::seeded::VisionModel;
use promptd_test_support::broker::{Broker, CANCEL, REPLY, REQUEST, TEXT};
use promptd_test_support::bus::Bus;
use promptd_test_support::daemon::Setup;
use serde_json::{Value, json};

/// Random weights answer nonsense, but other nonsense for another image or question.
fn eye() -> Setup {
    Setup::default().vision("eye", &VisionModel::qwen3vl()).toml("temperature = 0\nmax_tokens = 8")
}

fn frame(shade: u8) -> Vec<u8> {
    jpeg(pattern(96, 64, shade))
}

fn run(setup: &Setup, prompt: &str, pictures: &[Vec<u8>]) -> String {
    let paths =
        Vec::from_iter((0..pictures.len()).map(|index| setup.path(&format!("{index}.jpg")).display().to_string()));
    paths.iter().zip(pictures).for_each(|(path, picture)| fs::write(path, picture).unwrap());
    let options = paths.iter().flat_map(|path| ["--image", path]);
    let mut text = setup.succeed(&Vec::from_iter(["run", "eye", prompt].into_iter().chain(options)));
    text.pop();
    text
}

#[tokio::test]
async fn each_transport_gives_the_answer_that_run_does() {
    let (broker, bus) = (Broker::running(), Bus::running());
    let setup = eye().toml("image_prompt = \"Who is there?\"").mqtt(&broker).dbus(&bus);
    let (one, two) = (run(&setup, "Who is there?", &[frame(0)]), run(&setup, "Alike?", &[frame(0), frame(99)]));
    assert_ne!(two, run(&setup, "Alike?", &[frame(99), frame(0)]));
    let (daemon, mut caller) = (setup.start(), broker.caller());

    caller.publish(REQUEST, frame(0));
    assert_eq!(caller.json(REPLY)["text"], one);
    assert_eq!(caller.text(TEXT), one);
    // More than a request may have of text.
    let images = [base64(&frame(0)), base64(&[frame(99), vec![0; 1 << 20]].concat())];
    assert_eq!(caller.ask(json!({ "prompt": "Alike?", "images": images }))["text"], two);

    daemon.wait_for_log("dbus: connected");
    assert_eq!(bus.client().await.ask("Alike?", &[("images", images.to_vec().into())]).await.unwrap()["text"], two);
    for image in [frame(0).into(), base64(&frame(0)).into()] {
        assert_eq!(bus.client().await.ask("", &[("images", image)]).await.unwrap()["text"], one);
    }
    let path = setup.path("1.jpg").display().to_string();
    assert_eq!(setup.succeed(&["ask", "Who is there?", "--image", &path]), one + "\n");

    let first = caller.ask(json!({ "prompt": "Who?", "images": [images[0]], "session": "door" }));
    let second = caller.ask(json!({ "prompt": "Sure?", "session": "door" }));
    assert!(second["cached_tokens"].as_u64() >= first["prompt_tokens"].as_u64(), "{first} {second}");
}

#[test]
fn bad_pictures_and_models_that_cannot_see_get_errors() {
    let broker = Broker::running();
    let setup = eye().vision("shut", &VisionModel::gemma3()).toml("projector = false");
    let setup = setup.model("chat", &Scripted::says(["Hi"])).mqtt(&broker);
    let (_daemon, mut caller) = (setup.start(), broker.caller());
    for (model, picture, error, cause) in [
        ("eye", frame(0)[..700].to_vec(), "bad_request", "is truncated or damaged"),
        ("eye", [&frame(0)[..700], b"\xff\xd9"].concat(), "bad_request", "is truncated or damaged"),
        ("eye", frame(0)[..300].to_vec(), "bad_request", "Picture 1 is truncated."),
        ("eye", b"<svg/>".to_vec(), "bad_request", "Picture 1 is not a JPEG, PNG, WebP,"),
        ("eye", claiming(&png(pattern(2, 2, 0)), 30_000, 30_000), "too_large", "30000 by 30000 pixels"),
        ("chat", frame(0), "unsupported", "takes no pictures"),
        ("shut", frame(0), "unsupported", "takes no pictures"),
    ] {
        let reply = caller.ask(json!({ "model": model, "prompt": "Who?", "images": [base64(&picture)] }));
        assert!(reply["error"] == error && reply["message"].as_str().unwrap().contains(cause), "{reply}");
    }
    assert!(setup.fail(&["run", "eye", "Who?", "--image", "/dev/null"]).contains("/dev/null is not a JPEG"));
}

#[test]
fn frames_as_cameras_send_them_go_to_the_model_that_can_see() {
    let broker = Broker::running();
    let setup = Setup::default().model("chat", &Scripted::says(["Hi"]));
    let setup = setup.vision("shut", &VisionModel::gemma3()).toml("projector = false");
    let setup = setup.vision("eye", &VisionModel::qwen3vl()).toml("temperature = 0\nmax_tokens = 8").mqtt(&broker);
    let (_daemon, mut caller) = (setup.start(), broker.caller());
    let mut answer = |payload: &[u8]| {
        caller.publish(REQUEST, payload.to_vec());
        let reply = caller.json(REPLY);
        assert_eq!(reply["model"], "eye", "{reply}");
        reply["text"].clone()
    };
    let [(_, jpeg), (_, png), (_, webp), ..] = in_each_format(&pattern(96, 64, 0));
    assert_eq!(answer(&webp), answer(&png));
    let url = format!("data:image/jpeg;base64,{}", base64(&jpeg));
    for payload in [&jpeg[..jpeg.len() - 2], base64(&jpeg).as_bytes(), url.as_bytes()] {
        assert_eq!(answer(payload), answer(&jpeg));
    }

    // The second turn comes before the first is answered, and the third after.
    let turn = json!({ "prompt": "Sure?", "session": "door" });
    caller.request(json!({ "images": [url], "session": "door" }));
    caller.request(turn.clone());
    for reply in [caller.json(REPLY), caller.json(REPLY), caller.ask(turn)] {
        assert!(reply["model"] == "eye" && reply["text"].is_string(), "{reply}");
    }
    assert_eq!(caller.ask(json!({ "prompt": "Hello", "session": "hall" }))["model"], "chat");
}

#[test]
fn a_projector_of_another_model_is_refused_with_both_names() {
    let setup = eye();
    let [_, projector] = VisionModel::gemma3().write(&setup.path(""), "other");
    let message = setup.toml(&format!("projector = {projector:?}")).fail(&["run", "eye", "Hi"]);
    assert!(
        ["/eye.gguf", "/mmproj-other.gguf", "it is for Gemma 3"].iter().all(|it| message.contains(it)),
        "{message}"
    );
}

#[test]
fn image_tokens_caps_a_picture_and_eval_takes_one() {
    let setup = eye().toml("image_tokens = 6");
    let path = |name: &str| setup.path(name).display().to_string();
    fs::write(path("frame"), frame(0)).unwrap();
    let report = setup.succeed(&["bench", "eye", "-p", "0", "-n", "0", "--image", &path("frame"), "--json"]);
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["image_tokens"], 6);

    let eval =
        ["eval", "eye", "--ids", &path("ids"), "--image", &path("frame"), "--batch", "2", "--embeddings", &path("out")];
    fs::write(path("ids"), "1 -1 -1 -1 -1 -1 2").unwrap();
    assert!(setup.fail(&eval).contains("view 1 needs 6 ids of -1 in a row"));
    fs::write(path("ids"), "1 -1 -1 -1 -1 -1 -1 2").unwrap();
    setup.succeed(&eval);
    assert_eq!(fs::read(path("out")).unwrap().len(), 6 * 64 * 4);
}

#[test]
fn a_busy_encoder_heeds_deadlines_and_cancellations_and_few_pictures_wait() {
    let broker = Broker::running();
    let setup = Setup::default().vision("eye", &VisionModel::slow()).toml("image_tokens = 8000").mqtt(&broker);
    let (_daemon, mut caller) = (setup.start(), broker.caller());
    let images = [base64(&frame(0))];
    assert_eq!(caller.ask(json!({ "images": images, "timeout_ms": 300 }))["error"], "timeout");
    assert_eq!(caller.ask(json!({ "prompt": "Hi", "max_tokens": 1 }))["completion_tokens"], 1);

    caller.request(json!({ "id": 1, "images": images }));
    assert_eq!(caller.ask(json!({ "prompt": "Hi", "timeout_ms": 300 }))["error"], "timeout");
    for _ in 0..5 {
        caller.publish(REQUEST, [frame(0), vec![0; 13 << 20]].concat());
    }
    assert_eq!(caller.json(REPLY)["message"], "Too many large pictures are waiting; try again shortly.");
    caller.publish(CANCEL, "1");
    let reply = caller.json(REPLY);
    assert!(reply["finish_reason"] == "cancelled" && reply["prompt_tokens"].as_u64() > Some(7000), "{reply}");
}

#[test]
fn memory_stays_flat_over_200_pictures() {
    let broker = Broker::running();
    let setup = eye().toml("image_tokens = 12").mqtt(&broker);
    let (daemon, mut caller) = (setup.start(), broker.caller());
    let picture = jpeg(pattern(320, 240, 0));
    // What follows the end mark changes the hash, so that such a frame is decoded and encoded again.
    for is_same in [true, false] {
        let mut resident_after = |frames: std::ops::Range<u8>| {
            for number in frames {
                caller.publish(REQUEST, [&picture[..], &[if is_same { 0 } else { number }]].concat());
                assert!(caller.json(REPLY)["text"].is_string());
            }
            daemon.kib("RssAnon") << 10
        };
        let (before, after) = (resident_after(0..50), resident_after(50..250));
        // The embeddings of new frames are kept, at 9 KiB each, with gaps between them in the heap. Keeping the files
        // too would add far more.
        let allowed = if is_same { 0 } else { 200 * 2 * (9 << 10) } + (1 << 20);
        assert!(200 * picture.len() as u64 > 3 * allowed && after < before + allowed, "from {before} to {after} bytes");
    }
}

#[test]
fn a_picture_that_the_memory_budget_cannot_decode_is_too_large_and_a_small_one_is_not() {
    let (broker, setup) = (Broker::running(), eye().toml("image_tokens = 12"));
    fs::create_dir_all(setup.path("sysroot/proc")).unwrap();
    fs::write(setup.path("sysroot/proc/meminfo"), "MemTotal: 737280 kB\nMemAvailable: 737280 kB\n").unwrap();
    let sysroot = format!("[board]\nsysroot = {:?}", setup.path("sysroot"));
    let setup = setup.toml(&sysroot).mqtt(&broker);
    let (_daemon, mut caller) = (setup.start(), broker.caller());

    let mut large = jpeg(pattern(16, 16, 0));
    let frame = large.windows(2).position(|mark| mark == [0xff, 0xc0]).unwrap();
    large[frame + 1] = 0xc2;
    large[frame + 5..frame + 9].copy_from_slice(&[0x10, 0, 0x20, 0]);
    let refusal = caller.ask(json!({ "images": [base64(&large)] }));
    assert!(refusal["error"] == "too_large" && refusal["message"].to_string().contains("289 MiB"), "{refusal}");
    assert!(caller.ask(json!({ "images": [base64(&jpeg(pattern(320, 240, 0)))] }))["text"].is_string());
}
