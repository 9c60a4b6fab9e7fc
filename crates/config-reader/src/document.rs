//! A TOML file as a tree in which every value remembers its file and line.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use promptd_util::suggest::quoted;
use toml::de::{DeTable, DeValue};

use super::error::{Origin, Problem};

pub const MAX_FILE_BYTES: u64 = 256 << 10;
const MAX_DEPTH: usize = 32;

#[derive(Debug)]
pub struct Node {
    pub origin: Origin,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    Text(String),
    Integer(i64),
    Float(f64),
    Boolean(bool),
    Date,
    List(Vec<Node>),
    Table(Entries),
}

/// Keys are held trimmed and in lower case.
pub type Entries = BTreeMap<String, Node>;

/// Reads a file of text, without ever holding more than `limit` bytes of it.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {} KiB", limit >> 10)));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}

#[derive(Debug)]
pub struct Document {
    pub origin: Origin,
    pub entries: Entries,
}

impl Document {
    pub fn empty(file: &Path) -> Self {
        Self { origin: Origin::file(file), entries: Entries::new() }
    }

    pub fn open(file: &Path) -> Result<Self, Problem> {
        let text = read_text(file, MAX_FILE_BYTES)
            .map_err(|error| Origin::file(file).problem(format!("cannot be read: {error}")))?;
        Self::parse(file, &text)
    }

    /// `file` is only a name: for messages, and for relative paths to start from.
    pub fn parse(file: &Path, text: &str) -> Result<Self, Problem> {
        // The parser would keep a carriage return inside a multi-line string.
        let text = text.replace("\r\n", "\n");
        let source = Source { file: file.into(), newlines: text.match_indices('\n').map(|(at, _)| at).collect() };
        // The parser's own rendering quotes the line, which may hold a prompt or a misplaced password.
        let table = DeTable::parse(&text).map_err(|error| {
            let origin = error.span().map_or_else(|| Origin::file(file), |span| source.origin(span.start));
            let line = origin.line.and_then(|line| text.lines().nth(line - 1)).unwrap_or_default();
            origin.problem(format!("not valid TOML: {}{}", error.message(), lookalike(line).unwrap_or_default()))
        })?;
        Ok(Self { origin: Origin::file(file), entries: source.table(table.into_inner(), 0)? })
    }
}

/// Names what pasting from a web page leaves in a line that looks right.
fn lookalike(line: &str) -> Option<&'static str> {
    line.chars().find_map(|c| match c {
        '\u{2018}'..='\u{201e}' => Some("; the line holds a curly quote"),
        _ if c.is_whitespace() && !c.is_ascii() => Some("; the line holds a no-break or other special space"),
        _ => None,
    })
}

struct Source {
    file: Arc<Path>,
    newlines: Vec<usize>,
}

impl Source {
    fn origin(&self, offset: usize) -> Origin {
        Origin { file: self.file.clone(), line: Some(1 + self.newlines.partition_point(|&at| at < offset)) }
    }

    fn table(&self, table: DeTable<'_>, depth: usize) -> Result<Entries, Problem> {
        let mut entries = Entries::new();
        for (key, value) in table {
            let origin = self.origin(key.span().start);
            let key = key.get_ref().trim().to_lowercase();
            if let Some(twin) = entries.get(&key) {
                let first = (&twin.origin).min(&origin);
                let second = (&twin.origin).max(&origin);
                return Err(second.problem(format!("{} is already set, at {first}", quoted(&key))));
            }
            entries.insert(key, self.node(origin, value.into_inner(), depth + 1)?);
        }
        Ok(entries)
    }

    fn node(&self, origin: Origin, value: DeValue<'_>, depth: usize) -> Result<Node, Problem> {
        if depth > MAX_DEPTH {
            return Err(origin.problem(format!("values are nested more than {MAX_DEPTH} deep")));
        }
        let too_large = || origin.problem("the number is too large");
        let value = match value {
            DeValue::String(text) => Value::Text(text.into_owned()),
            DeValue::Integer(n) => Value::Integer(i64::from_str_radix(n.as_str(), n.radix()).map_err(|_| too_large())?),
            DeValue::Float(x) => Value::Float(x.as_str().parse().map_err(|_| too_large())?),
            DeValue::Boolean(flag) => Value::Boolean(flag),
            DeValue::Datetime(_) => Value::Date,
            DeValue::Array(items) => Value::List(
                items
                    .into_iter()
                    .map(|item| self.node(self.origin(item.span().start), item.into_inner(), depth + 1))
                    .collect::<Result<_, _>>()?,
            ),
            DeValue::Table(table) => Value::Table(self.table(table, depth)?),
        };
        Ok(Node { origin, value })
    }
}
