//! Inputs that each target takes, for the fuzzers to start from.

use std::fs;
use std::path::Path;

use promptd_convert::{Import, Quant};
use promptd_fixtures::axera::Tiny;
use promptd_fixtures::checkpoint::Checkpoint;
use promptd_fixtures::images::{base64, in_each_format, jpeg, pattern, png, with_segment};
use promptd_fixtures::scripted::Scripted;
use promptd_fixtures::seeded::{Seeded, VisionModel};
use promptd_fixtures::voice::TinyVoice;
use promptd_fixtures::{packed, speech};
use serde_json::json;

use super::bundle::MARK;

/// More than any header here.
const KEPT_BYTES: usize = 20_000;

const TEXT: &str = "The LÍGHTS, 龜\u{200b}s";

type Seeds = Vec<Vec<u8>>;

/// With `FUZZ_CORPUS` set, this also writes the seeds there.
#[test]
fn every_target_takes_its_seeds_and_refuses_nothing_at_all() {
    let check = |name: &str, target: fn(&[u8]) -> bool, seeds: Seeds| {
        assert!(!target(b""), "{name}");
        for (index, seed) in seeds.iter().enumerate() {
            assert!(target(seed), "{name} {index}");
            if let Some(corpus) = std::env::var_os("FUZZ_CORPUS") {
                write(Path::new(&corpus), &format!("{name}/seed-{index}"), seed);
            }
        }
    };
    check("request", super::request, requests());
    check("wyoming", super::wyoming, wyoming_streams());
    check("reply", super::reply, replies());
    check("stream", super::stream, streams());
    check("audio", super::audio, recordings());
    check("voice", super::voice, voices());
    check("home", super::home, homes());
    check("model", super::model, models());
    check("folder", super::folder, folders());
}

#[test]
fn no_damaged_stream_panics_or_gets_a_wrong_answer_through() {
    const SIGNS: &[u8] = b"019.-e{}[],: \n<>aEND";
    let mut random = fastrand::Rng::with_seed(1);
    let seeds = streams();
    let mut is_answered = |_: &usize| {
        let mut data = seeds[random.usize(..seeds.len())].clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..data.len());
            let end = (at + random.usize(..3)).min(data.len());
            data.splice(at..end, random.choice(SIGNS).filter(|_| random.bool()).copied());
        }
        super::stream(&data)
    };
    assert!((100..2900).contains(&(0..3000).filter(&mut is_answered).count()));
}

