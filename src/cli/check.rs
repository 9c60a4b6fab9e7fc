//! `promptd check`: validates the configuration, on the board or on the machine that builds its image.

use std::io::{self, Write};

use promptd_board::Profile;
use promptd_store as store;
use tracing::warn;

use super::Global;
use crate::api::ModelKind;
use crate::config::{Config, Http, Mqtt, Server};
use crate::loader::{self, Abilities};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, global: &Global) -> anyhow::Result<()> {
    let config = Config::load(global.config.as_deref())?;
    config.log_warnings();
    config.board.profile.as_ref().map(Profile::load).transpose()?;
    warn_of_missing_files(&config);
    Ok(describe(&config, &mut io::stdout().lock())?)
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
    writeln!(out, "The configuration is valid.")
}
