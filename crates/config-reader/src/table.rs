//! Reads a document key by key. The keys that are asked for are the schema: any other is unknown.

use promptd_util::suggest::{hint, nearest, quoted};

use super::document::{Document, Entries, Node, Value};
use super::error::{ConfigError, Origin, Problem};
use super::value::{Parsed, boolean, expected};

const TOP_LEVEL: &str = "the top level";

impl Document {
    /// Builds a value, and returns it with the warnings. Unknown keys are errors, unless `read` calls
    /// [`Table::read_strict`] and the document turns that off.
    pub fn read<T>(&self, read: impl FnOnce(&mut Table<'_>) -> T) -> Result<(T, Vec<Problem>), ConfigError> {
        let mut findings = Findings::default();
        let value = Table::visit(TOP_LEVEL.into(), &self.origin, &self.entries, &mut findings, read);
        Ok((value, findings.conclude()?))
    }
}

/// A bad value is recorded and reads as absent, so that one pass finds every problem.
pub struct Table<'a> {
    origin: &'a Origin,
    entries: &'a Entries,
    schema: Schema,
    findings: &'a mut Findings,
}

impl<'a> Table<'a> {
    fn visit<T>(
        title: String,
        origin: &Origin,
        entries: &Entries,
        findings: &mut Findings,
        read: impl FnOnce(&mut Table<'_>) -> T,
    ) -> T {
        let mut table = Table { origin, entries, schema: Schema { title, ..Schema::default() }, findings };
        let value = read(&mut table);
        let mut schema = table.schema;
        let unknown = entries.iter().filter(|(key, _)| !schema.keys.contains(&key.as_str()));
        schema.unknown = unknown.map(|(key, node)| (key.clone(), node.origin.clone())).collect();
        findings.schemas.push(schema);
        value
    }

    fn node(&mut self, key: &'static str) -> Option<&'a Node> {
        self.schema.keys.push(key);
        self.entries.get(key)
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    pub fn get<T>(&mut self, key: &'static str, parse: impl FnOnce(&Node) -> Parsed<T>) -> Option<T> {
        parse(self.node(key)?).map_err(|error| self.reject(key, error)).ok()
    }

    pub fn require<T>(&mut self, key: &'static str, parse: impl FnOnce(&Node) -> Parsed<T>) -> Option<T> {
        if !self.has(key) {
            self.schema.missing.push((key, self.origin.clone()));
        }
        self.get(key, parse)
    }

    /// Records an error on the line of `key`. The message completes a sentence that begins with the key.
    pub fn reject(&mut self, key: &str, message: impl AsRef<str>) {
        let origin = self.entries.get(key).map_or(self.origin, |node| &node.origin);
        self.findings.errors.push(origin.problem(format!("{key} {}", message.as_ref())));
    }

    /// Lets `strict = false` turn the document's unknown keys into warnings.
    pub fn read_strict(&mut self) {
        self.findings.lenient = self.get("strict", boolean) == Some(false);
    }

    /// Reads `[key]`, if it is there.
    pub fn table<T>(&mut self, key: &'static str, read: impl FnOnce(&mut Table<'_>) -> T) -> Option<T> {
        let node = self.node(key)?;
        let Value::Table(entries) = &node.value else {
            self.reject(key, expected(format_args!("a table headed [{key}]"), node));
            return None;
        };
        Some(Table::visit(format!("[{key}]"), &node.origin, entries, self.findings, read))
    }

    /// Reads each `[[key]]`.
    pub fn tables<T>(&mut self, key: &'static str, read: impl Fn(&mut Table<'_>) -> Option<T>) -> Vec<T> {
        let Some(node) = self.node(key) else { return Vec::new() };
        let misshapen = format!("must be written as tables headed [[{key}]], with double brackets");
        let Value::List(items) = &node.value else {
            self.reject(key, misshapen);
            return Vec::new();
        };
        let read_item = |item: &Node| {
            let Value::Table(entries) = &item.value else {
                self.findings.errors.push(item.origin.problem(format!("{key} {misshapen}")));
                return None;
            };
            Table::visit(format!("[[{key}]]"), &item.origin, entries, self.findings, &read)
        };
        items.iter().filter_map(read_item).collect()
    }

    /// Whether all that was read so far is sound, and so worth comparing with other values.
    pub fn is_sound(&self) -> bool {
        self.findings.errors.is_empty() && self.findings.schemas.iter().all(|schema| schema.missing.is_empty())
    }
}

/// The keys that one table was asked for, and how it differed.
#[derive(Default)]
struct Schema {
    title: String,
    keys: Vec<&'static str>,
    unknown: Vec<(String, Origin)>,
    missing: Vec<(&'static str, Origin)>,
}

#[derive(Default)]
struct Findings {
    errors: Vec<Problem>,
    schemas: Vec<Schema>,
    lenient: bool,
}

impl Findings {
    /// Returns the warnings, if there is no error.
    fn conclude(self) -> Result<Vec<Problem>, ConfigError> {
        let Self { mut errors, schemas, lenient } = self;
        let mut warnings = Vec::new();
        for schema in &schemas {
            let mut missing = schema.missing.clone();
            for (key, origin) in &schema.unknown {
                let advice = match schemas.iter().find(|other| other.keys.contains(&key.as_str())) {
                    Some(home) if home.title == TOP_LEVEL => "it belongs above the first table heading".into(),
                    Some(home) => format!("it belongs in {}", home.title),
                    None => hint(key, &schema.keys),
                };
                let problem = origin.problem(format!("unknown key {} in {}; {advice}", quoted(key), schema.title));
                // A misspelt required key is one mistake, and an error however lenient the document is.
                let meant = nearest(key, &schema.keys);
                let is_required = missing.extract_if(.., |(key, _)| Some(*key) == meant).count() > 0;
                if lenient && !is_required {
                    warnings.push(problem);
                } else {
                    errors.push(problem);
                }
            }
            errors.extend(missing.iter().map(|(key, at)| at.problem(format!("{} needs a {key}", schema.title))));
        }
        errors.sort();
        warnings.sort();
        if errors.is_empty() { Ok(warnings) } else { Err(ConfigError(errors)) }
    }
}
