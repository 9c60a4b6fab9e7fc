//! Real decoders, placed as the daemon places them.

use std::fs;
use std::sync::Arc;

use promptd_board::Board;
use promptd_engine::{Engine, mock};
use promptd_fixtures::gguf::GgufBuilder;
use promptd_fixtures::released;
use promptd_fixtures::seeded::Seeded;
use promptd_kernels::Pool;
use promptd_kernels::simd::Isa;
use promptd_util::CancelToken;
use tempfile::tempdir;

use super::gguf::LoadError;
use super::planner::Planner;
use super::{Allotment, Footprint, allot};
use crate::api::{Message, Options, Prompt, Role};
use crate::config::Config;

/// What the kernel is taken to leave of 4, 8 and 16 GB, in MiB.
const BOARDS: [u64; 3] = [3700, 7700, 15_700];

fn place_on(ram_mib: u64, model: &GgufBuilder, keys: &str) -> Result<Allotment, LoadError> {
    place_beside(&[], ram_mib, model, keys)
}

fn place_beside(running: &[Footprint], ram_mib: u64, model: &GgufBuilder, keys: &str) -> Result<Allotment, LoadError> {
    let folder = tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    model.write(path("model.gguf"));
    fs::create_dir(path("proc")).unwrap();
    fs::write(path("proc/meminfo"), format!("MemTotal: {} kB\n", ram_mib * 1024)).unwrap();
    let board = "[board]\nsysroot = \".\"\nprofile = \"rk3588\"";
    let model = "[[model]]\nname = \"chat\"\npath = \"model.gguf\"\ndevice = \"cpu\"";
    fs::write(path("promptd.toml"), format!("{board}\n{model}\n{keys}")).unwrap();
    let config = Config::load(Some(&path("promptd.toml"))).unwrap();
    allot(&config, &config.models, running, &Board::probe(&config.board).unwrap()).remove(0)
}

fn context_on(ram_mib: u64, model: &GgufBuilder, keys: &str) -> Option<usize> {
    match place_on(ram_mib, model, keys) {
        Ok(placed) => Some(placed.context),
        Err(error) => {
            let message = error.to_string();
            assert!(message.contains("model.gguf: it does not fit") && message.contains("use a smaller"), "{message}");
            None
        }
    }
}

