//! The images of a prompt, and the encoder cache, which keeps the embeddings of recent ones.
//!
//! Among a prompt's ids, each token of an image is a number above any vocabulary, made from the image's hash. So
//! fitting and the prefix cache treat images as they treat text, and an image that is still in the KV cache is never
//! encoded.

use std::collections::VecDeque;
use std::sync::Arc;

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

/// The embeddings of recent images by their hashes, in LRU order with the latest last.
#[derive(Default)]
pub struct EncoderCache(VecDeque<(u128, Vec<Arc<TileEmbeddings>>)>);

impl EncoderCache {
    /// Runs the vision encoder unless the image is a recent one.
    pub fn tiles(
        &mut self,
        placed: &PlacedImage,
        decoder: &mut dyn Decoder,
        usage: &mut DeviceUsage,
        cancel: &CancelToken,
    ) -> Result<Vec<Tile>, DecodeError> {
        let hash = placed.image.hash();
        let known = self.0.iter().position(|(other, _)| *other == hash).and_then(|index| self.0.remove(index));
        let embeddings = match known {
            Some((_, embeddings)) => embeddings,
            None => decoder.encode(&placed.image, usage, cancel)?,
        };
        self.0.push_back((hash, embeddings.clone()));
        while self.0.len() > 1 && self.bytes() > ENCODER_CACHE_BYTES {
            self.0.pop_front();
        }
        Ok(placed.starts.iter().zip(embeddings).map(|(&slot, embedded)| Tile { slot, embedded }).collect())
    }

    fn bytes(&self) -> usize {
        self.0.iter().flat_map(|(_, tiles)| tiles).map(|tile| tile.bytes()).sum()
    }
}
