//! D-Bus: owns the daemon's name on a bus, and takes it again when the bus comes back.

mod calls;
mod error;
mod objects;
mod variants;

use std::convert::Infallible;

use futures_util::StreamExt;
use tokio::time::{sleep_until, timeout};
use zbus::Connection;
use zbus::connection::Builder;
use zbus::fdo::{self, DBusProxy, NameOwnerChangedStream, RequestNameFlags};

use self::calls::Calls;
use self::objects::Daemon;
use super::link::{CONNECT_LIMIT, Link};
use super::{Reloader, Stop};
use crate::config::Bus;
use crate::service::Service;

const NAME: &str = "org.promptd.Daemon1";
const PATH: &str = "/org/promptd/Daemon1";

pub(super) async fn run(bus: Bus, service: Service, reloader: Reloader, mut link: Link, mut stop: Stop) {
    loop {
        let calls = Calls::default();
        let daemon = Daemon::new(service.clone(), reloader.clone(), calls.clone());
        let attempt = tokio::select! {
            attempt = timeout(CONNECT_LIMIT, connect(&bus, daemon)) => attempt,
            () = stop.requested() => return,
        };
        let reason = match attempt {
            Ok(Ok((connection, departures))) => {
                link.up();
                let is_stopping = tokio::select! {
                    () = stop.requested() => true,
                    () = connection.closed() => false,
                    () = cancel_for_departures(departures, &calls) => false,
                    Err(_) = announce_status(&connection, &service) => false,
                };
                if is_stopping {
                    // Each call holds the connection until it has sent its reply or its last signal.
                    return connection.graceful_shutdown().await;
                }
                // The callers' names died with the bus, so no reply could reach them.
                calls.cancel_where(|_| true);
                "the bus closed the connection".to_owned()
            }
            Ok(Err(error)) => explain(&error),
            Err(_) => "the bus does not answer".to_owned(),
        };
        tokio::select! {
            () = sleep_until(link.down(reason)) => {}
            () = stop.requested() => return,
        }
    }
}

/// The name comes last, so that no call finds the object missing or its caller unwatched.
async fn connect(bus: &Bus, daemon: Daemon) -> zbus::Result<(Connection, NameOwnerChangedStream)> {
    let builder = match bus {
        Bus::System => Builder::system(),
        Bus::Session => Builder::session(),
        Bus::Address(address) => Builder::address(address.as_str()),
    };
    let connection = builder.serve_at(PATH, daemon).build().await?;
    // The third argument is the new owner, which is empty when a name is gone.
    let departures = DBusProxy::new(&connection).await?.receive_name_owner_changed_with_args(&[(2, "")]).await?;
    connection.request_name_with_flags(NAME, RequestNameFlags::DO_NOT_QUEUE).await?;
    Ok((connection, departures))
}

fn explain(error: &zbus::Error) -> String {
    match error {
        zbus::Error::NameTaken => format!("another process owns the name {NAME}"),
        zbus::Error::FDO(error) if matches!(**error, fdo::Error::AccessDenied(_)) => {
            format!("the bus does not let this user own {NAME}; install {NAME}.conf in /usr/share/dbus-1/system.d")
        }
        _ => error.to_string(),
    }
}

async fn cancel_for_departures(mut departures: NameOwnerChangedStream, calls: &Calls) {
    while let Some(departure) = departures.next().await {
        if let Ok(departure) = departure.args() {
            calls.cancel_where(|caller| caller == departure.name().as_str());
        }
    }
}

async fn announce_status(connection: &Connection, service: &Service) -> zbus::Result<Infallible> {
    let object = connection.object_server().interface::<_, Daemon>(PATH).await?;
    let mut status = service.status();
    // The status may have changed since the name was taken, so each connection starts by announcing it.
    let mut was_ready = None;
    loop {
        let is_ready = status.borrow_and_update().ready;
        let daemon = object.get().await;
        daemon.status_json_changed(object.signal_emitter()).await?;
        if was_ready.replace(is_ready) != Some(is_ready) {
            daemon.ready_changed(object.signal_emitter()).await?;
        }
        drop(daemon);
        if status.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}
