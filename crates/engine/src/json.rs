//! A JSON object kept as compact text, since a parsed list of digits takes fifty times the memory.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

/// Numbers keep their digits, and members their order. Clones share the text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct JsonObject(Arc<str>);

impl JsonObject {
    pub fn new(members: &Map<String, Value>) -> Self {
        Self(serde_json::to_string(members).expect("a map with string keys is valid JSON").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn to_map(&self) -> Map<String, Value> {
        let mut parser = serde_json::Deserializer::from_str(&self.0);
        // Whoever built the map has bounded its depth.
        parser.disable_recursion_limit();
        Map::deserialize(&mut parser).expect("the text was written from a map")
    }
}

impl Serialize for JsonObject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_map().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for JsonObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Map::deserialize(deserializer).map(|members| Self::new(&members))
    }
}
