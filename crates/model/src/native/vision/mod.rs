//! Projectors (mmproj): vision transformers (ViT) that turn a tile of an image into embeddings for a text model.
//!
//! Patches are put in an order in which those of one token follow each other. Attention does not mind, and merging
//! them is then only a matter of reading wider rows.

mod head;
mod layers;
mod patch_embedding;
mod sizes;

use promptd_gguf::Gguf;
use promptd_image::{Family, ImagePreprocessor, Pixels, Size};
use promptd_kernels::rope::Axis;
use promptd_kernels::{Cancelled, Lease};
use promptd_util::CancelToken;

use self::head::Head;
use self::patch_embedding::PatchEmbedding;
use self::sizes::{Patches, Sizes};
use super::LoadError;
use super::encoder::{BufferSizes, Buffers, EncoderPass, Layer};
use super::file::ModelFile;
use crate::TileEmbeddings;
use crate::linear::{Catalogue, Linear};

/// The type of Gemma 4 12B's projector.
const WITHOUT_TOWER: &str = "gemma4uv";
/// How the tensors of an audio encoder start, which some projectors have too.
const AUDIO: [&str; 2] = ["a.", "mm.a."];

pub struct Projector {
    sizes: Sizes,
    patch_embedding: PatchEmbedding,
    /// Some blocks have a DeepStack head, whose results are added after one of the text model's first layers.
    blocks: Vec<(Layer, Option<Head>)>,
    head: Head,
    buffer_sizes: BufferSizes,
    weights: Catalogue,
    widest_input: usize,
    weight_bytes: u64,
}

/// How far a paused tile has come. The rest of its state is in the encoder's buffers.
#[derive(Default)]
pub struct TileProgress {
    /// Its embeddings so far.
    values: Vec<f32>,
    batches_done: usize,
}

impl Projector {
    /// Checks the whole file, and that it suits `model`. An image may cost `most_tokens`.
    pub fn load(gguf: &Gguf, model: &Gguf, most_tokens: Option<usize>) -> Result<Self, LoadError> {
        let (family, kind) = identify(gguf)?;
        if Family::of(model) != Some(family) {
            return Err(LoadError::Mismatch(format!("it is for {}, which the model is not", family.name())));
        }
        let mut file = if kind == WITHOUT_TOWER {
            ModelFile::shallow(gguf, "clip.vision")
        } else {
            ModelFile::new(gguf, "clip.vision")
        }?;
        AUDIO.iter().for_each(|prefix| file.ignore(prefix));
        let sizes = if family == Family::Gemma4 {
            // No key says so, but the small models, which have per-layer embeddings, read an image causally.
            let is_small = model.get::<usize>("gemma4.embedding_length_per_layer_input")?.is_some_and(|it| it > 0);
            Sizes::of_gemma4(&file, !is_small, most_tokens)?
        } else {
            Sizes::read(&file, family, most_tokens)?
        };
        let patch_embedding = PatchEmbedding::load(&mut file, &sizes)?;
        let block = |layer| Ok((layers::load(&mut file, &sizes, layer)?, Head::deepstack(&mut file, &sizes, layer)?));
        let blocks: Vec<_> = (0..sizes.layers).map(block).collect::<Result<_, LoadError>>()?;
        let head = Head::last(&mut file, &sizes)?;
        let (needs, weight_bytes) = file.finish()?;
        let wide = sizes.patch_len().max(if family == Family::Qwen { sizes.merged_width() } else { sizes.width });
        let layers = blocks.iter().map(|(layer, _)| layer);
        let buffer_sizes = BufferSizes::new(sizes.most_patches(), sizes.width, wide, layers, needs.ropes());
        let (weights, widest_input) = (needs.weights, needs.widest_input);
        let projector =
            Self { sizes, patch_embedding, blocks, head, buffer_sizes, weights, widest_input, weight_bytes };
        projector.check_fit(model)?;
        Ok(projector)
    }

    pub fn preprocessor(&self) -> ImagePreprocessor {
        self.sizes.preprocessor
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.weights
    }

    pub fn widest_input(&self) -> usize {
        self.widest_input
    }

