//! The file behind a map, and whether it may have been written since it was mapped.
//!
//! `cp -p` leaves the size and mtime as they were, so ctime counts too. But ctime also moves when a file is renamed or
//! deleted, which is how models are meant to be replaced. So it is excused once when the file leaves its path, and
//! after that whenever its count of links changes.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use promptd_util::disk::Stamp;
use promptd_util::lock;

pub struct Origin {
    file: File,
    /// With no links in it, so that pointing a link elsewhere excuses nothing.
    path: PathBuf,
    pub first: Stamp,
    /// `None` once the file has changed.
    last: Mutex<Option<Sighting>>,
}

#[derive(Clone, Copy)]
struct Sighting {
    stamp: Stamp,
    is_at_path: bool,
}

impl Origin {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let first = Stamp::of(&file)?;
        let last = Mutex::new(Some(Sighting { stamp: first, is_at_path: true }));
        Ok(Self { file, path: fs::canonicalize(path)?, first, last })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Costs one `fstat` as long as nothing happens to the file.
    pub fn is_unchanged(&self) -> bool {
        let mut last = lock(&self.last);
        *last = last.and_then(|last| {
            let stamp = Stamp::of(&self.file).ok()?;
            if stamp == last.stamp {
                return Some(last);
            }
            let is_at_path = fs::symlink_metadata(&self.path).is_ok_and(|it| Stamp::from(it).inode == stamp.inode);
            let now = Sighting { stamp, is_at_path };
            now.is_only_moved_since(last).then_some(now)
        });
        last.is_some()
    }
}

impl Sighting {
    fn is_only_moved_since(self, last: Self) -> bool {
        let looks_same = self.stamp.size == last.stamp.size && self.stamp.mtime == last.stamp.mtime;
        looks_same && !self.is_at_path && (last.is_at_path || self.stamp.links != last.stamp.links)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn only_leaving_its_path_excuses_a_new_ctime() {
        // The file is looked at after each command, and the verdict is that of the last look.
        let cases: [(&[&str], bool); 9] = [
            (&["cp -p twin model"], false),
            (&["cp -p twin model", "rm model"], false),
            (&["touch model; rm model"], false),
            (&["ln -sf twin link; cp -p twin model"], false),
            (&["mv model old", "cp -p twin old"], false),
            (&["mv twin model"], true),
            (&["rm model"], true),
            (&["mv model old; ln -s old model", "rm old"], true),
            (&["ln model backup; mv twin model", "rm backup"], true),
        ];
        for (commands, expected) in cases {
            let folder = tempfile::tempdir().unwrap();
            let shell = |line: &str| {
                // Waits for the clock of the file system, which is coarse, to move on.
                let line = format!("touch a b; until [ b -nt a ]; do touch b; done; {line}");
                assert!(Command::new("sh").args(["-ec", &line]).current_dir(&folder).status().unwrap().success());
            };
            shell("echo one > model; echo two > twin; touch -r model twin; ln -s model link");
            let origin = Origin::open(&folder.path().join("link")).unwrap();
            let mut is_unchanged = origin.is_unchanged();
            for command in commands {
                shell(command);
                is_unchanged = origin.is_unchanged();
            }
            assert_eq!(is_unchanged, expected, "{commands:?}");
        }
    }
}
