//! Images on their way through a template.
//!
//! An image goes in as its family's placeholder, with a mark that no user can write. The placeholders that come out
//! give way to the markup and the tiles of their images, before any text is cut into tokens.

use std::borrow::Cow;

use promptd_image::{Family, Piece};
use promptd_tokenizer::Tokenizer;
use serde_json::{Value, json};

use super::{PROBE, RenderError, Template, TemplateError};
use crate::images::PromptImage;
use crate::{Message, Role};

pub struct Vision {
    /// With marks.
    placeholder: String,
    /// Whether the template writes it for a part of the type `image`. If not, it stays in the message's text.
    takes_parts: bool,
}

impl Template {
    /// Prepares for images.
    pub fn enable_vision(&mut self, tokenizer: &Tokenizer, family: Family) -> Result<(), TemplateError> {
        let is_plain = |token: &&str| tokenizer.find_markup(token).next().is_none();
        if let Some(token) = [family.placeholder()].into_iter().chain(family.delimiters()).find(is_plain) {
            return Err(TemplateError::NoVision(token));
        }
        let placeholder = self.marks.mark(tokenizer, family.placeholder());
        let question = Message::new(Role::User, format!("{placeholder}{PROBE}"));
        self.vision = Some(Vision { placeholder: placeholder.clone(), takes_parts: true });
        let text = self.render(&[&question], &[], false).unwrap_or_default();
        let takes_parts = text.contains(PROBE) && text.matches(&placeholder).count() == 1;
        self.vision = Some(Vision { placeholder, takes_parts });
        Ok(())
    }

    pub(super) fn with_placeholders<'a>(&self, message: &'a Message) -> Cow<'a, Message> {
        let mut result = Cow::Borrowed(message);
        if let Some(Vision { placeholder, .. }) = &self.vision {
            for (at, _) in message.images.iter().rev() {
                result.to_mut().content.insert_str(*at, placeholder);
            }
        }
        result
    }

    /// A message's `content` as a list of parts, if it has images and the template takes them so.
    pub(super) fn parts(&self, content: &str) -> Option<Value> {
        let vision =
            self.vision.as_ref().filter(|vision| vision.takes_parts && content.contains(&vision.placeholder))?;
        let parts = content.split(&vision.placeholder).enumerate().flat_map(|(index, text)| {
            [
                (index > 0).then(|| json!({ "type": "image" })),
                (!text.is_empty()).then(|| json!({ "type": "text", "text": text })),
            ]
        });
        Some(parts.flatten().collect())
    }

    /// The ids of the template's `output`, which must have a placeholder for each of `images`.
    pub(super) fn ids(
        &self,
        tokenizer: &Tokenizer,
        output: &str,
        images: &[PromptImage],
    ) -> Result<Vec<u32>, RenderError> {
        let Some(vision) = &self.vision else { return Ok(self.marks.encode(tokenizer, output)) };
        if output.matches(&vision.placeholder).count() != images.len() {
            return Err(RenderError::Raised("it does not show each picture once".into()));
        }
        let mut ids = Vec::new();
        let mut texts = output.split(&vision.placeholder);
        let mut text = texts.next().unwrap_or_default().to_owned();
        for (image, after) in images.iter().zip(texts) {
            let mut own = image.ids();
            for piece in image.tiling.pieces() {
                match piece {
                    Piece::Markup(markup) => text += &self.marks.mark(tokenizer, &markup),
                    Piece::Tile => {
                        ids.extend(self.marks.encode(tokenizer, &std::mem::take(&mut text)));
                        ids.extend(own.by_ref().take(image.tiling.grid.area()));
                    }
                }
            }
            text += after;
        }
        ids.extend(self.marks.encode(tokenizer, &text));
        Ok(ids)
    }
}
