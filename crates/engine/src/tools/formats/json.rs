//! `<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>`: Qwen 2.5 and 3, SmolLM3, Granite, and any model whose
//! template has no format of its own.

use std::io;

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Layout, Notation, ToolCallFormat, Trial};
use crate::ToolCall;
use crate::grammar::schema::Spacing;
use crate::tools::lark::{Writer, literal};

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";

pub const JSON: ToolCallFormat = ToolCallFormat {
    open: OPEN,
    before_name: "\n{\"name\": \"",
    after_name: &["\", \"arguments\": "],
    notation: &Json::Usual,
    ends: &["}\n</tool_call>"],
    list_goes_on: None,
    tags: &[OPEN, CLOSE],
    layout: Layout::WordsAndCalls,
    is_used,
    write: Some(write),
};

fn is_used(trial: &Trial<'_>) -> bool {
    // A template that drops calls can still say how to write them.
    let tells =
        trial.history.is_none() && trial.with_tools.contains(OPEN) && trial.with_tools.contains("\"arguments\"");
    tells || trial.has_name("<tool_call>\n{\"name\": \"", "\", \"arguments\"")
}

fn write(calls: &[&ToolCall], tag: &dyn Fn(&str) -> String) -> String {
    let [open, close] = [OPEN, CLOSE].map(tag);
    let one = |ToolCall { name, arguments, .. }: &&ToolCall| {
        format!("{open}\n{{\"name\": {}, \"arguments\": {}}}\n{close}", spaced(name), spaced(arguments))
    };
    Vec::from_iter(calls.iter().map(one)).join("\n")
}

/// Arguments as a JSON object.
pub enum Json {
    Usual,
    /// With or without the spaces.
    Either,
}

impl Notation for Json {
    fn spacing(&self) -> Spacing {
        match self {
            Self::Usual => Spacing::USUAL,
            Self::Either => Spacing::EITHER,
        }
    }

    fn member(&self, writer: &mut Writer<'_>, name: &str, schema: &Value) -> Option<String> {
        Some(format!("{} /{}/ {}", literal(&literal(name)), self.spacing().colon, writer.json(schema)))
    }

    fn comma(&self) -> &'static str {
        self.spacing().comma
    }

    fn enclose(&self, members: String) -> String {
        format!("\"{{\" {members} \"}}\"")
    }

    fn read(&self, text: &str, _: &Value) -> Option<Map<String, Value>> {
        serde_json::from_str(text).ok()
    }
}

/// JSON with the spaces that a call's grammar has, so that a call comes back as the tokens that are cached.
pub fn spaced(value: &impl Serialize) -> String {
    struct Spaces;

    impl serde_json::ser::Formatter for Spaces {
        fn begin_array_value<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
            out.write_all(if first { b"" } else { b", " })
        }

        fn begin_object_key<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
            self.begin_array_value(out, first)
        }

        fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
            out.write_all(b": ")
        }
    }

    let mut out = Vec::new();
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, Spaces)).expect("a value is valid JSON");
    String::from_utf8_lossy(&out).into_owned()
}
