//! The values of `format` that are enforced. Any other is a note to the reader, as the standard has it.

use serde_json::json;

use super::schema::Keywords;

const STANDARD: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
/// Those of Home Assistant's selectors.
const PATTERNS: [(&str, &str); 3] = [
    ("entity_id", "^[a-z0-9_]+[.][a-z0-9_]+$"),
    ("ISO 3166-1 alpha-2", "^[A-Z]{2}$"),
    ("RFC 5646", "^[a-z]{2,3}(-[A-Za-z0-9]{2,8})*$"),
];
/// RFC 3339 demands a zone, which Home Assistant rejects. It also lets a model write zeros for ever.
const TIME: &str =
    "^([01][0-9]|2[0-3]):[0-5][0-9]:([0-5][0-9]|60)([.][0-9]{1,9})?([zZ]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])?$";
const SHORT_FRACTION: &str = "^[^.]*([.][0-9]{1,9}([^0-9].*)?)?$";
/// Writing "5 March" as a date is syntax, so these keep their notation when they lose the ranges of their parts.
const NOTATIONS: [(&str, &str); 3] = [
    ("date", "^[0-9]{4}-[0-9]{2}-[0-9]{2}$"),
    ("time", "^[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?([zZ]|[+-][0-9]{2}:[0-9]{2})?$"),
    (
        "date-time",
        "^[0-9]{4}-[0-9]{2}-[0-9]{2}[tT][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?([zZ]|[+-][0-9]{2}:[0-9]{2})$",
    ),
];

/// Leaves only the standard's formats. Home Assistant's become ordinary limits.
pub fn standardise(keywords: &mut Keywords) {
    // Its media and target selectors give their entities no format, and then demand one.
    if let Some(properties) = keywords.get_mut("properties")
        && ["media_content_id", "floor_id"].iter().any(|name| properties.get(name).is_some())
        && let Some(entity) = properties.get_mut("entity_id")
    {
        let entity = if entity.get("items").is_some() { &mut entity["items"] } else { entity };
        if *entity == json!({ "type": "string" }) {
            entity["format"] = "entity_id".into();
        }
    }
    let is_other = keywords.get("format").is_some_and(|format| !STANDARD.iter().any(|known| format == known));
    let Some(format) = is_other.then(|| keywords.shift_remove("format")).flatten() else { return };
    if let Some(&(_, pattern)) = PATTERNS.iter().find(|(name, _)| format == *name) {
        keywords.entry("pattern").or_insert(pattern.into());
    } else if format == "RGB" && keywords.get("items") == Some(&json!({ "type": "number" })) {
        keywords.insert("items".into(), json!({ "type": "integer", "minimum": 0, "maximum": 255 }));
    }
}

/// Where the grammar library's own reading of a format will not do.
pub fn spell_out(keywords: &mut Keywords) {
    match keywords.get("format").and_then(|format| format.as_str()) {
        Some("time") => {
            keywords.shift_remove("format");
            if let Some(own) = keywords.insert("pattern".into(), TIME.into()) {
                keywords.entry("allOf").or_insert(json!([{ "pattern": own }]));
            }
        }
        Some("date-time") => {
            keywords.entry("pattern").or_insert(SHORT_FRACTION.into());
        }
        _ => {}
    }
}

/// Leaves only a format's notation.
pub fn relax(keywords: &mut Keywords) {
    // A duration has no parts with a range.
    if keywords.get("format").is_some_and(|format| format != "duration")
        && let Some(format) = keywords.shift_remove("format")
        && let Some(&(_, notation)) = NOTATIONS.iter().find(|(name, _)| format == *name)
    {
        keywords.insert("pattern".into(), notation.into());
    }
}
