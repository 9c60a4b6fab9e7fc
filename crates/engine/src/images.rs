//! The images of a prompt, and the encoder cache, which keeps the embeddings of recent ones.
//!
//! Among a prompt's ids, each token of an image is a number above any vocabulary, made from the image's hash. So
//! fitting and the prefix cache treat images as they treat text, and an image that is still in the KV cache is never
//! encoded.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use promptd_image::{Image, ImagePreprocessor, Tiling, upright_size};
use promptd_model::{DecodeError, Decoder, DeviceUsage, Tile, TileEmbeddings};
use promptd_util::CancelToken;
use twox_hash::XxHash3_64;

use crate::Message;

/// The most that the embeddings of recent images take. The latest is kept even if it is larger.
pub const ENCODER_CACHE_BYTES: usize = 32 << 20;

const FIRST_ID: u32 = 1 << 31;

pub struct PromptImage {
    image: Image,
    pub tiling: Tiling,
}

/// An image among a prompt's tokens.
pub struct PlacedImage {
    image: Image,
    /// The first slot of each tile.
    starts: Vec<usize>,
    /// The slot after the last tile.
    pub end: usize,
}

impl PromptImage {
    /// Those of `messages`, in order. Only their headers are read.
    pub fn all(messages: &[&Message], preprocessor: Option<ImagePreprocessor>) -> Result<Vec<Self>, DecodeError> {
        let lay_out = |(_, image): &(usize, Image)| {
            let preprocessor = preprocessor.ok_or(DecodeError::NoVision)?;
            Ok(Self { image: image.clone(), tiling: preprocessor.lay_out(upright_size(image)?) })
        };
        messages.iter().flat_map(|message| &message.images).map(lay_out).collect()
    }

    /// Finds the last of `images` in `ids`, whose prompt may have left the first ones out.
    pub fn place(images: Vec<Self>, ids: &[u32]) -> Vec<PlacedImage> {
        let begins_tile = |&slot: &usize| ids[slot] >= FIRST_ID && (slot == 0 || ids[slot - 1] < FIRST_ID);
        let mut all_starts = Vec::from_iter((0..ids.len()).filter(begins_tile));
        let mut placed = Vec::from_iter(images.into_iter().rev().map_while(|Self { image, tiling }| {
            let starts = all_starts.split_off(all_starts.len().checked_sub(tiling.tile_count())?);
            Some(PlacedImage { image, end: starts.last()? + tiling.grid.area(), starts })
        }));
        placed.reverse();
        placed
    }

    /// For each of its tokens, tile after tile.
    pub fn ids(&self) -> impl Iterator<Item = u32> + use<> {
        let hash = self.image.hash().to_le_bytes();
        (0..self.tiling.tokens() as u64).map(move |token| XxHash3_64::oneshot_with_seed(token, &hash) as u32 | FIRST_ID)
    }
}

#[derive(Default)]
pub struct EncoderCache {
    /// The embeddings of recent images by their hashes, in LRU order with the latest last.
    recent: VecDeque<(u128, Vec<Arc<TileEmbeddings>>)>,
    /// The image that the encoder was paused on, and whose it is.
    paused: Option<(Image, Weak<CancelToken>)>,
}

impl EncoderCache {
    /// Runs the vision encoder unless the image is a recent one.
    ///
    /// The encoder has room for one paused image, so two that took turns would never end. Only a more urgent request
    /// throws that work away. Any other finishes it first.
    pub fn tiles(
        &mut self,
        placed: &PlacedImage,
        decoder: &mut dyn Decoder,
        usage: &mut DeviceUsage,
        cancel: &Arc<CancelToken>,
    ) -> Result<Vec<Tile>, DecodeError> {
        let hash = placed.image.hash();
        let embeddings = match self.recent.iter().position(|(other, _)| *other == hash) {
            Some(index) => {
                let entry = self.recent.remove(index).expect("it has just been found");
                self.recent.push_back(entry.clone());
                entry.1
            }
            None => {
                let is_due = |owner: Arc<CancelToken>| !owner.is_cancelled() && owner.priority() >= cancel.priority();
                if let Some((other, owner)) = self.paused.take()
                    && other.hash() != hash
                    && owner.upgrade().is_some_and(is_due)
                {
                    // Whatever is wrong with that image, its owner will find out.
                    let _ = self.encode(&other, owner, decoder, usage, cancel);
                    return Err(DecodeError::Paused);
                }
                self.encode(&placed.image, Arc::downgrade(cancel), decoder, usage, cancel)?
            }
        };
        Ok(placed.starts.iter().zip(embeddings).map(|(&slot, embedded)| Tile { slot, embedded }).collect())
    }

    fn encode(
        &mut self,
        image: &Image,
        owner: Weak<CancelToken>,
        decoder: &mut dyn Decoder,
        usage: &mut DeviceUsage,
        cancel: &CancelToken,
    ) -> Result<Vec<Arc<TileEmbeddings>>, DecodeError> {
        let outcome = decoder.encode(image, usage, cancel);
        self.paused = matches!(outcome, Err(DecodeError::Paused)).then(|| (image.clone(), owner));
        let embeddings = outcome?;
        self.recent.push_back((image.hash(), embeddings.clone()));
        while self.recent.len() > 1 && self.bytes() > ENCODER_CACHE_BYTES {
            self.recent.pop_front();
        }
        Ok(embeddings)
    }

    fn bytes(&self) -> usize {
        self.recent.iter().flat_map(|(_, tiles)| tiles).map(|tile| tile.bytes()).sum()
    }
}
