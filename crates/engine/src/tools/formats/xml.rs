//! `<tool_call><function=f><parameter=a>1</parameter></function></tool_call>`, a part to a line: Qwen 3.5 and LFM3.

use serde_json::{Map, Value};

use super::{JSON, Layout, Notation, ToolCallFormat, is_plain};
use crate::grammar::Source;
use crate::tools::lark::{Writer, literal, one_of, tagless};
use crate::tools::shape::Shape;
use crate::tools::spans::{Kind, Member, Scanner};

const VALUE_END: &str = "\n</parameter>";

pub const XML: ToolCallFormat = ToolCallFormat {
    open: JSON.open,
    before_name: "\n<function=",
    after_name: &[">\n"],
    notation: &Parameters,
    ends: &["</function>\n</tool_call>"],
    list_goes_on: None,
    tags: JSON.tags,
    layout: Layout::WordsAndCalls,
    is_used: |trial| trial.has_name("<tool_call>\n<function=", ">"),
    write: None,
};

/// Each value is JSON or raw text.
struct Parameters;

impl Notation for Parameters {
    fn member(&self, writer: &mut Writer<'_>, name: &str, schema: &Value) -> Option<String> {
        is_plain(name)
            .then(|| format!("{} {} \"\\n\"", literal(&format!("<parameter={name}>\n")), rule(writer, schema)))
    }

    fn comma(&self) -> &'static str {
        ""
    }

    fn define_shared(&self, writer: &mut Writer<'_>) {
        writer.define("raw[lazy]", &Source::same(format!("/(?s:.*)/ {}", literal(VALUE_END))));
    }

    fn read(&self, text: &str, parameters: &Value) -> Option<Map<String, Value>> {
        if text.starts_with('{') {
            return serde_json::from_str(text).ok();
        }
        let member = |text: &str| {
            let (name, value) = text.trim_start().strip_prefix("<parameter=")?.split_once(">\n")?;
            let schema = parameters["properties"].get(name).unwrap_or(&Value::Bool(true));
            Some((name.to_owned(), read_value(schema, value)?))
        };
        text.split(VALUE_END).filter(|text| !text.trim().is_empty()).map(member).collect()
    }

    fn scan(&self, scanner: &mut Scanner<'_>) {
        if scanner.rest().starts_with(b"{") {
            return scanner.json(None, None);
        }
        let root = scanner.open_arguments();
        while scanner.take("<parameter=")
            && let (key, true) = scanner.take_until(">\n")
        {
            let parent = Some((root, Member::Key(key)));
            let is_json = matches!(scanner.rest().first(), Some(b'[' | b'{' | b'"'));
            let value = scanner.take_until(VALUE_END);
            if is_json {
                scanner.json_within(parent, value);
            } else {
                scanner.push(Kind::Raw, parent, value);
            }
            scanner.take("\n");
        }
    }
}

/// A value with its end. The template writes `True` and `None` as Python does.
fn rule(writer: &mut Writer<'_>, schema: &Value) -> String {
    let ended = |words: &[&str]| one_of(words.iter().map(|word| format!("{word}{VALUE_END}")));
    let mut limited = |strict: String| writer.value_rule(Source { strict, relaxed: "raw".into() });
    match Shape::of(schema) {
        Shape::Any | Shape::Text { min: 0, max: None } => "raw".into(),
        Shape::Text { min, max } => limited(format!("/{}\\n<\\/parameter>/", tagless(min, max))),
        Shape::Choice(choices) => limited(ended(&choices)),
        Shape::Flag => ended(&["true", "false", "True", "False"]),
        Shape::Nullable(inner) => format!("({} | {})", ended(&["null", "None"]), rule(writer, &inner)),
        _ => format!("{} {}", writer.json(schema), literal(VALUE_END)),
    }
}

/// Only the schema tells the string `5` from the number.
fn read_value(schema: &Value, text: &str) -> Option<Value> {
    match (Shape::of(schema), text) {
        (Shape::Text { .. } | Shape::Choice(_), _) => Some(text.into()),
        (Shape::Nullable(_), "null" | "None") => Some(Value::Null),
        (Shape::Nullable(inner), _) => read_value(&inner, text),
        (Shape::Any | Shape::Flag, "True" | "False") => Some((text == "True").into()),
        (Shape::Any, _) => Some(serde_json::from_str(text).unwrap_or_else(|_| text.into())),
        _ => serde_json::from_str(text).ok(),
    }
}
