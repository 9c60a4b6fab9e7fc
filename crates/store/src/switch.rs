//! Replaces several entries of the store atomically, by a symlink swap.
//!
//! A model's shards, projector and record belong together, and the daemon cannot write to the store, so it must find
//! them consistent after a kill with no recovery. While they are replaced, each entry is a link to
//! `.NAME.pull/.current/ENTRY`:
//!
//! 1. `.current` leads to `.old/`, and each entry is exchanged into there for its link. Readers see no change.
//! 2. `.current` is turned to the staging folder itself, which has the new entries. This is the commit.
//! 3. Each link is exchanged for what it leads to, or deleted if it leads nowhere. Readers see no change.
//!
//! The next holder of the lock runs step 3 again, which undoes a switch before its commit and finishes one after it.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::errno::Errno;
use promptd_util::disk;
use promptd_util::disk::{exchange, folder_of, sync_folder};

use super::compiled::remove;
use super::record::Record;
use super::unless_absent;

const CURRENT: &str = ".current";
const SPARE: &str = ".spare";
const OLD: &str = ".old";

/// Takes the `new` entries and the `record` from their namesakes in `staging`, and deletes the `obsolete` ones. All
/// are given by their paths in the store.
pub(super) fn replace(staging: &Path, new: &[PathBuf], record: &Path, obsolete: &[PathBuf]) -> io::Result<()> {
    let turn = || exchange(&staging.join(CURRENT), &staging.join(SPARE));
    // The first turn is only to learn whether the file system can do it.
    let linked = symlink(".", staging.join(CURRENT)).and_then(|()| symlink(OLD, staging.join(SPARE)));
    match linked.and_then(|()| turn()) {
        Err(error) if is_unsupported(&error) => return replace_one_by_one(staging, new, record, obsolete),
        result => result?,
    }
    let commit = || {
        fs::create_dir(staging.join(OLD))?;
        sync_folder(staging)?;
        let mut entries = new.iter().chain(obsolete).map(PathBuf::as_path).chain([record]);
        entries.try_for_each(|entry| redirect(staging, entry))?;
        sync_folder(&staging.join(OLD))?;
        sync_folder(folder_of(staging))?;
        turn()?;
        sync_folder(staging)
    };
    commit().and(settle(staging))
}

/// Step 1, for one entry, which need not exist.
fn redirect(staging: &Path, entry: &Path) -> io::Result<()> {
    let aside = namesake(&staging.join(OLD), entry);
    // Its owner's relative link would lead nowhere from another folder.
    if let Some(target) = fs::read_link(entry).ok().filter(|target| target.is_relative()) {
        symlink(std::path::absolute(folder_of(entry).join(target))?, &aside)?;
        fs::rename(&aside, entry)?;
    }
    symlink(link_text(staging, entry), &aside)?;
    if entry.symlink_metadata().is_ok() { exchange(&aside, entry) } else { fs::rename(&aside, entry) }
}

/// Step 3. It does nothing unless a switch has begun.
pub(super) fn settle(staging: &Path) -> io::Result<()> {
    if !staging.join(CURRENT).is_symlink() {
        return Ok(());
    }
    let models = folder_of(staging);
    let mut entries = fs::read_dir(models)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    // A first shard comes back first, since a link to it has the others looked for where it really lies.
    entries.sort();
    for entry in entries.iter().filter(|entry| fs::read_link(entry).is_ok_and(|it| it == link_text(staging, entry))) {
        let target = namesake(&staging.join(CURRENT), entry);
        if target.symlink_metadata().is_ok() { exchange(&target, entry) } else { fs::remove_file(entry) }?;
    }
    sync_folder(models)?;
    [OLD, SPARE, CURRENT].iter().try_for_each(|name| unless_absent(remove(staging.join(name))))
}

/// Whether `entry` is a link of an unfinished switch to an entry that only the other side has.
pub(super) fn is_placeholder(entry: &Path) -> bool {
    fs::read_link(entry).is_ok_and(|text| folder_of(&text).ends_with(CURRENT)) && !entry.exists()
}

/// For a file system with no links or no exchange. A single file is still replaced in one step. Of a larger model a
/// kill can leave none, but never a mixture that opens: the first file goes first and comes last.
fn replace_one_by_one(staging: &Path, new: &[PathBuf], record: &Path, obsolete: &[PathBuf]) -> io::Result<()> {
    if let Some(whole) = Record::read(&namesake(staging, record)) {
        Record::new(&whole.reference(), &whole.variant).write(record)?;
    }
    let is_one_file = matches!(new, [only] if !only.is_dir());
    for entry in obsolete.iter().chain(new.iter().filter(|_| !is_one_file)) {
        unless_absent(fs::rename(entry, namesake(staging, entry).with_added_extension("old")))?;
    }
    let mut entries = new.iter().rev().map(PathBuf::as_path).chain([record]);
    entries.try_for_each(|entry| disk::rename(&namesake(staging, entry), entry))
}

/// symlink(2) says so with EPERM, and rename(2) with EINVAL. FUSE and SMB use the others.
fn is_unsupported(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EPERM | Errno::EINVAL | Errno::ENOSYS | Errno::EOPNOTSUPP))
}

/// Relative, so that a copy of the store works too.
fn link_text(staging: &Path, entry: &Path) -> PathBuf {
    namesake(&namesake(Path::new(""), staging).join(CURRENT), entry)
}

fn namesake(folder: &Path, entry: &Path) -> PathBuf {
    folder.join(entry.file_name().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_links_a_folder_or_shards_are_still_replaced() {
        let cases: [(&[&str], &[&str]); 3] =
            [(&["m.gguf"], &["m.gguf"]), (&["m.axera/a"], &["m.axera/b"]), (&["m-1", "m-2"], &["m-1", "m-3"])];
        for (old, new) in cases {
            let store = tempfile::tempdir().unwrap();
            let staging = store.path().join(".m.pull");
            let write = |path: PathBuf, text| fs::create_dir_all(folder_of(&path)).and_then(|()| fs::write(path, text));
            old.iter().for_each(|name| write(store.path().join(name), "old").unwrap());
            new.iter().chain(&["record"]).for_each(|name| write(staging.join(name), "new").unwrap());
            let entry = |name: &&str| store.path().join(name.split('/').next().unwrap());
            let entries: Vec<_> = new.iter().map(entry).collect();
            let obsolete: Vec<_> = old.iter().map(entry).filter(|path| !entries.contains(path)).collect();

            replace_one_by_one(&staging, &entries, &store.path().join("record"), &obsolete).unwrap();
            for name in old.iter().chain(new).chain(&["record"]) {
                let expected = (new.contains(name) || !old.contains(name)).then_some("new");
                assert_eq!(fs::read_to_string(store.path().join(name)).ok().as_deref(), expected, "{name}");
            }
        }
    }
}
