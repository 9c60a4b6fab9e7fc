//! Reads and prints values as Python's `json` module and `str` do, since that is what models were trained on.

use std::fmt;
use std::sync::{Arc, LazyLock};

use minijinja::value::{Kwargs, Object, ObjectRepr, Tuple, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};
use regex_automata::meta::Regex;
use serde_json::{Number, Value as Json};

use super::jinja::MAX_OUTPUT_BYTES;

/// A template can make a value that holds itself.
const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 64;

/// What `str.strip` removes.
pub fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\x1c'..='\x1f')
}

/// Parsed JSON as a template sees it.
pub fn loads(json: Json) -> Value {
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => flag.into(),
        Json::String(text) => text.into(),
        Json::Array(items) => items.into_iter().map(loads).collect(),
        Json::Object(members) => Value::from_pairs(members.into_iter().map(|(name, value)| (name, loads(value)))),
        Json::Number(number) => {
            let integer = number.as_i64().map(Value::from).or_else(|| number.as_i128().map(Value::from));
            let float = || number.as_f64().filter(|_| number.is_f64()).map(Value::from);
            integer.or_else(float).unwrap_or_else(|| Value::from_object(LongNumber(number)))
        }
    }
}

/// Python's integers have any length, so one that fits no type of ours prints as it was written.
#[derive(Debug)]
struct LongNumber(Number);

impl Object for LongNumber {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.as_str())
    }
}

pub fn string(state: &State, value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::String | ValueKind::Undefined => Ok(value.to_string()),
        _ => Printer::new(state, Style::Repr).print(value),
    }
}

/// The filter of transformers, whose first argument is `ensure_ascii`. Jinja's own would escape HTML.
pub fn tojson(state: &State, value: &Value, ensure_ascii: Option<bool>, options: Kwargs) -> Result<String, Error> {
    let flag = |name| Ok::<_, Error>(options.get::<Option<bool>>(name)?.unwrap_or(false));
    let ascii = flag("ensure_ascii")? || ensure_ascii == Some(true);
    let mut printer = Printer::new(state, Style::Json { ascii, sorted: flag("sort_keys")? });
    if let Some(indent) = options.get::<Option<Value>>("indent")?.filter(|indent| !indent.is_none()) {
        let spaces = indent.as_usize().map(|count| " ".repeat(count.min(MAX_INDENT)));
        printer.indent = Some(spaces.unwrap_or_else(|| indent.to_string()));
        printer.comma = ",".into();
    }
    if let Some(separators) = options.get::<Option<Value>>("separators")?.filter(|pair| !pair.is_none()) {
        printer.comma = separators.get_item_by_index(0)?.to_string();
        printer.colon = separators.get_item_by_index(1)?.to_string();
    }
    options.assert_all_used()?;
    printer.print(value)
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Json { ascii: bool, sorted: bool },
    Repr,
}

struct Printer<'a> {
    /// Charges a unit of fuel.
    pay: Box<dyn Fn() -> Result<(), Error> + 'a>,
    style: Style,
    indent: Option<String>,
    comma: String,
    colon: String,
    out: String,
}

impl<'a> Printer<'a> {
    fn new(state: &'a State, style: Style) -> Self {
        let pay = Box::new(|| state.consume_fuel(1));
        Self { pay, style, indent: None, comma: ", ".into(), colon: ": ".into(), out: String::new() }
    }

    fn print(mut self, value: &Value) -> Result<String, Error> {
        self.value(value, 0)?;
        Ok(self.out)
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        (self.pay)()?;
        if depth > MAX_DEPTH || self.out.len() > MAX_OUTPUT_BYTES {
            return Err(Error::new(ErrorKind::OutOfFuel, "a value is too large to print"));
        }
        let json = self.style != Style::Repr;
        match value.kind() {
            ValueKind::None | ValueKind::Undefined if json => self.out += "null",
            ValueKind::Bool if json => self.out += if value.is_true() { "true" } else { "false" },
            ValueKind::Number if !value.is_integer() => self.out += &float(value.clone().try_into()?),
            ValueKind::String => self.text(value.as_str().unwrap_or_default()),
            ValueKind::Map | ValueKind::Seq | ValueKind::Iterable => self.collection(value, depth)?,
            _ => self.out += &value.to_string(),
        }
        Ok(())
    }

    fn collection(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let is_tuple = self.style == Style::Repr && value.downcast_object_ref::<Tuple>().is_some();
        let mut items = value.try_iter()?.map(|item| (self.pay)().map(|()| item)).collect::<Result<Vec<_>, _>>()?;
        if is_map && matches!(self.style, Style::Json { sorted: true, .. }) {
            items.sort();
        }
        let (open, close) = match items.len() {
            _ if is_map => ("{", "}"),
            1 if is_tuple => ("(", ",)"),
            _ if is_tuple => ("(", ")"),
            _ => ("[", "]"),
        };
        self.out += open;
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.out += &self.comma;
            }
            self.new_line(depth + 1);
            if is_map {
                self.key(item, depth + 1)?;
                self.value(&value.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.out += close;
        Ok(())
    }

    fn key(&mut self, key: &Value, depth: usize) -> Result<(), Error> {
        let quote = if self.style == Style::Repr || key.kind() == ValueKind::String { "" } else { "\"" };
        self.out += quote;
        self.value(key, depth)?;
        self.out += quote;
        self.out += &self.colon;
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(&indent[..indent.floor_char_boundary(MAX_INDENT)], depth));
        }
    }

    fn text(&mut self, text: &str) {
        let single = self.style == Style::Repr && (!text.contains('\'') || text.contains('"'));
        let quote = if single { '\'' } else { '"' };
        self.out.push(quote);
        for character in text.chars() {
            let code = u32::from(character);
            match (character, self.style) {
                _ if character == quote || character == '\\' => self.out.extend(['\\', character]),
                (' '..='~', _) => self.out.push(character),
                ('\n', _) => self.out += "\\n",
                ('\r', _) => self.out += "\\r",
                ('\t', _) => self.out += "\\t",
                ('\x08', Style::Json { .. }) => self.out += "\\b",
                ('\x0c', Style::Json { .. }) => self.out += "\\f",
                (_, Style::Json { ascii, .. }) if ascii || character < ' ' => {
                    self.out.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
                }
                (..='\u{ff}', Style::Repr) if !is_printable(character) => self.out += &format!("\\x{code:02x}"),
                (..='\u{ffff}', Style::Repr) if !is_printable(character) => self.out += &format!("\\u{code:04x}"),
                (_, Style::Repr) if !is_printable(character) => self.out += &format!("\\U{code:08x}"),
                _ => self.out.push(character),
            }
        }
        self.out.push(quote);
    }
}

/// `str.isprintable`, for all but the space.
fn is_printable(character: char) -> bool {
    static HIDDEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\p{C}\p{Z}]").expect("the pattern is valid"));
    !HIDDEN.is_match(&*character.encode_utf8(&mut [0; 4]))
}

/// Rust turns to an exponent where Python does, but gives it no plus sign and no padding.
fn float(value: f64) -> String {
    let text = format!("{value:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}
