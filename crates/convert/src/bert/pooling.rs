//! How sentence-transformers makes one vector of a text's tokens.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::folder::Folder;
use crate::{ImportError, MODULES, POOLING};

/// The values of `pooling_type`, by the names that a pooling module has for them.
const MODES: [(u32, [&str; 2]); 3] = [(1, ["mean_tokens", "mean"]), (2, ["cls_token", "cls"]), (3, ["lasttoken"; 2])];
pub const RANK: u32 = 4;

#[derive(Deserialize)]
struct Module {
    #[serde(rename = "type")]
    class: String,
}

/// A folder with no modules gets the mean, as it does there.
pub fn read(folder: &Folder) -> Result<u32, ImportError> {
    let Some(modules) = folder.json::<Vec<Module>>(MODULES)? else { return Ok(MODES[0].0) };
    let mut classes = modules.iter().filter_map(|module| module.class.rsplit('.').next());
    if let Some(class) = classes.find(|class| !["Transformer", "Pooling", "Normalize"].contains(class)) {
        return Err(ImportError::Unsupported(format!("a model with a {class:?} module")));
    }
    let settings: Map<String, Value> = folder.required_json(POOLING)?;
    let chosen = settings.iter().filter_map(|(key, value)| match key.strip_prefix("pooling_mode")? {
        "" => value.as_str(),
        mode => mode.strip_prefix('_').filter(|_| value == true),
    });
    let chosen = Vec::from_iter(chosen);
    let known = MODES.into_iter().find(|(_, names)| matches!(chosen[..], [only] if names.contains(&only)));
    known.map(|(mode, _)| mode).ok_or_else(|| ImportError::Unsupported(format!("a model with the pooling {chosen:?}")))
}
