//! Writes the Lark grammar of a tool call.
//!
//! llguidance knows only JSON, and wants an object's members in the order of the schema. A model that starts with
//! its tool's third argument could then never give the first. So arguments get rules of their own, in any order and
//! in the tool-call format's syntax, and llguidance gets the values that they leave to JSON.

use std::collections::HashMap;

use promptd_tokenizer::Tokenizer;
use serde_json::{Map, Value, json};

use super::shape::{Members, Set, Shape};
use super::{GEMMA_QUOTE, PARAMETER_END, PreparedTool, ToolCallFormat};
use crate::grammar::schema::Spacing;
use crate::grammar::{Source, schema};

/// Any order takes rules for each subset of the members. An object with more keeps to the order of its schema.
const MAX_UNORDERED_MEMBERS: usize = 8;
/// Likewise every object, once the grammar has this many rules.
const MAX_UNORDERED_RULES: usize = 4096;
/// Past this many rules, objects are left to llguidance.
const MAX_RULES: usize = 16_384;
const ANY_NAME: &str = r#"/[^\x00-\x20"<>{}]+/"#;

/// One whole call of any of `tools`. If the model `picks_tool`, the relaxed grammar lets it name one that is not there.
pub fn call(call_format: ToolCallFormat, tools: &[PreparedTool], picks_tool: bool, tokenizer: &Tokenizer) -> Source {
    let tag = |text: &str| match tokenizer.find_markup(text).find(|(range, _)| range.len() == text.len()) {
        Some((_, id)) => format!("<[{id}]>"),
        None => literal(text),
    };
    let spacing = if call_format == ToolCallFormat::Gemma { Spacing::COMPACT } else { Spacing::USUAL };
    let mut writer = Writer::new(call_format, spacing, tag(GEMMA_QUOTE));
    let (before, name_end) = call_format.around_name();
    let (after_name, after) = match call_format {
        ToolCallFormat::Json => ("\", \"arguments\": ", "}\n"),
        ToolCallFormat::Xml => (">\n", "</function>\n"),
        ToolCallFormat::Llama => ("\", \"parameters\": ", "}"),
        ToolCallFormat::Gemma => ("", ""),
    };
    let each = |tool: &PreparedTool| {
        format!("{} {}", literal(&format!("{before}{}{after_name}", tool.name)), writer.arguments(&tool.parameters))
    };
    let mut calls = Source::same(tools.iter().map(each).collect::<Vec<_>>().join(" | "));
    if picks_tool {
        let known = one_of(tools.iter().map(|tool| &tool.name));
        let name_end = literal(name_end);
        writer.source.relaxed += &format!("UNKNOWN: {} ({ANY_NAME} & ~{known}) {name_end}\n", literal(before));
        calls.relaxed += " | UNKNOWN";
    }
    let calls = writer.define("call", &calls);
    writer.finish(&format!("{} {calls} {} {}", tag(call_format.open()), literal(after), tag(call_format.close())))
}

/// The rest of a call in plain JSON, from its arguments on.
pub fn bare(tool: &PreparedTool) -> Source {
    let mut writer = Writer::new(ToolCallFormat::Json, Spacing::EITHER, String::new());
    let arguments = writer.arguments(&tool.parameters);
    writer.finish(&format!("\" \"? {arguments} \"}}\""))
}

/// How far an object has got: the members that may still come, and the sets of them that would make it whole.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Progress {
    open: Set,
    missing: Vec<Set>,
}

/// The rules of one object in the making.
struct Object {
    members: Vec<String>,
    comma: String,
    any_order: bool,
    known: HashMap<Progress, String>,
}

struct Writer {
    call_format: ToolCallFormat,
    spacing: Spacing,
    /// The expression for Gemma's quote.
    quote: String,
    /// What the current tool's `$ref`s can point to.
    definitions: Map<String, Value>,
    /// The name for each body, so that tools share what they have in common.
    names: HashMap<String, String>,
    /// The two grammars have the same rules, and differ only in those for values.
    source: Source,
}

impl Writer {
    fn new(call_format: ToolCallFormat, spacing: Spacing, quote: String) -> Self {
        Self { call_format, spacing, quote, definitions: Map::new(), names: HashMap::new(), source: Source::default() }
    }

