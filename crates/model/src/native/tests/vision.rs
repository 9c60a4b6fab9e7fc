//! Vision models: against transformers, and through every way of cutting a conversation.

use std::fs;
use std::path::{Path, PathBuf};

use half::f16;
use promptd_fixtures::gguf::F16;
use promptd_fixtures::images::{pattern, png};
use promptd_fixtures::seeded::VisionModel;
use promptd_gguf::quant::{DType, dequantize};
use promptd_image::Image;

use super::*;
use crate::Tile;

const VOCABULARY: usize = VisionModel::VOCABULARY;
/// Above the vocabulary.
const IMAGE: u32 = u32::MAX;
/// A wide image that Qwen shrinks to more tokens than a batch has, and a tall one that it enlarges.
const SIZES: [(u32, u32); 2] = [(211, 130), (23, 41)];

fn load_both(vision: &VisionModel, most_tokens: Option<usize>) -> Result<Model, LoadError> {
    let folder = tempfile::tempdir().unwrap();
    let [own, projector] = vision.write(folder.path(), "model").map(|path| Gguf::open(&path).unwrap());
    let mut model = Model::load(&own)?;
    model.add_projector(&own, &projector, most_tokens).map(|()| model)
}

fn start(vision: &VisionModel) -> SingleSequence<NativeDecoder> {
    SingleSequence::new(Box::new(load_both(vision, None).unwrap().start(
        1000,
        KvType::F16,
        Pool::for_tests(2, Isa::best()),
    )))
}

fn images() -> [Image; 2] {
    SIZES.map(|(width, height)| Image::new("It", &png(pattern(width, height, 0))).unwrap())
}

fn embeddings(decoder: &mut SingleSequence<NativeDecoder>) -> Vec<f32> {
    decoder.encode(&images()[0], &CancelToken::default()).unwrap().iter().flat_map(|tile| tile.values.clone()).collect()
}

/// Both images, with text before, between and after their tiles.
struct Conversation {
    ids: Vec<u32>,
    tiles: Vec<Tile>,
}

impl Conversation {
    fn new(decoder: &mut SingleSequence<NativeDecoder>) -> Self {
        let mut text = ids(1000).into_iter();
        let mut tiles = Vec::new();
        let mut ids = Vec::from_iter(text.by_ref().take(130));
        for embedded in images().iter().flat_map(|image| decoder.encode(image, &CancelToken::default()).unwrap()) {
            tiles.push(Tile { slot: ids.len(), embedded });
            ids.resize(tiles[tiles.len() - 1].slots().end, IMAGE);
            ids.extend(text.by_ref().take(2));
        }
        ids.extend(text.take(20));
        Self { ids, tiles }
    }

    /// Runs the forward pass from `n_past` up to `end`.
    fn forward(&self, decoder: &mut SingleSequence<NativeDecoder>, end: usize, request: LogitsRequest<'_>) -> Vec<f32> {
        let batch = Batch::Mixed(&self.ids[decoder.rollback(usize::MAX)..end], &self.tiles);
        decoder.forward(batch, request, &CancelToken::default()).unwrap().to_vec()
    }
}

/// The reference keeps its cache in f32, and now and then rounds a scaled pixel the other way. Qwen3.5
/// is left to `scripts/tool accuracy-vision`.
#[test]
fn logits_in_and_after_images_match_those_of_transformers() {
    for (name, vision) in VisionModel::all().into_iter().filter(|(name, _)| *name != "qwen35") {
        let mut decoder = start(&vision);
        let conversation = Conversation::new(&mut decoder);
        let logits = conversation.forward(&mut decoder, conversation.ids.len(), LogitsRequest::All);
        let expected = fs::read_to_string(Path::new("../../tests/logits").join(format!("{name}-vision.txt"))).unwrap();
        assert!(expected.lines().count() >= 4, "{name}");
        for line in expected.lines() {
            let (slot, expected) = line.split_once(' ').unwrap();
            let expected: Vec<f32> = expected.split(' ').map(|value| value.parse().unwrap()).collect();
            let error = relative_error(&expected, &logits[slot.parse::<usize>().unwrap() * VOCABULARY..]);
            assert!(error < super::logits::F16_ERROR, "{name} at {slot}: relative error {error}");
        }
    }
}

