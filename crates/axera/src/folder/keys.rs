//! Reads the keys of `config.json`.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::FolderError;
use super::manifest::CONFIG;

pub fn wrong(cause: impl ToString) -> FolderError {
    FolderError::new(CONFIG, cause)
}

/// A model that also takes images may keep these keys one level down.
pub fn lookup<'a>(config: &'a Value, key: &str) -> Option<&'a Value> {
    [&config[key], &config["text_config"][key]].into_iter().find(|value| !value.is_null())
}

pub fn number(value: Option<&Value>, key: &str, range: RangeInclusive<usize>) -> Result<Option<usize>, FolderError> {
    let checked = |value: &Value| {
        let number = value.as_u64().and_then(|number| usize::try_from(number).ok());
        number.filter(|number| range.contains(number)).ok_or_else(|| match *range.end() {
            usize::MAX => wrong(format!("{key} must be a whole number")),
            most => wrong(format!("{key} must be a whole number from {} to {most}", range.start())),
        })
    };
    value.map(checked).transpose()
}
