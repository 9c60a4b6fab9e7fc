//! A folder as one input: for each file a mark, `NAME LENGTH`, a line break, and the start of its content.
//!
//! The rest of a file is filler, so that an input need not carry a model's weights.

use std::fs;
use std::path::{Component, Path, PathBuf};

pub const MARK: &[u8] = b"\n=====";
/// A small positive number in every type of float.
const FILLER: u8 = 0x3c;
const MAX_BYTES: usize = 4 << 20;

/// Is removed when dropped.
pub struct Unpacked(pub PathBuf);

impl Unpacked {
    pub fn new(bundle: &[u8]) -> Self {
        let name = format!("promptd-fuzz-{}-{:?}", std::process::id(), std::thread::current().id());
        let unpacked = Self(std::env::temp_dir().join(name));
        let starts: Vec<_> = (0..bundle.len()).filter(|&at| bundle[at..].starts_with(MARK)).collect();
        for (index, start) in starts.iter().enumerate().take(64) {
            unpacked.write(&bundle[start + MARK.len()..starts.get(index + 1).copied().unwrap_or(bundle.len())]);
        }
        unpacked
    }

    fn write(&self, entry: &[u8]) -> Option<()> {
        let (line, content) = entry.split_at(entry.iter().position(|&byte| byte == b'\n')? + 1);
        let (name, length) = str::from_utf8(line).ok()?.trim().split_once(' ')?;
        let mut content = content.to_vec();
        content.resize(length.parse::<usize>().ok()?.clamp(content.len().min(MAX_BYTES), MAX_BYTES), FILLER);
        Path::new(name).components().all(|part| matches!(part, Component::Normal(_))).then_some(())?;
        let path = self.0.join(name);
        fs::create_dir_all(path.parent()?).and_then(|()| fs::write(&path, content)).ok()
    }
}

impl Drop for Unpacked {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
