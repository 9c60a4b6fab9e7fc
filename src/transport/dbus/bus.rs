//! Questions to the bus about a caller.
//!
//! A bus whose queue for the daemon is full drops messages, its own answers too. So a question is asked again, with
//! exponential back-off.

use std::time::Duration;

use tokio::time::timeout;
use zbus::Connection;
use zbus::fdo::{self, DBusProxy};
use zbus::names::OwnedUniqueName;

use crate::api::{Caller, Error, ErrorKind};

/// It doubles with each attempt.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const ATTEMPTS: u32 = 6;

pub async fn identify(connection: &Connection, name: &OwnedUniqueName) -> Result<Caller, Error> {
    let question = || async { DBusProxy::new(connection).await?.get_connection_unix_user(name.as_ref().into()).await };
    match ask(question).await {
        Some(Ok(user)) => Ok(Caller::User(user)),
        Some(Err(fdo::Error::NameHasNoOwner(_))) => Err(Error::new(ErrorKind::Unavailable, "The caller has left.")),
        // A name is unique only within one run of the bus.
        Some(Err(_)) => Ok(Caller::Connection(format!("{}{name}", connection.server_guid()))),
        None => Err(Error::new(ErrorKind::Busy, "The bus is too busy to say who is calling; try again shortly.")),
    }
}

/// True unless the bus says otherwise.
pub async fn is_present(connection: Connection, name: OwnedUniqueName) -> bool {
    let question = || async { DBusProxy::new(&connection).await?.name_has_owner(name.as_ref().into()).await };
    !matches!(ask(question).await, Some(Ok(false)))
}

async fn ask<F: Future>(question: impl Fn() -> F) -> Option<F::Output> {
    for attempt in 0..ATTEMPTS {
        if let Ok(answer) = timeout(FIRST_WAIT * (1 << attempt), question()).await {
            return Some(answer);
        }
    }
    None
}
