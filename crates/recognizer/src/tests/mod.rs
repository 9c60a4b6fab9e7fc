mod recordings;
mod reference;
mod refusals;

use std::fs;
use std::sync::Arc;

use promptd_convert::{Import, Quant};
use promptd_fixtures::checkpoint::Checkpoint;
use promptd_fixtures::gguf::GgufBuilder;
use promptd_fixtures::speech::{babble, hears, seeded};
use promptd_kernels::simd::Isa;
use promptd_util::CancelToken;

use super::*;

fn load(builder: &GgufBuilder) -> Result<Model, LoadError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    builder.write(file.path());
    Model::load(&Gguf::open(file.path())?)
}

fn import(checkpoint: &Checkpoint, quant: Quant) -> Model {
    let folder = tempfile::tempdir().unwrap();
    checkpoint.write(folder.path());
    let path = folder.path().join("model.gguf");
    Import::plan(folder.path(), "tiny", quant).unwrap().write(&path, &mut ()).unwrap();
    let gguf = Gguf::open(&path).unwrap();
    assert!(is_recognizer(&gguf));
    Model::load(&gguf).unwrap()
}

fn whisper() -> Checkpoint {
    let [.., (_, whisper)] = seeded();
    whisper
}

fn pool() -> Arc<Pool> {
    Pool::for_tests(2, Isa::best())
}

fn transcribe(recognizer: &mut Recognizer, samples: &[f32]) -> Transcript {
    recognizer.transcribe(samples, Hints::default(), &CancelToken::default()).unwrap()
}
