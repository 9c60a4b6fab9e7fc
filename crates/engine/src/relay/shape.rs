//! A schema as a server may have it: its structure, without its limits on values.
//!
//! A server's grammar would turn 150 into 15, and a model that is shown the maximum would write 100. So bounds are left
//! out altogether. Choices and notations, which no model could guess, move into the descriptions, where they force nothing.

use serde_json::Value;

use crate::Schema;
use crate::grammar::schema::{Keywords, visit};
use crate::grammar::{Flaw, Prepared, relax};

pub struct Shape {
    pub schema: Value,
    /// Whether the model has to read it to answer rightly.
    pub has_notes: bool,
}

impl Shape {
    pub fn new(schema: &Schema) -> Result<Self, Flaw> {
        let mut described = Prepared::described(schema)?.enforced;
        let mut has_notes = false;
        visit(&mut described, &mut |keywords| {
            if let Some(note) = note(keywords) {
                let own = keywords.get("description").and_then(Value::as_str).unwrap_or_default();
                keywords.insert("description".into(), format!("{own} {note}").trim_start().into());
                has_notes = true;
            }
        });
        Ok(Self { schema: relax(&described), has_notes })
    }
}

fn note(keywords: &Keywords) -> Option<String> {
    let leads = [("enum", "One of"), ("const", "Always"), ("format", "In the format"), ("pattern", "Matches")];
    leads.into_iter().find_map(|(keyword, lead)| Some(format!("{lead} {}.", keywords.get(keyword)?)))
}
