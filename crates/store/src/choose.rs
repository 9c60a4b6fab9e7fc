//! Decides which of a repository's files make up the model that was asked for.

use std::collections::HashMap;

use clap::ValueEnum;
use promptd_convert as import;
use promptd_convert::Quant;
use promptd_gguf::{MAX_SHARDS, ShardName};

use super::hub::RemoteFile;
use super::{StoreError, compiled, quant, voices};

/// Decoding is bound by memory bandwidth, so 4 bits come first.
const PREFERRED: [&str; 7] = ["q4_k_m", "q4_0", "q8_0", "q6_k", "q5_k_m", "f16", "bf16"];

/// An encoder computes in 8 bits, so a larger file gains nothing.
const PREFERRED_PROJECTORS: [&str; 4] = ["q8_0", "f16", "bf16", "f32"];

/// Quantisations made of tensor types that cannot be read, which are better refused before the download than after.
const UNSUPPORTED: [&str; 4] = ["iq1", "tq", "q4_0_", "q1_"];

/// Draft models for speculative decoding. Their files carry the same labels as the model's.
const DRAFTERS: [&str; 3] = ["dflash", "dspark", "eagle3"];
/// A multi-token prediction head is one too, but a whole model that includes its head can have this inside its name.
const MTP: &str = "mtp";

#[derive(Debug)]
pub(super) struct Choice {
    /// What selects it after the colon, in lower case.
    pub variant: String,
    /// The shards in order, or all that an import may read.
    pub files: Vec<RemoteFile>,
    /// To be fetched too, if the model turns out to be a vision model.
    pub projector: Option<RemoteFile>,
    pub import: Option<Quant>,
    pub is_compiled: bool,
    pub is_voice: bool,
    /// The subfolder of a compiled model, unless it is the repository's usual one.
    pub build: Option<String>,
}

impl Choice {
    pub fn new(variant: String, files: Vec<RemoteFile>) -> Self {
        Self { variant, files, projector: None, import: None, is_compiled: false, is_voice: false, build: None }
    }
}

/// A GGUF model, by its only file or its first shard.
struct Candidate<'a> {
    file: &'a RemoteFile,
    shard: Option<ShardName<'a>>,
    /// The path without the shard's number or the extension, in lower case.
    stem: String,
    quant: Option<String>,
    /// The quantisation if that tells it from the others, else the stem.
    variant: String,
}

pub(super) fn choose(listing: &[RemoteFile], wanted: Option<&str>) -> Result<Choice, StoreError> {
    let candidates = candidates(listing);
    let builds = compiled::variants(listing);
    let has_graphs = !builds.is_empty();
    if has_graphs
        && (wanted.is_some() || candidates.is_empty())
        && let Some(choice) = compiled::choose(listing, wanted)
    {
        return choice;
    }
    let sources = import_sources(listing);
    if candidates.is_empty() && sources.is_none() && !has_graphs {
        return voices::choose(listing, wanted).unwrap_or(Err(StoreError::NoModel));
    }
    let mut offered: Vec<_> = candidates
        .iter()
        .filter(|candidate| candidate.is_supported())
        .map(|candidate| candidate.variant.clone())
        .collect();
    if sources.is_some() {
        offered.extend(Quant::value_variants().iter().map(Quant::to_string));
    }
    offered.extend(builds);
    offered.sort();
    offered.dedup();
    let refuse = |problem: String| Err(StoreError::Choose { problem, offered });

    let matching = |name: &str| matching(&candidates, name);
    let found = match wanted {
        Some(wanted) => matching(wanted),
        None => PREFERRED.into_iter().map(matching).find(|found| !found.is_empty()).unwrap_or_else(|| match sources {
            Some(_) => Vec::new(),
            None => candidates.iter().collect(),
        }),
    };
    // A link to one of an import's files asks for no quantisation.
    let is_source = |wanted: &str| sources.iter().flatten().any(|file| file.path.eq_ignore_ascii_case(wanted));
    let import = match wanted {
        Some(wanted) if !is_source(wanted) => Quant::from_str(quant::usual(wanted), true).ok(),
        _ => Some(Quant::Q8_0),
    };
    match (&found[..], import.zip(sources)) {
        ([candidate], _) if candidate.is_supported() => candidate.choice(listing),
        ([candidate], _) => refuse(format!("{} is not supported", candidate.variant.escape_debug())),
        ([], Some((quant, files))) => Ok(Choice { import: Some(quant), ..Choice::new(quant.to_string(), files) }),
        ([], None) => refuse(format!("the repository has no {:?}", wanted.unwrap_or_default())),
        _ => refuse("the repository has several files that could be meant".to_owned()),
    }
}

