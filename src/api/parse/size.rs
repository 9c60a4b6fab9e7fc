//! How large a request may be. Images and audio have room of their own, beside that for everything else.

use promptd_audio::is_audio;
use promptd_image::{Image, MAX_IMAGE_BYTES};
use serde_json::Value;

use super::{base64, too_large};
use crate::api::Error;

/// Room for a prompt that fills a context of 128,000 tokens.
pub const MAX_TEXT_BYTES: usize = 1 << 20;
/// With its images and its audio.
pub const MAX_REQUEST_BYTES: usize = MAX_IMAGE_BYTES;

/// Of a string while it is read. An image is at once a payload, a parsed string, bare digits and a file.
pub const STRING_COPIES: usize = 4;

/// A shorter string counts as text, which spares looking into each of a request's keys.
const LEAST_FILE_DIGITS: usize = 256;

/// Refuses a request of more than [`MAX_REQUEST_BYTES`].
pub fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_REQUEST_BYTES {
        return Err(too_large(format!("The request is larger than the limit of {MAX_REQUEST_BYTES} bytes.")));
    }
    Ok(())
}

/// Refuses a request that has more than [`MAX_TEXT_BYTES`] beside its images and its audio.
pub fn check_text_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_TEXT_BYTES {
        let limit = format!("the limit of {MAX_TEXT_BYTES} bytes, which only pictures and audio do not count towards");
        return Err(too_large(format!("The request is larger than {limit}.")));
    }
    Ok(())
}

/// Judges JSON before it is parsed, since that can make it 150 times as large. Returns about the most memory that
/// reading it as a request takes.
pub fn check_json_size(json: &[u8]) -> Result<usize, Error> {
    check_size(json.len())?;
    let mut rest = json;
    let mut file_bytes = 0;
    let mut cost = STRING_COPIES * json.len();
    while let Some(quote) = rest.iter().position(|byte| *byte == b'"') {
        let (before, after) = rest.split_at(quote + 1);
        let (string, after) = after.split_at(string_length(after));
        cost += tree_cost(before);
        if string.len() >= LEAST_FILE_DIGITS && (string.starts_with(b"data:") || base64::starts_with(string, is_file)) {
            file_bytes += string.len();
        } else {
            // A call's arguments can be JSON inside a string.
            cost += tree_cost(string);
        }
        rest = after.get(1..).unwrap_or_default();
    }
    check_text_size(json.len() - file_bytes)?;
    Ok(cost + tree_cost(rest))
}

fn is_file(head: &[u8]) -> bool {
    Image::has_signature(head) || is_audio(head)
}

/// The bytes before the quote that closes a string.
fn string_length(json: &[u8]) -> usize {
    let mut length = 0;
    while let Some(byte) = json.get(length).filter(|byte| **byte != b'"') {
        length += if *byte == b'\\' { 2 } else { 1 };
    }
    length.min(json.len())
}

/// What the nodes of a parsed [`Value`] take, judged by its punctuation. The parser limits what is never closed.
fn tree_cost(json: &[u8]) -> usize {
    /// The least that glibc allocates, as for a number's digits or a short key.
    const ALLOCATION: usize = 32;
    const ITEM: usize = size_of::<Value>() + ALLOCATION;
    /// With its hash and its place in the index.
    const KEY: usize = size_of::<String>() + ALLOCATION + 3 * size_of::<usize>();
    /// Neither starts with room for more than four items.
    const LIST_OR_OBJECT: usize = 4 * ITEM;
    let cost = |byte: &u8| match byte {
        b',' => ITEM,
        b':' => KEY,
        b']' | b'}' => LIST_OR_OBJECT,
        _ => 0,
    };
    json.iter().map(cost).sum()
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
