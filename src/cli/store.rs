//! `promptd pull`, `list` and `rm`: the model store.

use std::io::{self, Write};

use anyhow::Context;
use indicatif::DecimalBytes;
use tracing::warn;

use super::Global;
use super::adopt::DropIn;
use super::progress::{Meter, note};
use crate::config::Config;
use crate::format::store::{Hub, Reference, Store};

#[derive(clap::Args)]
pub struct PullArgs {
    /// A Hugging Face repository, and optionally a quantisation such as Q4_0
    #[arg(value_name = "OWNER/REPO[:QUANT]")]
    reference: Reference,
    /// Also make it the daemon's default model, reload, and ask a test prompt
    #[arg(long = "use")]
    adopt: bool,
}

#[derive(clap::Args)]
pub struct RmArgs {
    /// A name that `list` shows
    name: String,
}

pub fn pull(PullArgs { reference, adopt }: PullArgs, global: &Global) -> anyhow::Result<()> {
    let config = Config::load(global.config.as_deref())?;
    let drop_in = adopt.then(|| DropIn::new(&config)).transpose()?;
    let model = Store::new(&config.state_dir).pull(&Hub::from_env()?, &reference, &mut Meter::new());
    let model = model.with_context(|| format!("cannot pull {reference}"))?;
    writeln!(io::stdout(), "{}", model.path().display())?;
    match drop_in {
        Some(drop_in) => drop_in.adopt(&model.name, model.path(), global)?,
        None => note(&format!("to try it: promptd run {}", model.name)),
    }
    Ok(())
}

pub fn list(global: &Global) -> anyhow::Result<()> {
    let store = Store::new(&Config::load(global.config.as_deref())?.state_dir);
    let models = store.list()?;
    let width = models.iter().map(|model| model.name.chars().count()).fold("NAME".len(), usize::max);
    let row = |name: &str, size: &str, source: &str| writeln!(io::stdout(), "{name:width$}  {size:>9}  {source}");
    if models.is_empty() {
        note(&format!("{} holds no model; `promptd pull OWNER/REPO` fetches one", store.folder().display()));
    } else {
        row("NAME", "SIZE", "SOURCE")?;
    }
    for model in &models {
        let source = model.source().map_or("-".to_owned(), |source| source.to_string());
        let fault = model.fault().map(|error| format!("  unusable: {error}")).unwrap_or_default();
        row(&model.name, &DecimalBytes(model.size()).to_string(), &(source + &fault))?;
    }
    for name in store.unfinished()? {
        note(&format!(
            "the pull of {name} is unfinished; pulling again resumes it, and `promptd rm {name}` discards it"
        ));
    }
    Ok(())
}

pub fn rm(RmArgs { name }: RmArgs, global: &Global) -> anyhow::Result<()> {
    let config = Config::load(global.config.as_deref())?;
    let removed = Store::new(&config.state_dir).remove(&name)?;
    for model in config.models.iter().filter(|model| removed.contains(&model.path)) {
        warn!("the configuration's model {} used that file, and will fail at the daemon's next start", model.name);
    }
    Ok(())
}
