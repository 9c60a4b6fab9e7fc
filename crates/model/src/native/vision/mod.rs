//! Projectors (mmproj): vision transformers (ViT) that turn a tile of an image into embeddings for a text model.
//!
//! Patches are put in an order in which those of one token follow each other. Attention does not mind, and merging
//! them is then only a matter of reading wider rows.

mod block;
mod dense;
mod head;
mod pass;
mod patch_embedding;
mod sizes;

use promptd_gguf::Gguf;
use promptd_image::{Family, ImagePreprocessor, Pixels, Size};
use promptd_kernels::{Cancelled, Lease};
use promptd_util::CancelToken;

use self::block::Block;
use self::head::Head;
pub use self::pass::Buffers;
use self::pass::EncoderPass;
use self::patch_embedding::PatchEmbedding;
use self::sizes::Sizes;
use super::LoadError;
use super::file::ModelFile;
use crate::TileEmbeddings;
use crate::linear::{Catalogue, Linear};

pub struct Projector {
    sizes: Sizes,
    patch_embedding: PatchEmbedding,
    /// Some blocks have a DeepStack head, whose results are added after one of the text model's first layers.
    blocks: Vec<(Block, Option<Head>)>,
    head: Head,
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
        let family = identify(gguf)?;
        if Family::of(model) != Some(family) {
            return Err(LoadError::Mismatch(format!("it is for {}, which the model is not", family.name())));
        }
        let mut file = ModelFile::new(gguf, "clip.vision")?;
        let sizes = Sizes::read(&file, family, most_tokens)?;
        let patch_embedding = PatchEmbedding::load(&mut file, &sizes)?;
        let block = |layer| Ok((Block::load(&mut file, &sizes, layer)?, Head::deepstack(&mut file, &sizes, layer)?));
        let blocks = (0..sizes.layers).map(block).collect::<Result<_, LoadError>>()?;
        let head = Head::last(&mut file, &sizes)?;
        let (needs, weight_bytes) = file.finish()?;
        let (weights, widest_input) = (needs.weights, needs.widest_input);
        let projector = Self { sizes, patch_embedding, blocks, head, weights, widest_input, weight_bytes };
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
        self.weight_bytes + (Buffers::bytes(&self.sizes) + image) as u64
    }

    /// Also makes the weights that are not used as the file has them, so that the first image does not wait for that.
    pub fn start(&self) -> Buffers {
        self.weights.groups(true).flatten().for_each(|weight| weight.prepare());
        Buffers::new(&self.sizes)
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

        let mut pass = EncoderPass::new(lease, cancel, linear, buffers, sizes, grid, &mut progress.batches_done);
        self.patch_embedding.forward(&mut pass, tile)?;
        for (block, head) in &self.blocks {
            block.forward(&mut pass)?;
            if let Some((head, out)) = head.as_ref().and_then(|head| Some((head, deepstack.next()?))) {
                head.forward(&mut pass, out)?;
            }
        }
        self.head.forward(&mut pass, embeddings)?;
        drop(pass);
        let values = std::mem::take(progress).values;
        Ok(TileEmbeddings { family: preprocessor.family, grid, width: sizes.text_width, values })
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

fn identify(gguf: &Gguf) -> Result<Family, LoadError> {
    if gguf.require::<&str>("general.architecture")? != "clip" {
        return Err(LoadError::NotProjector);
    }
    let name: &str = gguf.get("clip.vision.projector_type")?.or(gguf.get("clip.projector_type")?).unwrap_or("mlp");
    let family = Family::ALL.into_iter().find(|family| family.projector_type() == name);
    family.ok_or_else(|| LoadError::UnknownProjector(name.chars().take(40).collect()))
}
