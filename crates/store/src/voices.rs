//! Pulls a Piper voice: one of a repository's ONNX files with its configuration, as `NAME.onnx` and `NAME.onnx.json`.

use std::collections::HashMap;

use promptd_voice::{CONFIG_SUFFIX, EXTENSION, VoiceFile};

use super::StoreError;
use super::choose::Choice;
use super::hub::RemoteFile;
use super::job::{Job, Made};

/// A voice's two files, after its name in lower case.
type Voice<'a> = (String, [&'a RemoteFile; 2]);

/// `None` if the repository has no voice. `wanted` is a name or its start, or the path of a file or a folder.
pub(super) fn choose(listing: &[RemoteFile], wanted: Option<&str>) -> Option<Result<Choice, StoreError>> {
    let voices = Some(voices(listing)).filter(|voices| !voices.is_empty())?;
    let wanted = wanted.unwrap_or_default();
    let rules: [&dyn Fn(&Voice<'_>) -> bool; 3] = [
        &|(name, files)| {
            let is_meant =
                |file: &&RemoteFile| format!("/{}", file.path.to_lowercase()).ends_with(&format!("/{wanted}"));
            name.replace('_', "-") == wanted.replace('_', "-") || files.iter().any(is_meant)
        },
        &|(name, _)| name.replace('_', "-").starts_with(&wanted.replace('_', "-")),
        &|(_, [onnx, _])| onnx.path.to_lowercase().starts_with(&format!("{wanted}/")),
    ];
    let mut found = rules.into_iter().map(|fits| Vec::from_iter(voices.iter().filter(|voice| fits(voice))));
    let refuse = |problem: String, among: &[&Voice<'_>]| {
        Err(StoreError::Choose { problem, offered: among.iter().map(|(name, _)| name.clone()).collect() })
    };
    Some(match found.find(|found| !found.is_empty()).as_deref() {
        Some([(name, files)]) => {
            Ok(Choice { is_voice: true, ..Choice::new(name.clone(), files.map(Clone::clone).into()) })
        }
        Some(several) => refuse("the repository has several voices that could be meant".into(), several),
        None => {
            let language = wanted.split(['_', '-']).next().unwrap_or_default();
            let alike = Vec::from_iter(voices.iter().filter(|(name, _)| name.starts_with(language)));
            let among = if alike.is_empty() { voices.iter().collect() } else { alike };
            refuse(format!("the repository has no voice {wanted:?}"), &among)
        }
    })
}

fn voices(listing: &[RemoteFile]) -> Vec<Voice<'_>> {
    let by_path: HashMap<&str, _> = listing.iter().map(|file| (&*file.path, file)).collect();
    let voices = listing.iter().filter_map(|onnx| {
        let name = onnx.path.rsplit('/').next()?.strip_suffix(EXTENSION)?.strip_suffix('.')?;
        Some((name.to_lowercase(), [onnx, *by_path.get(&*format!("{}{CONFIG_SUFFIX}", onnx.path))?]))
    });
    voices.collect()
}

/// What the two files of the voice `name` are called in the store.
pub(super) fn file_names(name: &str) -> Vec<String> {
    vec![format!("{name}.{EXTENSION}"), format!("{name}.{EXTENSION}{CONFIG_SUFFIX}")]
}

/// The voice that a file of this name belongs to.
pub(super) fn name_of(file_name: &str) -> Option<&str> {
    file_name.strip_suffix(CONFIG_SUFFIX).unwrap_or(file_name).strip_suffix(EXTENSION)?.strip_suffix('.')
}

impl<'a> Job<'a> {
    pub(super) fn fetch_voice(&mut self, choice: &'a Choice) -> Result<Made, StoreError> {
        let downloads = self.prepare(choice.files.iter().zip(file_names(self.name)))?;
        self.fetch(downloads.iter(), 0)?;
        let file = choice.files[0].path.clone();
        VoiceFile::open(&downloads[0].target).map_err(|cause| StoreError::Voice { file, cause })?;
        let files = downloads.iter().map(|download| download.target.clone()).collect();
        Ok(Made { files, projector: None, sources: choice.files.clone() })
    }
}
