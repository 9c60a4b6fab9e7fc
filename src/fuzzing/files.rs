//! The targets that read files.

use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use promptd_axera::folder::Folder;
use promptd_board::Board;
use promptd_convert::{Import, Quant};
use promptd_engine::{ChatModel, Embedding, EmbeddingModel, Engine, Reranking, Task, TextPreprocessor, Work, mock};
use promptd_gguf::Gguf;
use promptd_kernels::Pool;
use promptd_model::native::KvType;
use promptd_model::native::embedder::{self, Purpose};
use promptd_model::{Batch, LogitsRequest, SingleSequence, native};
use promptd_store::Store;
use promptd_util::CancelToken;
use promptd_util::progress::Progress;

use super::bundle::Unpacked;
use crate::api::{Message, Options, Prompt, Role};
use crate::config::Config;

const CONTEXT: usize = 512;
/// A model that needs more is for the memory budget to refuse.
const MAX_BYTES: u64 = 256 << 20;

static POOL: LazyLock<Arc<Pool>> = LazyLock::new(|| {
    let config = Config::defaults().expect("the defaults are valid");
    let board = Board::probe(&config.board).expect("this machine can be probed");
    Pool::new(&board.cpus()[..1]).expect("a thread can be started")
});

/// A bundle of `model.gguf` with its vocabulary and template, a projector, `picture`, and `damage` to saved state. The
/// model may be a recogniser instead, or an embedding model with a `text`.
pub fn model(data: &[u8]) -> bool {
    run_model(&Unpacked::new(data).0, if data.len().is_multiple_of(2) { KvType::F16 } else { KvType::Q8_0 }).is_some()
}

fn run_model(folder: &Path, kv_type: KvType) -> Option<()> {
    let gguf = Gguf::open(&folder.join("model.gguf")).ok()?;
    if let Ok(model) = promptd_recognizer::Model::load(&gguf) {
        return (model.working_bytes() < MAX_BYTES)
            .then(|| model.start(POOL.clone()))?
            .warm(&CancelToken::default())
            .ok();
    }
    if let Some(purpose) = Purpose::of(&gguf) {
        return embed(&gguf, purpose, fs::read_to_string(folder.join("text")).ok()?);
    }
    let mut model = native::Model::load(&gguf).ok()?;
    if let Ok(projector) = Gguf::open(&folder.join("mmproj-model.gguf")) {
        model.add_projector(&gguf, &projector, Some(144)).ok()?;
    }
    let bytes = model.working_bytes(CONTEXT, kv_type).saturating_add(model.projector_bytes().unwrap_or(0));
    let decoder = (bytes < MAX_BYTES).then(|| model.start(CONTEXT, kv_type, POOL.clone()))?;
    let mut sequence: SingleSequence = SingleSequence::new(Box::new(decoder));
    if let Ok(damage) = fs::read(folder.join("damage")) {
        restore_damaged(&mut sequence, &damage);
    }

    let mut message = Message::new(Role::User, "Hi é 12");
    message.prepend_images(Vec::from_iter(
        fs::read(folder.join("picture")).ok().and_then(|it| promptd_image::Image::new("", &it).ok()),
    ));
    let options = Options { max_tokens: Some(2), seed: Some(0), ..Options::default() };
    let prompt = Prompt { messages: vec![message], options, ..Prompt::default() };
    let mut chat = ChatModel::from_gguf(&gguf, sequence.decoder).ok()?;
    mock::generate(&mut chat, &prompt, "", &Arc::default(), &mut |_| {}).ok().map(drop)
}

fn embed(gguf: &Gguf, purpose: Purpose, text: String) -> Option<()> {
    let model = embedder::Model::load(gguf).ok()?;
    let context = model.trained_context().min(CONTEXT);
    let encoder = (model.working_bytes(context) < MAX_BYTES).then(|| model.start(context, POOL.clone()))?;
    let preprocessor = TextPreprocessor::from_gguf(gguf, purpose == Purpose::Reranking).ok()?;
    let texts = vec![text.clone(), "a".into()];
    let task = match purpose {
        Purpose::Embedding => Task::Embedding(Embedding { texts, truncates: true, dimensions: None }),
        Purpose::Reranking => Task::Reranking(Reranking { query: text, documents: texts, truncates: true }),
    };
    let work = Work { task: Arc::new(task), cancel: Arc::default(), is_streamed: false };
    EmbeddingModel::new(preprocessor, encoder).run(work, &mut |_| ()).ok().map(drop)
}

fn restore_damaged(sequence: &mut SingleSequence, damage: &[u8]) -> Option<()> {
    let cancel = CancelToken::default();
    let mut saved = Vec::new();
    sequence.forward(Batch::Tokens(&[0; 9]), LogitsRequest::None, &cancel).ok()?;
    sequence.state.kv.snapshot()?.write_to(&mut saved).ok()?;
    for (byte, flips) in saved.iter_mut().zip(damage) {
        *byte ^= flips;
    }
    let snapshot = sequence.decoder.read_snapshot(&mut &saved[..]).ok()?;
    assert!(sequence.state.kv.restore(&snapshot));
    sequence.forward(Batch::Tokens(&[0]), LogitsRequest::Last, &cancel).ok().map(drop)
}

/// A bundle that is read as a configuration with a profile and a `sysroot`, a checkpoint, a compiled model and a store.
pub fn folder(data: &[u8]) -> bool {
    let Unpacked(folder) = &Unpacked::new(data);
    [probe(folder), import(folder), open_axera(folder), list(folder)].iter().any(Option::is_some)
}

fn probe(folder: &Path) -> Option<()> {
    let board = Board::probe(&Config::load(Some(&folder.join("promptd.toml"))).ok()?.board).ok()?;
    let rknpu = promptd_rknn::Hardware::find(&board);
    let axera = promptd_axera::Hardware::find(&board);
    let npus = (rknpu.has_iommu(), rknpu.driver_version(), rknpu.cma().map(|cma| cma.usable()), axera.soc_memory());
    std::hint::black_box((npus, board.describe_memory(), board.governors(), board.thermometer().read()));
    Some(())
}

fn import(folder: &Path) -> Option<()> {
    struct Silent;
    impl Progress for Silent {
        fn start(&mut self, _: &str, _: u64, _: u64) {}
        fn advance(&mut self, _: u64) {}
        fn note(&mut self, _: &str) {}
    }
    let import = Import::plan(folder, "model", Quant::Q8_0).ok()?;
    let path = folder.join("imported.gguf");
    (import.size() < MAX_BYTES).then(|| import.write(&path, &mut Silent))?.ok()?;
    Gguf::open(&path).expect("an import can be read");
    Some(())
}

fn open_axera(folder: &Path) -> Option<()> {
    Folder::open(folder).ok()?.tokenizer().ok()?.0.encode("Hi é 12").pop().map(drop)
}

fn list(folder: &Path) -> Option<()> {
    let store = Store::new(folder);
    let source = store.list().ok()?.iter().filter(|model| model.fault().is_none()).find_map(|model| model.source())?;
    store.find(&source.to_string()).map(drop)
}
