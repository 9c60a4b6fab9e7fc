//! A recogniser for `scripts/tool` to time and to check, with its model loaded once.
//!
//! `transcribe MODEL THREADS [FOLDER]`, where FOLDER has the double of Rockchip's NPU as `libdouble.so`. Each line of
//! input is JSON with a `file`, and perhaps a `language` and a `prompt`. It is answered with the `text` and the `seconds`
//! that reading and transcribing took, or if it asks for a `trace` with the `tokens` and what was `encoded`.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use promptd_audio::Recording;
use promptd_board::{Board, Settings};
use promptd_gguf::Gguf;
use promptd_kernels::Pool;
use promptd_kernels::simd::Isa;
use promptd_npu::{Host, Program};
use promptd_recognizer::{Hints, Model, Recognizer, SAMPLE_RATE};
use promptd_rknn::{Choices, Device, OffloadMode, Options, Target, Tenant};
use promptd_util::CancelToken;
use serde_json::{Value, json};

fn answer(recognizer: &mut Recognizer, request: &Value) -> Value {
    let (start, cancel) = (Instant::now(), CancelToken::default());
    let recording = Recording::from_file(std::fs::read(request["file"].as_str().unwrap()).unwrap()).unwrap();
    let samples = recording.decode(SAMPLE_RATE, &cancel).unwrap();
    let hints = Hints { language: request["language"].as_str(), prompt: request["prompt"].as_str() };
    if request["trace"] == true {
        let trace = recognizer.trace(&samples, hints, &cancel).unwrap();
        let is_offloaded = trace.usage.npu.is_some() && !trace.usage.fallback;
        return json!({"tokens": trace.tokens, "encoded": trace.encoded, "offloaded": is_offloaded});
    }
    let text = recognizer.transcribe(&samples, hints, &cancel).unwrap().text;
    json!({"text": text, "seconds": start.elapsed().as_secs_f64()})
}

fn main() -> ExitCode {
    if promptd_npu_helper::is_requested() {
        return promptd_npu_helper::main();
    }
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [model, threads, double @ ..] = &arguments[..] else {
        eprintln!("run this through `scripts/tool compare-speech` or `scripts/tool accuracy-speech`");
        return ExitCode::FAILURE;
    };
    let pool = Pool::for_tests(threads.parse().unwrap(), Isa::best());
    let mut recognizer = Model::load(&Gguf::open(Path::new(model)).unwrap()).unwrap().start(pool.clone());
    recognizer.warm(&CancelToken::default()).unwrap();
    if let Some(runtime_dir) = double.first().map(PathBuf::from) {
        let (library, ways) = (runtime_dir.join("libdouble.so"), Choices::new(|_| Some(true)));
        let options =
            Options { library, cores: Some(vec![0, 1, 2]), offload: OffloadMode::Prefill, ways, iommu_domains: 1 };
        let host = Host { program: Program::new(None), runtime_dir };
        let device = Device::new();
        let tenant = Tenant::new("benchmark", Target::new(&options, &host, &Board::probe(&Settings::AUTO).unwrap()));
        recognizer.use_backend(device.backend(&tenant));
        device.start(pool);
        tenant.monitor().settled();
    }
    for line in std::io::stdin().lines() {
        println!("{}", answer(&mut recognizer, &serde_json::from_str(&line.unwrap()).unwrap()));
    }
    ExitCode::SUCCESS
}
