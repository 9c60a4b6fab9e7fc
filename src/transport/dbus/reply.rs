//! The way back to a method's caller.

use serde::Serialize;
use zbus::message::{Builder, Flags, Header};
use zbus::{Connection, DBusError, DynamicType, Message};

/// Keeps a call's header and none of its body, which can be large.
///
/// Sending fails only if the bus is gone. The server learns that from its stream, so it is ignored here.
pub struct Responder {
    connection: Connection,
    /// `None` if the caller wants no reply.
    call: Option<Message>,
}

impl Responder {
    pub fn new(connection: &Connection, header: &Header<'_>) -> Self {
        let wants_reply = !header.primary().flags().contains(Flags::NO_REPLY_EXPECTED);
        let call = wants_reply.then(|| Builder::from(header.clone()).build(&()).ok()).flatten();
        Self { connection: connection.clone(), call }
    }

    pub async fn send(self, outcome: Result<impl Serialize + DynamicType, impl DBusError>) {
        let Some(call) = &self.call else { return };
        let _ = match outcome {
            Ok(body) => self.connection.reply(&call.header(), &body).await,
            Err(error) => self.connection.reply_dbus_error(&call.header(), error).await,
        };
    }

    pub async fn fail(self, error: impl DBusError) {
        self.send(Err::<(), _>(error)).await;
    }
}
