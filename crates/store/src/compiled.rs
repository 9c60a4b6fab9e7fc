//! Pulls a folder of compiled graphs: the files that its `config.json` names, as `NAME.axera/`.

use std::fs;
use std::io;
use std::path::{Component, Path};

pub(super) use promptd_axera::folder::VARIANT;
use promptd_axera::folder::{CONFIG, Folder, Manifest, TOKENIZER_FOLDER_FILES, is_graph, is_tokenizer_folder};
use promptd_convert::{ImportError, MAX_TEXT_BYTES};
use promptd_util::disk;
use ring::digest::{SHA256, digest};

use super::StoreError;
use super::checksum::hex;
use super::hub::RemoteFile;
use super::job::{Job, Made};

pub(super) fn is_offered(listing: &[RemoteFile]) -> bool {
    listing.iter().any(|file| is_graph(&file.path))
}

impl<'a> Job<'a> {
    /// The downloads lie side by side under made-up names, so that no name from the repository is used as a path before
    /// it has been checked.
    pub(super) fn fetch_compiled(&mut self, listing: &'a [RemoteFile]) -> Result<Made, StoreError> {
        let folder = self.staging.path.join(format!("{}.{VARIANT}", self.name));
        for file in listing.iter().filter(|file| inside(&file.path).is_ok()) {
            // An earlier pull may have got as far as the folder. What it did not is downloaded.
            let _ = fs::rename(folder.join(&file.path), self.staging.path.join(flat_name(file)));
        }
        let downloads = self.prepare(listing.iter().map(|file| (file, flat_name(file))))?;
        let find = |name: &str| {
            let name = inside(name)?;
            downloads.iter().find(|download| download.remote.path == name).ok_or(StoreError::Incomplete(name))
        };
        let config = find(CONFIG)?;
        if config.remote.size > MAX_TEXT_BYTES {
            return Err(ImportError::too_large(CONFIG).into());
        }
        self.fetch([config].into_iter(), 0)?;
        let text = fs::read(&config.target).map_err(StoreError::at(&config.target))?;
        let manifest = Manifest::parse(&String::from_utf8_lossy(&text))?;

        let originals = listing.iter().map(|file| file.path.as_str()).filter(|path| {
            let parts = path.split_once('/');
            parts.is_some_and(|(folder, name)| is_tokenizer_folder(folder) && TOKENIZER_FOLDER_FILES.contains(&name))
        });
        let mut wanted = manifest.files().chain(originals).chain([CONFIG]).map(find).collect::<Result<Vec<_>, _>>()?;
        wanted.sort_by_key(|download| &download.remote.path);
        wanted.dedup_by_key(|download| &download.remote.path);
        self.fetch(wanted.iter().copied().filter(|download| download.remote.path != CONFIG), 0)?;

        for download in &wanted {
            let target = folder.join(&download.remote.path);
            let moved = fs::create_dir_all(target.parent().unwrap_or(&folder))
                .and_then(|()| disk::rename(&download.target, &target));
            moved.map_err(StoreError::at(&target))?;
        }
        Folder::open(&folder)?.tokenizer()?;
        let sources = wanted.into_iter().map(|download| download.remote.clone()).collect();
        Ok(Made { files: vec![folder], projector: None, sources })
    }
}

/// The same from one pull to the next, so that finished files are not fetched again.
fn flat_name(file: &RemoteFile) -> String {
    hex(&digest(&SHA256, file.path.as_bytes()).as_ref()[..16])
}

/// `name` as a repository would list it. A local folder may reach outside itself, and a downloaded one may not.
fn inside(name: &str) -> Result<String, StoreError> {
    let parts = Path::new(name).components().filter(|part| *part != Component::CurDir).map(|part| match part {
        Component::Normal(part) => part.to_str(),
        _ => None,
    });
    Ok(parts.collect::<Option<Vec<_>>>().ok_or_else(|| StoreError::Outside(name.to_owned()))?.join("/"))
}

/// The bytes in a file, or in a folder and all below it.
pub(super) fn size_of(path: &Path) -> u64 {
    let own = |path: &Path| fs::metadata(path).map_or(0, |metadata| metadata.len());
    let Ok(entries) = fs::read_dir(path) else { return own(path) };
    // A link to a folder could lead back here.
    entries
        .flatten()
        .map(|entry| entry.path())
        .map(|path| if path.is_symlink() { own(&path) } else { size_of(&path) })
        .sum()
}

/// Deletes a file or a whole folder, but never what a link leads to.
pub(super) fn remove(path: impl AsRef<Path>) -> io::Result<()> {
    if path.as_ref().symlink_metadata()?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}