    fn finish(mut self, start: &str) -> Source {
        match self.call_format {
            ToolCallFormat::Json | ToolCallFormat::Llama => {}
            ToolCallFormat::Xml => {
                self.define("raw[lazy]", &Source::same(format!("/(?s:.*)/ {}", literal(PARAMETER_END))));
            }
            ToolCallFormat::Gemma => {
                let scalar = self.json(&json!({ "type": ["number", "boolean", "null"] }));
                let text = self.quoted_text(0, None);
                let list = listed("[", "any", "]");
                let object = listed("{", "pair", "}");
                self.define("any", &Source::same(format!("{scalar} | {text} | {list} | {object}")));
                self.define("pair", &Source::same("/[A-Za-z0-9_]+:/ any".into()));
            }
        }
        self.source.map(|rules| format!("start: {start}\n{rules}"))
    }

    fn define<'n>(&mut self, name: &'n str, body: &Source) -> &'n str {
        self.source.strict += &format!("{name}: {}\n", body.strict);
        self.source.relaxed += &format!("{name}: {}\n", body.relaxed);
        name
    }

    fn rule(&mut self, body: String) -> String {
        self.value_rule(Source::same(body))
    }

    fn value_rule(&mut self, body: Source) -> String {
        if let Some(name) = self.names.get(&body.strict) {
            return name.clone();
        }
        let name = format!("r{}", self.names.len());
        self.define(&name, &body);
        self.names.insert(body.strict, name.clone());
        name
    }

    fn arguments(&mut self, parameters: &Value) -> String {
        const SECTIONS: [&str; 2] = ["$defs", "definitions"];
        let sections = SECTIONS.iter().filter_map(|&name| Some((name.to_owned(), parameters.get(name)?.clone())));
        self.definitions = sections.collect();
        // A reference to anything but a definition holds only within the whole schema.
        let mut separable = true;
        schema::visit(&mut parameters.clone(), &mut |keywords| {
            let section = |target: &Value| target.as_str()?.split('/').nth(1).map(|name| SECTIONS.contains(&name));
            separable &= keywords.get("$ref").is_none_or(|target| section(target) == Some(true));
        });
        let native = match Shape::of(parameters) {
            Shape::Object(members) if separable => self.object(&members),
            _ => None,
        };
        native.unwrap_or_else(|| self.json(parameters))
    }

    fn json(&mut self, schema: &Value) -> String {
        let mut schema = schema.clone();
        let mut refers = false;
        schema::visit(&mut schema, &mut |keywords| refers |= keywords.contains_key("$ref"));
        if let Some(keywords) = schema.as_object_mut().filter(|_| refers) {
            keywords.extend(self.definitions.clone());
        }
        self.value_rule(schema::expression(&schema, self.spacing))
    }

    fn object(&mut self, Members { list, required }: &Members<'_>) -> Option<String> {
        let Spacing { comma, colon } = self.spacing;
        let mut members = Vec::new();
        for &(name, schema) in list {
            let plain = !name.is_empty() && !name.contains(|c: char| c.is_control() || "<>{}\":".contains(c));
            let member = match self.call_format {
                ToolCallFormat::Json | ToolCallFormat::Llama => {
                    format!("{} /{colon}/ {}", literal(&literal(name)), self.json(schema))
                }
                _ if !plain => return None,
                ToolCallFormat::Xml => {
                    format!("{} {} \"\\n\"", literal(&format!("<parameter={name}>\n")), self.xml(schema))
                }
                ToolCallFormat::Gemma => format!("{} {}", literal(&format!("{name}:")), self.gemma(schema)),
            };
            members.push(self.rule(member));
        }
        let is_xml = self.call_format == ToolCallFormat::Xml;
        let comma = if is_xml { String::new() } else { format!("/{comma}/") };
        let any_order = members.len() <= MAX_UNORDERED_MEMBERS && self.names.len() < MAX_UNORDERED_RULES;
        let start = Progress { open: (1 << members.len()) - 1, missing: required.clone() };
        let inside = self.rest(&mut Object { members, comma, any_order, known: HashMap::new() }, &start, "")?;
        Some(if is_xml { inside } else { format!("\"{{\" {inside} \"}}\"") })
    }

    /// All that may follow in an object, with `lead` before it unless it is nothing.
    fn rest(&mut self, object: &mut Object, progress: &Progress, lead: &str) -> Option<String> {
        if progress.open == 0 {
            return Some(literal(""));
        }
        let more = self.more(object, progress)?;
        Some(format!("({lead} {more}){}", if progress.missing.contains(&0) { "?" } else { "" }))
    }

    /// One more member, and all that may follow it.
    fn more(&mut self, object: &mut Object, progress: &Progress) -> Option<String> {
        if let Some(rule) = object.known.get(progress) {
            return Some(rule.clone());
        }
        if self.names.len() > MAX_RULES {
            return None;
        }
        let mut choices = Vec::new();
        let comma = object.comma.clone();
        for index in (0..object.members.len()).filter(|index| progress.open >> index & 1 == 1) {
            let member: Set = 1 << index;
            let open = progress.open & if object.any_order { !member } else { Set::MAX << (index + 1) };
            let missing: Vec<_> =
                progress.missing.iter().map(|set| set & !member).filter(|set| set & !open == 0).collect();
            if !missing.is_empty() {
                let missing = if missing.contains(&0) { vec![0] } else { missing };
                let rest = self.rest(object, &Progress { open, missing }, &comma)?;
                let rest = self.rule(rest);
                choices.push(format!("{} {rest}", object.members[index]));
            }
        }
        let rule = self.rule(choices.join(" | "));
        object.known.insert(progress.clone(), rule.clone());
        Some(rule)
    }

    /// A value of Qwen 3.5's, with its end. Its template writes `True` and `None` as Python does.
    fn xml(&mut self, schema: &Value) -> String {
        let ended = |words: &[&str]| one_of(words.iter().map(|word| format!("{word}{PARAMETER_END}")));
        match Shape::of(schema) {
            Shape::Any | Shape::Text { min: 0, max: None } => "raw".into(),
            Shape::Text { min, max } => self.limited_text(format!("/{}\\n<\\/parameter>/", tagless(min, max))),
            Shape::Choice(choices) => self.limited_text(ended(&choices)),
            Shape::Flag => ended(&["true", "false", "True", "False"]),
            Shape::Nullable(inner) => format!("({} | {})", ended(&["null", "None"]), self.xml(&inner)),
            _ => format!("{} {}", self.json(schema), literal(PARAMETER_END)),
        }
    }

    fn gemma(&mut self, schema: &Value) -> String {
        let native = match Shape::of(schema) {
            Shape::Any => Some("any".into()),
            Shape::Text { min, max } => return self.limited_text(self.quoted_text(min, max)),
            Shape::Choice(choices) => {
                return self.limited_text(format!("{0} {1} {0}", self.quote, one_of(choices.into_iter())));
            }
            Shape::List(items) => Some(listed("[", &self.gemma(items), "]")),
            Shape::Object(members) if !members.list.is_empty() => self.object(&members),
            Shape::Nullable(inner) => Some(format!("\"null\" | {}", self.gemma(&inner))),
            _ => None,
        };
        match native {
            Some(body) => self.rule(body),
            None => self.json(schema),
        }
    }

    /// A rule for a string in the format's own syntax, which in the relaxed grammar is any string.
    fn limited_text(&mut self, strict: String) -> String {
        let relaxed = if self.call_format == ToolCallFormat::Xml { "raw".into() } else { self.quoted_text(0, None) };
        self.value_rule(Source { strict, relaxed })
    }

    fn quoted_text(&self, min: u64, max: Option<u64>) -> String {
        // The text must not spell the quote. Only a quote that is a token can be told from a `<` at once.
        let is_free = min == 0 && max.is_none() && self.quote.starts_with("<[");
        let text = if is_free { "([^<]|<+[^<|])*<*".into() } else { tagless(min, max) };
        format!("{0} /{text}/ {0}", self.quote)
    }
}

/// Lark's strings are those of JSON.
fn literal(text: &str) -> String {
    Value::from(text).to_string()
}

fn one_of(texts: impl Iterator<Item = impl AsRef<str>>) -> String {
    format!("({})", texts.map(|text| literal(text.as_ref())).collect::<Vec<_>>().join(" | "))
}

fn listed(open: &str, item: &str, close: &str) -> String {
    format!("\"{open}\" ({item} (\",\" {item})*)? \"{close}\"")
}

/// A regular expression for so many characters, none of which starts a tag.
fn tagless(min: u64, max: Option<u64>) -> String {
    format!("[^<]{{{min},{}}}", max.map(|max| max.to_string()).unwrap_or_default())
}
