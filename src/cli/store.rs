//! `promptd pull`, `list`, `verify` and `rm`: the model store.

use std::io::{self, Write};

use anyhow::{Context, bail, ensure};
use indicatif::DecimalBytes;
use promptd_board::Board;
use promptd_kernels::Pool;
use promptd_store::{Hub, Pulled, Reference, Store};
use promptd_util::CancelToken;
use tracing::warn;

use super::drop_in::DropIns;
use super::model::command_for;
use super::progress::{Meter, note};
use super::{Global, suggestions};
use crate::api::ModelKind;
use crate::config::Config;
use crate::loader::{Abilities, smoke_test};

#[derive(clap::Args)]
pub struct PullArgs {
    /// A Hugging Face repository, optionally with a revision and a quantisation such as Q4_0 or a voice; or a link to one file. With none, it lists good models that fit this board
    #[arg(value_name = "OWNER/REPO[@REVISION][:QUANT]")]
    reference: Option<Reference>,
    /// Also try it, and make it the daemon's default model of its kind if it works
    #[arg(long = "use", requires = "reference")]
    adopt: bool,
}

#[derive(clap::Args)]
pub struct RmArgs {
    /// A name that `list` shows
    name: String,
}

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// A name that `list` shows [default: every model]
    name: Option<String>,
}

pub fn pull(PullArgs { reference, adopt }: PullArgs, global: &Global) -> anyhow::Result<()> {
    let config = Config::load(global.config.as_deref())?;
    let Some(reference) = reference else { return suggestions::print(&config) };
    let drop_ins = adopt.then(|| DropIns::new(&config)).transpose()?;
    let context = || format!("cannot pull {reference}");
    let pulled = Store::new(&config.state_dir).pull(&Hub::from_env()?, &reference, &mut Meter::new());
    let pulled = pulled.with_context(context)?;
    if let Some(drop_ins) = drop_ins {
        writeln!(io::stdout(), "{}", pulled.destination().display())?;
        return super::adopt::adopt(pulled, &drop_ins, global);
    }
    let model = refuse_regression(pulled, &config).and_then(|pulled| Ok(pulled.install()?)).with_context(context)?;
    writeln!(io::stdout(), "{}", model.path().display())?;
    let kind = Abilities::at(model.path()).kind;
    let arguments = match kind {
        ModelKind::Chat => "",
        ModelKind::Transcription => " FILE.wav",
        ModelKind::Voice => " Hello. -o hello.wav",
        ModelKind::Embedding => " Hello.",
        ModelKind::Reranking => " QUERY DOCUMENT...",
    };
    note(&format!("to try it: promptd {} {}{arguments}", command_for(kind), model.name));
    Ok(())
}

/// Discards an update that does not load, unless the file that it would replace does not either.
fn refuse_regression(pulled: Pulled, config: &Config) -> anyhow::Result<Pulled> {
    let update = match pulled {
        Pulled::Update(update) if update.staged.path().is_file() => update,
        pulled => return Ok(pulled),
    };
    let pool = Pool::new(Board::probe(&config.board)?.cpus()).context("cannot start a thread for inference")?;
    if let Err(cause) = smoke_test(update.staged.path(), &pool)
        && update.earlier.as_ref().is_some_and(|earlier| smoke_test(earlier.path(), &pool).is_ok())
    {
        update.discard()?;
        bail!("the update does not load, so the earlier files stay: {cause}");
    }
    Ok(Pulled::Update(update))
}

pub fn list(global: &Global) -> anyhow::Result<()> {
    let store = Store::new(&Config::load(global.config.as_deref())?.state_dir);
    let models = store.list()?;
    let width = models.iter().map(|model| model.name.chars().count()).fold("NAME".len(), usize::max);
    let row = |name: &str, size: &str, source: &str| writeln!(io::stdout(), "{name:width$}  {size:>9}  {source}");
    if models.is_empty() {
        note(&format!(
            "{} holds no model; `promptd pull OWNER/REPO` fetches one, and `promptd pull` suggests some",
            store.folder().display()
        ));
    } else {
        row("NAME", "SIZE", "SOURCE")?;
    }
    for model in &models {
        let source = model.source().map_or("-".to_owned(), |source| source.to_string());
        let fault = model.fault().map(|error| format!("  unusable: {error}")).unwrap_or_default();
        row(&model.name, &DecimalBytes(model.size()).to_string(), &(source + &fault))?;
    }
    for name in store.unfinished()? {
        // `rm` would take the working model too.
        note(&match models.iter().any(|model| model.name == name) {
            true => format!("the update of {name} is unfinished; pulling again resumes it"),
            false => format!(
                "the pull of {name} is unfinished; pulling again resumes it, and `promptd rm {name}` discards it"
            ),
        });
    }
    Ok(())
}

pub fn verify(VerifyArgs { name }: VerifyArgs, global: &Global) -> anyhow::Result<()> {
    let store = Store::new(&Config::load(global.config.as_deref())?.state_dir);
    let models = match name {
        Some(name) => vec![store.get(&name)?],
        None => store.list()?,
    };
    if models.is_empty() {
        note(&format!("{} holds no model", store.folder().display()));
    }
    let mut damaged_names = Vec::new();
    for model in &models {
        let findings = model.verify(&CancelToken::default(), &mut Meter::new());
        let doubt = findings.doubt();
        let verdict = match (findings.damaged.or_else(|| model.fault()), doubt) {
            (Some(damage), _) => {
                damaged_names.push(model.name.as_str());
                format!("damaged: {damage}; {}", model.remedy())
            }
            (None, Some(doubt)) => format!("unverified: {doubt}"),
            (None, None) => "ok".to_owned(),
        };
        writeln!(io::stdout(), "{}: {verdict}", model.name)?;
    }
    ensure!(damaged_names.is_empty(), "damaged: {}", damaged_names.join(", "));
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
