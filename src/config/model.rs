//! The `[[model]]` tables.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use promptd_axera::{DeviceRequest, ModelSettings, Npu, Npus};
use promptd_config_reader::Node;
use promptd_config_reader::Table;
use promptd_config_reader::value::{Parsed, boolean, choice, expected, integer, not_one_of, number, path, text, word};
use promptd_engine::sampling::{FRACTIONS, MAX_TOP_LOGPROBS, PENALTIES, REPEAT_PENALTIES, TEMPERATURES};
use promptd_engine::{LogitBias, Options, Schema};
use promptd_util::suggest::quoted;
use serde_json::Value;

use super::Server;

const MAX_NAME_BYTES: usize = 128;
const MAX_TOKENS: usize = 1 << 24;
const CONTEXTS: RangeInclusive<usize> = 16..=MAX_TOKENS;
const MAX_IMAGE_TOKENS: usize = 16_384;
const DEFAULT_PARALLEL: usize = 4;
pub const MAX_PARALLEL: usize = 32;
const DEFAULT_QUEUE: usize = 32;
const MAX_QUEUE: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub name: String,
    /// Empty for a model that a server answers.
    pub path: PathBuf,
    pub server: Option<Server>,
    pub device: Device,
    /// `None` leaves it to the model and the memory budget.
    pub context: Option<usize>,
    pub kv_cache: KvCache,
    /// The GGUF that answers when its Axera NPU or its server cannot.
    pub fallback: Option<PathBuf>,
    /// The name of another model that does so instead.
    pub fallback_model: Option<String>,
    pub projector: Projector,
    /// The most that an image may cost.
    pub image_tokens: Option<usize>,
    /// Whether to use speculative decoding.
    pub speculate: bool,
    /// A small GGUF with the same vocabulary, which drafts for it.
    pub draft: Option<PathBuf>,
    /// How many requests are decoded together.
    pub parallel: usize,
    /// How many may wait besides those.
    pub max_queue: usize,
    pub defaults: Defaults,
}

/// What a request gets when it does not say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Defaults {
    pub system: Option<String>,
    pub options: Options,
    pub schema: Option<Schema>,
    /// The text of a message that has only images.
    pub image_prompt: Option<String>,
}

/// A model's vision projector (mmproj).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Projector {
    /// The one that `pull` or `import` left beside it, if there is one.
    #[default]
    Beside,
    File(PathBuf),
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KvCache {
    /// By the precision of the weights.
    #[default]
    Auto,
    F16,
    Q8_0,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    #[default]
    Auto,
    Cpu,
    Rknpu,
    Axera(Npus),
    /// Follows from a `url`.
    Remote,
}

