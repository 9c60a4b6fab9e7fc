//! A tiny Qwen3-VL through the doubles, against the CPU's path for the same weights.

use std::fs;

use promptd_fixtures::axera::{IMAGE_COLUMNS, IMAGE_ROWS, write_qwen3vl};
use promptd_fixtures::images::{pattern, png};
use promptd_fixtures::seeded::{VisionModel, ids};
use promptd_gguf::Gguf;
use promptd_kernels::attention::KvType;
use promptd_model::native::Model;

use super::*;
use crate::device::budget::SPARE;

const TILE: usize = IMAGE_COLUMNS * IMAGE_ROWS;

fn image(shade: u8) -> Image {
    Image::new("It", &png(pattern(IMAGE_COLUMNS as u32 * 8, IMAGE_ROWS as u32 * 8, shade))).unwrap()
}

/// The logits of text, two images with a little text after each, and some tokens that are decoded. The first image's
/// last token is alone in its chunk.
fn conversation<D: Decoder>(decoder: &mut SingleSequence<D>) -> Vec<f32> {
    let cancel = CancelToken::default();
    let starts = [129 - TILE, 133];
    let tile = |(slot, shade)| Tile { slot, embedded: decoder.encode(&image(shade), &cancel).unwrap().remove(0) };
    let tiles = Vec::from_iter(starts.into_iter().zip([0, 90]).map(tile));
    let mut ids = ids(220);
    tiles.iter().for_each(|tile| ids[tile.slots()].fill(u32::MAX));
    let step = |end| {
        let batch = Batch::Mixed(&ids[decoder.rollback(usize::MAX)..end], &tiles);
        decoder.forward(batch, LogitsRequest::All, &cancel).unwrap().to_vec()
    };
    [129, 210].into_iter().chain(211..=220).flat_map(step).collect()
}

fn on_the_cpu() -> Vec<Vec<f32>> {
    let folder = tempfile::tempdir().unwrap();
    let [own, projector] = VisionModel::qwen3vl().write(folder.path(), "model").map(|path| Gguf::open(&path).unwrap());
    let mut model = Model::load(&own).unwrap();
    model.add_projector(&own, &projector, None).unwrap();
    let mut decoder = SingleSequence::new(Box::new(model.start(320, KvType::F16, pool())));
    conversation(&mut decoder).chunks(VisionModel::VOCABULARY).map(Vec::from).collect()
}

#[test]
fn pictures_give_the_logits_that_the_cpu_gives() {
    let expected = on_the_cpu();
    for (npus, way) in targets() {
        let rig = Rig { way, ..Rig::of_folder(npus, "buses=3,129", |folder| write_qwen3vl(folder, "")) };
        let mut decoder = rig.load().unwrap();
        // What an earlier conversation left must not count.
        for _ in 0..2 {
            decoder.rollback(0);
            let error = worst_error(&conversation(&mut decoder), &expected);
            println!("{npus} {way:?}: {error}");
            assert!(error < TOLERANCE, "{npus} {way:?}: {error}");
        }
        drop(decoder);
        rig.assert_clean();
    }

    // The tolerance would show positions that ignore the rows and columns.
    let rig = Rig::of_folder(CARD, "", |folder| write_qwen3vl(folder, "axes=1"));
    assert!(worst_error(&conversation(&mut rig.load().unwrap()), &expected) > 5.0 * TOLERANCE);
}

#[test]
fn an_encoder_that_cannot_be_used_costs_only_the_pictures() {
    type Change = fn(&Path);
    fn resize(folder: &Path) {
        let config = fs::read_to_string(folder.join("config.json")).unwrap();
        fs::write(folder.join("config.json"), config.replace("\"vision_width\":72", "\"vision_width\":80")).unwrap();
    }
    fn swell(folder: &Path) {
        fs::File::options().write(true).open(folder.join("vision.axmodel")).unwrap().set_len(30 << 20).unwrap();
    }
    let cases: [(&str, Change, &str); 3] = [
        ("", resize, "vision.axmodel: its input of 27648 bytes does not fit vision_width"),
        ("fail_load=5", |_| (), "vision.axmodel: axclrtEngineLoadFromFile failed"),
        (
            &format!("cmm={}", SPARE + (50 << 20)),
            swell,
            "the model does not fit in the NPU's memory: its vision encoder",
        ),
    ];
    for (script, change, expected) in cases {
        let rig = Rig::of_folder(CARD, script, |folder| write_qwen3vl(folder, ""));
        change(rig.folder.path());
        let mut decoder = rig.load().unwrap();
        let reason = decoder.decoder.why_no_vision().unwrap();
        assert!(reason.starts_with(expected), "{reason}");
        assert!(matches!(decoder.encode(&image(0), &CancelToken::default()), Err(DecodeError::NoVision)));
        forward(&mut decoder, &[1, 2], LogitsRequest::Last).unwrap();
    }
}
