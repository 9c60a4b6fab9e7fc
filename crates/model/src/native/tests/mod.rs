//! The native decoder on tiny seeded models.

mod allocation;
mod company;
mod converted;
mod embedder;
mod logits;
mod predictor;
mod refusals;
mod rollback;
mod snapshots;
mod state;
mod vision;

use promptd_fixtures::gguf::GgufBuilder;
use promptd_fixtures::seeded::{Seeded, VOCABULARY, WIDTH, ids};
use promptd_kernels::simd::Isa;
use promptd_util::CancelToken;

use super::*;
use crate::{Batch, DecodeError, Decoder, LogitsRequest, SingleSequence};

fn load(builder: &GgufBuilder) -> Result<Model, LoadError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    builder.write(file.path());
    Model::load(&Gguf::open(file.path()).unwrap())
}

fn start(model: &Seeded, context: usize, threads: usize) -> SingleSequence<NativeDecoder> {
    SingleSequence::new(Box::new(load(&model.builder).unwrap().start(
        context,
        KvType::F16,
        Pool::for_tests(threads, Isa::best()),
    )))
}

/// The norm of the difference, as a share of the first's.
fn relative_error(expected: &[f32], got: &[f32]) -> f32 {
    logits::norm(expected.iter().zip(got).map(|(a, b)| a - b)) / logits::norm(expected.iter().copied())
}

fn forward(decoder: &mut SingleSequence<NativeDecoder>, tokens: &[u32], request: LogitsRequest) -> Vec<f32> {
    decoder.forward(Batch::Tokens(tokens), request, &CancelToken::default()).unwrap().to_vec()
}
