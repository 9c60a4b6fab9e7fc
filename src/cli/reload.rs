//! `promptd reload`: has the running daemon read its configuration again.

use super::Global;
use crate::config::Config;
use crate::transport::control::Client;

pub fn run(global: &Global) -> anyhow::Result<()> {
    Ok(Client::reload(&Config::load(global.config.as_deref())?.socket_dirs)?)
}
