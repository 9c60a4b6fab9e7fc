//! A `multipart/form-data` body.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::ready;

use axum::body::Body;
use axum::http::{HeaderMap, header};
use bytes::Bytes;
use futures_util::stream;
use multer::Multipart;

use crate::api::{RequestMemory, check_text_size};
use crate::transport::http::{Failure, body};

const MAX_FIELDS: usize = 64;
/// The body, the parser's buffer, and a field.
const COPIES: usize = 3;

pub struct Form(HashMap<String, Bytes>);

impl Form {
    /// The caller must drop it before it next yields.
    pub async fn read(headers: &HeaderMap, body: Body, memory: &RequestMemory) -> Result<Self, Failure> {
        let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let boundary = content_type.and_then(|value| multer::parse_boundary(value).ok());
        let boundary =
            boundary.ok_or_else(|| Failure::bad("The request must be multipart/form-data, as `curl -F` sends."))?;
        let bytes = body::read_bytes(body, memory).await?;
        memory.make_room_to_parse(COPIES * bytes.len())?;
        Self::parse(bytes, boundary).await
    }

    /// It has the whole body, so it never waits.
    pub async fn parse(bytes: Vec<u8>, boundary: String) -> Result<Self, Failure> {
        let mut parts = Multipart::new(stream::once(ready(Ok::<_, Infallible>(bytes))), boundary);
        let malformed = |_| Failure::bad("The form is truncated, or is not valid multipart/form-data.");
        let mut fields = HashMap::new();
        for _ in 0..=MAX_FIELDS {
            let Some(field) = parts.next_field().await.map_err(malformed)? else { return Ok(Self(fields)) };
            fields.insert(field.name().unwrap_or_default().to_owned(), field.bytes().await.map_err(malformed)?);
        }
        Err(Failure::bad(format!("The form has more than {MAX_FIELDS} fields.")))
    }

    pub fn file(&mut self, name: &str) -> Option<Vec<u8>> {
        self.0.remove(name).map(|file| file.to_vec())
    }

    /// An empty field is absent.
    pub fn text(&self, name: &str) -> Result<Option<&str>, Failure> {
        let Some(bytes) = self.0.get(name) else { return Ok(None) };
        check_text_size(bytes.len())?;
        let text =
            str::from_utf8(bytes).map_err(|_| Failure::bad(format!("The field \"{name}\" is not UTF-8 text.")))?;
        Ok(Some(text.trim()).filter(|text| !text.is_empty()))
    }
}
