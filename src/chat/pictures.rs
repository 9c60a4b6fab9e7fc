//! The pictures of a prompt, and the embeddings of recent ones.
//!
//! Among a prompt's ids, each token of a picture is a number above any vocabulary, made from the picture's hash. So
//! fitting and the prompt cache treat pictures as they treat text, and what the decoder still holds is never encoded.

use std::collections::VecDeque;
use std::sync::Arc;

use twox_hash::XxHash3_64;

use super::context::Context;
use super::generate::failure;
use crate::api::{Control, Error, Image, Message};
use crate::decoder::{DecodeError, Embedded, View};
use crate::format::picture::{Framing, Layout, upright_size};

/// The most that the embeddings of recent pictures take. The latest is kept even if it is larger.
pub const ALBUM_BYTES: usize = 32 << 20;

const FIRST_ID: u32 = 1 << 31;

pub struct Picture<'a> {
    image: &'a Image,
    pub layout: Layout,
}

impl<'a> Picture<'a> {
    /// Those of `messages`, in order. Only their headers are read.
    pub fn all(messages: &'a [Message], framing: Option<Framing>) -> Result<Vec<Self>, Error> {
        let lay_out = |(_, image): &'a (usize, Image)| {
            let framing = framing.ok_or(DecodeError::Blind)?;
            Ok(Self { image, layout: framing.lay_out(upright_size(image)?) })
        };
        messages.iter().flat_map(|message| &message.images).map(lay_out).collect::<Result<_, _>>().map_err(failure)
    }

    /// For each of its tokens, view after view.
    pub fn ids(&self) -> impl Iterator<Item = u32> + use<> {
        let hash = self.image.hash().to_le_bytes();
        (0..self.layout.tokens() as u64).map(move |token| XxHash3_64::oneshot_with_seed(token, &hash) as u32 | FIRST_ID)
    }
}

/// The embeddings of recent pictures by their hashes, the latest last.
#[derive(Default)]
pub struct Album(VecDeque<(u128, Vec<Arc<Embedded>>)>);

impl Album {
    /// Feeds `ids` from where `context` stands to the end of their last picture. They show the last of `pictures`.
    pub fn show(
        &mut self,
        context: &mut Context,
        ids: &[u32],
        pictures: &[Picture<'_>],
        control: &Control,
    ) -> Result<(), DecodeError> {
        let begins_view = |&slot: &usize| ids[slot] >= FIRST_ID && (slot == 0 || ids[slot - 1] < FIRST_ID);
        let mut starts: Vec<usize> = (0..ids.len()).filter(begins_view).collect();
        let shown = Vec::from_iter(pictures.iter().rev().map_while(|picture| {
            let earlier = starts.len().checked_sub(picture.layout.views())?;
            Some((picture, starts.split_off(earlier)))
        }));
        // One at a time, so that the embeddings of a long series are never all in memory.
        for (picture, starts) in shown.into_iter().rev() {
            let (held, end) = (context.fed().len(), starts[starts.len() - 1] + picture.layout.grid.area());
            if held < end {
                let embedded = self.embed(context, picture.image, control)?;
                let views = starts.into_iter().zip(embedded).map(|(slot, embedded)| View { slot, embedded });
                context.show(&ids[held..end], &views.collect::<Vec<_>>(), control)?;
            }
        }
        Ok(())
    }

    fn embed(
        &mut self,
        context: &mut Context,
        image: &Image,
        control: &Control,
    ) -> Result<Vec<Arc<Embedded>>, DecodeError> {
        let known = self.0.iter().position(|(hash, _)| *hash == image.hash()).and_then(|index| self.0.remove(index));
        let views = known.map_or_else(|| context.encode(image, control), |(_, views)| Ok(views))?;
        self.0.push_back((image.hash(), views.clone()));
        while self.0.len() > 1 && self.bytes() > ALBUM_BYTES {
            self.0.pop_front();
        }
        Ok(views)
    }

    fn bytes(&self) -> usize {
        self.0.iter().flat_map(|(_, views)| views).map(|view| view.bytes()).sum()
    }
}
