//! `promptd pull --use`: tries a model, and makes it the daemon's default of its kind once it has answered.
//!
//! Until then an update stays in its staging folder and the drop-ins are on trial, so a failure or a kill changes
//! nothing.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use promptd_engine::Work;
use promptd_store as store;
use promptd_store::{Pulled, Update};
use serde_json::json;
use tracing::warn;

use super::drop_in::DropIns;
use super::progress::note;
use super::question::Printer;
use super::{Global, ask, model};
use crate::api::{Message, ModelKind, ModelState, ModelStatus, Options, Prompt, Role, Task};
use crate::config::{Config, Projector, default_key};
use crate::loader::Abilities;
use crate::scheduler::with_defaults;
use crate::transport::control::{Client, ClientError};

const TEST_PROMPT: &str = "Say hello in one short sentence.";
const TEST_TOKENS: usize = 48;

/// For an NPU to load and test a model, in both ways if need be.
const LOAD_LIMIT: Duration = Duration::from_secs(60 * 60);

/// Each kind has its own, so that a new voice leaves the chat model alone.
fn drop_in_for(kind: ModelKind) -> String {
    if kind == ModelKind::Chat { "use.toml".into() } else { format!("use-{kind}.toml") }
}

/// Points the configuration at an update's files. Its name puts it after every other drop-in.
const UPDATE_DROP_IN: &str = "~update.toml";

pub fn adopt(pulled: Pulled, drop_ins: &DropIns, global: &Global) -> anyhow::Result<()> {
    let name = pulled.model().name.clone();
    let kind = Abilities::at(pulled.model().path()).kind;
    let (drop_in, key) = (drop_in_for(kind), default_key(kind));
    let _lock = drop_ins.lock()?;
    let text = format!(
        "# Written by `promptd pull --use`, which replaces it each time.\n\
         {key} = {quoted}\n\n[[model]]\nname = {quoted}\npath = {path}\n",
        quoted = toml::Value::from(name.as_str()),
        path = quote(&pulled.destination())?,
    );
    let trial = drop_ins.put_on_trial(&drop_in, &text)?;
    let config = Config::load(global.config.as_deref())?;
    let redirections = match &pulled {
        Pulled::Stored(_) => String::new(),
        Pulled::Update(update) => redirections(&config, update)?,
    };
    let trials = [trial, drop_ins.put_on_trial(UPDATE_DROP_IN, &redirections)?];

    let tried = if kind == ModelKind::Chat {
        try_out(&pulled, &config, global)
    } else {
        try_loading(&name, kind, &config, global)
    };
    if let Err(error) = tried {
        drop(trials);
        // A daemon that loaded the model, or had none to go back to, is still on the trial.
        let _ = reload(&config);
        let Pulled::Update(update) = pulled else {
            bail!("{name} is in the store, but was not put in service: {error:#}");
        };
        update.discard()?;
        bail!("the update of {name} was discarded, and the earlier files stay: {error:#}");
    }
    pulled.install()?;
    drop_ins.write(&drop_in, &text)?;
    drop(trials);

    if let Some(default) =
        config.order_for(kind).map(|index| &config.models[index]).next().filter(|it| !it.is_named(&name))
    {
        warn!("a later drop-in keeps {} as {key}", default.name);
    }
    note(&match reload(&config)? {
        true => format!("{name} is in service"),
        false => format!("the daemon is not running, and will load {name} when it starts"),
    });
    Ok(())
}

/// A drop-in that has every model use the update in place of the files that it replaces.
fn redirections(config: &Config, update: &Update) -> anyhow::Result<String> {
    let Some(earlier) = &update.earlier else { return Ok(String::new()) };
    let resolve = |path: &Path| store::follow(path).canonicalize().ok();
    let is_same = |a: &Path, b: &Path| resolve(a).is_some_and(|a| Some(a) == resolve(b));
    let staged_for = |path: &Path| match earlier.projector() {
        Some(projector) if is_same(path, projector) => update.staged.projector(),
        _ => (path == update.destination() || is_same(path, earlier.path())).then(|| update.staged.path()),
    };
    let mut text = String::new();
    for model in &config.models {
        text += &format!("[[model]]\nname = {}\n", toml::Value::from(model.name.as_str()));
        let projector = if let Projector::File(path) = &model.projector { Some(path) } else { None };
        for (key, path) in [
            ("path", Some(&model.path)),
            ("fallback", model.fallback.as_ref()),
            ("draft", model.draft.as_ref()),
            ("projector", projector),
        ] {
            if let Some(staged) = path.and_then(|path| staged_for(path)) {
                text += &format!("{key} = {}\n", quote(staged)?);
            }
        }
    }
    Ok(text)
}

/// Asks the test prompt of the daemon, or if there is none, in this process.
fn try_out(pulled: &Pulled, config: &Config, global: &Global) -> anyhow::Result<()> {
    let name = &pulled.model().name;
    note(&format!("loading {name}, to ask it: {TEST_PROMPT}"));
    let fell_back = if reload(config)? {
        if pulled.model().path().is_dir() {
            wait_for_npu(config, name)?;
        }
        // With a priority above 0, a hot board takes it too.
        let request = json!({ "prompt": TEST_PROMPT, "model": name, "max_tokens": TEST_TOKENS, "priority": 1 });
        ask::print_answer(&config.socket_dirs, &request, Printer::new(false))?.fallback
    } else {
        let (mut engine, defaults) = model::engine(global, name, ModelKind::Chat)?;
        let options = Options { max_tokens: Some(TEST_TOKENS), ..Options::default() };
        let prompt = Prompt { messages: vec![Message::new(Role::User, TEST_PROMPT)], options, ..Prompt::default() };
        let task = Arc::new(Task::Chat(with_defaults(prompt, &defaults)));
        let finished = engine.run(Work { task, cancel: Arc::default(), is_streamed: true }, &mut |_| ())?;
        note(finished.output.text());
        finished.usage.fallback
    };
    // A GGUF that falls back to the CPU is still the same model, and a compiled one is not.
    ensure!(!(fell_back && pulled.model().path().is_dir()), "its fallback answered in its place");
    Ok(())
}

/// A model of any other kind does a task of its own as it loads.
fn try_loading(name: &str, kind: ModelKind, config: &Config, global: &Global) -> anyhow::Result<()> {
    note(&format!("loading {name}"));
    if !reload(config)? {
        return model::engine(global, name, kind).map(drop);
    }
    let models = Client::watch_status(&config.socket_dirs)?.next_report(LOAD_LIMIT)?.status.models;
    let failed = models.iter().find(|model| model.name.eq_ignore_ascii_case(name) && model.state == ModelState::Failed);
    failed.map_or(Ok(()), |model| bail!("{}", model.reason))
}

/// A reload returns as soon as the fallback answers.
fn wait_for_npu(config: &Config, name: &str) -> Result<(), ClientError> {
    let is_loading = |model: &ModelStatus| model.name.eq_ignore_ascii_case(name) && model.state == ModelState::Loading;
    let mut client = Client::watch_status(&config.socket_dirs)?;
    while client.next_report(LOAD_LIMIT)?.status.models.iter().any(is_loading) {}
    Ok(())
}

/// Returns whether a daemon is running.
fn reload(config: &Config) -> Result<bool, ClientError> {
    match Client::reload(&config.socket_dirs) {
        Err(ClientError::NotRunning(_)) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

fn quote(path: &Path) -> anyhow::Result<toml::Value> {
    Ok(path.to_str().context("the model's path is not UTF-8 text")?.into())
}