#[test]
fn a_pause_in_the_encoder_or_inside_a_tile_changes_no_bit() {
    for (name, vision) in VisionModel::all() {
        let mut decoder = start(&vision);
        let whole = embeddings(&mut decoder);
        let sliced = CancelToken::default();
        sliced.set_slice_end(Some(std::time::Instant::now()));
        let [image, other] = images();
        assert_eq!(decoder.encode(&other, &sliced).err(), Some(DecodeError::Paused));
        let tiles = (0..10_000).find_map(|_| decoder.encode(&image, &sliced).ok()).unwrap();
        assert!(tiles.iter().flat_map(|tile| &tile.values).eq(&whole), "{name}");

        let conversation = Conversation::new(&mut decoder);
        let expected = conversation.forward(&mut decoder, conversation.ids.len(), LogitsRequest::Last);
        decoder.rollback(0);
        let logits = (0..10_000).find_map(|_| {
            let batch = Batch::Mixed(&conversation.ids[decoder.state.kv.n_past()..], &conversation.tiles);
            decoder.forward(batch, LogitsRequest::Last, &sliced).ok().map(<[f32]>::to_vec)
        });
        assert!(logits == Some(expected), "{name}");
    }
}

#[test]
fn no_cut_falls_inside_a_tile_and_none_changes_a_bit() {
    for (name, vision) in VisionModel::all() {
        let mut decoder = start(&vision);
        let conversation = Conversation::new(&mut decoder);
        let len = conversation.ids.len();
        let last = conversation.tiles.last().unwrap().slots();
        let whole = conversation.forward(&mut decoder, len, LogitsRequest::All).split_off((len - 1) * VOCABULARY);

        for keep in [len - 1, last.end, last.end - 1, last.start, 131, 60] {
            let n_past = decoder.rollback(keep);
            assert!(n_past == keep || keep < last.end, "{name} went back to {n_past} for {keep}");
            assert!(conversation.tiles.iter().all(|tile| n_past <= tile.slot || n_past >= tile.slots().end), "{name}");
            assert!(conversation.forward(&mut decoder, len, LogitsRequest::Last) == whole, "{name} from {n_past}");
        }

        decoder.rollback(0);
        conversation.forward(&mut decoder, last.end, LogitsRequest::None);
        let mut stored = Vec::new();
        let mut other = start(&vision);
        decoder.state.kv.snapshot().unwrap().write_to(&mut stored).unwrap();
        let snapshot = other.decoder.read_snapshot(&mut &stored[..]).unwrap();
        assert!(other.state.kv.restore(&snapshot) && snapshot.reach(last.end - 1) <= last.start, "{name}");
        assert!(
            forward(&mut other, &conversation.ids[last.end..], LogitsRequest::Last) == whole,
            "{name} after a restart"
        );

        decoder.rollback(0);
        let part = Batch::Mixed(&conversation.ids[..131], &conversation.tiles);
        let refusal = decoder.forward(part, LogitsRequest::None, &CancelToken::default()).unwrap_err();
        assert_eq!(refusal, DecodeError::UnknownToken { token: IMAGE, vocabulary: VOCABULARY });
    }
}

#[test]
fn encoding_stops_when_cancelled_and_leaves_nothing_behind() {
    let mut decoder = start(&VisionModel::gemma3());
    let expected = embeddings(&mut decoder);
    let cancel = CancelToken::default();
    decoder.encode(&images()[1], &cancel).unwrap();
    assert_eq!(
        cancel.steps(),
        3 + 2 * 2 * 3 + 1,
        "a check for each batch of the stem, of each half layer and the head"
    );
    cancel.cancel();
    assert_eq!(decoder.encode(&images()[1], &cancel).unwrap_err(), DecodeError::Cancelled);
    assert!(embeddings(&mut decoder) == expected);
}

/// An int8 matmul is off by about 0.5%, and eleven of them follow each other.
const BYTE_ERROR: f32 = 0.03;

#[test]
fn an_f16_projector_is_quantised_to_q8_0() {
    for (name, mut vision) in VisionModel::all() {
        let exact = embeddings(&mut start(&vision));
        let folder = tempfile::tempdir().unwrap();
        let file = Gguf::open(&vision.write(folder.path(), name)[1]).unwrap();
        for tensor in file.tensor_names().filter_map(|name| file.tensor(name)).filter(|tensor| tensor.dims[1] > 1) {
            let mut values = vec![0.0; tensor.data.len() / 4];
            dequantize(DType::F32, &tensor.data, &mut values);
            let halves = values.into_iter().flat_map(|value| f16::from_f32(value).to_le_bytes()).collect();
            vision.projector.builder = vision.projector.builder.tensor(&tensor.name, &tensor.dims, F16, halves);
        }
        let error = relative_error(&exact, &embeddings(&mut start(&vision)));
        assert!((0.002..BYTE_ERROR).contains(&error), "{name}: {error}");
    }
}

