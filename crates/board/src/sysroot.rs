//! Reads the kernel's files from under a chosen root. Any of them may be missing, hidden or malformed.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// Room for `/proc/cpuinfo` on a large server.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Sysroot(PathBuf);

impl Sysroot {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self(root.into())
    }

    /// `path` has no leading slash. The spaces and NULs around the text are dropped.
    pub fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        let mut bytes = Vec::new();
        File::open(self.0.join(path)).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim_matches(|c: char| c == '\0' || c.is_whitespace()).to_owned())
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }

    /// What a folder holds, sorted.
    pub fn names(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let entries = self.path(folder).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort_unstable();
        names
    }

    pub fn number<T: FromStr>(&self, path: impl AsRef<Path>) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    /// A property of the device tree's root. Containers hide one place or the other.
    pub fn device_tree(&self, property: &str) -> Option<String> {
        ["proc/device-tree", "sys/firmware/devicetree/base"].iter().find_map(|at| self.text(format!("{at}/{property}")))
    }
}

/// The word after `name` in lines such as `MemTotal:  8000 kB`, `Serial : 12ab` and `anon 4096`.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        let mut words = line.split([':', ' ', '\t']).filter(|word| !word.is_empty());
        (words.next()? == name).then(|| words.next())?
    })
}
