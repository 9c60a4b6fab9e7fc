//! One prefill of a model with the shapes of Qwen2.5-1.5B, for `scripts/tool prefill-rknpu` to time or to count.
//!
//! `prefill FOLDER LAYERS TOKENS THREADS plain|faster|auto [HELPER]`, where FOLDER has `libdouble.so`. The weights are zeros,
//! which cost promptd as much as any and the timed double nothing.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use promptd_board::Board;
use promptd_fixtures::gguf::GgufBuilder;
use promptd_gguf::Gguf;
use promptd_kernels::simd::Isa;
use promptd_kernels::{MAX_BATCH, Pool};
use promptd_model::native::{KvType, Model};
use promptd_model::{Batch, LogitsRequest, SingleSequence};
use promptd_npu::{Host, Program};
use promptd_rknn::{Choices, Device, OffloadMode, Options, Target, Tenant};
use promptd_util::CancelToken;

const WIDTH: usize = 1536;
const KV_WIDTH: usize = 256;
const HIDDEN: usize = 8960;
/// A prefill needs the output head only for its last token.
const VOCABULARY: usize = 32;

fn write_model(path: &Path, layers: usize) {
    let mut model = GgufBuilder::new()
        .set("general.architecture", "qwen2")
        .set("qwen2.context_length", 32_768u32)
        .set("qwen2.block_count", layers as u32)
        .set("qwen2.embedding_length", WIDTH as u32)
        .set("qwen2.feed_forward_length", HIDDEN as u32)
        .set("qwen2.attention.head_count", 12u32)
        .set("qwen2.attention.head_count_kv", 2u32)
        .set("qwen2.attention.layer_norm_rms_epsilon", 1e-6f32)
        .set("qwen2.rope.freq_base", 1e6f32)
        .zeros("token_embd.weight", &[WIDTH, VOCABULARY])
        .floats("output_norm.weight", &[WIDTH], &[1.0; WIDTH]);
    for layer in 0..layers {
        let name = |part: &str| format!("blk.{layer}.{part}");
        for (part, rows) in [("attn_q", WIDTH), ("attn_k", KV_WIDTH), ("attn_v", KV_WIDTH)] {
            model = model.zeros(&name(&format!("{part}.weight")), &[WIDTH, rows]);
            model = model.floats(&name(&format!("{part}.bias")), &[rows], &vec![0.0; rows]);
        }
        model = model
            .floats(&name("attn_norm.weight"), &[WIDTH], &[1.0; WIDTH])
            .zeros(&name("attn_output.weight"), &[WIDTH, WIDTH])
            .floats(&name("ffn_norm.weight"), &[WIDTH], &[1.0; WIDTH])
            .zeros(&name("ffn_gate.weight"), &[WIDTH, HIDDEN])
            .zeros(&name("ffn_up.weight"), &[WIDTH, HIDDEN])
            .zeros(&name("ffn_down.weight"), &[HIDDEN, WIDTH]);
    }
    model.write(path);
}

fn main() -> ExitCode {
    if promptd_npu_helper::is_requested() {
        return promptd_npu_helper::main();
    }
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [folder, layers, tokens, threads, ways, helper @ ..] = &arguments[..] else {
        eprintln!("run this through `scripts/tool prefill-rknpu`");
        return ExitCode::FAILURE;
    };
    let [layers, tokens, threads] = [layers, tokens, threads].map(|number| number.parse::<usize>().unwrap());
    let folder = PathBuf::from(folder);
    let path = folder.join("model.gguf");
    write_model(&path, layers);

    let options = Options {
        library: folder.join("libdouble.so"),
        cores: Some(vec![0, 1, 2]),
        offload: OffloadMode::Prefill,
        ways: Choices::new(|_| (ways != "auto").then_some(ways == "faster")),
        ..Options::default()
    };
    let host = Host { program: Program::new(helper.first().map(Path::new)), runtime_dir: folder };
    let board = Board::probe(&promptd_board::Settings::AUTO).unwrap();
    let (device, tenant) = (Device::new(), Tenant::new("benchmark", Target::new(&options, &host, &board)));
    let pool = Pool::for_tests(threads, Isa::best());
    let model = Model::load(&Gguf::open(&path).unwrap()).unwrap();
    let mut sequence = SingleSequence::new(Box::new(model.start(tokens, KvType::F16, pool.clone())));
    sequence.decoder.use_backend(device.backend(&tenant));
    device.start(pool);
    let condition = tenant.monitor().settled();
    assert!(condition.device.is_some() && !condition.degraded, "{}", condition.reason);

    // With logits for all, the last layer does as much as any other. A mark is one write, at which the block counter reports.
    let mark = || {
        let text =
            format!("mark\n{} {}\n", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros(), device.copied_bytes());
        std::io::stderr().write_all(text.as_bytes()).unwrap();
    };
    mark();
    for _ in 0..tokens / MAX_BATCH {
        sequence.forward(Batch::Tokens(&[0; MAX_BATCH]), LogitsRequest::All, &CancelToken::default()).unwrap();
        mark();
    }
    assert!(!sequence.state.usage.fallback);
    ExitCode::SUCCESS
}
