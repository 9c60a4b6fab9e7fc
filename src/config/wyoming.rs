//! The `[wyoming]` table.

use std::net::{Ipv4Addr, SocketAddr};

use promptd_config_reader::Table;
use promptd_config_reader::value::boolean;

use super::http::address;

/// The one that Home Assistant's own speech servers use.
const DEFAULT_PORT: u16 = 10300;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wyoming {
    pub listen: SocketAddr,
    /// Whether to announce it by mDNS. On loopback it never is.
    pub discovery: bool,
}

impl Wyoming {
    pub(super) fn read(table: &mut Table<'_>) -> Self {
        let listen = table.get("listen", address(DEFAULT_PORT)).unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
        let is_open = !listen.ip().to_canonical().is_loopback();
        if table.get("allow_anonymous", boolean) != Some(true) && is_open {
            table.reject(
                "listen",
                "lets other machines in, and the protocol has no login, so it needs allow_anonymous = true",
            );
        }
        Self { listen, discovery: table.get("discovery", boolean).unwrap_or(true) && is_open }
    }
}
