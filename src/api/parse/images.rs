//! Images, in base64 or as files.

use promptd_image::Image;
use serde_json::Value;

use super::{bad, base64, too_large};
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
        if base64::is_link(text) {
            let message = format!("{subject} is a link, and promptd fetches nothing, so send the picture in base64.");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        from_base64(&subject, text)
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

pub fn from_base64(subject: &str, text: &str) -> Result<Image, Error> {
    let file = base64::decode(text).ok_or_else(|| bad(format!("{subject} is not valid base64, or is truncated.")))?;
    Ok(Image::new(subject, &file)?)
}

/// The payload, if it is one image in base64 or in a data URL.
pub fn bare_base64(payload: &[u8]) -> Option<&str> {
    base64::bare(payload, "image/", Image::has_signature)
}

#[cfg(test)]
mod tests {
    use promptd_fixtures::images::{base64, in_each_format, pattern};
    use serde_json::json;

    use crate::api::{ErrorKind, MAX_REQUEST_BYTES, MAX_TEXT_BYTES, Message, Request};

    fn message(payload: impl AsRef<[u8]>) -> Result<Message, ErrorKind> {
        let request = Request::parse(payload.as_ref()).map_err(|refusal| refusal.error.kind)?;
        Ok(request.into_prompt().messages.remove(0))
    }

    #[test]
    fn a_payload_may_be_any_format_bare_in_base64_or_in_a_data_url_and_larger_than_text() {
        for (format, file) in in_each_format(&pattern(9, 9, 0)) {
            let file = [file, vec![0; MAX_TEXT_BYTES]].concat();
            let (expected, digits) = (message(&file).unwrap(), base64(&file));
            assert!(expected.content.is_empty() && expected.images[0].1.bytes() == file, "{format:?}");
            let url_safe = digits.replace('/', "_").replace('+', "-");
            for payload in [
                format!("{}\r\n{}\r\n\0", &digits[..76], &digits[76..]),
                format!("data:image/jpeg;base64,{digits}"),
                format!("data:application/octet-stream;base64,{url_safe}"),
                json!({ "images": [digits] }).to_string().replace('/', r"\/"),
            ] {
                assert!(message(&payload).as_ref() == Ok(&expected), "{format:?} as {}", &payload[..40]);
            }
        }
    }

    #[test]
    fn a_bad_picture_in_base64_is_an_error_and_text_about_one_is_text() {
        let [(_, jpeg), ..] = in_each_format(&pattern(9, 9, 0));
        let digits = base64(&jpeg);
        assert_eq!(message(&digits[..100]), Err(ErrorKind::BadRequest));
        assert_eq!(message("data:image/heic;base64,AAAAGGZ0eXBoZWlj"), Err(ErrorKind::BadRequest));
        assert_eq!(message(digits.clone() + &"A".repeat(MAX_REQUEST_BYTES)), Err(ErrorKind::TooLarge));
        let [bare, url] = ["", "data:image/jpeg;base64,"].map(|start| format!("{start}{digits}\nWhat format is this?"));
        for text in [&bare, &url, "SGVsbG8gdGhlcmUsIGhvdyBhcmUgeW91", "data:text/plain;base64,SGk=", "Qk0"] {
            assert!(message(text).is_ok_and(|message| message.content == text && message.images.is_empty()), "{text}");
        }
    }
}
