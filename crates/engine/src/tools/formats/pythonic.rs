//! `<|tool_call_start|>[f(a='x', b=1), g()]<|tool_call_end|>`: LFM2 and 2.5, with Python's literals or JSON's.

use serde_json::{Map, Value, json};

use super::{Layout, Notation, ToolCallFormat, Trial, is_plain, spaced, take, take_json, take_until};
use crate::grammar::Source;
use crate::grammar::schema::Spacing;
use crate::tools::lark::{Writer, listed, literal, one_of};
use crate::tools::shape::Shape;
use crate::tools::single_quoted;
use crate::tools::spans::{Member, Quote, Scanner};
use crate::{Schema, ToolCall};

const OPEN: &str = "<|tool_call_start|>";
const CLOSE: &str = "<|tool_call_end|>";
/// Python's way to pass a dictionary as the arguments.
const UNPACK: &str = "**";
const WORDS: [(&str, Value); 3] = [("True", Value::Bool(true)), ("False", Value::Bool(false)), ("None", Value::Null)];

/// A call takes the mark after it along, since one token often has both that and the bracket.
pub const PYTHONIC: ToolCallFormat = ToolCallFormat {
    open: OPEN,
    before_name: "[",
    after_name: &["("],
    notation: &Keywords,
    ends: &[")]", "),"],
    list_goes_on: Some("),"),
    tags: &[OPEN, CLOSE],
    layout: Layout::WordsAndCalls,
    is_used,
    write: Some(write),
};

fn is_used(trial: &Trial<'_>) -> bool {
    let lists_tools = trial.history.is_none() && trial.with_tools.contains("List of tools: ");
    lists_tools || trial.has_name("<|tool_call_start|>[", "(")
}

fn write(calls: &[&ToolCall], tag: &dyn Fn(&str) -> String) -> String {
    let argument = |(name, value): (String, Value)| match WORDS.iter().find(|(_, meaning)| *meaning == value) {
        Some((word, _)) => format!("{name}={word}"),
        None => format!("{name}={}", spaced(&value)),
    };
    let call = |call: &&ToolCall| {
        format!("{}({})", call.name, Vec::from_iter(call.arguments.to_map().into_iter().map(argument)).join(", "))
    };
    format!("{}[{}]{}", tag(OPEN), Vec::from_iter(calls.iter().map(call)).join(", "), tag(CLOSE))
}

struct Keywords;

impl Notation for Keywords {
    fn member(&self, writer: &mut Writer<'_>, name: &str, schema: &Value) -> Option<String> {
        let is_keyword = is_plain(name) && !name.contains(['=', '*', ')']) && name.trim() == name;
        is_keyword.then(|| format!("{} {}", literal(&format!("{name}=")), rule(writer, schema)))
    }

    fn comma(&self) -> &'static str {
        Spacing::EITHER.comma
    }

    fn before_json(&self) -> &'static str {
        UNPACK
    }

    fn define_shared(&self, writer: &mut Writer<'_>) {
        let scalar = writer.json(&json!({ "type": ["number", "boolean", "null"] }));
        let words = one_of(WORDS.iter().map(|(word, _)| word));
        let (list, object) = (listed("[", "any", self.comma(), "]"), listed("{", "pair", self.comma(), "}"));
        let quoted = writer.json(&json!({ "type": "string" }));
        writer.define("string", &Source::same(format!("{quoted} | {}", single_quoted::pattern(0, None))));
        writer.define("any", &Source::same(format!("{scalar} | {words} | string | {list} | {object}")));
        writer.define("pair", &Source::same("string /: ?/ any".into()));
    }

    fn read(&self, mut text: &str, _: &Value) -> Option<Map<String, Value>> {
        if take(&mut text, UNPACK) {
            return serde_json::from_str(text).ok();
        }
        let mut arguments = Map::new();
        while !text.is_empty() {
            arguments.insert(take_until(&mut text, "=")?.into(), take_value(&mut text, Schema::MAX_DEPTH)?);
            take_mark(&mut text, ",");
        }
        Some(arguments)
    }

    fn scan(&self, scanner: &mut Scanner<'_>) {
        if scanner.take(UNPACK) {
            return scanner.json(None, None);
        }
        let root = scanner.open_arguments();
        while let (key, true) = scanner.take_until("=") {
            scanner.json(Some((root, Member::Key(key))), Some(Quote::Single));
            if !(scanner.take(", ") || scanner.take(",")) {
                break;
            }
        }
    }
}

fn rule(writer: &mut Writer<'_>, schema: &Value) -> String {
    let limited = |strict: String| Source { strict, relaxed: "string".into() };
    let body = match Shape::of(schema) {
        Shape::Any => return "any".into(),
        Shape::Text { min: 0, max: None } => return "string".into(),
        Shape::Text { min, max } => limited(format!("{} | {}", writer.json(schema), single_quoted::pattern(min, max))),
        Shape::Choice(choices) => {
            let spellings = |choice: &&str| [literal(choice), format!("'{}'", single_quoted::escape(choice))];
            limited(one_of(choices.iter().flat_map(spellings)))
        }
        Shape::Flag => Source::same(one_of(["True", "False", "true", "false"].iter())),
        Shape::List(items) => Source::same(listed("[", &rule(writer, items), Keywords.comma(), "]")),
        Shape::Nullable(inner) => Source::same(format!("\"None\" | \"null\" | {}", rule(writer, &inner))),
        Shape::Object(_) | Shape::Other => return writer.json(schema),
    };
    writer.value_rule(body)
}

fn take_mark(text: &mut &str, mark: &str) {
    take(text, mark);
    *text = text.trim_start();
}

fn take_value(text: &mut &str, levels: usize) -> Option<Value> {
    let levels = levels.checked_sub(1)?;
    if take(text, "'") {
        // The last argument has lost the bracket that follows it.
        let length = single_quoted::length(text.as_bytes()).or(text.len().checked_sub(1))?;
        let content = single_quoted::unescape(text.get(..length)?);
        *text = &text[length + 1..];
        Some(content.into())
    } else if take(text, "[") {
        let mut items = Vec::new();
        while !take(text, "]") {
            items.push(take_value(text, levels)?);
            take_mark(text, ",");
        }
        Some(items.into())
    } else if take(text, "{") {
        let mut members = Map::new();
        while !take(text, "}") {
            let key = take_value(text, levels)?;
            take_mark(text, ":");
            members.insert(key.as_str()?.into(), take_value(text, levels)?);
            take_mark(text, ",");
        }
        Some(members.into())
    } else {
        WORDS.into_iter().find(|(word, _)| take(text, word)).map(|(_, value)| value).or_else(|| take_json(text))
    }
}
