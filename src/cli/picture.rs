//! Reads the file of an `--image` option.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Context;

use crate::api::{Image, MAX_IMAGE_BYTES};

pub fn read(path: &Path) -> anyhow::Result<Image> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_IMAGE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| path.display().to_string())?;
    Ok(Image::new(&path.display().to_string(), &bytes)?)
}
