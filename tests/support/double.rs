//! Builds a double of a vendor's library as a real shared object, and gives each test a copy of its own.
//!
//! A double is the folder `tests/doubles/NAME/`, with a `lib.rs` that needs only the standard library. `Cargo.toml`
//! lists it as an example, so that it is formatted and linted. It finds its script and its journal through
//! `tests/doubles/script.rs`, beside the path that it was loaded by, so tests that run at once do not meet.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub struct Double {
    folder: TempDir,
}

impl Double {
    /// The double called `name`, which follows `script`: words of the form `KEY` or `KEY=VALUE`.
    pub fn new(name: &str, script: &str) -> Self {
        let double = Self { folder: tempfile::tempdir().unwrap() };
        std::os::unix::fs::symlink(build(name, script), double.library()).unwrap();
        double.rewrite(script);
        double
    }

    /// The path to load it by.
    pub fn library(&self) -> PathBuf {
        self.folder.path().join("libdouble.so")
    }

    /// Changes the script for the processes that load the library from now on.
    pub fn rewrite(&self, script: &str) {
        let staged = self.folder.path().join("script.new");
        fs::write(&staged, script).unwrap();
        fs::rename(staged, self.folder.path().join("script")).unwrap();
    }

    /// What follows `kind` on each line of the journal that starts with it, over all processes so far.
    pub fn journal(&self, kind: &str) -> Vec<String> {
        let journal = fs::read_to_string(self.folder.path().join("journal")).unwrap_or_default();
        journal.lines().filter_map(|line| line.strip_prefix(kind)?.strip_prefix(' ')).map(String::from).collect()
    }
}

/// Compiles the double unless it is cached. A script's word `without=SYMBOL` has to act here, as `--cfg`.
fn build(name: &str, script: &str) -> PathBuf {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/doubles");
    let omitted: Vec<&str> = script.split_whitespace().filter_map(|word| word.strip_prefix("without=")).collect();
    let mut hasher = DefaultHasher::new();
    omitted.hash(&mut hasher);
    hash_tree(&sources, &mut hasher);

    let cache = std::env::current_exe().unwrap().with_file_name("doubles");
    fs::create_dir_all(&cache).unwrap();
    let library = cache.join(format!("lib{name}-{:016x}.so", hasher.finish()));
    let turn = File::create(library.with_extension("lock")).unwrap();
    turn.lock().unwrap();
    if !library.exists() {
        let staged = library.with_extension("new");
        let compiler = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
            .args(["--edition=2024", "--crate-type=cdylib", "--crate-name", name])
            // One that lacks a symbol is hardly run, so it is built quickly instead.
            .arg(if omitted.is_empty() { "-Copt-level=3" } else { "-Copt-level=0" })
            .args(["-Ctarget-cpu=native", "-Cpanic=abort", "-Cstrip=symbols", "-Adead_code"])
            .args(omitted.iter().map(|symbol| format!("--cfg=without=\"{symbol}\"")))
            .arg(sources.join(name).join("lib.rs"))
            .arg("-o")
            .arg(&staged)
            .output()
            .unwrap();
        assert!(compiler.status.success(), "{}", String::from_utf8_lossy(&compiler.stderr));
        fs::rename(staged, &library).unwrap();
    }
    library
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) {
    if path.is_dir() {
        let mut entries: Vec<PathBuf> = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()).collect();
        entries.sort();
        entries.iter().for_each(|entry| hash_tree(entry, hasher));
    } else {
        fs::read(path).unwrap().hash(hasher);
    }
}
