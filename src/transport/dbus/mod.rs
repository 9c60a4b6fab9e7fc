//! D-Bus: owns the daemon's name on a bus, and takes it again when the bus comes back.

mod arguments;
mod bus;
mod calls;
mod details;
mod error;
mod exchange;
mod options;
mod reply;
mod server;
mod standard;

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep_until, timeout};
use zbus::connection::Builder;
use zbus::fdo::{self, DBusProxy, RequestNameFlags};
use zbus::{Connection, MatchRule};

use self::server::Server;
use super::link::{CONNECT_LIMIT, Link};
use super::{Reloader, Stop};
use crate::config::Bus;
use crate::scheduler::Scheduler;

const NAME: &str = "org.promptd.Daemon1";
const PATH: &str = "/org/promptd/Daemon1";
const REQUEST_INTERFACE: &str = "org.promptd.Request1";
/// The bus's own name.
const BUS: &str = "org.freedesktop.DBus";
/// The third argument is the new owner, which is empty when a name is gone.
const DEPARTURES: &str = "type='signal',sender='org.freedesktop.DBus',member='NameOwnerChanged',arg2=''";
/// For the bus to confirm that the name is released. A flooded one drops that answer.
const RELEASE_LIMIT: Duration = Duration::from_secs(2);

const CLOSED: &str = "the bus closed the connection";

pub(super) async fn run(bus: Bus, scheduler: Scheduler, reloader: Reloader, mut link: Link, mut stop: Stop) {
    loop {
        let attempt = tokio::select! {
            attempt = in_time(connect(&bus)) => attempt,
            () = stop.requested() => return,
        };
        let reason = match attempt {
            Ok(connection) => {
                // The name comes after the server, so that no call finds nobody there. Dropping the server cancels its
                // requests, whose callers' names have died with the bus.
                let server = Server::new(&connection, &scheduler, &reloader, &stop);
                let (release, released) = oneshot::channel();
                tokio::select! {
                    () = server.run(released) => CLOSED.to_owned(),
                    Err(reason) = own_name(&connection, &scheduler, &mut link, &mut stop, release) => reason,
                }
            }
            Err(reason) => reason,
        };
        if stop.is_requested() {
            return;
        }
        tokio::select! {
            () = sleep_until(link.down(reason)) => {}
            () = stop.requested() => return,
        }
    }
}

async fn connect(bus: &Bus) -> zbus::Result<Connection> {
    let builder = match bus {
        Bus::System => Builder::system(),
        Bus::Session => Builder::session(),
        Bus::Address(address) => Builder::address(address.as_str()),
    };
    let connection = builder.build().await?;
    DBusProxy::new(&connection).await?.add_match_rule(MatchRule::try_from(DEPARTURES)?).await?;
    Ok(connection)
}

/// Holds the name until it is time to stop, and then gives it up while the server finishes. The bus confirms that
/// after the last call that it sends under the name, so none is left unanswered.
async fn own_name(
    connection: &Connection,
    scheduler: &Scheduler,
    link: &mut Link,
    stop: &mut Stop,
    release: oneshot::Sender<()>,
) -> Result<(), String> {
    let hold = async {
        in_time(connection.request_name_with_flags(NAME, RequestNameFlags::DO_NOT_QUEUE)).await?;
        link.up();
        standard::announce_status(connection, scheduler).await;
        Err(CLOSED.to_owned())
    };
    tokio::select! {
        biased;
        () = stop.requested() => {}
        failure = hold => return failure,
    }
    let _ = timeout(RELEASE_LIMIT, connection.release_name(NAME)).await;
    let _ = release.send(());
    Ok(())
}

async fn in_time<T>(step: impl Future<Output = zbus::Result<T>>) -> Result<T, String> {
    let outcome = timeout(CONNECT_LIMIT, step).await.map_err(|_| "the bus does not answer")?;
    outcome.map_err(|error| explain(&error))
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