fn requests() -> Seeds {
    let image = png(pattern(4, 3, 0));
    let call = json!([{ "id": "c", "type": "function", "function": { "name": "f", "arguments": "{\"a\": 1}" } }]);
    let parameters = json!({ "type": "object", "anyOf": [{ "required": ["a"] }, { "required": ["b"] }],
        "$defs": { "n": { "type": ["integer", "null"], "minimum": 1, "maximum": 9 } },
        "properties": { "a": { "$ref": "#/$defs/n" }, "b": { "type": "array", "maxItems": 2, "items": { "enum": ["x", 1] } },
            "c": { "type": "string", "pattern": "^[a-c]+$", "minLength": 1 }, "d": { "const": true } } });
    let requests = [
        json!({ "id": 7, "prompt": "Hi", "system": "Be brief.", "stop": ["a"], "top_k": 3, "top_p": 0.5, "min_p": 0.1,
            "think": true, "session": "s", "priority": -1, "timeout_ms": 9, "reply_to": "promptd/a" }),
        json!({ "prompt": "Hi", "schema": { "enum": [1, "a"] }, "images": [base64(&image)] }),
        json!({ "tools": [{ "type": "function", "function": { "name": "f", "parameters": parameters } }],
            "tool_choice": "auto", "max_tokens": 1, "messages": [{ "role": "user", "content": "Hi" },
            { "role": "assistant", "tool_calls": call }, { "role": "tool", "tool_call_id": "c", "content": "2" }] }),
        json!({ "prompt": "Hi", "format": { "type": "boolean" }, "options": { "num_predict": 9, "seed": -1 } }),
        json!({ "response_format": { "type": "json_schema", "json_schema": { "schema": { "const": "a" } } },
            "messages": [{ "role": "user", "content": [{ "type": "text", "text": "Hi" },
            { "type": "image_url", "image_url": { "url": format!("data:image/png;base64,{}", base64(&image)) } }] }] }),
        json!({ "prompt": "Hi", "id": 7, "topic": "promptd/a", "correlation": "AQ==", "deadline_unix_ms": 9 }),
        json!({ "input": ["Hi", ""], "truncate": false, "dimensions": 2 }),
        json!({ "query": "Hi", "documents": ["a", { "text": "b" }] }),
    ];
    let turned =
        with_segment(&jpeg(pattern(8, 8, 0)), 0xe1, b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0");
    let link = "https://huggingface.co/Org/Model/blob/refs%2Fpr%2F1/m.gguf?download=true";
    let part = |name: &str| format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n").into_bytes();
    let wav = promptd_audio::to_wav(&speech::babble(0.01), 16_000);
    let form = [part("language"), b"en\r\n".into(), part("file"), wav, b"\r\n--b--\r\n".into()].concat();
    let bare = [base64(&image).into(), turned, form, "\u{feff}Org/Model:Q4_0\r\n".into(), link.into()];
    let bare = bare.into_iter().chain(in_each_format(&pattern(4, 3, 0)).map(|(_, file)| file));
    requests.iter().map(|request| request.to_string().into_bytes()).chain(bare).collect()
}

fn streams() -> Seeds {
    let arguments = r#"{"name": "a \"ü\"", "level": 7.0, "areas": ["Hall"], "extra": [1.5e3, {"a": null}]}"#;
    let (start, rest) = arguments.split_at(30);
    let text = |text: &str| {
        let logprobs = json!({ "content": [{ "token": text, "logprob": -0.5, "top_logprobs": [] }] });
        json!({ "delta": { "content": text }, "logprobs": logprobs })
    };
    let call = |function| json!({ "delta": { "tool_calls": [{ "index": 0, "id": "a", "function": function }] } });
    let written = format!("On it. <tool_call>{{\"name\": \"light\", \"arguments\": {arguments}}}</tool_call>");
    let seeds = [
        (0, vec![json!({ "delta": { "reasoning": "Hm." } }), text(&written[..12]), text(&written[12..])]),
        (9, vec![call(json!({ "name": "light", "arguments": start })), call(json!({ "arguments": rest }))]),
        (18, vec![text("<think>Hm.</think>"), text(start), text(rest)]),
        (251, vec![text("Yes, é"), text(" E"), text("ND")]),
    ];
    let stream = |(choice, choices): (u8, Vec<_>)| {
        let choices = choices.into_iter().chain([json!({ "finish_reason": "stop" })]);
        let events =
            String::from_iter(choices.map(|choice| format!("data: {}\r\n\r\n", json!({ "choices": [choice] }))));
        [&[choice], events.as_bytes(), b": ping\n\ndata: [DONE]\n\n"].concat()
    };
    let whole = json!({ "choices": [{ "message": { "content": "Yes." }, "finish_reason": "length" }], "usage": { "prompt_tokens": 3 } });
    seeds.into_iter().map(stream).chain([[&[7], whole.to_string().as_bytes()].concat()]).collect()
}

fn wyoming_streams() -> Seeds {
    let format = r#"{"rate": 16000, "width": 2, "channels": 1}"#;
    let hearing = [
        r#"{"type": "transcribe", "data": {"name": "a", "language": "en", "transcript_names": ["Hall"]}}"#,
        &format!("{{\"type\": \"audio-start\", \"data\": {format}}}"),
        &format!(
            "{{\"type\": \"audio-chunk\", \"data_length\": {}, \"payload_length\": 4}}\n{format}abc",
            format.len()
        ),
        r#"{"type": "audio-stop"}"#,
    ];
    let speaking = [
        r#"{"type": "describe", "version": "1.11.0"}"#,
        r#"{"type": "synthesize-start", "data": {"voice": {"name": "a", "speaker": "b", "language": null}}}"#,
        r#"{"type": "synthesize-chunk", "data": {"text": "Hi."}}"#,
        r#"{"type": "synthesize-stop"}"#,
    ];
    [hearing, speaking].map(|lines| (lines.join("\n") + "\n").into_bytes()).into()
}

fn replies() -> Seeds {
    let arguments = r#"{"name": "a \"ü\"", "level": 7, "areas": ["hall"], "extra": [1.5e3, {"a": null}]}"#;
    let tagged = format!("On it.\n<tool_call>\n{{\"name\": \"light\", \"arguments\": {arguments}}}\n</tool_call>");
    let xml = "<tool_call>\n<function=light>\n<parameter=name>\na\n</parameter>\n<parameter=extra>\n[1]\n</parameter>\n\
               </function>\n</tool_call>";
    let quoted = "<|tool_call>call:light{name:<|\"|>a<|\"|>,level:7,extra:[1,{a:true}]}<tool_call|>";
    let python = "<|tool_call_start|>[light(name='it\\'s', level=7, extra=[True, {'a': None}]), time()]";
    let harmony = "<|start|>assistant<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary \
                   to=functions.light json<|message|>";
    // The template, the kind of request, and the reply.
    let seeds = [
        (0, 0, tagged.clone()),
        (1, 1, xml.into()),
        (2, 0, format!(r#"{{"name": "light", "parameters": {arguments}}}; {{"name": "time", "parameters": {{}}}}"#)),
        (3, 0, quoted.into()),
        (4, 4, format!("<think>Hm.</think>{tagged}")),
        (0, 2, arguments.into()),
        (5, 7, "<think>Hm.</think>\n\nKüche 🫠 END".into()),
        (6, 1, format!("[TOOL_CALLS]light[ARGS]{arguments}[TOOL_CALLS]time[ARGS]{{}}")),
        (7, 1, python.into()),
        (8, 5, format!("{harmony}{arguments}<|call|>")),
    ];
    let choice = |template: &u8, kind: &u8| template + kind * super::TEMPLATES.len() as u8;
    seeds.iter().map(|(template, kind, said)| [&[choice(template, kind)], said.as_bytes()].concat()).collect()
}

fn recordings() -> Seeds {
    let samples = speech::babble(0.02);
    let piped = [promptd_audio::wav_stream_header(8000), promptd_audio::to_pcm(&samples)].concat();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/audio/src/tests");
    let compressed = ["tone.flac", "tone.mp3"].map(|name| fs::read(folder.join(name)).unwrap());
    [[promptd_audio::to_wav(&samples, 16_000), piped], compressed].concat()
}

fn voices() -> Seeds {
    let config = TinyVoice::default().with("speaker_id_map", json!({ "zoe": 0 })).config;
    let text =
        "# Dr. Who?\n1. It is **21.5°**, «née» [here](http://a.test) 🫠… `x`; and on, and on, and on it goes.\n你好。";
    vec![format!("{config}\0{text}").into_bytes()]
}

fn homes() -> Seeds {
    let devices = "- names: Desk Lamp, 'it''s'\n  domain: light\n  areas: Küche\n- names: Fan\n  domain: fan\n\
                   You are in area Küche (floor 1) and all generic commands target it.";
    let result = r#"{"response_type": "action_done", "data": {"success": [{"name": "Desk Lamp", "type": "entity"}], "failed": []}}"#;
    let sentences = ["Set the desk lamp to fifty percent", "Stelle das Licht in der Küche auf 50 Prozent"];
    let call = r#"{"name": "light_set", "arguments": {"name": "Desk Lamp", "brightness": 50}}"#;
    sentences.map(|sentence| [devices, sentence, call, result].join("\0").into_bytes()).into()
}

fn models() -> Seeds {
    let text = Seeded::all().into_iter().map(|(_, model)| {
        bundle(|folder| {
            model.builder.write(folder.join("model.gguf"));
            write(folder, "damage", [0; 64]);
        })
    });
    let vision = VisionModel::all().map(|(_, model)| {
        bundle(|folder| {
            model.write(folder, "model");
            write(folder, "picture", png(pattern(4, 3, 0)));
        })
    });
    let embedders = Seeded::embedders().into_iter().filter(|(name, _)| !name.ends_with("bert")).map(|(_, model)| {
        bundle(|folder| {
            model.builder.write(folder.join("model.gguf"));
            write(folder, "text", TEXT);
        })
    });
    let checkpoints = speech::seeded().map(|(_, checkpoint)| checkpoint).into_iter();
    let imported = checkpoints.chain([false, true].map(Checkpoint::bert)).map(|checkpoint| {
        bundle(|folder| {
            let source = tempfile::tempdir().unwrap();
            checkpoint.write(source.path());
            let import = Import::plan(source.path(), "tiny", Quant::Q8_0).unwrap();
            import.write(&folder.join("model.gguf"), &mut ()).unwrap();
            write(folder, "text", TEXT);
        })
    });
    text.chain(vision).chain(embedders).chain(imported).collect()
}

fn folders() -> Seeds {
    let checkpoints = ["llama", "qwen3", "gemma3_text"].map(Checkpoint::new).into_iter().chain([Checkpoint::smolvlm()]);
    let packed = [packed::exl2([5, 3]).0, packed::gptq(4, |input| input % 2, |_| 8).0];
    let checkpoints = checkpoints.chain([false, true].map(Checkpoint::bert));
    let checkpoints = checkpoints.chain(speech::seeded().map(|(_, checkpoint)| checkpoint));
    let mut seeds: Seeds = checkpoints.map(|checkpoint| bundle(|folder| checkpoint.write(folder))).collect();
    // Their tables lie among their weights.
    seeds.extend(packed.map(|checkpoint| bundle_keeping(usize::MAX, |folder| checkpoint.write(folder))));
    seeds.extend([Tiny::SHARED, Tiny::LINEAR, Tiny::EMBEDDER].map(|tiny| bundle(|folder| tiny.write(folder))));
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/0.1.0");
    let copy = |folder: &Path, name: &str| write(folder, name, fs::read(stored.join(name)).unwrap());
    seeds.push(bundle(|folder| {
        ["promptd.toml", "promptd.d/50-local.toml", "board.toml"].iter().for_each(|name| copy(folder, name));
        let files = [
            ("promptd.d/60.toml", "[board]\nsysroot = \"..\""),
            ("proc/cpuinfo", "Serial : 12ab\n"),
            ("proc/meminfo", "MemTotal: 8000000 kB\nMemAvailable: 7000000 kB\nCmaTotal: 2048 kB\nCmaFree: 1024 kB\n"),
            ("proc/self/cgroup", "0::/a\n"),
            ("proc/rknpu/version", "RKNPU driver: v0.9.8\n"),
            ("proc/ax_proc/mem_cmm_info", "total size=4096KB(4MB),used=0KB(0MB + 0KB),remain=4096KB(4MB + 0KB)\n"),
            ("sys/fs/cgroup/a/memory.max", "4000000000\n"),
            ("sys/fs/cgroup/a/cpu.max", "150000 100000\n"),
            ("sys/devices/system/cpu/online", "0-3,6\n"),
            ("sys/devices/system/cpu/cpu0/cpu_capacity", "530\n"),
            ("sys/class/thermal/thermal_zone0/temp", "50000\n"),
            ("sys/class/thermal/thermal_zone0/trip_point_0_type", "critical\n"),
            ("sys/class/thermal/thermal_zone0/trip_point_0_temp", "115000\n"),
        ];
        files.iter().for_each(|(name, content)| write(folder, name, content));
    }));
    seeds.push(bundle(|folder| {
        write(
            folder,
            "models/tiny-q4_0.source.json",
            fs::read(stored.join("state/models/tiny-q4_0.source.json")).unwrap(),
        );
        Scripted::says(["a"]).vocabulary().write(folder.join("models/tiny-q4_0.gguf"));
    }));
    seeds
}

fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
    fs::write(folder.join(name), content).unwrap();
}

fn bundle(fill: impl FnOnce(&Path)) -> Vec<u8> {
    bundle_keeping(KEPT_BYTES, fill)
}

/// Packs the first `kept` bytes of each file that `fill` writes.
fn bundle_keeping(kept: usize, fill: impl FnOnce(&Path)) -> Vec<u8> {
    let root = tempfile::tempdir().unwrap();
    fill(root.path());
    let mut paths = vec![root.path().to_owned()];
    let mut bundle = Vec::new();
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let content = fs::read(&path).unwrap();
        let name = path.strip_prefix(&root).unwrap().display();
        let length = if content.len() > kept { content.len() } else { 0 };
        bundle.extend([MARK, format!("{name} {length}\n").as_bytes(), &content[..content.len().min(kept)]].concat());
    }
    bundle
}
