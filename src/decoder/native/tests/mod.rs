//! The native decoder on tiny seeded models.

mod allocation;
mod logits;
mod pictures;
mod refusals;
mod rollback;
mod snapshots;
mod state;

use super::*;
use crate::api::Control;
use crate::cpu::simd::Isa;
use crate::decoder::{Batch, DecodeError, Decoder, Wanted};
use crate::support::gguf::GgufBuilder;
use crate::support::seeded::{Seeded, VOCABULARY, WIDTH, ids};

fn load(builder: &GgufBuilder) -> Result<Model, LoadError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    builder.write(file.path());
    Model::load(&Gguf::open(file.path()).unwrap())
}

fn start(model: &Seeded, context: usize, threads: usize) -> NativeDecoder {
    load(&model.builder).unwrap().start(context, KvType::F16, Pool::for_tests(threads, Isa::best()))
}

fn feed(decoder: &mut NativeDecoder, tokens: &[u32], wanted: Wanted) -> Vec<f32> {
    decoder.feed(Batch::Tokens(tokens), wanted, &Control::default()).unwrap().to_vec()
}
