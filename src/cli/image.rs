//! Reads the files of `--image` options.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use promptd_image::{Image, MAX_IMAGE_BYTES};

pub fn read_all(paths: &[PathBuf]) -> anyhow::Result<Vec<Image>> {
    paths.iter().map(|path| read(path)).collect()
}

pub fn read(path: &Path) -> anyhow::Result<Image> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_IMAGE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| path.display().to_string())?;
    Ok(Image::new(&path.display().to_string(), &bytes)?)
}
