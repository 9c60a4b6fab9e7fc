//! The field that a value stands in, and what its schema says about it.

use serde_json::{Map, Value};

use crate::grammar::LIMITS;
use crate::tools::PreparedTool;
use crate::tools::spans::{Kind, Member, Span};

/// Of the schemas that are read for one field. References can form a circle.
const MAX_VISITS: usize = 512;
/// The name of the field that holds a tool's name.
pub const TOOL: &str = "the tool";

/// What constrains a part of a reply.
#[derive(Clone, Copy)]
pub enum Rules<'a> {
    Schema(&'a Value),
    Tools(&'a [PreparedTool]),
}

pub struct Field {
    /// Such as `path[2].speed`.
    pub name: String,
    /// The keywords of each schema that applies to it.
    pub schemas: Vec<Map<String, Value>>,
    /// Whether it is enough to fit one of them.
    pub has_alternatives: bool,
    /// Whether it is, or is in, a property that cannot be left out.
    pub is_required: bool,
}

enum Step {
    Key(String),
    Index(usize),
}

impl Field {
    /// That of `spans[index]`, which were found in `text`.
    pub fn of(rules: Rules<'_>, text: &[u8], spans: &[Span], index: usize) -> Self {
        let root = match rules {
            Rules::Schema(schema) => schema,
            Rules::Tools(tools) if spans[index].kind == Kind::ToolName => {
                let names = Map::from_iter([("enum".into(), tools.iter().map(|tool| tool.name.as_str()).collect())]);
                return Self { name: TOOL.into(), schemas: vec![names], has_alternatives: false, is_required: true };
            }
            Rules::Tools(tools) => {
                tools.iter().find(|tool| tool.name == spans[0].text(text)).map_or(&Value::Null, |tool| &tool.parameters)
            }
        };
        let parents = std::iter::successors(spans[index].parent.as_ref(), |(parent, _)| spans[*parent].parent.as_ref());
        let mut path = Vec::from_iter(parents.map(|(_, member)| match member {
            Member::Key(key) => Step::Key(String::from_utf8_lossy(&text[key.clone()]).into_owned()),
            Member::Index(index) => Step::Index(*index),
        }));
        path.reverse();

        let name = String::from_iter(path.iter().map(|step| match step {
            Step::Key(key) => format!(".{key}"),
            Step::Index(index) => format!("[{index}]"),
        }));
        let name = name.strip_prefix('.').map_or_else(|| format!("the answer{name}"), str::to_owned);
        let mut required = root["required"].as_array().into_iter().flatten();
        let is_required = matches!(path.first(), Some(Step::Key(key)) if required.any(|name| name == key));
        let mut field = Self { name, schemas: Vec::new(), has_alternatives: false, is_required };
        field.gather(root, &path);
        field
    }

    /// The strings among the values that it lists.
    pub fn members(&self) -> Vec<&str> {
        let listed = self.schemas.iter().flat_map(|keywords| {
            keywords.get("enum").and_then(Value::as_array).into_iter().flatten().chain(keywords.get("const"))
        });
        let mut members = Vec::from_iter(listed.filter_map(Value::as_str));
        members.sort_unstable();
        members.dedup();
        members
    }

    pub fn has_limits(&self) -> bool {
        self.schemas
            .iter()
            .any(|keywords| keywords.keys().any(|name| name == "enum" || LIMITS.contains(&name.as_str())))
    }

    pub fn has_range(&self) -> bool {
        let ends = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
        self.schemas.iter().any(|keywords| ends.iter().any(|&end| keywords.contains_key(end)))
    }

    /// A breadth-first walk along `path`, through references and combinations.
    fn gather(&mut self, root: &Value, path: &[Step]) {
        let mut queue = vec![(root, path)];
        for visited in 0..MAX_VISITS {
            let Some(&(schema, path)) = queue.get(visited) else { break };
            let Value::Object(keywords) = schema else { continue };
            match path.split_first() {
                None => self.schemas.push(keywords.clone()),
                Some((Step::Key(key), rest)) => {
                    queue.push((schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]), rest));
                }
                Some((Step::Index(index), rest)) => {
                    let placed = schema["prefixItems"].get(index).or(schema["items"].get(index));
                    queue.push((placed.unwrap_or(&schema["items"]), rest));
                }
            }
            let target = schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?));
            let combined = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|name| schema[name].as_array()).flatten();
            queue.extend(target.into_iter().chain(combined).map(|schema| (schema, path)));
            self.has_alternatives |= keywords.contains_key("anyOf") || keywords.contains_key("oneOf");
        }
    }
}
