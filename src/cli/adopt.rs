//! `promptd pull --use`: makes a stored model the daemon's default, and tries it.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::json;
use tracing::warn;

use super::progress::note;
use super::{Global, ask};
use crate::config::Config;
use crate::format::disk::{Staged, folder_of};
use crate::service::is_writable;
use crate::transport::control::{Client, ClientError};

const TEST_PROMPT: &str = "Say hello in one short sentence.";

/// The drop-in that names the model.
pub struct DropIn(PathBuf);

impl DropIn {
    /// Fails now, and not after a long download, if it could not be written.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let folder = std::path::absolute(config.drop_in_folder())?;
        ensure!(
            is_writable(&folder),
            "--use writes to {}, which needs root and a writable file system; try sudo",
            folder.display()
        );
        Ok(Self(folder.join("use.toml")))
    }

    /// If the daemon cannot use the model, the file is left as it was.
    pub fn adopt(&self, name: &str, path: &Path, global: &Global) -> anyhow::Result<()> {
        let path = path.to_str().context("the model's path is not UTF-8 text")?;
        let [quoted_name, path] = [name, path].map(toml::Value::from);
        let text = format!(
            "# Written by `promptd pull --use`, which replaces it each time.\n\
             default_model = {quoted_name}\n\n[[model]]\nname = {quoted_name}\npath = {path}\n"
        );
        let earlier = fs::read(&self.0).ok();
        self.write(text.as_bytes())?;
        match reload(name, global) {
            Ok(Some(config)) => {
                note(&format!("{name} is in service; asking it: {TEST_PROMPT}"));
                ask::print_answer(
                    &config.socket_dirs,
                    &json!({ "prompt": TEST_PROMPT, "model": name, "max_tokens": 48 }),
                )
            }
            Ok(None) => {
                note(&format!("the daemon is not running, and will load {name} when it starts"));
                Ok(())
            }
            Err(error) => {
                match earlier {
                    Some(earlier) => self.write(&earlier)?,
                    None => fs::remove_file(&self.0)?,
                }
                // A daemon with no working model to go back to has kept the configuration that failed.
                let _ = reload(name, global);
                bail!("{name} is in the store, but was not put in service: {error}")
            }
        }
    }

    /// The daemon runs as another user, whatever root's umask is.
    fn write(&self, content: &[u8]) -> anyhow::Result<()> {
        let write = || {
            let missing: Vec<_> = folder_of(&self.0).ancestors().take_while(|folder| !folder.exists()).collect();
            fs::create_dir_all(folder_of(&self.0))?;
            missing.iter().try_for_each(|folder| fs::set_permissions(folder, Permissions::from_mode(0o755)))?;
            let mut staged = Staged::create(&self.0)?;
            staged.file.set_permissions(Permissions::from_mode(0o644))?;
            staged.file.write_all(content)?;
            staged.commit()
        };
        write().with_context(|| format!("cannot write {}", self.0.display()))
    }
}

/// Returns the configuration, unless no daemon is running.
fn reload(name: &str, global: &Global) -> anyhow::Result<Option<Config>> {
    let config = Config::load(global.config.as_deref())?;
    if config.model(name).is_some() && !config.models[config.default_model].is_named(name) {
        warn!("a later drop-in keeps {} as default_model", config.models[config.default_model].name);
    }
    match Client::reload(&config.socket_dirs) {
        Ok(()) => Ok(Some(config)),
        Err(ClientError::NotRunning(_)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
