//! Typed access to a file's metadata.

use std::collections::HashMap;
use std::marker::PhantomData;

use super::value::{Cursor, FromValue, Kind};
use super::{Bytes, GgufError};

#[derive(Debug)]
pub(super) struct Metadata(pub HashMap<String, Entry>);

/// A value, still encoded in the map.
#[derive(Debug)]
pub(super) struct Entry {
    pub kind: Kind,
    /// The number of items, for an array.
    pub len: Option<usize>,
    pub bytes: Bytes,
}

impl Metadata {
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>, GgufError> {
        let Some(entry) = self.0.get(key) else { return Ok(None) };
        if entry.len.is_some() {
            return Err(mismatch(key, T::EXPECTED, "an array"));
        }
        convert(key, entry.kind, &mut Cursor { rest: &entry.bytes }).map(Some)
    }

    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T, GgufError> {
        self.get(key)?.ok_or_else(|| GgufError::MissingKey(key.to_owned()))
    }

    /// For a message.
    pub fn architecture(&self) -> String {
        self.get("general.architecture").ok().flatten().unwrap_or("unnamed").chars().take(40).collect()
    }

    pub fn array<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<Array<'a, T>>, GgufError> {
        let Some(entry) = self.0.get(key) else { return Ok(None) };
        let len = entry.len.ok_or_else(|| mismatch(key, "an array", "a single value"))?;
        let cursor = Cursor { rest: &entry.bytes };
        // Checking every item now spares callers a result per item.
        let mut check = cursor.clone();
        (0..len).try_for_each(|_| convert::<T>(key, entry.kind, &mut check).map(drop))?;
        Ok(Some(Array { cursor, kind: entry.kind, len, item: PhantomData }))
    }

    pub fn per_layer<'a, T>(&'a self, key: &str, layers: usize) -> Result<Option<Vec<T>>, GgufError>
    where
        T: FromValue<'a> + Clone,
    {
        match self.0.get(key).and_then(|entry| entry.len) {
            None => Ok(self.get(key)?.map(|value| vec![value; layers])),
            Some(len) if len == layers => Ok(self.array(key)?.map(Iterator::collect)),
            Some(len) => Err(mismatch(key, format!("one value for each of {layers} layers"), len)),
        }
    }
}

fn convert<'a, T: FromValue<'a>>(key: &str, kind: Kind, cursor: &mut Cursor<'a>) -> Result<T, GgufError> {
    let value = cursor.value(kind)?;
    T::from_value(value).ok_or_else(|| mismatch(key, T::EXPECTED, value))
}

fn mismatch(key: &str, expected: impl ToString, found: impl ToString) -> GgufError {
    GgufError::Value { key: key.to_owned(), expected: expected.to_string(), found: found.to_string() }
}

/// The items of an array, decoded one at a time from the map.
#[derive(Clone)]
pub struct Array<'a, T> {
    cursor: Cursor<'a>,
    kind: Kind,
    len: usize,
    item: PhantomData<T>,
}

impl<'a, T: FromValue<'a>> Iterator for Array<'a, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        T::from_value(self.cursor.value(self.kind).ok()?)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl<'a, T: FromValue<'a>> ExactSizeIterator for Array<'a, T> {}
