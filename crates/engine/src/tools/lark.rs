//! Writes the Lark grammar of a tool call.
//!
//! llguidance knows only JSON, and wants an object's members in the order of the schema. A model that starts with
//! its tool's third argument could then never give the first. So arguments get rules of their own, in any order and
//! in the tool-call format's syntax, and llguidance gets the values that they leave to JSON.

use std::collections::HashMap;

use promptd_tokenizer::Tokenizer;
use serde_json::{Map, Value};

use super::PreparedTool;
use super::formats::{Json, NAME_ENDS, Notation, ToolCallFormat};
use super::shape::{Members, Set, Shape};
use crate::grammar::{Source, schema};

/// Any order takes rules for each subset of the members. An object with more keeps to the order of its schema.
const MAX_UNORDERED_MEMBERS: usize = 8;
/// Likewise every object, once the grammar has this many rules.
const MAX_UNORDERED_RULES: usize = 4096;
/// Past this many rules, objects are left to llguidance.
const MAX_RULES: usize = 16_384;

/// One whole call of any of `tools`. If the model `picks_tool`, the relaxed grammar lets it name one that is not there.
pub fn call(call_format: &ToolCallFormat, tools: &[PreparedTool], picks_tool: bool, tokenizer: &Tokenizer) -> Source {
    let ToolCallFormat { open, before_name, after_name, notation, ends, list_goes_on, .. } = *call_format;
    let mut writer = Writer::new(notation, tokenizer);
    // Each call of a list starts as the first does, but for a space.
    let (lead, before) = match list_goes_on {
        Some(_) => (format!("{} \" \"?", literal(before_name)), ""),
        None => (String::new(), before_name),
    };
    let after = writer.any_text(after_name);
    let each = |tool: &PreparedTool| {
        format!("{} {after} {}", literal(&format!("{before}{}", tool.name)), writer.arguments(&tool.parameters))
    };
    let mut calls = Source::same(tools.iter().map(each).collect::<Vec<_>>().join(" | "));
    if picks_tool {
        let known = one_of(tools.iter().map(|tool| &tool.name));
        let name_ends = NAME_ENDS.replace('[', r"\[");
        writer.source.relaxed += &format!("UNKNOWN: {} (/[^\\x00-\\x1f}}{name_ends}]+/ & ~{known})\n", literal(before));
        // The token that ends a name can hold the start of the arguments too.
        let tags = after_name.iter().filter_map(|text| tokenizer.find_markup(text).find(|(at, _)| at.start == 0));
        let tags = String::from_iter(tags.map(|(_, id)| format!(" | <[{id}]>")));
        calls.relaxed += &format!(" | UNKNOWN (/[{name_ends}][^<]{{0,16}}/{tags})");
    }
    let (open, calls, end) = (writer.text(open), writer.define("call", &calls), writer.any_text(ends));
    writer.finish(&format!("{open} {lead} {calls} {end}"))
}

/// The rest of a call in plain JSON, from its arguments on.
pub fn bare(tool: &PreparedTool, tokenizer: &Tokenizer) -> Source {
    let mut writer = Writer::new(&Json::Either, tokenizer);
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

pub struct Writer<'a> {
    notation: &'static dyn Notation,
    tokenizer: &'a Tokenizer,
    /// What the current tool's `$ref`s can point to.
    definitions: Map<String, Value>,
    /// The name for each body, so that tools share what they have in common.
    names: HashMap<String, String>,
    /// The two grammars have the same rules, and differ only in those for values.
    source: Source,
}

impl<'a> Writer<'a> {
    fn new(notation: &'static dyn Notation, tokenizer: &'a Tokenizer) -> Self {
        Self { notation, tokenizer, definitions: Map::new(), names: HashMap::new(), source: Source::default() }
    }

    fn finish(mut self, start: &str) -> Source {
        self.notation.define_shared(&mut self);
        self.source.map(|rules| format!("start: {start}\n{rules}"))
    }

    /// The expression for a format's own text, in which each tag is its token.
    pub fn text(&self, text: &str) -> String {
        let mut parts = Vec::new();
        let mut done = 0;
        for (range, id) in self.tokenizer.find_markup(text) {
            parts.extend(Some(&text[done..range.start]).filter(|plain| !plain.is_empty()).map(literal));
            parts.push(format!("<[{id}]>"));
            done = range.end;
        }
        parts.extend(Some(&text[done..]).filter(|plain| !plain.is_empty() || done == 0).map(literal));
        parts.join(" ")
    }

    fn any_text(&mut self, texts: &[&str]) -> String {
        self.rule(Vec::from_iter(texts.iter().map(|text| self.text(text))).join(" | "))
    }

    pub fn define<'n>(&mut self, name: &'n str, body: &Source) -> &'n str {
        self.source.strict += &format!("{name}: {}\n", body.strict);
        self.source.relaxed += &format!("{name}: {}\n", body.relaxed);
        name
    }

    fn rule(&mut self, body: String) -> String {
        self.value_rule(Source::same(body))
    }

    pub fn value_rule(&mut self, body: Source) -> String {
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
        native.unwrap_or_else(|| format!("{} {}", literal(self.notation.before_json()), self.json(parameters)))
    }

    pub fn json(&mut self, schema: &Value) -> String {
        let mut schema = schema.clone();
        let mut refers = false;
        schema::visit(&mut schema, &mut |keywords| refers |= keywords.contains_key("$ref"));
        if let Some(keywords) = schema.as_object_mut().filter(|_| refers) {
            keywords.extend(self.definitions.clone());
        }
        self.value_rule(schema::expression(&schema, self.notation.spacing()))
    }

    pub fn object(&mut self, Members { list, required }: &Members<'_>) -> Option<String> {
        let notation = self.notation;
        let member = |&(name, schema): &(&str, &Value)| {
            let member = notation.member(self, name, schema)?;
            Some(self.rule(member))
        };
        let members: Vec<_> = list.iter().map(member).collect::<Option<_>>()?;
        let comma = if notation.comma().is_empty() { String::new() } else { format!("/{}/", notation.comma()) };
        let any_order = members.len() <= MAX_UNORDERED_MEMBERS && self.names.len() < MAX_UNORDERED_RULES;
        let start = Progress { open: (1 << members.len()) - 1, missing: required.clone() };
        let inside = self.rest(&mut Object { members, comma, any_order, known: HashMap::new() }, &start, "")?;
        Some(notation.enclose(inside))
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
}

/// Lark's strings are those of JSON.
pub fn literal(text: &str) -> String {
    Value::from(text).to_string()
}

pub fn one_of(texts: impl Iterator<Item = impl AsRef<str>>) -> String {
    format!("({})", texts.map(|text| literal(text.as_ref())).collect::<Vec<_>>().join(" | "))
}

/// `comma` is a regular expression.
pub fn listed(open: &str, item: &str, comma: &str, close: &str) -> String {
    format!("\"{open}\" ({item} (/{comma}/ {item})*)? \"{close}\"")
}

/// A regular expression for so many characters, none of which starts a tag.
pub fn tagless(min: u64, max: Option<u64>) -> String {
    format!("[^<]{{{min},{}}}", max.map(|max| max.to_string()).unwrap_or_default())
}
