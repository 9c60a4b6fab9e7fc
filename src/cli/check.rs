//! `promptd check`: validates the configuration, on the board or on the machine that builds its image.

use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};
use promptd_board::{Board, Profile, ProfileSource, Settings};
use promptd_kernels::Pool;
use promptd_store as store;
use tracing::warn;

use super::Global;
use crate::api::ModelKind;
use crate::config::{Config, DEFAULT_PATH, Http, Mqtt, Projector, Server};
use crate::loader::{self, Abilities};

#[derive(clap::Args)]
pub struct Args {
    /// Also open every model, and fail if one would not load; this needs neither the board's NPU nor its memory
    #[arg(long)]
    models: bool,
    /// Take the configuration, the models and the board profile from the system whose root is this folder
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let config = match &args.root {
        Some(root) => load_under(&path::absolute(root)?, global.config.as_deref())?,
        None => Config::load(global.config.as_deref())?,
    };
    config.log_warnings();
    config.board.profile.as_ref().map(Profile::load).transpose()?;
    warn_of_missing_files(&config);
    // Before any output, since a reader that leaves early makes the command succeed.
    if args.models {
        open_models(&config)?;
    }
    let out = &mut io::stdout().lock();
    describe(&config, out)?;
    Ok(writeln!(out, "The configuration is valid{}.", if args.models { ", and every model opens" } else { "" })?)
}

/// The configuration of the system in `root`, with the paths of its models and its profile as this machine sees them.
fn load_under(root: &Path, file: Option<&Path>) -> anyhow::Result<Config> {
    // A path that was relative to its file is there already.
    let under = |path: &Path| match path.strip_prefix("/") {
        Ok(relative) if !path.starts_with(root) => root.join(relative),
        _ => path.to_owned(),
    };
    let mut config = Config::load(Some(&under(file.unwrap_or(Path::new(DEFAULT_PATH)))))?;
    for model in &mut config.models {
        let projector = if let Projector::File(path) = &mut model.projector { Some(path) } else { None };
        for path in
            [Some(&mut model.path), model.fallback.as_mut(), model.draft.as_mut(), projector].into_iter().flatten()
        {
            *path = under(path);
        }
    }
    if let Some(ProfileSource::File(path)) = config.board.profile.as_mut().map(|profile| &mut profile.value) {
        *path = under(path);
    }
    Ok(config)
}

/// The error names each model that would not load, on a line of its own.
fn open_models(config: &Config) -> anyhow::Result<()> {
    // The configured cores are the board's, and this may be another machine.
    let here = Board::probe(&Settings::AUTO)?;
    let pool = Pool::new(here.cpus()).context("cannot start a thread for inference")?;
    let site = config.axera_site(&here);
    let refusals = Vec::from_iter(config.models.iter().filter_map(|model| {
        let cause = loader::dry_run(model, &site, &pool).err()?;
        Some(format!("model {} would not load: {cause}", model.name))
    }));
    ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
    Ok(())
}

/// These may exist only on the board, or only inside the service, so their absence here is no error.
fn warn_of_missing_files(config: &Config) {
    for model in &config.models {
        if let Some(Err(problem)) = model.server.as_ref().map(Server::credentials) {
            warn!("{problem}");
        }
        for path in model
            .server
            .is_none()
            .then_some(&model.path)
            .into_iter()
            .chain(model.draft.as_ref().filter(|_| model.speculate))
        {
            if let Err(error) = store::follow(path).metadata() {
                warn!("model {} will not load as things are: {}: {error}", model.name, path.display());
            }
        }
        if let Some((Err(error), path)) = loader::projector(model).map(|path| (path.metadata(), path)) {
            warn!("model {} will not load as things are: {}: {error}", model.name, path.display());
        }
        match model.fallback.as_ref().map(|path| (path, store::follow(path).metadata())) {
            _ if model.path.is_file() && (model.fallback.is_some() || model.fallback_model.is_some()) => {
                warn!("model {} is no Axera folder, so its fallback is not used", model.name)
            }
            Some((path, Err(error))) => {
                warn!("model {}'s fallback will not load: {}: {error}", model.name, path.display())
            }
            _ => {}
        }
    }
    if let Some(sysroot) = config.board.sysroot.as_ref().filter(|sysroot| !sysroot.value.is_dir()) {
        warn!("{}: sysroot {} is not a folder", sysroot.origin, sysroot.value.display());
    }
    let secrets = [config.mqtt.as_ref().map(Mqtt::password), config.http.as_ref().map(Http::api_key)];
    let tls = config.mqtt.as_ref().and_then(|mqtt| mqtt.tls().err());
    for problem in secrets.into_iter().flatten().filter_map(Result::err).chain(tls) {
        warn!("{problem}");
    }
}

/// Shows what the files come to, once the drop-ins are applied.
fn describe(config: &Config, out: &mut impl Write) -> io::Result<()> {
    if config.files.is_empty() {
        writeln!(out, "file   none: {} does not exist, so the defaults apply", config.path.display())?;
    }
    for file in &config.files {
        writeln!(out, "file   {}", file.display())?;
    }
    if config.models.is_empty() {
        writeln!(out, "model  none, so every request will get `unavailable`")?;
    }
    let kinds = Vec::from_iter(config.models.iter().map(|model| Abilities::at(&model.path).kind));
    let is_default = |index: usize| config.order_for(kinds[index]).find(|&it| kinds[it] == kinds[index]) == Some(index);
    for (index, model) in config.models.iter().enumerate() {
        let role = match kinds[index] {
            ModelKind::Chat if is_default(index) => ", the default".to_owned(),
            ModelKind::Chat => String::new(),
            kind => format!(", {} {kind} model", if is_default(index) { "the default" } else { "a" }),
        };
        let place = model.server.as_ref().map_or_else(|| model.path.display().to_string(), |it| it.address.to_string());
        writeln!(out, "model  {}: {place} on {}{role}", model.name, model.device)?;
    }
    if let Some(mqtt) = &config.mqtt {
        writeln!(out, "mqtt   {}:{}", mqtt.host, mqtt.port)?;
    }
    if let Some(dbus) = &config.dbus {
        writeln!(out, "dbus   {}", dbus.bus)?;
    }
    if let Some(http) = &config.http {
        writeln!(out, "http   {}", http.listen)?;
    }
    if let Some(wyoming) = &config.wyoming {
        writeln!(out, "wyoming {}{}", wyoming.listen, if wyoming.discovery { ", announced by mDNS" } else { "" })?;
    }
    Ok(())
}
