//! How large a request may be. Pictures have room of their own, beside that for everything else.

use serde_json::Value;

use super::too_large;
use crate::api::{Error, MAX_IMAGE_BYTES};

/// Room for a prompt that fills a context of 128,000 tokens.
pub const MAX_TEXT_BYTES: usize = 1 << 20;
/// With its pictures.
pub const MAX_REQUEST_BYTES: usize = MAX_IMAGE_BYTES;

/// How a JPEG and a PNG begin in base64, and how a data URL does. Some writers of JSON escape a slash.
const PICTURE_STARTS: [&[u8]; 4] = [b"/9j/", br"\/9j\/", b"iVBOR", b"data:"];

/// Refuses a request of more than [`MAX_REQUEST_BYTES`].
pub fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_REQUEST_BYTES {
        return Err(too_large(format!("The request is larger than the limit of {MAX_REQUEST_BYTES} bytes.")));
    }
    Ok(())
}

/// Refuses a request that has more than [`MAX_TEXT_BYTES`] beside its pictures.
pub fn check_text_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_TEXT_BYTES {
        let limit = format!("the limit of {MAX_TEXT_BYTES} bytes, which only a JPEG or a PNG does not count towards");
        return Err(too_large(format!("The request is larger than {limit}.")));
    }
    Ok(())
}

/// Judges JSON before it is parsed, since that can make it forty times as large.
pub fn check_json_size(json: &[u8]) -> Result<(), Error> {
    check_size(json.len())?;
    let (mut rest, mut pictures) = (json, 0);
    while let Some(quote) = rest.iter().position(|byte| *byte == b'"').filter(|_| json.len() > MAX_TEXT_BYTES) {
        let (string, mut len) = (&rest[quote + 1..], 0);
        while let Some(byte) = string.get(len).filter(|byte| **byte != b'"') {
            len += if *byte == b'\\' { 2 } else { 1 };
        }
        if PICTURE_STARTS.iter().any(|start| string.starts_with(start)) {
            pictures += len.min(string.len());
        }
        rest = string.get(len + 1..).unwrap_or_default();
    }
    check_text_size(json.len() - pictures)
}

/// The length of all the strings in `value`, its keys included.
pub fn string_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(string_bytes).sum(),
        Value::Object(map) => map.iter().map(|(key, value)| key.len() + string_bytes(value)).sum(),
        _ => 0,
    }
}