#[test]
fn a_projector_that_does_not_suit_its_model_is_refused() {
    let [qwen, gemma] = [VisionModel::qwen3vl, VisionModel::gemma3];
    let with = |mut vision: VisionModel, change: &dyn Fn(Seeded) -> Seeded| {
        vision.projector = change(vision.projector);
        vision
    };
    let wider =
        |projector: Seeded| projector.set("projection_dim", 96u32).weight("mm.input_projection.weight", &[96, 32]);
    let mut llava = gemma();
    llava.projector.builder = llava.projector.builder.set("clip.projector_type", "llava");
    let cases = [
        (VisionModel { projector: gemma().projector, ..qwen() }, None, "it is for Gemma 3, which the model is not"),
        (VisionModel { model: Seeded::llama(), ..VisionModel::smolvlm() }, None, "it is for SmolVLM"),
        (VisionModel { projector: Seeded::llama(), ..qwen() }, None, "it is not an image projector"),
        (VisionModel { model: qwen().model, ..VisionModel::qwen35() }, None, "it adds to 0 of the model's layers"),
        (with(gemma(), &wider), None, "its embeddings have 96 values, and the model's have 64"),
        (llava, None, "its type \"llava\" is not supported"),
        (with(qwen(), &|projector| projector.without(&["mm.2.bias"])), None, "lacks the tensor mm.2.bias"),
        (with(gemma(), &|projector| projector.without(&["v.blk.1.ffn_up.bias"])), None, "v.blk.1.ffn_up.bias"),
        (with(qwen(), &|projector| projector.norm("v.pre_ln.weight", 32)), None, "tensor \"v.pre_ln.weight\""),
        (with(qwen(), &|projector| projector.set("image_std", vec![1f32, 0.0, 1.0])), None, "image_std is 0"),
        (gemma(), Some(143), "a picture takes at least 144 tokens, but image_tokens is 143"),
    ];
    for (vision, most_tokens, cause) in cases {
        let message = load_both(&vision, most_tokens).err().map(|error| error.to_string()).unwrap_or_default();
        assert!(message.contains(cause), "{cause:?} is not in {message:?}");
    }
}

#[test]
fn no_size_in_a_projector_makes_it_panic() {
    let keys = "block_count embedding_length feed_forward_length attention.head_count patch_size image_size \
                projection_dim projector.scale_factor spatial_merge_size preproc_image_size image_min_pixels";
    let mut loaded = 0;
    let image = &images()[1];
    for vision in [VisionModel::smolvlm(), VisionModel::qwen35(), VisionModel::gemma3()] {
        for (key, value) in keys.split(' ').flat_map(|key| [0, 1, 3, 8, 1 << 20, u64::MAX].map(|value| (key, value))) {
            let changed = VisionModel { projector: vision.projector.clone().set(key, value), ..vision.clone() };
            if let Ok(model) = load_both(&changed, None) {
                let mut decoder =
                    SingleSequence::new(Box::new(model.start(20, KvType::F16, Pool::for_tests(1, Isa::best()))));
                assert!(!decoder.encode(image, &CancelToken::default()).unwrap().is_empty(), "{key} of {value}");
                loaded += 1;
            }
        }
    }
    assert!(loaded > 20, "too few of these ran");
}

#[test]
#[ignore = "writes the seeded models for scripts/tool oracle"]
fn export_seeded_models_with_vision() {
    let folder = PathBuf::from(std::env::var_os("SEEDED_MODELS").expect("a folder in SEEDED_MODELS")).join("vision");
    fs::create_dir_all(&folder).unwrap();
    for (index, image) in images().iter().enumerate() {
        fs::write(folder.join(format!("{index}.png")), image.bytes()).unwrap();
    }
    for (name, vision) in VisionModel::all() {
        vision.write(&folder, name);
        let ids = Conversation::new(&mut start(&vision)).ids.into_iter().map(|id| id.cast_signed().to_string());
        fs::write(folder.join(name).with_extension("ids"), ids.collect::<Vec<_>>().join(" ")).unwrap();
    }
}
