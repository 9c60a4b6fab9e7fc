//! Text on standard input.

use std::fs;
use std::io::{self, BufRead, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::process::parent_id;
use std::path::Path;

use anyhow::{Context, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::unistd::{Whence, lseek};
use tracing::warn;

use crate::api::{MAX_TEXT_BYTES, check_text_size};

/// By then a shell has closed its own ends of a pipeline's pipes.
const PIPELINE_SETUP_MS: u8 = 200;

/// All of it, without a byte-order mark and with plain line ends.
pub fn read_from(source: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    check_text_size(bytes.len())?;
    let text = String::from_utf8(bytes).ok().context("it is not UTF-8 text")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub fn read_text() -> anyhow::Result<String> {
    read_from(io::stdin()).context("cannot read standard input")
}

/// The next line that is not blank.
pub fn read_line() -> anyhow::Result<Option<String>> {
    loop {
        let mut line = Vec::new();
        if io::stdin().lock().take(MAX_TEXT_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        ensure!(line.len() <= MAX_TEXT_BYTES, "a line of stdin is longer than the limit of {MAX_TEXT_BYTES} bytes");
        match str::from_utf8(&line).context("stdin is not UTF-8 text")?.trim_start_matches('\u{feff}').trim() {
            "" => {}
            line => return Ok(Some(line.to_owned())),
        }
    }
}

/// The prompt of a command that was `given` this one. `-` stands for standard input, and any other is followed by it.
pub fn prompt(given: &str) -> anyhow::Result<String> {
    let more = if given == "-" || is_redirected() { read_text()? } else { String::new() };
    let parts = [if given == "-" { "" } else { given }, more.trim_end()];
    Ok(Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n\n"))
}

/// Whether standard input is a file or a pipe that was meant for this command. Reading one that it merely inherits would
/// take the lines of a `while read` loop, or wait for ever under `ssh`.
fn is_redirected() -> bool {
    let Ok(own) = fs::metadata("/proc/self/fd/0") else { return false };
    if !own.file_type().is_fifo() {
        return own.is_file() && lseek(io::stdin(), 0, Whence::SeekCur) == Ok(0);
    }
    let is_own = |path: &Path| fs::metadata(path).is_ok_and(|it| (it.dev(), it.ino()) == (own.dev(), own.ino()));
    let parents = Path::new("/proc").join(parent_id().to_string()).join("fd");
    if is_own(&parents.join("0")) {
        if has_data(0) {
            warn!("standard input is not read, since the caller shares it; to read it, give - as the prompt");
        }
        return false;
    }
    has_data(PIPELINE_SETUP_MS) || fs::read_dir(&parents).is_ok_and(|all| !all.flatten().any(|it| is_own(&it.path())))
}

fn has_data(patience_ms: u8) -> bool {
    let stdin = io::stdin();
    let mut watched = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
    poll(&mut watched, patience_ms).is_ok() && watched[0].all() == Some(true)
}
