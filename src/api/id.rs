//! The name that ties replies to their request.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Number;

/// The caller's name for a request, echoed with the JSON type it came in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(untagged)]
pub enum Id {
    Text(String),
    Number(Number),
}

impl Id {
    /// For a request that came with none.
    pub fn random() -> Self {
        Self::Text(format!("{:016x}", fastrand::u64(..)))
    }
}

/// A derived implementation would buffer any value, however large, before refusing it.
impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(IdVisitor)
    }
}

struct IdVisitor;

impl<'de> Visitor<'de> for IdVisitor {
    type Value = Id;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string or a number")
    }

    fn visit_str<E>(self, text: &str) -> Result<Id, E> {
        Ok(Id::Text(text.to_owned()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Id, E> {
        Ok(Id::Number(number.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Id, E> {
        Ok(Id::Number(number.into()))
    }

    /// This is how serde_json hands over the digits of any other number.
    fn visit_map<A: MapAccess<'de>>(self, digits: A) -> Result<Id, A::Error> {
        Number::deserialize(MapAccessDeserializer::new(digits)).map(Id::Number)
    }
}
