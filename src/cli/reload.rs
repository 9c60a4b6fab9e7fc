//! `promptd reload`: has the running daemon read its configuration again.

use super::Global;
use crate::config::Config;
use crate::transport::control::Client;

pub fn run(global: &Global) -> anyhow::Result<()> {
    Ok(Client::reload(&Config::find_socket_dirs(global.config.as_deref())?)?)
}
