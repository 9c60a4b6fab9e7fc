//! `<|tool_call>call:f{a:1,b:<|"|>x<|"|>}<tool_call|>`: Gemma 4.

use serde_json::{Map, Value, json};

use super::{Layout, Notation, ToolCallFormat, is_plain, take, take_json, take_until};
use crate::Schema;
use crate::grammar::Source;
use crate::grammar::schema::Spacing;
use crate::tools::lark::{Writer, listed, literal, one_of, tagless};
use crate::tools::shape::Shape;
use crate::tools::spans::{Quote, Scanner};

const OPEN: &str = "<|tool_call>";
const CLOSE: &str = "<tool_call|>";
/// On both sides of a string.
const QUOTE: &str = "<|\"|>";

pub const GEMMA: ToolCallFormat = ToolCallFormat {
    open: OPEN,
    before_name: "call:",
    after_name: &[""],
    notation: &BareKeys,
    ends: &[CLOSE],
    list_goes_on: None,
    tags: &[OPEN, CLOSE, QUOTE],
    // The template puts the words after the results and ends the turn there, without opening the next.
    layout: Layout::WordsOrCalls,
    is_used: |trial| trial.has_name("<|tool_call>call:", "{"),
    write: None,
};

/// Compact JSON stands in for what it cannot say.
struct BareKeys;

impl Notation for BareKeys {
    fn spacing(&self) -> Spacing {
        Spacing::COMPACT
    }

    fn member(&self, writer: &mut Writer<'_>, name: &str, schema: &Value) -> Option<String> {
        is_plain(name).then(|| format!("{} {}", literal(&format!("{name}:")), rule(writer, schema)))
    }

    fn comma(&self) -> &'static str {
        ","
    }

    fn enclose(&self, members: String) -> String {
        format!("\"{{\" {members} \"}}\"")
    }

    fn define_shared(&self, writer: &mut Writer<'_>) {
        let scalar = writer.json(&json!({ "type": ["number", "boolean", "null"] }));
        let text = quoted_text(writer, 0, None);
        let (list, object) = (listed("[", "any", ",", "]"), listed("{", "pair", ",", "}"));
        writer.define("any", &Source::same(format!("{scalar} | {text} | {list} | {object}")));
        writer.define("pair", &Source::same("/[A-Za-z0-9_]+:/ any".into()));
    }

    fn read(&self, mut text: &str, _: &Value) -> Option<Map<String, Value>> {
        let Value::Object(arguments) = take_value(&mut text, Schema::MAX_DEPTH)? else { return None };
        Some(arguments)
    }

    fn scan(&self, scanner: &mut Scanner<'_>) {
        scanner.json(None, Some(Quote::Raw(QUOTE)));
    }
}

fn rule(writer: &mut Writer<'_>, schema: &Value) -> String {
    let same = |body: String| Some(Source::same(body));
    let limited = |strict: String, writer: &Writer<'_>| Some(Source { strict, relaxed: quoted_text(writer, 0, None) });
    let native = match Shape::of(schema) {
        Shape::Any => same("any".into()),
        Shape::Text { min, max } => limited(quoted_text(writer, min, max), writer),
        Shape::Choice(choices) => limited(format!("{0} {1} {0}", writer.text(QUOTE), one_of(choices.iter())), writer),
        Shape::List(items) => same(listed("[", &rule(writer, items), ",", "]")),
        Shape::Object(members) if !members.list.is_empty() => writer.object(&members).and_then(same),
        Shape::Nullable(inner) => same(format!("\"null\" | {}", rule(writer, &inner))),
        _ => None,
    };
    match native {
        Some(body) => writer.value_rule(body),
        None => writer.json(schema),
    }
}

fn quoted_text(writer: &Writer<'_>, min: u64, max: Option<u64>) -> String {
    // The text must not spell the quote. Only a quote that is a token can be told from a `<` at once.
    let quote = writer.text(QUOTE);
    let is_free = min == 0 && max.is_none() && quote.starts_with("<[");
    let text = if is_free { "([^<]|<+[^<|])*<*".into() } else { tagless(min, max) };
    format!("{quote} /{text}/ {quote}")
}

fn take_value(text: &mut &str, levels: usize) -> Option<Value> {
    let levels = levels.checked_sub(1)?;
    if take(text, QUOTE) {
        take_until(text, QUOTE).map(Value::from)
    } else if take(text, "[") {
        let mut items = Vec::new();
        while !take(text, "]") {
            items.push(take_value(text, levels)?);
            take(text, ",");
        }
        Some(items.into())
    } else if take(text, "{") {
        let mut members = Map::new();
        while !take(text, "}") {
            let quoted = if text.starts_with('"') { Some(take_json(text)?) } else { None };
            let bare = take_until(text, ":")?;
            members.insert(quoted.as_ref().and_then(Value::as_str).unwrap_or(bare).into(), take_value(text, levels)?);
            take(text, ",");
        }
        Some(members.into())
    } else {
        take_json(text)
    }
}