impl Model {
    /// A model with nothing set but what is required.
    pub fn new(name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            path: path.into(),
            server: None,
            device: Device::default(),
            context: None,
            kv_cache: KvCache::default(),
            fallback: None,
            fallback_model: None,
            projector: Projector::default(),
            image_tokens: None,
            speculate: true,
            draft: None,
            parallel: DEFAULT_PARALLEL,
            max_queue: DEFAULT_QUEUE,
            defaults: Defaults::default(),
        }
    }

    pub fn for_axera(&self) -> ModelSettings {
        ModelSettings {
            name: self.name.clone(),
            path: self.path.clone(),
            context: self.context,
            device: match self.device {
                Device::Auto => DeviceRequest::Any,
                Device::Axera(npus) => DeviceRequest::Npus(npus),
                other => DeviceRequest::Other(other.to_string()),
            },
            projector: if let Projector::File(path) = &self.projector { Some(path.clone()) } else { None },
            wants_vision: self.projector != Projector::None,
            has_fallback: self.server.is_none() && (self.fallback.is_some() || self.fallback_model.is_some()),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name.trim())
    }

    /// Whether the two differ only in what can change while a model runs.
    pub fn loads_like(&self, other: &Self) -> bool {
        self.as_loaded() == other.as_loaded()
    }

    fn as_loaded(&self) -> Self {
        Self { max_queue: DEFAULT_QUEUE, defaults: Defaults::default(), ..self.clone() }
    }

    pub(super) fn read(table: &mut Table<'_>) -> Option<Self> {
        let name = table.require("name", name);
        let server = Server::read(table);
        let has_url = table.has("url");
        let path = if has_url { table.get("path", path) } else { table.require("path", path) };
        let device = table.get("device", device).unwrap_or_default();
        if has_url && table.has("path") {
            table.reject(
                "url",
                "cannot stand beside path; for a model that answers in the server's place, set fallback",
            );
        } else if has_url && device != Device::Auto {
            table.reject("device", "cannot stand beside url; for a fallback on an NPU, name another model as fallback");
        }
        let is_complete = name.is_some() && (path.is_some() || server.is_some());
        let (fallback, fallback_model) = table.get("fallback", fallback).unzip();
        let model = Self {
            name: name.unwrap_or_default(),
            path: path.unwrap_or_default(),
            server,
            device: if has_url { Device::Remote } else { device },
            context: table.get("context", integer(CONTEXTS)),
            kv_cache: table
                .get("kv_cache", choice(&[("auto", KvCache::Auto), ("f16", KvCache::F16), ("q8_0", KvCache::Q8_0)]))
                .unwrap_or_default(),
            fallback,
            fallback_model,
            projector: table.get("projector", projector).unwrap_or_default(),
            image_tokens: table.get("image_tokens", integer(1..=MAX_IMAGE_TOKENS)),
            speculate: table.get("speculate", boolean).unwrap_or(true),
            draft: table.get("draft", promptd_config_reader::value::path),
            parallel: table.get("parallel", integer(1..=MAX_PARALLEL)).unwrap_or(DEFAULT_PARALLEL),
            max_queue: table.get("max_queue", integer(1..=MAX_QUEUE)).unwrap_or(DEFAULT_QUEUE),
            defaults: Defaults {
                system: table.get("system", text),
                options: options(table),
                schema: table.get("schema", schema),
                image_prompt: table.get("image_prompt", text),
            },
        };
        is_complete.then_some(model)
    }
}

/// Both readings of it, until [`resolve_fallbacks`] has chosen.
fn fallback(node: &Node) -> Parsed<(PathBuf, String)> {
    Ok((path(node)?, word(node)?))
}

/// A fallback is another model if one has that name, and otherwise a file.
pub(super) fn resolve_fallbacks(table: &mut Table<'_>, models: &mut [Model]) {
    let sibling_of = |model: &Model| {
        models.iter().position(|it| Some(true) == model.fallback_model.as_ref().map(|name| it.is_named(name)))
    };
    let siblings = Vec::from_iter(models.iter().map(sibling_of));
    for (index, sibling) in siblings.iter().copied().enumerate() {
        let name = sibling.map(|sibling| models[sibling].name.clone());
        if let Some(sibling) = sibling.filter(|&it| models[it].server.is_some() || siblings[it].is_some()) {
            let (own, other) = (quoted(&models[index].name), quoted(&models[sibling].name));
            let rule = "which must have a path, and no other model as its own fallback";
            table.reject("model", format!("{own} has the fallback {other}, {rule}"));
        }
        models[index].fallback.take_if(|_| name.is_some());
        models[index].fallback_model = name;
    }
}

fn options(table: &mut Table<'_>) -> Options {
    Options {
        temperature: table.get("temperature", number(TEMPERATURES)),
        max_tokens: table.get("max_tokens", integer(1..=MAX_TOKENS)),
        think: table.get("think", boolean),
        top_k: table.get("top_k", integer(0..=MAX_TOKENS)),
        top_p: table.get("top_p", number(FRACTIONS)),
        min_p: table.get("min_p", number(FRACTIONS)),
        repeat_penalty: table.get("repeat_penalty", number(REPEAT_PENALTIES)),
        presence_penalty: table.get("presence_penalty", number(PENALTIES)),
        frequency_penalty: table.get("frequency_penalty", number(PENALTIES)),
        repeat_last_n: table.get("repeat_last_n", integer(-1..=i32::MAX)),
        logit_bias: table.get("logit_bias", logit_bias),
        logprobs: table.get("logprobs", boolean),
        top_logprobs: table.get("top_logprobs", integer(0..=MAX_TOP_LOGPROBS)),
        home_assistant: table.get("home_assistant", boolean),
        ..Options::default()
    }
}

