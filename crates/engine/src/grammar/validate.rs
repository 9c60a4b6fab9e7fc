//! Validates a finished value against all of a schema, of which the grammar has enforced only a part.

use jsonschema::{Draft, ValidationError};
use serde_json::Value;

use super::schema::{Flaw, visit};
use super::{formats, on_deep_stack};
use crate::{Error, ErrorKind};

/// The drafts' keywords agree where they overlap, so the first draft that takes a schema will do.
const DRAFTS: [Draft; 3] = [Draft::Draft202012, Draft::Draft7, Draft::Draft4];
/// The message may be spoken.
const MAX_QUOTED_CHARS: usize = 120;

pub struct Validator(jsonschema::Validator);

impl Validator {
    pub fn new(schema: &Value) -> Result<Self, Flaw> {
        Self::build(schema, false)
    }

    /// For a value whose formats no grammar has enforced.
    pub fn with_formats(schema: &Value) -> Result<Self, Flaw> {
        let mut schema = schema.clone();
        visit(&mut schema, &mut formats::spell_out);
        Self::build(&schema, true)
    }

    fn build(schema: &Value, has_formats: bool) -> Result<Self, Flaw> {
        let build = |draft| {
            jsonschema::options().with_draft(draft).offline().should_validate_formats(has_formats).build(schema)
        };
        let first_fit = || {
            let first = build(DRAFTS[0]);
            first.or_else(|error| DRAFTS[1..].iter().find_map(|&draft| build(draft).ok()).ok_or_else(|| flaw(&error)))
        };
        on_deep_stack(first_fit)?.map(Self)
    }

    pub fn check(&self, value: &Value) -> Result<(), Error> {
        let verdict = on_deep_stack(|| self.0.validate(value).map_err(|error| out_of_range(&error)));
        verdict.map_err(|flaw| flaw.refusal("The schema"))?
    }
}

/// The error's instance is the schema, so its path ends in the keyword at fault.
fn flaw(error: &ValidationError<'_>) -> Flaw {
    match error.instance_path().as_str().rsplit('/').next().filter(|keyword| !keyword.is_empty()) {
        Some(keyword) => Flaw::Other(format!("its keyword \"{}\" is not valid", shortened(keyword))),
        None => Flaw::from_library(error),
    }
}

fn out_of_range(error: &ValidationError<'_>) -> Error {
    let path = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
    let field = if path.is_empty() { "the answer".into() } else { shortened(&path) };
    let value = shortened(&error.instance().to_string());
    let reason = shortened(&error.masked_with("it").to_string());
    Error::new(ErrorKind::OutOfRange, format!("The value {value} is not allowed for {field}: {reason}."))
}

fn shortened(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(MAX_QUOTED_CHARS).collect()
}
