//! The configuration: one file and its drop-ins, checked as a whole.
//!
//! To add a key, add a field and the one `table.get` line that fills it. The messages follow from that.

mod axera;
mod dbus;
mod dirs;
mod http;
mod layers;
mod model;
mod mqtt;
mod rknpu;
mod secret;
mod server;
#[cfg(test)]
mod tests;
mod tls;
pub mod trial;
mod wyoming;

use std::path::{Path, PathBuf};

use promptd_board::{Board, Settings as BoardSettings, megabytes};
use promptd_config_reader::{ConfigError, Document, Problem, Table, value};
use promptd_engine::ModelKind;
use promptd_npu::{Host, Program};
use promptd_util::suggest::{hint, quoted};

pub use self::dbus::{Bus, Dbus};
use self::dirs::Dirs;
pub use self::http::{Http, Origins};
pub use self::model::{Defaults, Device, KvCache, MAX_PARALLEL, Model, Projector};
pub use self::mqtt::{Mqtt, Protocol};
pub use self::server::Server;
pub use self::tls::Tls;
pub use self::wyoming::Wyoming;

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
    /// The same for each other kind that has a default of its own.
    pub other_defaults: Vec<(ModelKind, usize)>,
    pub models: Vec<Model>,
    /// The program that drives NPUs, in place of the one that promptd brings.
    pub helper: Option<PathBuf>,
    pub board: BoardSettings,
    pub rknpu: promptd_rknn::Options,
    pub axera: promptd_axera::Libraries,
    pub mqtt: Option<Mqtt>,
    pub dbus: Option<Dbus>,
    pub http: Option<Http>,
    pub wyoming: Option<Wyoming>,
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
            layers::overlay(&mut document, Document::open(file)?)?;
        }
        let (config, warnings) = document.read(|table| Self::read(table, main, Dirs::of_this_process()))?;
        Ok(Self { files, warnings, ..config })
    }

    pub fn log_warnings(&self) {
        for warning in &self.warnings {
            tracing::warn!("{warning}");
        }
    }

    /// Letter case does not matter in a model's name.
    pub fn model(&self, name: &str) -> Option<&Model> {
        self.models.iter().find(|model| model.is_named(name))
    }

    /// The places of the models, in the order in which one of this `kind` is looked for. Some come twice.
    pub fn order_for(&self, kind: ModelKind) -> impl Iterator<Item = usize> {
        let own = self.other_defaults.iter().filter(move |(other, _)| *other == kind).map(|(_, index)| *index);
        own.chain([self.default_model]).chain(0..self.models.len()).filter(|&index| index < self.models.len())
    }

    pub fn rknpu_target(&self, board: &Board) -> promptd_rknn::Target {
        promptd_rknn::Target::new(&self.rknpu, &self.npu_host(), board)
    }

    /// Whether a model or a table of its own asks for that NPU.
    pub fn wants_rknpu(&self) -> bool {
        self.models.iter().any(|model| model.device == Device::Rknpu) || self.rknpu != promptd_rknn::Options::default()
    }

    pub fn axera_site(&self, board: &Board) -> promptd_axera::Site {
        promptd_axera::Site::new(self.axera.clone(), self.npu_host(), board)
    }

    pub fn axera_models(&self) -> Vec<promptd_axera::ModelSettings> {
        self.models.iter().map(Model::for_axera).collect()
    }

    fn npu_host(&self) -> Host {
        Host { program: Program::new(self.helper.as_deref()), runtime_dir: self.runtime_dir.clone() }
    }

    pub fn drop_in_folder(&self) -> PathBuf {
        layers::drop_in_folder(&self.path)
    }

    /// Whether models that were loaded for one could serve the other.
    pub fn loads_like(&self, other: &Self) -> bool {
        self.places_like(other)
            && self.models.len() == other.models.len()
            && self.models.iter().zip(&other.models).all(|(own, other)| own.loads_like(other))
    }

    /// Whether the two agree on all that their models share, such as the cores, the memory and the NPUs.
    pub fn places_like(&self, other: &Self) -> bool {
        let as_loaded = |config: &Self| Self {
            files: Vec::new(),
            default_model: 0,
            other_defaults: Vec::new(),
            models: Vec::new(),
            mqtt: None,
            dbus: None,
            http: None,
            wyoming: None,
            warnings: Vec::new(),
            ..config.clone()
        };
        as_loaded(self) == as_loaded(other)
    }

    fn read(table: &mut Table<'_>, path: &Path, dirs: Dirs) -> Self {
        let mut models = table.tables("model", Model::read);
        model::resolve_fallbacks(table, &mut models);
        let [chat, others @ ..] = ModelKind::ALL.map(|kind| Some((kind, default_model(table, kind, &models)?)));
        let runtime_dir = table.get("runtime_dir", value::path);
        table.read_strict();
        Self {
            path: path.to_owned(),
            files: Vec::new(),
            state_dir: table.get("state_dir", value::path).unwrap_or(dirs.state),
            prompt_cache_mb: table.get("prompt_cache_mb", megabytes).unwrap_or(DEFAULT_PROMPT_CACHE_MB),
            socket_dirs: runtime_dir.clone().map_or(dirs.search, |dir| vec![dir]),
            runtime_dir: runtime_dir.unwrap_or(dirs.runtime),
            default_model: chat.map_or(0, |(_, index)| index),
            other_defaults: others.into_iter().flatten().collect(),
            models,
            helper: table.get("helper", value::path),
            board: table.table("board", BoardSettings::read).unwrap_or(BoardSettings::AUTO),
            rknpu: table.table("rknpu", rknpu::read).unwrap_or_default(),
            axera: axera::read(table),
            mqtt: table.table("mqtt", Mqtt::read),
            dbus: table.table("dbus", Dbus::read),
            http: table.table("http", Http::read),
            wyoming: table.table("wyoming", Wyoming::read),
            warnings: Vec::new(),
        }
    }
}

fn files(path: Option<&Path>) -> Result<Vec<PathBuf>, Problem> {
    let main = path.unwrap_or(Path::new(DEFAULT_PATH));
    let is_absent = path.is_none() && matches!(main.try_exists(), Ok(false));
    Ok((!is_absent).then(|| main.to_owned()).into_iter().chain(layers::drop_ins(main)?).collect())
}

/// The key that names the default model of a kind.
pub fn default_key(kind: ModelKind) -> &'static str {
    match kind {
        ModelKind::Chat => "default_model",
        ModelKind::Transcription => "default_transcription_model",
        ModelKind::Voice => "default_voice_model",
        ModelKind::Embedding => "default_embedding_model",
        ModelKind::Reranking => "default_reranking_model",
    }
}

fn default_model(table: &mut Table<'_>, kind: ModelKind, models: &[Model]) -> Option<usize> {
    let name = table.get(default_key(kind), value::word)?;
    let index = models.iter().position(|model| model.is_named(&name));
    // A model with a mistake of its own is not in the list, and may be the one meant.
    if index.is_none() && table.is_sound() {
        let names: Vec<_> = models.iter().map(|model| model.name.as_str()).collect();
        let advice = if names.is_empty() { "add one, or remove this key".into() } else { hint(&name, &names) };
        table.reject(default_key(kind), format!("is {}, but no [[model]] has that name; {advice}", quoted(&name)));
    }
    index
}
