//! What the daemon tells systemd: that it is ready, how it is doing, and that it is still alive.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::future::pending;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use sd_notify::NotifyState;
use tokio::sync::watch;
use tracing::{error, warn};

use crate::api::Status;
use crate::transport::LinkStatus;

/// More than the two that systemd asks for, so that one late ping is not fatal.
const PINGS_PER_PERIOD: u32 = 4;

/// Has its own socket, since `sd_notify::notify` can block and does not know abstract addresses.
pub struct Notifier(Option<(UnixDatagram, SocketAddr)>);

impl Notifier {
    /// Outside a unit of `Type=notify`, this one does nothing.
    pub fn from_environment() -> Self {
        let opened = std::env::var_os("NOTIFY_SOCKET").map(|address| open(&address));
        Self(opened.and_then(|opened| opened.inspect_err(|error| warn!("cannot use NOTIFY_SOCKET: {error}")).ok()))
    }

    pub fn send(&self, state: NotifyState) {
        if let Some((socket, address)) = &self.0
            && let Err(error) = socket.send_to_addr(format!("{state}\n").as_bytes(), address)
        {
            warn!("cannot notify the service manager: {error}");
        }
    }

    /// Keeps the line in `systemctl status` current.
    pub async fn show_status(
        &self,
        mut status: watch::Receiver<Status>,
        mut links: watch::Receiver<Vec<LinkStatus>>,
    ) -> Infallible {
        loop {
            let mut parts = vec![status.borrow_and_update().summary()];
            parts.extend(status.borrow().heat().map(String::from));
            parts.extend(links.borrow_and_update().iter().map(ToString::to_string));
            // A line break would start another assignment.
            self.send(NotifyState::Status(&parts.join("; ").replace('\n', " ")));
            tokio::select! {
                Ok(()) = status.changed() => {}
                Ok(()) = links.changed() => {}
                else => return pending().await,
            }
        }
    }

    pub async fn feed_watchdog(&self, is_making_progress: impl Fn() -> bool) -> Infallible {
        let Some(period) = sd_notify::watchdog_enabled().filter(|period| !period.is_zero()) else {
            return pending().await;
        };
        let mut was_healthy = true;
        loop {
            let is_healthy = is_making_progress();
            if is_healthy {
                self.send(NotifyState::Watchdog);
            } else if was_healthy {
                error!("inference is stuck, so the watchdog is left to restart the daemon");
            }
            was_healthy = is_healthy;
            tokio::time::sleep(period / PINGS_PER_PERIOD).await;
        }
    }
}

fn open(address: &OsStr) -> io::Result<(UnixDatagram, SocketAddr)> {
    let address = match address.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(address)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    Ok((socket, address))
}