fn candidates(listing: &[RemoteFile]) -> Vec<Candidate<'_>> {
    let mut candidates: Vec<_> = listing.iter().filter_map(Candidate::new).collect();
    // Some repositories hold one model both whole and split.
    candidates.sort_by(|a, b| (&a.stem, a.shard.is_some()).cmp(&(&b.stem, b.shard.is_some())));
    candidates.dedup_by(|a, b| a.stem == b.stem);

    let mut counts = HashMap::<_, usize>::new();
    for candidate in &candidates {
        *counts.entry(candidate.quant.clone()).or_default() += 1;
    }
    for candidate in &mut candidates {
        if let (Some(quant), 1) = (&candidate.quant, counts[&candidate.quant]) {
            candidate.variant.clone_from(quant);
        }
    }
    candidates
}

fn projector(listing: &[RemoteFile]) -> Option<RemoteFile> {
    let ranked = listing.iter().filter_map(|file| {
        let path = file.path.to_lowercase();
        let stem = path.strip_suffix(".gguf")?.rsplit('/').next().filter(|name| name.contains("mmproj"))?;
        let quant = quant::find(stem);
        let rank = PREFERRED_PROJECTORS.iter().position(|preferred| quant.as_deref() == Some(preferred));
        Some((rank.unwrap_or(PREFERRED_PROJECTORS.len()), file))
    });
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, file)| file.clone())
}

/// Projectors, drafters and calibration data are GGUFs too.
fn is_side_file(stem: &str) -> bool {
    let (folders, name) = stem.rsplit_once('/').unwrap_or(("", stem));
    let is_drafter = |kind: &&str| name.contains(&format!("{kind}-"));
    name.contains("mmproj")
        || name.contains("projector")
        || name.contains("imatrix") && quant::find(stem).is_none()
        || name.starts_with(&format!("{MTP}-"))
        || DRAFTERS.iter().any(is_drafter)
        || folders.split('/').any(|folder| folder == MTP || DRAFTERS.contains(&folder))
}

/// Those that `name` fits best. It is a file, any of its shards, a quantisation or a folder.
fn matching<'a, 'b>(candidates: &'b [Candidate<'a>], name: &str) -> Vec<&'b Candidate<'a>> {
    let name = ShardName::parse(name).map_or(name.trim_end_matches(".gguf"), |shard| shard.stem);
    let rules: [&dyn Fn(&Candidate<'_>) -> bool; 4] = [
        &|candidate| candidate.stem == name,
        &|candidate| quant::label(&candidate.stem).is_some_and(|label| label == quant::usual(name)),
        &|candidate| candidate.quant.as_ref().is_some_and(|quant| quant::is_like(name, quant)),
        &|candidate| candidate.stem.strip_prefix(name).is_some_and(|rest| rest.starts_with('/')),
    ];
    let mut found = rules.into_iter().map(|fits| Vec::from_iter(candidates.iter().filter(|candidate| fits(candidate))));
    found.find(|found| !found.is_empty()).unwrap_or_default()
}

/// The files that an import may read, if the repository has what one needs.
fn import_sources(listing: &[RemoteFile]) -> Option<Vec<RemoteFile>> {
    let is_weights = |file: &RemoteFile| file.path.ends_with(".safetensors") && !file.path.contains('/');
    let is_source = |file: &&RemoteFile| is_weights(file) || import::DESCRIPTION_FILES.contains(&file.path.as_str());
    let files: Vec<_> = listing.iter().filter(is_source).cloned().collect();
    (files.iter().any(is_weights) && files.iter().any(|file| file.path == import::CONFIG)).then_some(files)
}

impl<'a> Candidate<'a> {
    fn new(file: &'a RemoteFile) -> Option<Self> {
        let shard = ShardName::parse(&file.path);
        let stem = match shard {
            Some(shard) => (shard.number == 1).then(|| shard.stem.to_lowercase())?,
            None => file.path.to_lowercase().strip_suffix(".gguf")?.to_owned(),
        };
        (!is_side_file(&stem)).then(|| Self { file, shard, quant: quant::find(&stem), variant: stem.clone(), stem })
    }

    fn is_supported(&self) -> bool {
        !self.quant.as_ref().is_some_and(|quant| UNSUPPORTED.iter().any(|prefix| quant.starts_with(prefix)))
    }

    fn choice(&self, listing: &[RemoteFile]) -> Result<Choice, StoreError> {
        let mut files = vec![self.file.clone()];
        if let Some(first) = self.shard {
            // A model with more shards than the limit is refused when it is opened.
            for number in 2..=first.count.min(MAX_SHARDS) {
                let path = ShardName { number, ..first }.file_name();
                files.push(listing.iter().find(|file| file.path == path).ok_or(StoreError::Incomplete(path))?.clone());
            }
        }
        Ok(Choice { projector: projector(listing), ..Choice::new(self.variant.clone(), files) })
    }
}
