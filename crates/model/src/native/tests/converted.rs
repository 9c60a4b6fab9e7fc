//! Models that transformers has built and llama.cpp's converter has written, for `scripts/tool accuracy-converted`.

use std::fs;
use std::path::{Path, PathBuf};

use promptd_image::{Image, projector_beside};

use super::embedder::encode;
use super::logits::F16_ERROR;
use super::*;
use crate::native::embedder::{Model as Embedder, Purpose};
use crate::{SequenceInput, SequenceState, Text, Tile};

/// Phi-3 takes its long factors from here on in one model, and not yet in the other.
const CONTEXT: usize = 400;
/// Stands for each token of the picture.
const IMAGE: u32 = VOCABULARY as u32 - 1;

#[test]
#[ignore = "needs CONVERTED, a folder that tools/oracle/converted.py has filled"]
fn converted_models_match_transformers() {
    let folder = PathBuf::from(std::env::var_os("CONVERTED").expect("a folder in CONVERTED"));
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "ids"));
    paths.sort();
    println!("| Model | Relative error at the worst position |\n|---|--:|");
    let errors = Vec::from_iter(paths.iter().map(|path| {
        let error = worst_error(path);
        println!("| {} | {error:.5} |", path.file_stem().unwrap().display());
        error
    }));
    assert!(!errors.is_empty() && errors.iter().all(|&error| error < F16_ERROR));
}

fn worst_error(path: &Path) -> f32 {
    let mut ids = Vec::from_iter(fs::read_to_string(path).unwrap().split(' ').map(|id| id.parse::<u32>().unwrap()));
    let expected = fs::read(path.with_extension("out")).unwrap();
    let expected = Vec::from_iter(expected.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)));
    let gguf = Gguf::open(&path.with_extension("gguf")).unwrap();
    let (pool, cancel) = (Pool::for_tests(2, Isa::best()), CancelToken::default());
    if Purpose::of(&gguf).is_some() {
        let mut encoder = Embedder::load(&gguf).unwrap().start(CONTEXT, pool);
        return relative_error(&expected, &encode(&mut encoder, &[Text { ids, second: None }])[0]);
    }

    let mut model = Model::load(&gguf).unwrap();
    let picture = fs::read(path.with_extension("png")).ok();
    if picture.is_some() {
        model.add_projector(&gguf, &Gguf::open(&projector_beside(gguf.path())).unwrap(), None).unwrap();
    }
    let mut sequence = SingleSequence::new(Box::new(model.start(CONTEXT, KvType::F16, pool)));
    let tiles = Vec::from_iter(picture.map(|bytes| Tile {
        slot: ids.iter().position(|&id| id == IMAGE).unwrap(),
        embedded: sequence.encode(&Image::new("It", &bytes).unwrap(), &cancel).unwrap().remove(0),
    }));
    tiles.iter().for_each(|tile| ids[tile.slots()].fill(u32::MAX));
    let whole = sequence.forward(Batch::Mixed(&ids, &tiles), LogitsRequest::All, &cancel).unwrap().to_vec();
    check_batches(&mut sequence, &ids, &tiles, &whole);
    let rows = expected.chunks(VOCABULARY).zip(whole.chunks(VOCABULARY));
    rows.map(|(expected, got)| relative_error(expected, got)).fold(0.0, f32::max)
}

/// In batches of any size, each of which is first rolled back and then runs beside another sequence, the logits must be
/// the same bits as the `whole` prompt's.
fn check_batches(sequence: &mut SingleSequence<NativeDecoder>, ids: &[u32], tiles: &[Tile], whole: &[f32]) {
    let (mut rng, cancel) = (fastrand::Rng::with_seed(1), CancelToken::default());
    let mut other = SequenceState::new(&*sequence.decoder);
    let mut n_past = sequence.rollback(0);
    while n_past < ids.len() {
        forward(sequence, &[7; 5], LogitsRequest::Last);
        assert_eq!(sequence.rollback(n_past), n_past);
        let end = (n_past + rng.choice([1, 1, 7, 40]).unwrap()).min(ids.len());
        let end = tiles.iter().find(|tile| tile.slots().contains(&end)).map_or(end, |tile| tile.slots().end);
        let own = (&mut sequence.state, Batch::Mixed(&ids[n_past..end], tiles));
        let mut inputs = [(&mut other, Batch::Tokens(&[9, 8])), own].map(|(state, batch)| SequenceInput {
            state,
            batch,
            logits: LogitsRequest::All,
            cancel: &cancel,
        });
        assert_eq!(sequence.decoder.forward(&mut inputs), [Ok(()), Ok(())]);
        assert!(sequence.state.logits == whole[n_past * VOCABULARY..end * VOCABULARY], "from {n_past} to {end}");
        n_past = end;
    }
}
