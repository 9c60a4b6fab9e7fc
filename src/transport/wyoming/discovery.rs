//! Announces the server by mDNS, where Home Assistant looks for it.

use std::net::{IpAddr, SocketAddr};

use mdns_sd::{IfKind, ServiceDaemon, ServiceInfo};
use tracing::warn;

const SERVICE: &str = "_wyoming._tcp.local.";
/// Of a label in DNS.
const MAX_NAME_BYTES: usize = 63;

/// Dropping it withdraws the announcement.
pub struct Announcement(Option<ServiceDaemon>);

impl Announcement {
    /// A server that cannot be announced still serves.
    pub fn start(node: &str, address: SocketAddr) -> Self {
        let mut announcement = Self(None);
        let started = ServiceDaemon::new().and_then(|daemon| register(announcement.0.insert(daemon), node, address));
        if let Err(error) = started {
            warn!("wyoming: cannot be announced by mDNS, so give Home Assistant the address: {error}");
        }
        announcement
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        // It says goodbye for its services. If its thread has gone, there is nothing left to do.
        let _ = self.0.as_ref().map(ServiceDaemon::shutdown);
    }
}

fn register(daemon: &ServiceDaemon, node: &str, address: SocketAddr) -> mdns_sd::Result<()> {
    let name = name(node);
    // The machine's own name may be Avahi's to answer for.
    let host = format!("{name}.local.");
    let addresses: &[IpAddr] = &[address.ip().to_canonical()];
    daemon.disable_interface(vec![IfKind::LoopbackV4, IfKind::LoopbackV6])?;
    if addresses[0].is_ipv4() {
        daemon.disable_interface(IfKind::IPv6)?;
    }
    let service = |addresses: &[IpAddr]| ServiceInfo::new(SERVICE, &name, &host, addresses, address.port(), None);
    daemon.register(if address.ip().is_unspecified() { service(&[])?.enable_addr_auto() } else { service(addresses)? })
}

/// Part of Home Assistant's id for the service, so it depends on nothing but the node.
fn name(node: &str) -> String {
    let plain = node.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
    "promptd-".chars().chain(plain).take(MAX_NAME_BYTES).collect()
}
