//! Metadata values, decoded from the map when asked for.

use std::fmt;

use super::GgufError;

/// The type tag of a metadata value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    U8 = 0,
    I8 = 1,
    U16 = 2,
    I16 = 3,
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    String = 8,
    U64 = 10,
    I64 = 11,
    F64 = 12,
}

/// The tag of an array, which is followed by its items' tag and their count.
pub(super) const ARRAY: u32 = 9;

impl Kind {
    pub(super) fn from_id(id: u32) -> Option<Self> {
        use Kind::*;
        [U8, I8, U16, I16, U32, I32, F32, Bool, String, U64, I64, F64].into_iter().find(|kind| *kind as u32 == id)
    }
}

/// One value, or one item of an array.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Integer(i128),
    Float(f64),
    Bool(bool),
    String(&'a [u8]),
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::String(bytes) => write!(f, "the string \"{}\"", bytes[..bytes.len().min(40)].escape_ascii()),
        }
    }
}

/// A type that metadata can be read as.
pub trait FromValue<'a>: Sized {
    /// What an error calls the type.
    const EXPECTED: &'static str;

    fn from_value(value: Value<'a>) -> Option<Self>;
}

macro_rules! from_value {
    ($($type:ty, $expected:literal, $variant:ident($value:ident) => $convert:expr;)*) => {$(
        impl<'a> FromValue<'a> for $type {
            const EXPECTED: &'static str = $expected;

            fn from_value(value: Value<'a>) -> Option<Self> {
                if let Value::$variant($value) = value { $convert } else { None }
            }
        }
    )*};
}

// Writers disagree on the width and sign of most integers, so any that fits is taken.
from_value! {
    usize, "a count", Integer(value) => value.try_into().ok();
    u32, "an unsigned 32-bit integer", Integer(value) => value.try_into().ok();
    u64, "an unsigned integer", Integer(value) => value.try_into().ok();
    i32, "a 32-bit integer", Integer(value) => value.try_into().ok();
    f32, "a floating-point number", Float(value) => Some(value as f32);
    bool, "true or false", Bool(value) => Some(value);
    &'a str, "UTF-8 text", String(bytes) => str::from_utf8(bytes).ok();
    &'a [u8], "a string", String(bytes) => Some(bytes);
}

/// Reads little-endian fields from the front of a slice.
#[derive(Clone)]
pub(super) struct Cursor<'a> {
    pub rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], GgufError> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(GgufError::TruncatedHeader)?;
        self.rest = rest;
        Ok(*bytes)
    }

    pub fn u32(&mut self) -> Result<u32, GgufError> {
        self.fixed().map(u32::from_le_bytes)
    }

    /// A 64-bit count or offset. One too large for the machine saturates, and then fails whatever bounds it.
    pub fn size(&mut self) -> Result<usize, GgufError> {
        Ok(u64::from_le_bytes(self.fixed()?).try_into().unwrap_or(usize::MAX))
    }

    pub fn string(&mut self) -> Result<&'a [u8], GgufError> {
        let len = self.size()?;
        self.rest.split_off(..len).ok_or(GgufError::TruncatedHeader)
    }

    pub fn value(&mut self, kind: Kind) -> Result<Value<'a>, GgufError> {
        Ok(match kind {
            Kind::U8 => Value::Integer(u8::from_le_bytes(self.fixed()?).into()),
            Kind::I8 => Value::Integer(i8::from_le_bytes(self.fixed()?).into()),
            Kind::U16 => Value::Integer(u16::from_le_bytes(self.fixed()?).into()),
            Kind::I16 => Value::Integer(i16::from_le_bytes(self.fixed()?).into()),
            Kind::U32 => Value::Integer(u32::from_le_bytes(self.fixed()?).into()),
            Kind::I32 => Value::Integer(i32::from_le_bytes(self.fixed()?).into()),
            Kind::U64 => Value::Integer(u64::from_le_bytes(self.fixed()?).into()),
            Kind::I64 => Value::Integer(i64::from_le_bytes(self.fixed()?).into()),
            Kind::F32 => Value::Float(f32::from_le_bytes(self.fixed()?).into()),
            Kind::F64 => Value::Float(f64::from_le_bytes(self.fixed()?)),
            Kind::Bool => Value::Bool(self.fixed()? != [0]),
            Kind::String => Value::String(self.string()?),
        })
    }
}
