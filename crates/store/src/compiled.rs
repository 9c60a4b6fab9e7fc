//! Pulls a folder of compiled graphs: the files of one build, as `NAME.axera/`.

use std::fs;
use std::io;
use std::path::{Component, Path};

pub(super) use promptd_axera::folder::VARIANT;
use promptd_axera::folder::{CONFIG, Folder, Manifest, builds, is_graph, usual_build};
use promptd_convert::{ImportError, MAX_TEXT_BYTES};
use promptd_util::disk;
use ring::digest::{SHA256, digest};

use super::StoreError;
use super::checksum::hex;
use super::choose::Choice;
use super::hub::RemoteFile;
use super::job::{Job, Made};

/// A `config.json` of no more bytes holds nothing.
const EMPTY_CONFIG_BYTES: u64 = 8;

fn paths(listing: &[RemoteFile]) -> Vec<String> {
    listing.iter().map(|file| file.path.clone()).filter(|path| inside(path).is_ok()).collect()
}

/// What may follow the colon: the usual build, and each subfolder that has one.
pub(super) fn variants(listing: &[RemoteFile]) -> Vec<String> {
    let paths = paths(listing);
    let subfolders = builds(&paths).into_iter().filter(|build| !build.is_empty()).map(str::to_lowercase);
    let usual = listing.iter().any(|file| is_graph(&file.path)).then(|| VARIANT.to_owned());
    usual.into_iter().chain(subfolders).collect()
}

/// `wanted` may also be the path of one of a build's files. With none, it is the usual build.
pub(super) fn choose(listing: &[RemoteFile], wanted: Option<&str>) -> Option<Result<Choice, StoreError>> {
    let paths = paths(listing);
    let builds = builds(&paths);
    let is_configured = listing.iter().any(|file| file.path == CONFIG && file.size > EMPTY_CONFIG_BYTES);
    let build = match wanted {
        None | Some(VARIANT) if is_configured || builds.is_empty() => "",
        None | Some(VARIANT) => match usual_build(&builds) {
            Some(build) if wanted.is_none() => build,
            Some(_) => "",
            None => {
                let offered = builds.iter().map(|build| build.to_lowercase()).collect();
                return Some(Err(StoreError::Choose { problem: "the repository has several builds".into(), offered }));
            }
        },
        Some(wanted) => {
            *builds.iter().find(|build| !build.is_empty() && Path::new(wanted).starts_with(build.to_lowercase()))?
        }
    };
    let build = Some(build.to_owned()).filter(|build| !build.is_empty());
    let variant = build.as_deref().map_or(VARIANT.into(), str::to_lowercase);
    // Which of the files are needed, only a configuration can tell.
    Some(Ok(Choice { is_compiled: true, build, ..Choice::new(variant, listing.to_vec()) }))
}

/// Whether `recorded` files, which are stored in `folder`, are all that a pull would fetch now.
pub(super) fn is_whole(choice: &Choice, recorded: &[RemoteFile], folder: &Path) -> bool {
    // A configuration that was of no use is not stored.
    let read = |name: &str| Ok::<_, StoreError>(fs::read_to_string(folder.join(name)).unwrap_or_default());
    let manifest = Manifest::find(&paths(&choice.files), choice.build.as_deref(), read);
    recorded.iter().all(|file| choice.files.contains(file))
        && manifest.is_ok_and(|manifest| manifest.files().all(|name| folder.join(name).exists()))
}

impl<'a> Job<'a> {
    /// The downloads lie side by side under made-up names, so that no name from the repository is used as a path before
    /// it has been checked.
    pub(super) fn fetch_compiled(&mut self, choice: &'a Choice) -> Result<Made, StoreError> {
        let listing = &choice.files;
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
        let mut fetched = Vec::new();
        let manifest = Manifest::find(&paths(listing), choice.build.as_deref(), |name| {
            let config = find(name)?;
            match config.remote.size {
                ..=EMPTY_CONFIG_BYTES => return Ok(String::new()),
                size if size > MAX_TEXT_BYTES => return Err(ImportError::too_large(name).into()),
                _ => self.fetch([config].into_iter(), 0)?,
            }
            fetched.push(&config.remote.path);
            let text = fs::read(&config.target).map_err(StoreError::at(&config.target))?;
            Ok::<_, StoreError>(String::from_utf8_lossy(&text).into_owned())
        })?;

        let mut wanted = manifest.files().map(find).collect::<Result<Vec<_>, _>>()?;
        wanted.sort_by_key(|download| &download.remote.path);
        wanted.dedup_by_key(|download| &download.remote.path);
        self.fetch(wanted.iter().copied().filter(|download| !fetched.contains(&&download.remote.path)), 0)?;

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
