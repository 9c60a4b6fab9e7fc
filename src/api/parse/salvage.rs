//! Finds the id and the reply topic in JSON that is broken or too large, so that its error still reaches the caller.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value};

use crate::api::Id;

/// How far into a payload the search goes.
const MAX_SALVAGE_BYTES: usize = 32 << 20;

/// The fields `id` and `reply_to`, if they stand before the first flaw. Nothing else is kept in memory.
pub fn address(payload: &[u8]) -> Map<String, Value> {
    let mut found = Map::new();
    let head = payload.get(..MAX_SALVAGE_BYTES).unwrap_or(payload);
    // The scan is expected to fail. What it found until then is the result.
    let _ = serde_json::Deserializer::from_slice(head).deserialize_map(Scan(&mut found));
    found
}

struct Scan<'a>(&'a mut Map<String, Value>);

impl<'de> Visitor<'de> for Scan<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "id" || name == "reply_to" {
                // Read as an `Id`, a scalar, so that a huge list in this place is never built.
                self.0.insert(name, serde_json::json!(map.next_value::<Option<Id>>()?));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}
