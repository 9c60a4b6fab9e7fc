//! Finds the drop-ins and lays them over the main file.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::{fs, io};

use promptd_config_reader::{Document, Node, Value};
use promptd_config_reader::{Origin, Problem};
use promptd_util::suggest::quoted;

use super::trial;

const DROP_IN_FOLDER: &str = "promptd.d";
pub(super) const MAX_DROP_INS: usize = 64;
pub(super) const MAX_MODELS: usize = 32;

pub(super) fn drop_in_folder(main: &Path) -> PathBuf {
    main.with_file_name(DROP_IN_FOLDER)
}

/// The `*.toml` files in the folder beside `main`, in name order. Hidden files are editors' leavings. A drop-in
/// [on trial](trial) takes the place of the one of its name.
pub(super) fn drop_ins(main: &Path) -> Result<Vec<PathBuf>, Problem> {
    let folder = drop_in_folder(main);
    let unreadable = |error: io::Error| Origin::file(&folder).problem(format!("cannot be read: {error}"));
    let entries = match fs::read_dir(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(unreadable)?,
    };
    let mut files = BTreeMap::new();
    for entry in entries {
        let entry = entry.map_err(unreadable)?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if name.ends_with(".toml") && !name.starts_with('.') {
            files.entry(entry.path()).or_insert_with(|| entry.path());
        } else if let Some(replaced) = trial::replaced_by(&entry.path()) {
            files.insert(replaced, entry.path());
        }
        if files.len() > MAX_DROP_INS {
            return Err(Origin::file(&folder).problem(format!("holds more than the limit of {MAX_DROP_INS} files")));
        }
    }
    Ok(files.into_values().collect())
}

/// A later value wins, a table is amended key by key, and a `[[model]]` amends the one of its name or is added.
pub(super) fn overlay(document: &mut Document, later: Document) -> Result<(), Problem> {
    for (key, node) in later.entries {
        let is_models = key == "model";
        let (earlier, node) = match (document.entries.entry(key), node) {
            (Entry::Occupied(earlier), node) => (earlier.into_mut(), node),
            (Entry::Vacant(slot), node @ Node { value: Value::List(_), .. }) if is_models => {
                (slot.insert(Node { origin: node.origin.clone(), value: Value::List(Vec::new()) }), node)
            }
            (Entry::Vacant(slot), node) => {
                slot.insert(node);
                continue;
            }
        };
        match (&mut earlier.value, node.value) {
            (Value::List(models), Value::List(more)) if is_models => add_models(models, more)?,
            // A misshapen `model` stays to be reported: replacing it would lose a model without a word.
            (Value::Table(_), _) if is_models => {}
            (_, value) => amend(earlier, Node { origin: node.origin, value }),
        }
    }
    Ok(())
}

fn amend(earlier: &mut Node, later: Node) {
    match (&mut earlier.value, later.value) {
        (Value::Table(entries), Value::Table(more)) => entries.extend(more),
        (_, value) => *earlier = Node { origin: later.origin, value },
    }
}

fn add_models(models: &mut Vec<Node>, more: Vec<Node>) -> Result<(), Problem> {
    let mut in_this_file = HashMap::new();
    for mut model in more {
        let name = name_of(&model);
        // Twice in one file is a copied block whose name was not changed, far more often than an amendment.
        if let Some(name) = &name
            && let Some(first) = in_this_file.insert(name.clone(), model.origin.clone())
        {
            return Err(model.origin.problem(format!("a model named {} is already at {first}", quoted(name))));
        }
        if let Some(earlier) = models.iter_mut().find(|earlier| name.is_some() && name_of(earlier) == name) {
            if let Value::Table(entries) = &mut model.value {
                // Replies keep the first spelling.
                entries.remove("name");
            }
            amend(earlier, model);
        } else if models.len() < MAX_MODELS {
            models.push(model);
        } else {
            return Err(model.origin.problem(format!("there are more than the limit of {MAX_MODELS} models")));
        }
    }
    Ok(())
}

fn name_of(model: &Node) -> Option<String> {
    let Value::Table(entries) = &model.value else { return None };
    let Value::Text(name) = &entries.get("name")?.value else { return None };
    Some(name.trim().to_ascii_lowercase())
}