#[test]
fn released_models_get_at_least_the_context_that_the_manual_promises() {
    let (manual, mut wrong) = (fs::read_to_string("docs/reference/models.md").unwrap(), Vec::new());
    for (name, model) in released::all() {
        let granted = BOARDS.map(|ram| context_on(ram, &model, ""));
        let row = manual.lines().find_map(|line| line.strip_prefix(&format!("| {name} |"))).unwrap_or_default();
        let promised: Vec<_> = row.split('|').map(|cell| cell.trim().replace(',', "").parse().ok()).collect();
        let is_kept = |board: usize| {
            promised
                .get(board)
                .is_some_and(|promised| *promised <= granted[board] && promised.is_some() == granted[board].is_some())
        };
        if !(0..BOARDS.len()).all(is_kept) {
            wrong.push(format!("{name} gets {granted:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn an_unknown_architecture_is_named_even_if_its_tensor_types_are_unknown_too() {
    const I64: u32 = 27;
    for (architecture, advice) in [
        ("qwen4exp", "architecture \"qwen4exp\" is not supported; use a model of one of these instead: llama"),
        ("llama", "has type I64, which is not supported; use a Q4_0"),
    ] {
        let model = Seeded::llama().builder.set("general.architecture", architecture).hole("hashes", &[4], I64, 32);
        let message = place_on(BOARDS[0], &model, "").err().unwrap().to_string();
        assert!(message.contains("model.gguf: ") && message.contains(advice), "{message}");
    }
}

#[test]
fn a_q8_0_cache_holds_nearly_twice_the_context() {
    let (_, model) = released::all().find(|(name, _)| *name == "Qwen3 4B").unwrap();
    let [plain, small] = ["f16", "q8_0"].map(|kind| context_on(3500, &model, &format!("kv_cache = {kind:?}")).unwrap());
    assert!(small * 10 >= plain * 17, "{plain} and {small}");
}

#[test]
fn the_cache_is_in_bytes_only_beside_coarse_weights_and_keys_without_a_bias() {
    let is_in_bytes = |model: &GgufBuilder| {
        let [auto, bytes] = ["", "kv_cache = \"q8_0\""].map(|keys| place_on(BOARDS[2], model, keys).unwrap());
        auto.memory().working_bytes == bytes.memory().working_bytes
    };
    let (_, coarse) = released::all().find(|(name, _)| *name == "SmolLM2 1.7B").unwrap();
    assert!(is_in_bytes(&coarse));
    assert!(!is_in_bytes(&coarse.zeros("blk.0.attn_k.bias", &[2048])));
    assert!(!is_in_bytes(&Seeded::llama().builder));
}

#[test]
fn a_draft_model_is_in_the_budget_and_must_have_the_same_vocabulary() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("small.gguf");
    let model = Seeded::llama().builder;
    let keys = format!("draft = {path:?}");
    let refusal = || place_on(BOARDS[0], &model, &keys).err().unwrap().to_string();
    assert!(refusal().contains("small.gguf cannot be used"), "{}", refusal());
    assert!(place_on(BOARDS[0], &model, &format!("{keys}\nspeculate = false")).is_ok());
    model.clone().set("tokenizer.ggml.tokens", vec!["other"; 260]).write(&path);
    assert!(refusal().contains("another vocabulary"), "{}", refusal());

    Seeded::qwen35().builder.write(&path);
    let [plain, drafting] = ["", &keys].map(|keys| place_on(BOARDS[0], &model, keys).unwrap());
    assert!(drafting.memory().working_bytes > plain.memory().working_bytes + fs::metadata(&path).unwrap().len());
    assert!(drafting.files().paths.contains(&path));
    drafting.load(&Pool::for_tests(1, Isa::best()), None, &CancelToken::default()).unwrap();
}

#[test]
fn a_prediction_layer_is_used_if_it_is_whole() {
    let bytes = |model: Seeded, keys| place_on(BOARDS[0], &model.builder, keys).unwrap().memory().working_bytes;
    let without = bytes(Seeded::qwen35_fused(), "speculate = false");
    assert!(bytes(Seeded::qwen35_fused(), "") > without);
    assert_eq!(bytes(Seeded::qwen35_fused().without(&["blk.3.nextn.eh_proj.weight"]), ""), without);
}

#[test]
fn a_model_that_loads_again_gets_only_what_the_others_leave() {
    let (_, model) = released::all().find(|(name, _)| *name == "Qwen3 4B").unwrap();
    let keys = "kv_cache = \"f16\"";
    let first = place_on(BOARDS[1], &model, keys).unwrap();
    let second = place_beside(&[first.footprint()], BOARDS[1], &model, keys).unwrap();
    assert!(second.context < first.context);
    let third = place_beside(&[first.footprint(), second.footprint()], BOARDS[1], &model, keys);
    assert!(third.err().unwrap().to_string().contains("for other models"));
}

#[test]
fn an_unchanged_model_stays_unless_a_restart_would_place_it_or_a_new_one_otherwise() {
    let (_, model) = released::all().find(|(name, _)| *name == "Qwen3 4B").unwrap();
    let folder = tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    ["a", "b"].into_iter().for_each(|name| model.write(path(name)));
    fs::create_dir(path("proc")).unwrap();
    let config = |names: &[&str]| {
        let table =
            |name| format!("[[model]]\nname = \"{name}\"\npath = \"{name}\"\ndevice = \"cpu\"\nkv_cache = \"f16\"\n");
        let tables = String::from_iter(names.iter().map(table));
        fs::write(path("promptd.toml"), format!("[board]\nsysroot = \".\"\n{tables}")).unwrap();
        Config::load(Some(&path("promptd.toml"))).unwrap()
    };
    for (ram_mib, before, after, stays) in [
        (BOARDS[2], &["a"][..], &["a", "b"][..], true),
        (BOARDS[2], &["a", "b"], &["a"], true),
        // Two contexts shrink to fit.
        (6500, &["a"], &["a", "b"], false),
        (6500, &["a", "b"], &["a"], false),
        // The second does not fit in any case.
        (BOARDS[0], &["a"], &["a", "b"], true),
    ] {
        fs::write(path("proc/meminfo"), format!("MemTotal: {} kB\n", ram_mib * 1024)).unwrap();
        let old = config(before);
        let planner = Planner::new(&old, &Board::probe(&old.board).unwrap(), Pool::for_tests(1, Isa::best()));
        drop(planner.plan("a"));
        let kept = planner.undisturbed(&config(after), vec!["a".into()]);
        assert_eq!(!kept.is_empty(), stays, "{before:?} to {after:?} in {ram_mib} MiB");
    }
}

#[test]
fn layers_that_forget_still_reuse_the_start_of_a_conversation() {
    // As those of Qwen3.5 and Gemma 4 do, it opens a reply with text that it leaves out of the history.
    const OPENING: &str = "<think></think>";
    let template = format!(
        "{{% for m in messages %}}<|im_start|>{{{{ m.role }}}}\n{{{{ m.content }}}}<|im_end|>\n{{% endfor %}}\
         <|im_start|>assistant\n{OPENING}"
    );
    for model in [Seeded::gemma4(), Seeded::qwen35()] {
        let model = model.builder.set("tokenizer.chat_template", template.as_str());
        let [mut warm, mut cold] = [(); 2].map(|()| {
            let pool = Pool::for_tests(1, Isa::best());
            place_on(BOARDS[0], &model, "").unwrap().load_chat(&pool, None, &CancelToken::default()).unwrap().0
        });
        let mut ask = |messages: &[Message]| {
            let options =
                Options { max_tokens: Some(150), temperature: Some(2.0), seed: Some(1), ..Options::default() };
            let prompt = Prompt { messages: messages.to_vec(), options, ..Prompt::default() };
            cold.reset();
            let [warm, cold] =
                [&mut warm, &mut cold].map(|chat| mock::generate(chat, &prompt, "", &Arc::default(), &mut |_| ()));
            let (warm, cold) = (warm.unwrap(), cold.unwrap());
            assert_eq!((&warm.text, warm.completion_tokens), (&cold.text, cold.completion_tokens));
            warm
        };
        let system = Message::new(Role::System, "The hall has a lamp. ".repeat(30));
        let mut messages = vec![system.clone(), Message::new(Role::User, "Is it on?")];
        let mut last = ask(&messages);
        for question in ["And now?", "Turn it off.", "Thank you."] {
            messages.extend([Message::new(Role::Assistant, "Yes. ".repeat(20)), Message::new(Role::User, question)]);
            let next = ask(&messages);
            assert!(next.cached_tokens >= last.prompt_tokens - OPENING.len(), "{next:?}");
            last = next;
        }
        assert!(ask(&[system.clone(), Message::new(Role::User, "Who is there?")]).cached_tokens > system.content.len());
    }
}
