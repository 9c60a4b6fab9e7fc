//! Finds a model's files by their names alone, in a repository or a folder that has no configuration.
//!
//! A build is a folder with the layers `NAME_p128_l0_together.axmodel` and so on. Paths are relative, with `/`.

use std::collections::{BTreeMap, BTreeSet};

use super::FolderError;
use super::manifest::CONFIG;

pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const GENERATION_CONFIG: &str = "generation_config.json";
pub const CHAT_TEMPLATE: &str = "chat_template.jinja";

/// What is read of a folder that holds the original tokenizer.
pub const ORIGINAL_FILES: [&str; 5] = [TOKENIZER, TOKENIZER_CONFIG, GENERATION_CONFIG, CHAT_TEMPLATE, CONFIG];

/// In a build's name, the chips whose graphs the AX650 and AX8850 cannot run.
const OTHER_CHIPS: [&str; 4] = ["ax630", "ax620", "ax637", "ax615"];
const FOUR_BITS: [&str; 2] = ["int4", "w4a16"];

/// The files of one build.
pub struct Build {
    pub layers: Vec<String>,
    pub head: String,
    pub embeddings: String,
    pub encoder: Option<String>,
    /// Of the vendor's own kind.
    pub tokenizer: Option<String>,
}

/// A path's folder, which is empty at the top, and its name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn join(folder: &str, name: &str) -> String {
    match name.strip_prefix("../") {
        _ if folder.is_empty() || name.starts_with('/') => name.to_owned(),
        Some(rest) => join(split(folder).0, rest),
        None => format!("{folder}/{name}"),
    }
}

/// What stands before a layer's number, and the number.
fn layer(path: &str) -> Option<(&str, usize)> {
    let stem = path.strip_suffix(".axmodel")?;
    let (prefix, number) = stem.strip_suffix("_together").unwrap_or(stem).rsplit_once("_l")?;
    Some((prefix, number.parse().ok()?))
}

/// The folders that have a build for these chips.
pub fn builds(paths: &[String]) -> Vec<&str> {
    let folders = paths.iter().filter(|path| layer(path).is_some()).map(|path| split(path).0);
    let own = folders.filter(|folder| !mentions(folder, &OTHER_CHIPS));
    Vec::from_iter(own.collect::<BTreeSet<_>>())
}

/// The one at the top, or the only one. Decoding is bound by memory bandwidth, so among several 4 bits come first.
pub fn usual_build<'a>(builds: &[&'a str]) -> Option<&'a str> {
    match (builds, &Vec::from_iter(builds.iter().filter(|name| mentions(name, &FOUR_BITS)))[..]) {
        (&[only @ "", ..] | &[only], _) | (_, &[&only]) => Some(only),
        _ => None,
    }
}

fn mentions(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| name.to_ascii_lowercase().contains(word))
}

impl Build {
    pub fn find(paths: &[String], folder: &str) -> Result<Self, FolderError> {
        let own = || paths.iter().filter(|path| split(path).0 == folder);
        let mut series = BTreeMap::<&str, BTreeMap<usize, &String>>::new();
        for (path, (prefix, number)) in own().filter_map(|path| Some((path, layer(path)?))) {
            series.entry(prefix).or_default().insert(number, path);
        }
        let pattern = |name| join(folder, name);
        let series = only(series.into_values(), &pattern("*_l0_together.axmodel"))?;
        if let Some((number, (found, path))) = series.iter().enumerate().find(|(number, (found, _))| number != *found) {
            let name = path.replace(&format!("_l{found}"), &format!("_l{number}"));
            return Err(FolderError::new(&name, "the file is missing"));
        }

        // Builds may share a file, at the top.
        let named = |word: &'static str, end: &'static str| {
            let within = |place| {
                let fits =
                    move |(folder, name): (&str, &str)| folder == place && name.contains(word) && name.ends_with(end);
                paths.iter().filter(move |path| fits(split(path)))
            };
            if within(folder).next().is_some() { within(folder) } else { within("") }
        };
        let table = only(named("embed_tokens", ".bfloat16.bin"), &pattern("model.embed_tokens.weight.bfloat16.bin"));
        Ok(Self {
            layers: series.into_values().cloned().collect(),
            head: only(own().filter(|path| path.ends_with("_post.axmodel")), &pattern("*_post.axmodel"))?.clone(),
            embeddings: table?.clone(),
            encoder: only(named("", "_vision.axmodel"), "").ok().cloned(),
            tokenizer: only(named("", "tokenizer.txt"), "").ok().cloned(),
        })
    }
}

fn only<T>(mut found: impl Iterator<Item = T>, pattern: &str) -> Result<T, FolderError> {
    match (found.next(), found.next()) {
        (Some(only), None) => Ok(only),
        (None, _) => Err(FolderError::new(pattern, "the file is missing")),
        _ => Err(FolderError::new(pattern, "several files could be meant; remove the others, or write a config.json")),
    }
}

pub fn is_tokenizer_folder(folder: &str) -> bool {
    mentions(split(folder).1, &["tokenizer"])
}

/// The folder of the original tokenizer. Some repositories also carry another model's, so the one whose name starts
/// most like one of the build's `own` paths wins. A folder outside is the last resort.
pub fn original_folder<'a>(paths: impl Iterator<Item = &'a String>, own: &[&str]) -> Option<&'a str> {
    let letters = |text: &str| Vec::from_iter(text.to_ascii_lowercase().bytes().filter(u8::is_ascii_alphanumeric));
    let hints = Vec::from_iter(own.iter().flat_map(|path| path.split('/')).map(letters));
    let likeness = |folder: &str| {
        let name = letters(split(folder).1);
        hints.iter().map(|hint| hint.iter().zip(&name).take_while(|(a, b)| a == b).count()).max()
    };
    let is_beside = |folder: &str| folder.is_empty() || own.iter().any(|path| split(path).0 == folder);
    let holders = paths.map(|path| split(path)).filter(|&(folder, name)| match is_tokenizer_folder(folder) {
        true => ORIGINAL_FILES.contains(&name),
        false => name == TOKENIZER && is_beside(folder),
    });
    let rank =
        |&(folder, name): &(&'a str, &str)| (!folder.starts_with("../"), likeness(folder), name == TOKENIZER, folder);
    holders.max_by_key(rank).map(|(folder, _)| folder)
}
