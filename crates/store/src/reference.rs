//! `OWNER/REPO[@REVISION][:QUANT]`, the way that users name a model on Hugging Face, and links that say the same.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

/// Hugging Face's own limit on an owner's or a repository's name.
const MAX_NAME_BYTES: usize = 96;
const MAX_REVISION_BYTES: usize = 255;
/// Of a revision, in a model's name.
const SHORT_REVISION: usize = 16;

/// The repository whose voices are known by their own names.
const PIPER_VOICES: &str = "piper-voices";

pub(super) const MAIN_BRANCH: &str = "main";
const HOSTS: [&str; 3] = ["huggingface.co/", "www.huggingface.co/", "hf.co/"];
/// The pages and downloads whose address goes on with a revision and a path.
const ROUTES: [&str; 5] = ["blob", "resolve", "raw", "tree", "blame"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// `OWNER/REPO`, safe to put in a URL.
    pub(super) repository: String,
    /// A branch, a tag or a commit. `None` is the main branch.
    pub(super) revision: Option<String>,
    /// A quantisation, or the path of a file or a folder, in lower case.
    pub(super) quant: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "expected OWNER/REPO[@REVISION][:QUANT], such as HuggingFaceTB/SmolLM2-360M-Instruct, \
     or a link to a repository or a file on huggingface.co"
)]
pub struct BadReference;

impl FromStr for Reference {
    type Err = BadReference;

    /// Also takes what people paste: an address in the browser, an `hf://` URI, or Ollama's `hf.co/` form.
    fn from_str(text: &str) -> Result<Self, BadReference> {
        let text = text.trim().trim_end_matches('/');
        let address = text.trim_start_matches("https://").trim_start_matches("http://");
        let reference = match (text.strip_prefix("hf://"), HOSTS.iter().find_map(|host| address.strip_prefix(host))) {
            (Some(uri), _) => Self::from_uri(uri.strip_prefix("models/").unwrap_or(uri)),
            (_, Some(path)) => Self::from_link(path),
            _ => Self::from_name(address),
        };
        reference.ok_or(BadReference)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repository)?;
        // An `@` in a file's name would be read back as the start of a revision.
        let main = self.quant.as_ref().filter(|quant| quant.contains('@')).map(|_| MAIN_BRANCH);
        if let Some(revision) = self.revision.as_deref().or(main) {
            write!(f, "@{revision}")?;
        }
        if let Some(quant) = &self.quant {
            write!(f, ":{quant}")?;
        }
        Ok(())
    }
}

impl Reference {
    fn new(repository: &str, revision: Option<&str>, quant: Option<&str>) -> Option<Self> {
        let is_name = |name: &str| {
            (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.starts_with(['.', '-']) && name.chars().all(is_plain)
        };
        let is_revision = |revision: &str| {
            (1..=MAX_REVISION_BYTES).contains(&revision.len())
                && !revision.starts_with('.')
                && !revision.ends_with('/')
                && !revision.contains(|c: char| c.is_control() || c.is_whitespace() || matches!(c, ':' | '%'))
        };
        let is_quant = |quant: &str| quant.ends_with(|c: char| c != '/' && !c.is_whitespace());
        let (owner, name) =
            repository.split_once('/').filter(|_| !HOSTS.iter().any(|host| repository.starts_with(host)))?;
        let revision = revision.map(decoded).filter(|revision| revision != MAIN_BRANCH);
        (is_name(owner) && is_name(name) && revision.as_deref().is_none_or(is_revision) && quant.is_none_or(is_quant))
            .then(|| Self { repository: repository.to_owned(), revision, quant: quant.map(str::to_lowercase) })
    }

    /// The revision may stand before the quantisation or after it.
    fn from_name(text: &str) -> Option<Self> {
        let (name, quant) = split(text, ':');
        match (split(name, '@'), quant.and_then(|quant| quant.rsplit_once('@'))) {
            ((repository, None), Some((quant, revision))) => Self::new(repository, Some(revision), Some(quant)),
            ((repository, revision), _) => Self::new(repository, revision, quant),
        }
    }

    /// `OWNER/REPO[@REVISION][/PATH]`.
    fn from_uri(text: &str) -> Option<Self> {
        let (repository, path) = split_after(text, 2);
        match repository.split_once('@') {
            Some((repository, _)) => Self::within(repository, &text[repository.len() + 1..]),
            None if path.is_some() => Self::new(repository, None, path),
            None => Self::from_name(repository),
        }
    }

    /// What follows the host.
    fn from_link(text: &str) -> Option<Self> {
        let text = text.split(['?', '#']).next()?.trim_end_matches('/');
        let (repository, rest) = split_after(text, 2);
        let Some(rest) = rest.filter(|_| !repository.contains([':', '@'])) else { return Self::from_name(text) };
        let (route, place) = split(rest, '/');
        Self::within(repository, place.unwrap_or(MAIN_BRANCH)).filter(|_| ROUTES.contains(&route))
    }

    /// `place` is `REVISION[/PATH]`. Only the hub's own refs have a slash that is not escaped.
    fn within(repository: &str, place: &str) -> Option<Self> {
        let is_hubs_own = place.starts_with("refs/pr/") || place.starts_with("refs/convert/");
        let (revision, path) = split_after(place, if is_hubs_own { 3 } else { 1 });
        Self::new(repository, Some(revision), path.map(decoded).as_deref())
    }

    /// The name in the store for one variant of this revision. It is a plain file name, whatever `variant` holds.
    pub(super) fn model_name(&self, variant: &str) -> String {
        let repository = self.repository.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        let base = repository.trim_end_matches("-gguf").trim_end_matches("_gguf");
        let name = match plain(variant, MAX_NAME_BYTES) {
            variant if base == PIPER_VOICES && !variant.starts_with('.') && !variant.is_empty() => variant,
            variant if base.ends_with(&format!("-{variant}")) => base.to_owned(),
            variant if !base.is_empty() && variant.starts_with(base) => variant,
            variant => format!("{base}-{variant}"),
        };
        match &self.revision {
            Some(revision) => format!("{name}-{}", plain(&revision.to_ascii_lowercase(), SHORT_REVISION)),
            None => name,
        }
    }
}

fn split(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(first, rest)| (first, Some(rest)))
}

/// The first `count` segments of a path, and any others.
fn split_after(path: &str, count: usize) -> (&str, Option<&str>) {
    path.match_indices('/').nth(count - 1).map_or((path, None), |(at, _)| (&path[..at], Some(&path[at + 1..])))
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn plain(text: &str, most: usize) -> String {
    text.chars().take(most).map(|c| if is_plain(c) { c } else { '-' }).collect()
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}
