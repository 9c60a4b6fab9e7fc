//! Text on standard input.

use std::io::{self, Read};

use anyhow::Context;

use crate::api::{MAX_TEXT_BYTES, check_text_size};

/// All of it, without a byte-order mark and with plain line ends.
pub fn read_text() -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read standard input")?;
    check_text_size(bytes.len())?;
    let text = String::from_utf8(bytes).context("standard input is not UTF-8 text")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
