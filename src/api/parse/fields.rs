//! Typed reading of a JSON object's fields, with errors that name the field.

use std::fmt::Display;
use std::ops::RangeInclusive;

use promptd_util::suggest::{nearest, quoted};
use serde_json::{Map, Number, Value};

use super::bad;
use crate::api::Error;

/// An object in which every field is known. A `null` counts as absent. A number or a boolean may be in quotes, since
/// templates and forms make text of everything.
pub struct Fields<'a>(&'a Map<String, Value>);

impl<'a> Fields<'a> {
    /// `subject` starts the sentence that refuses a field.
    pub fn new(subject: &str, map: &'a Map<String, Value>, known: &[&str]) -> Result<Self, Error> {
        let Some((name, _)) = map.iter().find(|(name, value)| !value.is_null() && !known.contains(&name.as_str()))
        else {
            return Ok(Self(map));
        };
        Err(bad(format!("{subject} has an unknown field {}", unknown(name, known))))
    }

    pub fn get(&self, name: &str) -> Option<&'a Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    pub fn text(&self, name: &str) -> Result<Option<&'a str>, Error> {
        self.read(name, Value::as_str, format_args!("a string"))
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, Error> {
        self.read(name, as_flag, format_args!("true or false"))
    }

    pub fn number(&self, name: &str, range: RangeInclusive<f32>) -> Result<Option<f32>, Error> {
        let convert = |value| Some(as_number(value)?.as_f64()? as f32).filter(|number| range.contains(number));
        self.read(name, convert, format_args!("a number from {} to {}", range.start(), range.end()))
    }

    /// Takes `5.0` for 5, since some callers have only one type of number.
    pub fn integer<T>(&self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>, Error>
    where
        T: TryFrom<i128> + PartialOrd + Display,
    {
        let convert = |value: &Value| {
            let number = as_number(value)?;
            let from_float = || exact_float(&number).filter(|float| float.fract() == 0.0).map(|float| float as i128);
            let whole = number.as_i128().or_else(from_float)?;
            T::try_from(whole).ok().filter(|whole| range.contains(whole))
        };
        self.read(name, convert, format_args!("a whole number from {} to {}", range.start(), range.end()))
    }

    fn read<T>(
        &self,
        name: &str,
        convert: impl Fn(&'a Value) -> Option<T>,
        expected: impl Display,
    ) -> Result<Option<T>, Error> {
        let wrong = || bad(format!("The field \"{name}\" must be {expected}."));
        self.get(name).map(|value| convert(value).ok_or_else(wrong)).transpose()
    }
}

/// Jinja writes `True`, and some bindings have only numbers.
pub fn as_flag(value: &Value) -> Option<bool> {
    match value {
        Value::Bool(flag) => Some(*flag),
        Value::String(text) if text.trim().eq_ignore_ascii_case("true") => Some(true),
        Value::String(text) if text.trim().eq_ignore_ascii_case("false") => Some(false),
        _ => as_number(value)?.as_f64().filter(|number| [0.0, 1.0].contains(number)).map(|number| number == 1.0),
    }
}

pub fn as_number(value: &Value) -> Option<Number> {
    match value {
        Value::Number(number) => Some(number.clone()),
        Value::String(text) => text.trim().parse().ok(),
        _ => None,
    }
}

/// The number, if it is small enough that a float kept every digit before the point.
fn exact_float(number: &Number) -> Option<f64> {
    number.as_f64().filter(|float| float.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64)
}

/// Ends a sentence with a word that is not among the `known` ones, and with the one that was probably meant.
pub fn unknown(word: &str, known: &[&str]) -> String {
    match nearest(word, known) {
        Some(meant) => format!("{}; did you mean \"{meant}\"?", quoted(word)),
        None => format!("{}.", quoted(word)),
    }
}
