//! Zero-copy decoding of a call's `a{sv}`.
//!
//! zbus's own `Variant` takes 64 bytes for each item of an array, even of bytes. Here strings and byte arrays are
//! borrowed from the message, and whatever is past a limit or of no use is skipped.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use zbus::{OwnedVariant, Signature, Type};

/// Of the options, and of the items of one. No request has a use for as many.
pub const MAX_ITEMS: usize = 128;

#[derive(Default)]
pub struct Options<'m> {
    /// Sorted, so that the same bad call always gets the same error.
    pub entries: BTreeMap<&'m str, Argument<'m>>,
    /// There were more than [`MAX_ITEMS`].
    pub is_truncated: bool,
}

pub enum Argument<'m> {
    /// A boolean or a finite number. Any width of integer will do, since bindings choose one without asking.
    Scalar(Value),
    Text(&'m str),
    Bytes(&'m [u8]),
    /// It holds no lists.
    List(Vec<Argument<'m>>),
    TooLong,
    Unsupported,
}

impl<'m> Options<'m> {
    pub fn remove(&mut self, name: &str) -> Option<Argument<'m>> {
        self.entries.remove(name)
    }
}

impl Type for Options<'_> {
    const SIGNATURE: &'static Signature = HashMap::<String, OwnedVariant>::SIGNATURE;
}

impl<'m> Deserialize<'m> for Options<'m> {
    fn deserialize<D: Deserializer<'m>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'m> Visitor<'m> for Options<'m> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a{sv}")
    }

    fn visit_map<A: MapAccess<'m>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key()? {
            if self.entries.len() < MAX_ITEMS {
                self.entries.insert(name, map.next_value_seed(Reader { signature: "v", is_item: false })?);
            } else {
                self.is_truncated = true;
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

/// Reads one value whose signature is known.
#[derive(Clone, Copy)]
struct Reader<'m> {
    signature: &'m str,
    /// It is inside a list.
    is_item: bool,
}

impl<'m> DeserializeSeed<'m> for Reader<'m> {
    type Value = Argument<'m>;

    fn deserialize<D: Deserializer<'m>>(self, deserializer: D) -> Result<Argument<'m>, D::Error> {
        match self.signature {
            "s" => Deserialize::deserialize(deserializer).map(Argument::Text),
            "ay" => Deserialize::deserialize(deserializer).map(Argument::Bytes),
            "b" | "y" | "n" | "q" | "i" | "u" | "x" | "t" | "d" | "v" => deserializer.deserialize_any(self),
            array if array.starts_with('a') && !array.starts_with("a{") && !self.is_item => {
                deserializer.deserialize_seq(self)
            }
            _ => IgnoredAny::deserialize(deserializer).map(|_| Argument::Unsupported),
        }
    }
}

impl<'m> Visitor<'m> for Reader<'m> {
    type Value = Argument<'m>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.signature)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Argument<'m>, E> {
        Ok(Argument::Scalar(flag.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Argument<'m>, E> {
        Ok(Argument::Scalar(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Argument<'m>, E> {
        Ok(Argument::Scalar(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Argument<'m>, E> {
        Ok(if number.is_finite() { Argument::Scalar(number.into()) } else { Argument::Unsupported })
    }

    /// An array, or a variant, which comes as its signature and then its value. The wire format bounds the nesting.
    fn visit_seq<A: SeqAccess<'m>>(self, mut sequence: A) -> Result<Argument<'m>, A::Error> {
        let Some(signature) = self.signature.strip_prefix('a') else {
            let empty = || de::Error::custom("the variant is empty");
            let signature = sequence.next_element()?.ok_or_else(empty)?;
            return sequence.next_element_seed(Self { signature, ..self })?.ok_or_else(empty);
        };
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element_seed(Self { signature, is_item: true })? {
            if items.len() == MAX_ITEMS {
                while sequence.next_element::<IgnoredAny>()?.is_some() {}
                return Ok(Argument::TooLong);
            }
            items.push(item);
        }
        Ok(Argument::List(items))
    }
}