fn name(node: &Node) -> Parsed<String> {
    Some(word(node)?)
        .filter(|name| name.len() <= MAX_NAME_BYTES)
        .ok_or_else(|| format!("is longer than the limit of {MAX_NAME_BYTES} bytes"))
}

fn projector(node: &Node) -> Parsed<Projector> {
    match (boolean(node), text(node)) {
        (Ok(false), _) => Ok(Projector::None),
        (_, Ok(_)) => path(node).map(Projector::File),
        _ => Err(expected("a path in quotes, or false", node)),
    }
}

/// JSON in a string, since the keys of a table lose their order and their letter case.
fn json(node: &Node) -> Parsed<Value> {
    let json = text(node).map_err(|_| expected("JSON between single quotes", node))?;
    serde_json::from_str(&json).map_err(|error| format!("is not valid JSON: {error}"))
}

fn schema(node: &Node) -> Parsed<Schema> {
    Schema::new(&json(node)?).map_err(|error| error.to_string())
}

fn logit_bias(node: &Node) -> Parsed<LogitBias> {
    LogitBias::new(&json(node)?).map_err(|error| error.to_string())
}

fn device(node: &Node) -> Parsed<Device> {
    let given = word(node)?.to_lowercase();
    // Each card after the first may repeat the prefix.
    let cards = |list: &str, prefix, card: fn(&str) -> Option<Npu>, form: &str| {
        let cards = list.split(',').map(|item| card(item.trim().trim_start_matches(prefix)));
        let refuse = |form: &str| format!("cannot be {}; {form}", quoted(&given));
        let cards = cards.collect::<Option<Vec<_>>>().ok_or_else(|| refuse(form))?;
        let too_many = || refuse(&format!("name each card once, and no more than {}", Npus::MAX));
        Npus::new(&cards).map(Device::Axera).ok_or_else(too_many)
    };
    match given.find([':', '@']).map(|at| (given[..at].trim(), &given[at..=at], &given[at + 1..])) {
        Some(("axcl", ":", list)) => cards(
            list,
            "axcl:",
            |index| index.parse().ok().map(Npu::CardIndex),
            "a card's index is a number, as in \"axcl:0\" or \"axcl:0,1\"",
        ),
        Some(("axcl", "@", list)) => cards(
            list,
            "axcl@",
            |bus| pci_bus(bus).map(Npu::CardBus),
            "give the bus as a number, as in \"axcl@3\", or the address as lspci prints it, as in \"axcl@03:00.0\"",
        ),
        _ => {
            let named = [Device::Auto, Device::Cpu, Device::Rknpu, Device::Axera(Npu::Soc.into())];
            let valid = ["auto", "cpu", "rknpu", "axcl:0", "axcl@PCI_BUS", "axera-soc"];
            named.into_iter().find(|device| device.to_string() == given).ok_or_else(|| not_one_of(&given, &valid))
        }
    }
}

/// A bare number is decimal, as in the vendor's device list. In `[DOMAIN:]BUS:SLOT.FUNCTION` it is hexadecimal.
fn pci_bus(text: &str) -> Option<u8> {
    match text.strip_prefix("0x").or_else(|| text.rsplit(':').nth(1)) {
        Some(hexadecimal) => u8::from_str_radix(hexadecimal, 16).ok(),
        None => text.parse().ok(),
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Rknpu => f.write_str("rknpu"),
            Self::Axera(npus) => npus.fmt(f),
            Self::Remote => f.write_str(promptd_remote::DEVICE),
        }
    }
}
