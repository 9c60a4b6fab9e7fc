//! The configuration: one file and its drop-ins, checked as a whole.
//!
//! To add a key, add a field and the one `table.get` line that fills it. The messages follow from that.

mod axera;
mod board;
mod dbus;
mod dirs;
mod document;
mod error;
mod http;
mod layers;
mod model;
mod mqtt;
mod rknpu;
mod secret;
mod suggest;
mod table;
#[cfg(test)]
mod tests;
mod tls;
pub mod trial;
pub mod value;

use std::path::{Path, PathBuf};

pub use axera::Axera;
pub use board::{Board, MAX_CPUS, ProfileSource, cpus, megabytes};
pub use dbus::{Bus, Dbus};
pub use document::Document;
pub use error::{ConfigError, Located, Problem};
pub use http::Http;
pub use model::{Defaults, Device, KvCache, Model, Projector, TEMPERATURES};
pub use mqtt::{Mqtt, Protocol};
pub use rknpu::{MAX_NPU_CORES, OffloadMode, Rknpu};
pub use suggest::{hint, nearest, quoted};
pub use table::Table;
pub use tls::Tls;

use dirs::Dirs;

pub const DEFAULT_PATH: &str = "/etc/promptd/promptd.toml";
const DEFAULT_PROMPT_CACHE_MB: u64 = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The main file. The default one may be absent.
    pub path: PathBuf,
    /// The files that were read, in order.
    pub files: Vec<PathBuf>,
    pub state_dir: PathBuf,
    /// The disk that saved prompts may fill.
    pub prompt_cache_mb: u64,
    /// Where the daemon puts its socket.
    pub runtime_dir: PathBuf,
    /// Where a client looks for that socket, in order.
    pub socket_dirs: Vec<PathBuf>,
    /// An index into `models`, unless there are none.
    pub default_model: usize,
    pub models: Vec<Model>,
    /// The program that drives NPUs, in place of the one that promptd brings.
    pub helper: Option<PathBuf>,
    pub board: Board,
    pub rknpu: Rknpu,
    pub axera: Axera,
    pub mqtt: Option<Mqtt>,
    pub dbus: Option<Dbus>,
    pub http: Option<Http>,
    /// The unknown keys that `strict = false` let through, for the caller to show.
    pub warnings: Vec<Problem>,
}

impl Config {
    /// Reads `path`, or else the default file if there is one, and then the drop-ins beside it.
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        Self::from_files(path.unwrap_or(Path::new(DEFAULT_PATH)), files(path)?)
    }

    /// Where to look for the daemon. It may be running on while someone's edit has broken its files.
    pub fn find_socket_dirs(path: Option<&Path>) -> Result<Vec<PathBuf>, ConfigError> {
        Self::load(path).map(|config| config.socket_dirs).or_else(|error| {
            let named = |file: &PathBuf| value::path(Document::open(file).ok()?.entries.get("runtime_dir")?).ok();
            match files(path)?.iter().rev().find_map(named) {
                Some(dir) => Ok(vec![dir]),
                // With a file of the user's own, a guess could reach another daemon.
                None if path.is_some() => Err(error),
                None => Ok(Dirs::of_this_process().search),
            }
        })
    }

    /// The configuration of a system that has no file.
    pub fn defaults() -> Result<Self, ConfigError> {
        Self::from_files(Path::new(DEFAULT_PATH), Vec::new())
    }

    fn from_files(main: &Path, files: Vec<PathBuf>) -> Result<Self, ConfigError> {
        let mut document = Document::empty(main);
        for file in &files {
            document.overlay(Document::open(file)?)?;
        }
        let (config, warnings) = document.read(|table| Self::read(table, main, Dirs::of_this_process()))?;
        Ok(Self { files, warnings, ..config })
    }

    /// Letter case does not matter in a model's name.
    pub fn model(&self, name: &str) -> Option<&Model> {
        self.models.iter().find(|model| model.is_named(name))
    }

    pub fn drop_in_folder(&self) -> PathBuf {
        layers::drop_in_folder(&self.path)
    }

    /// Whether models that were loaded for one could serve the other.
    pub fn loads_like(&self, other: &Self) -> bool {
        let as_loaded = |config: &Self| Self {
            files: Vec::new(),
            default_model: 0,
            models: config.models.iter().map(Model::as_loaded).collect(),
            mqtt: None,
            dbus: None,
            http: None,
            warnings: Vec::new(),
            ..config.clone()
        };
        as_loaded(self) == as_loaded(other)
    }

    fn read(table: &mut Table<'_>, path: &Path, dirs: Dirs) -> Self {
        let models = table.tables("model", Model::read);
        let default_model = default_model(table, &models);
        let runtime_dir = table.get("runtime_dir", value::path);
        table.read_strict();
        Self {
            path: path.to_owned(),
            files: Vec::new(),
            state_dir: table.get("state_dir", value::path).unwrap_or(dirs.state),
            prompt_cache_mb: table.get("prompt_cache_mb", megabytes).unwrap_or(DEFAULT_PROMPT_CACHE_MB),
            socket_dirs: runtime_dir.clone().map_or(dirs.search, |dir| vec![dir]),
            runtime_dir: runtime_dir.unwrap_or(dirs.runtime),
            default_model,
            models,
            helper: table.get("helper", value::path),
            board: table.table("board", Board::read).unwrap_or(Board::AUTO),
            rknpu: table.table("rknpu", Rknpu::read).unwrap_or_default(),
            axera: Axera::read(table),
            mqtt: table.table("mqtt", Mqtt::read),
            dbus: table.table("dbus", Dbus::read),
            http: table.table("http", Http::read),
            warnings: Vec::new(),
        }
    }
}

fn files(path: Option<&Path>) -> Result<Vec<PathBuf>, Problem> {
    let main = path.unwrap_or(Path::new(DEFAULT_PATH));
    let is_absent = path.is_none() && matches!(main.try_exists(), Ok(false));
    Ok((!is_absent).then(|| main.to_owned()).into_iter().chain(layers::drop_ins(main)?).collect())
}

fn default_model(table: &mut Table<'_>, models: &[Model]) -> usize {
    let Some(name) = table.get("default_model", value::word) else { return 0 };
    let index = models.iter().position(|model| model.is_named(&name));
    // A model with a mistake of its own is not in the list, and may be the one meant.
    if index.is_none() && table.is_sound() {
        let names: Vec<_> = models.iter().map(|model| model.name.as_str()).collect();
        let advice = if names.is_empty() { "add one, or remove this key".into() } else { hint(&name, &names) };
        table.reject("default_model", format!("is {}, but no [[model]] has that name; {advice}", quoted(&name)));
    }
    index.unwrap_or(0)
}
