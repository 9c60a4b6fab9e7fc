//! Images, in base64 or as files.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use promptd_image::Image;
use serde_json::Value;

use super::{bad, too_large};
use crate::api::{Error, ErrorKind};

pub const MAX_IMAGES: usize = 64;

/// Reads a request's images, and numbers them as they come.
#[derive(Default)]
pub struct Images {
    count: usize,
    /// Of the strings that held them.
    pub bytes: usize,
}

impl Images {
    pub fn read_list(&mut self, list: Option<&Value>) -> Result<Vec<Image>, Error> {
        match list {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) => items.iter().map(|item| self.read(item)).collect(),
            Some(_) => Err(bad("The field \"images\" must be a list of strings.")),
        }
    }

    /// Takes base64 as any tool writes it, also in a data URL.
    pub fn read(&mut self, value: &Value) -> Result<Image, Error> {
        let subject = self.next_subject()?;
        let text = value.as_str().ok_or_else(|| bad(format!("{subject} must be a string in base64.")))?;
        self.bytes += text.len();
        if ["http:", "https:", "file:"].iter().any(|scheme| text.starts_with(scheme)) {
            let message = format!("{subject} is a link, and promptd fetches nothing, so send the picture in base64.");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let text = text.strip_prefix("data:").and_then(|url| url.split_once(";base64,")).map_or(text, |(_, data)| data);
        let file = decode(text).ok_or_else(|| bad(format!("{subject} is not valid base64, or is truncated.")))?;
        Ok(Image::new(&subject, &file)?)
    }

    /// Takes a file that a transport carried as bytes.
    pub fn read_file(&mut self, file: &[u8]) -> Result<Image, Error> {
        Ok(Image::new(&self.next_subject()?, file)?)
    }

    fn next_subject(&mut self) -> Result<String, Error> {
        self.count += 1;
        if self.count > MAX_IMAGES {
            return Err(too_large(format!("The request has more than {MAX_IMAGES} pictures.")));
        }
        Ok(format!("Picture {}", self.count))
    }
}

fn decode(base64: &str) -> Option<Vec<u8>> {
    let mut digits = Cow::Borrowed(base64);
    if base64.bytes().any(|byte| byte.is_ascii_whitespace()) {
        digits.to_mut().retain(|digit| !digit.is_ascii_whitespace());
    }
    let digits = digits.trim_end_matches('=');
    STANDARD_NO_PAD.decode(digits).or_else(|_| URL_SAFE_NO_PAD.decode(digits)).ok()
}
