//! Files in base64, as any tool writes it, also in a data URL.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use promptd_image::Image;

/// Whether the first bytes of a file are those of some kind.
type Signature = fn(&[u8]) -> bool;

pub fn decode(text: &str) -> Option<Vec<u8>> {
    let mut digits = Cow::Borrowed(split_data_url(text).map_or(text, |(_, digits)| digits));
    if digits.bytes().any(|byte| byte.is_ascii_whitespace()) {
        digits.to_mut().retain(|digit| !digit.is_ascii_whitespace());
    }
    let digits = digits.trim_end_matches('=');
    STANDARD_NO_PAD.decode(digits).or_else(|_| URL_SAFE_NO_PAD.decode(digits)).ok()
}

/// The payload, if it is one file whose media type starts with `family`, or that has the `signature`. With words beside
/// it, it is a prompt.
pub fn bare<'a>(payload: &'a [u8], family: &str, signature: Signature) -> Option<&'a str> {
    let text = str::from_utf8(payload).ok()?;
    let (media_type, digits) = split_data_url(text).unwrap_or(("", text));
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || b"+/-_=%\r\n".contains(&byte);
    let is_file = media_type.starts_with(family) || starts_with(digits.as_bytes(), signature);
    (is_file && digits.bytes().all(is_digit)).then_some(text)
}

/// Some writers of JSON put a backslash before a slash. An image's signature is the longest.
pub fn starts_with(base64: &[u8], signature: Signature) -> bool {
    let head = base64.iter().filter(|byte| **byte != b'\\').take(Image::SIGNATURE_BYTES.div_ceil(3) * 4);
    decode(&String::from_iter(head.map(|byte| char::from(*byte)))).is_some_and(|head| signature(&head))
}

pub fn is_link(text: &str) -> bool {
    ["http:", "https:", "file:"].iter().any(|scheme| text.starts_with(scheme))
}

/// The media type and the digits.
fn split_data_url(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix("data:")?.split_once(";base64,")
}
