//! How a test directs a double and learns what it saw: two files beside the path that the library was loaded by.
//!
//! `script` holds words of the form `KEY` or `KEY=VALUE`, and is read once by each process. `journal` gets a line
//! for each event, which starts with the event's kind.
#![allow(unsafe_code, reason = "it asks the loader where it is")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::LazyLock;

unsafe extern "C" {
    fn dladdr(address: *const c_void, info: *mut [*const c_char; 4]) -> c_int;
}

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut info = [std::ptr::null(); 4];
    // SAFETY: `Dl_info` is four pointers. The first is the library's path, which lasts while the library is loaded.
    unsafe {
        assert_ne!(dladdr(has as *const c_void, &mut info), 0);
        CStr::from_ptr(info[0]).to_string_lossy().into_owned().into()
    }
});

static SCRIPT: LazyLock<String> = LazyLock::new(|| fs::read_to_string(beside("script")).unwrap_or_default());

/// Opened once, so that a process which has run out of descriptors can still say so.
static JOURNAL: LazyLock<File> =
    LazyLock::new(|| File::options().append(true).create(true).open(beside("journal")).expect("a writable folder"));

/// A file that all processes which load this copy of the double have in common.
pub fn beside(name: &str) -> PathBuf {
    LIBRARY.with_file_name(name)
}

/// The value of each word that has this key. A bare key has an empty value.
pub fn values(key: &str) -> impl Iterator<Item = &'static str> {
    let words = SCRIPT.split_whitespace().map(|word| word.split_once('=').unwrap_or((word, "")));
    words.filter(move |(name, _)| *name == key).map(|(_, value)| value)
}

pub fn has(key: &str) -> bool {
    values(key).next().is_some()
}

pub fn get<T: FromStr>(key: &str) -> Option<T> {
    values(key).last().map(|value| value.parse().unwrap_or_else(|_| panic!("bad value in the script: {key}={value}")))
}

/// Adds a line to the journal, in one write so that processes do not interleave.
pub fn note(kind: &str, detail: impl std::fmt::Display) {
    (&*JOURNAL).write_all(format!("{kind} {detail}\n").as_bytes()).expect("room for the journal");
}