    pub fn bytes(&self) -> u64 {
        let image = self.sizes.preprocessor.most_tokens * self.token_floats() * size_of::<f32>();
        self.weight_bytes + (self.buffer_sizes.bytes() + image) as u64
    }

    /// Also makes the weights that are not used as the file has them, so that the first image does not wait for that.
    pub fn start(&self) -> Buffers {
        self.weights.groups(true).flatten().for_each(|weight| weight.prepare());
        Buffers::new(&self.buffer_sizes)
    }

    /// `tile` is one of those that [`preprocessor`](Self::preprocessor) cuts. It can be cancelled or paused after each
    /// batch of patches in each layer, and goes on from its `progress`.
    pub fn encode(
        &self,
        tile: &Pixels,
        lease: Lease<'_>,
        cancel: &CancelToken,
        linear: &mut Linear,
        buffers: &mut Buffers,
        progress: &mut TileProgress,
    ) -> Result<TileEmbeddings, Cancelled> {
        let sizes = &self.sizes;
        let preprocessor = self.sizes.preprocessor;
        let grid = Size::of(tile).map(|pixels| pixels / preprocessor.unit);
        progress.values.resize(grid.area() * self.token_floats(), 0.0);
        let (embeddings, deepstack) = progress.values.split_at_mut(grid.area() * sizes.text_width);
        let mut deepstack = deepstack.chunks_exact_mut(embeddings.len());

        let patches = Patches::new(grid, sizes);
        let position = |patch: usize, axis: Axis| {
            let (row, column) = patches.place(patch);
            if axis == Axis::Row { row } else { column }
        };
        let rows = 0..patches.size.area();
        let inputs = std::slice::from_ref(&rows);
        let mut pass = EncoderPass::new(lease, cancel, linear, buffers, inputs, position, &mut progress.batches_done);
        self.patch_embedding.forward(&mut pass, sizes, patches, tile)?;
        for (block, head) in &self.blocks {
            block.forward(&mut pass)?;
            if let Some((head, out)) = head.as_ref().and_then(|head| Some((head, deepstack.next()?))) {
                head.forward(&mut pass, sizes, out)?;
            }
        }
        self.head.forward(&mut pass, sizes, embeddings)?;
        drop(pass);
        let values = std::mem::take(progress).values;
        let Sizes { text_width: width, is_bidirectional, .. } = *sizes;
        Ok(TileEmbeddings { family: preprocessor.family, is_bidirectional, grid, width, values })
    }

    fn deepstack_layers(&self) -> usize {
        self.blocks.iter().filter(|(_, head)| head.is_some()).count()
    }

    fn token_floats(&self) -> usize {
        (1 + self.deepstack_layers()) * self.sizes.text_width
    }

    fn check_fit(&self, model: &Gguf) -> Result<(), LoadError> {
        let architecture: &str = model.require("general.architecture")?;
        let size = |key: &str| model.get::<usize>(&format!("{architecture}.{key}")).map(Option::unwrap_or_default);
        let (width, deepstack) = (size("embedding_length")?, size("n_deepstack_layers")?);
        let mismatch = if self.sizes.text_width != width {
            format!("its embeddings have {} values, and the model's have {width}", self.sizes.text_width)
        } else if self.deepstack_layers() != deepstack {
            format!("it adds to {} of the model's layers, and the model expects {deepstack}", self.deepstack_layers())
        } else {
            return Ok(());
        };
        Err(LoadError::Mismatch(mismatch))
    }
}

/// Also gives the projector's type.
fn identify(gguf: &Gguf) -> Result<(Family, &str), LoadError> {
    if gguf.require::<&str>("general.architecture")? != "clip" {
        return Err(LoadError::NotProjector);
    }
    let name: &str = gguf.get("clip.vision.projector_type")?.or(gguf.get("clip.projector_type")?).unwrap_or("mlp");
    let family = Family::ALL.into_iter().find(|family| family.projector_types().contains(&name));
    family.map(|family| (family, name)).ok_or_else(|| LoadError::UnknownProjector(name.chars().take(40).collect()))
}
