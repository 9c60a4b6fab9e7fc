//! Pictures on their way through a template.
//!
//! A picture goes in as its family's placeholder, with a mark that no user can write. The placeholders that come out
//! give way to the markup and the views of their pictures, before any text is cut into tokens.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::{PROBE, RenderError, Template, TemplateError};
use crate::api::{Message, Role};
use crate::chat::pictures::Picture;
use crate::format::picture::{Family, Piece};
use crate::format::tokenizer::Tokenizer;

pub struct Sight {
    /// With marks.
    placeholder: String,
    /// Whether the template writes it for a part of the type `image`. If not, it stays in the message's text.
    takes_parts: bool,
}

impl Template {
    /// Prepares for pictures.
    pub fn see(&mut self, tokenizer: &Tokenizer, family: Family) -> Result<(), TemplateError> {
        let is_plain = |token: &&str| tokenizer.find_markup(token).next().is_none();
        if let Some(token) = [family.placeholder()].into_iter().chain(family.marks()).find(is_plain) {
            return Err(TemplateError::Blind(token));
        }
        let placeholder = self.marks.mark(tokenizer, family.placeholder());
        let question = Message::new(Role::User, format!("{placeholder}{PROBE}"));
        self.sight = Some(Sight { placeholder: placeholder.clone(), takes_parts: true });
        let text = self.render(&[&question], &[], false).unwrap_or_default();
        let takes_parts = text.contains(PROBE) && text.matches(&placeholder).count() == 1;
        self.sight = Some(Sight { placeholder, takes_parts });
        Ok(())
    }

    pub(super) fn with_placeholders<'a>(&self, message: &'a Message) -> Cow<'a, Message> {
        let mut result = Cow::Borrowed(message);
        if let Some(Sight { placeholder, .. }) = &self.sight {
            message.images.iter().rev().for_each(|(at, _)| result.to_mut().content.insert_str(*at, placeholder));
        }
        result
    }

    /// A message's `content` as a list of parts, if it has pictures and the template takes them so.
    pub(super) fn parts(&self, content: &str) -> Option<Value> {
        let sight = self.sight.as_ref().filter(|sight| sight.takes_parts && content.contains(&sight.placeholder))?;
        let parts = content.split(&sight.placeholder).enumerate().flat_map(|(index, text)| {
            [
                (index > 0).then(|| json!({ "type": "image" })),
                (!text.is_empty()).then(|| json!({ "type": "text", "text": text })),
            ]
        });
        Some(parts.flatten().collect())
    }

    /// The ids of the template's `output`, which must have a placeholder for each of `pictures`.
    pub(super) fn ids(
        &self,
        tokenizer: &Tokenizer,
        output: &str,
        pictures: &[Picture<'_>],
    ) -> Result<Vec<u32>, RenderError> {
        let Some(sight) = &self.sight else { return Ok(self.marks.encode(tokenizer, output)) };
        if output.matches(&sight.placeholder).count() != pictures.len() {
            return Err(RenderError::Raised("it does not show each picture once".into()));
        }
        let (mut ids, mut texts) = (Vec::new(), output.split(&sight.placeholder));
        let mut text = texts.next().unwrap_or_default().to_owned();
        for (picture, after) in pictures.iter().zip(texts) {
            let mut own = picture.ids();
            for piece in picture.layout.pieces() {
                match piece {
                    Piece::Markup(markup) => text += &self.marks.mark(tokenizer, &markup),
                    Piece::View => {
                        ids.extend(self.marks.encode(tokenizer, &std::mem::take(&mut text)));
                        ids.extend(own.by_ref().take(picture.layout.grid.area()));
                    }
                }
            }
            text += after;
        }
        ids.extend(self.marks.encode(tokenizer, &text));
        Ok(ids)
    }
}
